import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from deepstate.labeling.resolve import resolve
from deepstate.reports.picks import make_strip, top_picks
from deepstate.workspace.layout import RoundFolder


@given(st.lists(st.integers(0, 2), min_size=1, max_size=30), st.integers(1, 500))
def test_a_strip_of_any_length_keeps_its_ends(labels, repeats):
    steps = np.repeat(labels, repeats)
    strip = make_strip(steps, np.ones(len(steps)), "abc")
    assert (strip.cells[0][0], strip.cells[-1][0]) == ("abc"[labels[0]], "abc"[labels[-1]])
    assert strip.changes == np.count_nonzero(np.diff(labels))
    assert sum(count for _, count in strip.runs) == len(strip.cells) <= 120


def test_each_strip_belongs_to_its_pick(finished):
    round_ = RoundFolder(finished.root, 2)
    picks = top_picks(round_, resolve([]))
    assert [pick.id for pick in picks] == pd.read_parquet(round_.picks)["id"].tolist()[:8]
    for pick in picks:
        assert pick.strip.cells[-1][0] == pick.guess
        assert pick.strip.steps == len(pick.content.split())
