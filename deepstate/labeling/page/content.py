"""A row as the page draws it: its text, its picture, or the numbers of its plot."""

import math
from typing import Any, NamedTuple

import numpy as np

from deepstate.labeling.batch import Batch
from deepstate.labeling.entries import Answer
from deepstate.labeling.pictures import Series

Json = dict[str, object]

# For a row on show, and for one in a list.
_POINTS, _SMALL_POINTS = 4000, 120
_SMALL_SIDE, _SMALL_TEXT = 224, 300


class Place(NamedTuple):
    """Where a row's content is."""

    batch: Batch
    position: int

    def cell(self, column: str) -> Any:
        cells = self.batch.column(column)
        return cells[self.position] if cells else None

    def content(self, *, plots: bool, small: bool = False) -> Json:
        """With `plots`, a series comes as numbers for the page to draw, and else as a picture."""
        kind = self.batch.rows.kind
        shown: Json = {"id": self.cell("id"), "kind": kind}
        if kind == "text":
            text = self.cell("text")
            cut = small and len(text) > _SMALL_TEXT
            return shown | {"text": f"{text[:_SMALL_TEXT]}…" if cut else text}
        painter = self.batch.painter
        if kind == "series" and plots:
            points = _SMALL_POINTS if small else _POINTS
            return shown | {
                "series": _plot(painter.series(self.position), painter.channels, points)
            }
        return shown | {"picture": painter.data_uri(self.position, _SMALL_SIDE if small else None)}


def said(answer: Answer) -> Json:
    return {"verdict": answer.verdict, "label": answer.label}


def _plot(series: Series, names: list[str], points: int) -> Json:
    """Each value is sent as its height in its channel's panel, from 0 to 1000."""
    at, values = series.thinned(points)
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    flat = high == low
    heights = np.rint(1000 * (values - low) / np.where(flat, 1, high - low)) + 500 * flat
    channels = [
        {
            "name": name,
            "ticks": series.ticks(number),
            "heights": [None if math.isnan(h) else int(h) for h in heights[:, number].tolist()],
        }
        for number, name in enumerate(names)
    ]
    return {
        "steps": len(series.values),
        "at": at.tolist(),
        "channels": channels,
        "marks": series.marks,
        "window": series.window,
        "caption": series.caption,
    }
