import numpy as np
import pandas as pd
import pytest

from deepstate.datasets.options import SplitOptions
from deepstate.datasets.schema import describe
from deepstate.datasets.splits import assign_splits, split_rows
from deepstate.datasets.windows import surroundings
from deepstate.errors import InputError
from deepstate.workspace.labeled.exporting import write_export

CLOCKS = {
    "seconds": lambda step: f"{step / 4:g}",
    "dates": lambda step: str(pd.Timestamp("2024-05-31 23:59:55") + pd.Timedelta(seconds=step)),
}


def recordings(names="ab", steps=20, clock=CLOCKS["seconds"]):
    """Channel x counts the steps, and channel z the recordings."""
    rows = [(n, clock(s), s + 0.5, at) for at, n in enumerate(names) for s in range(steps)]
    return pd.DataFrame(rows, columns=["recording", "time", "x", "z"])


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_windows_take_the_label_of_the_range_that_holds_them(write, read, clock):
    path = write(
        "r.csv", recordings(clock=clock).sample(frac=1, random_state=1).to_csv(index=False)
    )
    ranges = [("a", 8, 13, "run"), ("a", 0, 8, "sit"), ("b", 15, 19, "sit")]
    lines = "".join(f"{n},{clock(start)},{clock(end)},{label}\n" for n, start, end, label in ranges)
    labels = write("ranges.csv", f"recording,start,end,label\n{lines}")
    rows = read(path, window=4, stride=2, labels_path=str(labels))
    rows = rows.take(np.lexsort((rows.table["step"], rows.table["recording"])))
    expected = [("a", s, "sit") for s in (0, 2, 4)] + [("a", s, "run") for s in (8, 10)]
    expected += [("b", 16, "sit")]
    assert list(rows.table[["recording", "step", "label"]].itertuples(False, None)) == expected
    for (_, step, _), row, values in zip(
        expected, rows.table.itertuples(), rows.values, strict=True
    ):
        assert (row.start, row.end) == (clock(step), clock(step + 3))
        assert values[:, 0].tolist() == [step + n + 0.5 for n in range(4)]


def test_a_label_on_each_line_and_a_file_a_recording(write, read, tmp_path):
    for name, own in recordings().groupby("recording"):
        own = own.assign(activity=["sit"] * 6 + [""] * 2 + ["run"] * 12)
        write(f"{name}.csv", own.drop(columns="recording").to_csv(index=False))
    table = read(tmp_path, window=4).table
    assert table["id"].tolist() == [f"{n}@{step}+4" for n in "ab" for step in (0, 8, 12, 16)]
    assert table["label"].tolist() == ["sit", "run", "run", "run"] * 2


def test_ranges_of_steps_in_one_recording_with_no_times(write, read):
    path = write("ecg.csv", recordings("a")[["x", "z"]].to_csv(index=False))
    labels = write("ranges.csv", "start;end;label\n0;9,5;n\n10;20;v\n")
    assert read(path, window=5, labels_path=str(labels)).table["label"].tolist() == [*"nnvv"]


@pytest.mark.parametrize("seed", range(3))
def test_a_recording_stays_in_one_split(write, read, seed):
    table = recordings("abcdefgh").assign(label=lambda t: np.where(t["x"] < 10, "sit", "run"))
    rows = read(write("r.csv", table.to_csv(index=False)), window=4, stride=1).table
    splits = pd.Series(assign_splits(rows, SplitOptions(), seed))
    assert (splits.groupby(rows["recording"]).nunique().max(), splits.nunique()) == (1, 3)


def test_a_recording_that_grows_keeps_its_windows(write, read):
    short, long = (
        read(write("r.csv", recordings("a", n).to_csv(index=False)), labeled=False, window=4).table
        for n in (10, 20)
    )
    assert short[["id", "digest"]].equals(long[["id", "digest"]][:2])


def test_a_bad_value_costs_only_its_windows(write, read_with_problems, caplog):
    table = recordings("a").astype(str)
    table.loc[5, "x"] = ""
    table.loc[14:, "time"] = [str(100 + n / 4) for n in range(6)]
    path = write("r.csv", table.to_csv(index=False))
    rows, problems = read_with_problems(path, labeled=False, window=4)
    assert rows.table["step"].tolist() == [0, 8, 12, 16]
    assert problems == ['r.csv, line 7: series "a" has no number under "x"']
    assert "1 windows span a pause" in caplog.text


@pytest.mark.parametrize(
    ("ranges", "options", "message"),
    [
        ("a,0,2,sit\na,1,3,run", {"window": 4}, "overlaps"),
        ("a,3,1,sit", {"window": 4}, "ends before it starts"),
        ("a,10:00,noon,sit", {"window": 4}, "not written as in r.csv"),
        ("a,0,1,sit\na,1,2,run\nb,0,2,run", {}, r"Set data\.window"),
    ],
)
def test_ranges_that_cannot_be_used(write, read, ranges, options, message):
    labels = write("ranges.csv", f"recording,start,end,label\n{ranges}\n")
    with pytest.raises(InputError, match=message):
        read(write("r.csv", recordings().to_csv(index=False)), labels_path=str(labels), **options)


def test_ready_windows_must_have_the_windows_length(write, read, tmp_path):
    path = write("r.csv", recordings().to_csv(index=False))
    like = describe(read(path, labeled=False, window=4))
    np.save(tmp_path / "x.npy", np.ones((3, 9, 2)))
    with pytest.raises(InputError, match=r"data\.window"):
        read(tmp_path / "x.npy", labeled=False, like=like, window=4)


def test_a_window_is_shown_among_its_neighbours(write, read):
    pool = read(write("r.csv", recordings().to_csv(index=False)), labeled=False, window=4)
    found = surroundings(pool.take([0, 7]), [pool.take(range(7)), pool.take([8, 9])])
    (first, at_first), (inner, at_inner) = found["a@0+4"], found["b@8+4"]
    assert (first[:, 0].tolist(), at_first) == ([step + 0.5 for step in range(8)], 0)
    assert (inner.tolist(), at_inner) == ([[step + 0.5, 1] for step in range(4, 16)], 4)


@pytest.mark.parametrize("name", ["export.csv", "export.npz"])
def test_an_export_with_held_out_pool_windows_starts_a_workspace(write, read, tmp_path, name):
    table = recordings("abcd", 40).assign(label=lambda t: np.where(t["x"] < 20, "sit", "run"))
    rows = read(write("r.csv", table.to_csv(index=False)), window=4)
    splits = ["train"] * 10 + ["validation"] * 10 + ["test"] * 10 + ["train", "test"] * 5
    write_export(rows.assign(split=splits, origin="given"), tmp_path / "export.csv")
    again = split_rows(read(tmp_path / name, window=4), SplitOptions(), 0)
    assert again.table["split"].tolist() == splits
    assert again.table[["id", "digest"]].equals(rows.table[["id", "digest"]])
