import numpy as np
import pytest

from deepstate.datasets.content import make_rows
from deepstate.datasets.options import SplitOptions
from deepstate.datasets.splits import split_rows
from deepstate.datasets.windows import overlapping

SIZE = 16


def windows(recordings, steps, stride, *, named, channels=3):
    """Shuffled windows. An id is "recording@step", and `named` ones also have such columns."""
    random = np.random.default_rng(0)
    signals = random.normal(size=(recordings, steps, channels)).astype(np.float32)
    places = [(r, s) for r in range(recordings) for s in range(0, steps - SIZE + 1, stride)]
    places = random.permutation(places).tolist()
    names = [str(r) for r, _ in places]
    known = {"recording": names, "group": names, "step": [s for _, s in places]} if named else {}
    return make_rows(
        "series",
        np.stack([signals[r, s : s + SIZE] for r, s in places]),
        id=[f"{r}@{s}" for r, s in places],
        label=["ab"[2 * s // steps] for _, s in places],
        **known,
    )


def steps_of(ids):
    places = (row.split("@") for row in ids)
    return {(name, int(first) + step) for name, first in places for step in range(SIZE)}


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(("stride", "channels"), [(1, 1), (4, 3), (8, 2), (16, 3)])
def test_exactly_the_windows_that_share_a_step_overlap(named, stride, channels):
    rows = windows(3, 200, stride, named=named, channels=channels)
    held = rows.take(range(5))
    held_steps = steps_of(held.table["id"])
    others = rows.take(range(5, len(rows)))
    truth = [bool(steps_of([row]) & held_steps) for row in others.table["id"]]
    assert overlapping(others, held).tolist() == truth


def test_series_that_are_alike_by_being_flat_do_not_overlap():
    values = np.random.default_rng(0).normal(size=(20, 40, 2)).astype(np.float32)
    values[:, :15] = values[:, -15:] = 0
    rows = make_rows("series", values)
    assert not overlapping(rows.take(range(10)), rows.take(range(10, 20))).any()


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("recordings", [1, 2, 8])
def test_no_step_lies_in_two_splits(named, recordings):
    rows = windows(recordings, 1000, 4, named=named)
    table = split_rows(rows, SplitOptions(), 0).table
    parts = [steps_of(ids) for _, ids in table.groupby("split")["id"]]
    assert len(parts) == 3
    assert sum(map(len, parts)) == len(set.union(*parts))
    assert {*table["label"][table["split"] == "train"]} == {"a", "b"}
    assert len(table) == len(rows) if recordings == 8 else len(table) > 0.8 * len(rows)
