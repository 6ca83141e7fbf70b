"""A round's best picks, each with what the model made of it step by step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.labeling.pictures import COLORS, Painter
from deepstate.labeling.resolve import Resolution
from deepstate.workspace.catalog import Catalog
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Opening
from deepstate.workspace.tracefiles import StoredTraces, read_array

_PICKS = 8
_MOST_CELLS = 120
_COLORS = (*COLORS[:-1], "#65a30d", "#dc2626", "#1e3a8a", "#eab308", "#c084fc")


@dataclass(frozen=True)
class Strip:
    """A class and its probability for each step; of a long row, for evenly spaced steps."""

    steps: int
    changes: int
    cells: list[tuple[str, float]]

    @property
    def runs(self) -> list[tuple[str, int]]:
        return [(name, len(list(run))) for name, run in groupby(name for name, _ in self.cells)]


@dataclass(frozen=True)
class Pick:
    """`content` is the text, or a picture's data URI, of the row or variant that was traced."""

    id: str
    operator: str | None
    content: str
    reason: str
    guess: str
    label: str | None
    strip: Strip | None


def top_picks(round_: RoundFolder, known: Resolution) -> list[Pick]:
    table = pd.read_parquet(round_.picks)
    table = table[~table["sampled"] & ~table["id"].isin(known.erased)]
    table = table.head(_PICKS)
    if table.empty:
        return []
    lines = table.index.tolist()
    rows = Catalog(round_).fetch(table["candidate"].to_numpy())
    traces, names = StoredTraces(round_), known.renames(Opening.read(round_.opening).entries)
    classes = [names.get(name, name) for name in traces.classes]
    contents = rows.table["text"].tolist() if rows.kind == "text" else []
    contents = contents or list(map(Painter(rows).data_uri, range(len(rows))))
    return [
        Pick(
            pick["id"],
            rows.table["operator"].iloc[place] if pick["variant"] else None,
            contents[place],
            pick["reason"],
            known.task.renamed(pick["guess"], names),
            known.outcome(pick["id"])[1],
            _strip(round_, lines[place], classes) if traces.traced else None,
        )
        for place, pick in enumerate(table.to_dict("records"))
    ]


def class_colors(picks: Sequence[Pick]) -> dict[str, str]:
    """A color for each of the classes that fill most of the strips."""
    cells = Counter(name for pick in picks if pick.strip for name, _ in pick.strip.cells)
    return dict(zip((name for name, _ in cells.most_common()), _COLORS, strict=False))


def make_strip(labels: NDArray[Any], confidences: NDArray[Any], classes: Sequence[str]) -> Strip:
    """Both arrays are (steps,), without padding. The last step is always shown."""
    shown = np.linspace(0, len(labels) - 1, min(len(labels), _MOST_CELLS)).round().astype(int)
    cells = [(classes[labels[step]], float(confidences[step])) for step in shown]
    return Strip(len(labels), int(np.count_nonzero(np.diff(labels))), cells)


def _strip(round_: RoundFolder, place: int, classes: Sequence[str]) -> Strip:
    labels, confidences, lengths = (
        read_array(round_.pick_traces, name) for name in ("labels", "confidences", "lengths")
    )
    return make_strip(
        labels[place, : lengths[place]], confidences[place, : lengths[place]], classes
    )
