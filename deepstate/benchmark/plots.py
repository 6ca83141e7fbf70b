"""What the plots of comparisons share."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deepstate._files import atomic

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {
    "random": "#000000",
    "hscov-cam": "#cc79a7",
    "deepstate": "#e69f00",
    "gini": "#56b4e9",
    "margin": "#8a6fd1",
    "entropy": "#b5a900",
    "badge": "#009e73",
    "calibrated": "#d55e00",
    "calibrated-diverse": "#0072b2",
    "auto": "#d55e00",
    "default": "#d55e00",
}
GREY = "#b8b8b8"


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#ececec")
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=9)


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as temporary:
        figure.savefig(temporary, format="png", dpi=100, metadata={"Software": None})
