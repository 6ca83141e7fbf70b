"""Images and series as PNG pictures that a person can judge."""

import base64
import io
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from deepstate.datasets.rows import Rows

_SIDE = 224
_PLOT_WIDTH, _PLOT_HEIGHT, _LEAST_PANEL = 640, 260, 56
# A picture with more panels could not be read. The page and Label Studio show every channel.
_MOST_PANELS = 32
_DATE = re.compile(r"^\d{4}-\d\d-\d\d[ T]")
COLORS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#0891b2", "#a16207", "#475569")


# For the position of a window: the steps of its recording around it, and where it starts there.
Surroundings = Callable[[int], tuple[NDArray[Any], int]]


class Series(NamedTuple):
    """`values` is (steps, channels), and NaN where a recording has a gap.

    Where the row is a window of a recording, `window` is its first and last step among them.
    `marks` are the labels of the time line, by step.
    """

    values: NDArray[np.float64]
    marks: list[tuple[int, str]]
    window: tuple[int, int] | None = None
    caption: str | None = None

    def ticks(self, channel: int) -> list[str]:
        """The highest and lowest value, with the digits that it takes to tell them apart."""
        low, high = np.nanmin(self.values[:, channel]), np.nanmax(self.values[:, channel])
        if low == high:
            return [f"{low:.6g}"]
        digits = 3 + int(np.clip(np.log10(max(-low, high) / (high - low)), 0, 9))
        return [f"{float(f'{value:.{digits}g}'):.12g}" for value in (high, low)]

    def thinned(self, points: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """About so many steps and their values. Each stretch keeps its extremes, so spikes stay."""
        if len(self.values) <= points:
            return np.arange(len(self.values)), self.values
        starts = np.linspace(0, len(self.values), points // 2, endpoint=False).astype(np.intp)
        ends = [extreme.reduceat(self.values, starts) for extreme in (np.fmin, np.fmax)]
        return np.repeat(starts, 2), np.stack(ends, axis=1).reshape(2 * len(starts), -1)


class Painter:
    """Draws the rows of one batch. Images share one range, so that a dim one looks dim."""

    def __init__(self, rows: Rows, surroundings: Surroundings | None = None) -> None:
        if rows.values is None:
            raise ValueError("Text has no pictures.")
        self._rows, self._values, self._surroundings = rows, rows.values, surroundings
        self._range = _value_range(rows.values) if rows.kind == "image" else (0.0, 1.0)

    def series(self, position: int) -> Series:
        """A series without its padding and, if it is a window, in its context."""
        row, values = self._rows.table.iloc[position], self._values[position]
        length = int(row.get("length", len(values)))
        steps = np.asarray(values[:length], dtype=np.float64).reshape(length, -1)
        if not isinstance(row.get("recording"), str):
            return Series(steps, [(0, "step 1"), (length - 1, str(length))][:length])
        around, first = self._surroundings(position) if self._surroundings else (steps, 0)
        last = first + length - 1
        # The caption has the date once, which would crowd the time line.
        start, end = (_DATE.sub("", str(row[name])) for name in ("start", "end"))
        marks = [(first, start), (last, end)][:length]
        caption = f"{row['recording']}, {row['start']} to {end}"
        return Series(np.asarray(around, dtype=np.float64), marks, (first, last), caption)

    @property
    def channels(self) -> list[str]:
        """The names of a series' channels."""
        count = int(np.prod(self._values.shape[2:]))
        return list(self._rows.channels) or [f"channel {number + 1}" for number in range(count)]

    def png(self, position: int, side: int | None = None) -> bytes:
        """With `side`, a thumbnail of at most so many pixels each way."""
        if self._rows.kind == "image":
            picture = _image(self._values[position], *self._range)
        else:
            picture = _plot(self.series(position), self.channels)
        if side:
            picture.thumbnail((side, side))
        stream = io.BytesIO()
        picture.save(stream, "PNG", compress_level=3)
        return stream.getvalue()

    def data_uri(self, position: int, side: int | None = None) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png(position, side)).decode()


def _value_range(values: NDArray[Any]) -> tuple[float, float]:
    if values.size == 0:
        return 0.0, 1.0
    low, high = min(float(values.min()), 0.0), float(values.max())
    return low, high if high > low else low + 1


def _image(values: NDArray[Any], low: float, high: float) -> Image.Image:
    pixels = np.rint((values.astype(np.float64) - low) * (255 / (high - low))).astype(np.uint8)
    if pixels.ndim == 3 and pixels.shape[2] not in (3, 4):
        # Channels that are not colors go side by side.
        pixels = np.concatenate(list(np.moveaxis(pixels, 2, 0)), axis=1)
    picture = Image.fromarray(np.atleast_2d(pixels))
    factor = max(1, _SIDE // max(picture.size))
    size = (picture.width * factor, picture.height * factor)
    return picture.resize(size, Image.Resampling.NEAREST)


def _plot(series: Series, names: list[str]) -> Image.Image:
    """A panel a channel. Pillow draws it, since Matplotlib takes far longer for each."""
    shown = names[:_MOST_PANELS]
    # Drawn at twice the size and then reduced, which smooths the lines.
    panel = 2 * max(_LEAST_PANEL, _PLOT_HEIGHT // len(shown))
    left, right, end = 130, 2 * _PLOT_WIDTH - 30, panel * len(shown)
    picture = Image.new("RGB", (2 * _PLOT_WIDTH, end + 40), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(22)

    def write(x: float, y: float, text: str, anchor: str, color: str = "#64748b") -> None:
        draw.text((x, y), text, fill=color, anchor=anchor, font=font)

    step_width = (right - left) / max(len(series.values) - 1, 1)

    at, values = series.thinned(right - left)
    for channel, name in enumerate(shown):
        top, bottom = channel * panel + 32, (channel + 1) * panel - 4
        color, own = COLORS[channel % len(COLORS)], values[:, channel]
        draw.rectangle((left, top, right, bottom), fill="#f8fafc")
        if series.window:
            first, last = (left + step * step_width for step in series.window)
            draw.rectangle((first, top, last, bottom), fill="#dcdafb")
        write(left, top - 4, " ".join(name.split()), "ld", color)
        ticks = series.ticks(channel)
        places = [top + 10, bottom - 10] if len(ticks) > 1 else [(top + bottom) / 2]
        for y, tick in zip(places, ticks, strict=True):
            write(left - 12, y, tick, "rm")
        low, high = np.nanmin(own), np.nanmax(own)
        shares = (own - low) / (high - low) if high > low else own * 0 + 0.5
        points = np.column_stack([left + at * step_width, bottom - shares * (bottom - top)])
        # A line for each stretch between gaps.
        for start, stop in np.flatnonzero(np.diff(np.r_[0, np.isfinite(own), 0])).reshape(-1, 2):
            draw.line(points[start:stop].ravel().tolist(), fill=color, width=3)
    # Where there is room, a time stands outside the window, so that two long ones do not meet.
    for (step, text), room in zip(series.marks, (0.25, 0.75), strict=False):
        anchor = "rt" if step > room * (len(series.values) - 1) else "lt"
        write(left + step * step_width, end + 8, text, anchor)
    if len(names) > len(shown):
        write(right, 4, f"the first {len(shown)} of {len(names)} channels", "rt")
    return picture.reduce(2)
