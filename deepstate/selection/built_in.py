"""The built-in strategies. To add one, write a module in `strategies`, and a line here."""

from typing import NamedTuple


class BuiltIn(NamedTuple):
    """A strategy, named without being imported.

    Attributes:
        function: `module:function` within `strategies`, from a `Request` to `Picks`.
        needs_steps: whether the model must be one that can be traced.
        learns: whether it reads the labeled rows, and a teacher's advice where there is one.
        needs_one_class: whether it takes a row's probabilities to add up to 1.
    """

    function: str
    needs_steps: bool = False
    learns: bool = False
    needs_one_class: bool = False


BUILT_IN = {
    "auto": BuiltIn("auto:pick", learns=True),
    "teacher": BuiltIn("teacher:pick", learns=True),
    "calibrated": BuiltIn("calibrated:pick", learns=True, needs_one_class=True),
    "calibrated-diverse": BuiltIn("diverse:pick", learns=True, needs_one_class=True),
    "gini": BuiltIn("uncertainty:pick_by_gini"),
    "margin": BuiltIn("uncertainty:pick_by_margin"),
    "entropy": BuiltIn("uncertainty:pick_by_entropy"),
    "badge": BuiltIn("badge:pick", needs_one_class=True),
    "random": BuiltIn("random:pick"),
    "deepstate": BuiltIn("published:pick", needs_steps=True),
    "nc-ctm": BuiltIn("coverage:nc_ctm", needs_steps=True),
    "nc-cam": BuiltIn("coverage:nc_cam", needs_steps=True),
    "sc-ctm": BuiltIn("coverage:sc_ctm", needs_steps=True),
    "sc-cam": BuiltIn("coverage:sc_cam", needs_steps=True),
    "hscov-cam": BuiltIn("coverage:hscov_cam", needs_steps=True),
    "bscov-ctm": BuiltIn("coverage:bscov_ctm", needs_steps=True),
    "btcov-ctm": BuiltIn("coverage:btcov_ctm", needs_steps=True),
}
