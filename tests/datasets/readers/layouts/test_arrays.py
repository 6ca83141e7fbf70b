import gzip
import struct
import tracemalloc

import numpy as np
import pytest

from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers.read import companions, read_rows
from deepstate.datasets.schema import describe
from deepstate.errors import InputError

X = np.random.default_rng(0).integers(0, 256, (6, 28, 28), dtype=np.uint8)
Y = np.array([0, 1, 2, 0, 1, 2])
LABELS = list("012012")


@pytest.fixture
def npz(tmp_path):
    def save(*unnamed, **arrays):
        np.savez_compressed(tmp_path / "data.npz", *unnamed, **arrays)
        return tmp_path / "data.npz"

    return save


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X": X.reshape(6, 784), "labels": Y.astype(float)},
        {"images": np.asfortranarray(X), "labels": np.eye(3)[Y]},
        {"data": X.astype(">i2"), "target": Y[:, None], "note": np.array({"a": 1})},
        {"arr_0": X, "arr_1": Y.astype("S1")},
        {"arr_0": X, "arr_1": np.eye(3)[Y]},
        {"x_train": X[:4], "y_train": Y[:4], "x_test": X[4:], "y_test": Y[4:]},
    ],
    ids=lambda arrays: " ".join(arrays),
)
def test_the_usual_archives(npz, read, arrays):
    rows = read(npz(**arrays), shard_rows=4)
    assert rows.kind == "image"
    assert np.array_equal(rows.values, X)
    assert rows.table["label"].tolist() == LABELS
    assert rows.table["line"].tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("key", ["classes", "label_names", "target_names"])
def test_numbered_labels_take_the_names_beside_them(npz, read, key):
    rows = read(npz(x=X, y=Y, **{key: np.array(["shirt", "bag", "coat"])}))
    assert rows.table["label"].tolist() == ["shirt", "bag", "coat"] * 2
    assert describe(rows).classes == ("shirt", "bag", "coat")


def test_splits_ids_and_groups_of_an_archive(npz, read):
    path = npz(trainX=X[:4], trainY=Y[:4], testX=X[4:], testY=Y[4:])
    assert read(path).table["split"].tolist() == ["train"] * 4 + ["test"] * 2
    path = npz(x=X, digit=Y, ids=np.array(["007", *"bcdef"]), writer=Y // 2)
    table = read(path, label_column="digit", group_column="writer").table
    assert table.loc[0, ["id", "label", "group"]].tolist() == ["007", "0", "0"]
    assert "label" not in read(npz(x=X, y=Y), labeled=False).table


@pytest.mark.parametrize(
    ("values", "labels"),
    [("x", "y.npy"), ("X_train", "y_train.npy"), ("a", "a_labels.csv"), ("digits", "labels.txt")],
)
def test_labels_beside_an_array(tmp_path, read, values, labels):
    path = tmp_path / f"{values}.npy"
    np.save(path, X)
    with pytest.raises(InputError, match=r"data\.labels_path"):
        read(path)
    if labels.endswith(".npy"):
        np.save(tmp_path / labels, Y)
    else:
        (tmp_path / labels).write_text("digit\n" * labels.endswith(".csv") + "\n".join(LABELS))
    assert read(path).table["label"].tolist() == read(tmp_path).table["label"].tolist() == LABELS
    assert companions(path, DataOptions(), labeled=True) == [tmp_path / labels]
    assert companions(path, DataOptions(), labeled=False) == []


def test_idx(write, read):
    images = struct.pack(">4B3I", 0, 0, 8, 3, 6, 28, 28) + X.tobytes()
    path = write("t10k-images-idx3-ubyte.gz", gzip.compress(images))
    write("t10k-labels-idx1-ubyte", struct.pack(">4BI", 0, 0, 8, 1, 6) + bytes(Y.tolist()))
    write("train-labels-idx1-ubyte", struct.pack(">4BI", 0, 0, 8, 1, 6) + bytes(6))
    rows = read(path)
    assert np.array_equal(rows.values, X)
    assert rows.table["label"].tolist() == LABELS


def test_texts_in_an_archive(npz, read):
    rows = read(npz(texts=np.array(["a b", "c"]), labels=np.array(["x", "y"])))
    assert rows.table[["text", "label"]].values.tolist() == [["a b", "x"], ["c", "y"]]


def test_a_pool_is_brought_to_the_labeled_data(npz, read):
    labeled = read(npz(x=X, y=Y))
    like = describe(labeled)
    for pool in (X[..., None], X[:, None], X.reshape(6, -1).astype(np.float64)):
        assert read(npz(x=pool), labeled=False, like=like).table["id"].equals(labeled.table["id"])
    with pytest.raises(InputError, match="same scale"):
        read(npz(x=X / 255), labeled=False, like=like)
    with pytest.raises(InputError, match=r"20 x 28 values, but the images are 28 x 28"):
        read(npz(x=X[:, :20]), labeled=False, like=like)


def test_series_read_alike_however_they_are_padded(npz, read):
    lengths = np.array([2, 5, 3, 1])
    real = (np.arange(5) < lengths[:, None])[..., None]
    values = np.random.default_rng(0).normal(size=(4, 5, 2))
    clean = np.where(real, values, 0)
    front = np.stack([np.roll(row, 5 - n, axis=0) for row, n in zip(clean, lengths, strict=True)])
    for arrays in (
        {"x": values, "lengths": lengths},
        {"x": front, "seq_len": lengths},
        {"x": np.where(real, values, np.nan)},
    ):
        rows = read(npz(**arrays), labeled=False)
        assert rows.table["length"].tolist() == lengths.tolist()
        assert np.array_equal(rows.values, clean.astype(np.float32))
    wider = read(npz(x=np.pad(clean, ((0, 0), (0, 9), (0, 0))), lengths=lengths), labeled=False)
    assert wider.table["id"].equals(rows.table["id"])


def test_token_ids_keep_their_type(npz, read):
    rows = read(npz(x=np.random.default_rng(0).integers(0, 500, (6, 100)), y=Y))
    assert (rows.kind, rows.values.shape, rows.values.dtype.kind) == ("series", (6, 100, 1), "i")


def test_bad_rows(npz, read_with_problems):
    values, labels = X / 255, Y.astype(float)
    values[1, 3, 3], values[4, 0, 0], labels[2] = np.nan, np.inf, np.nan
    rows, problems = read_with_problems(npz(x=values, y=labels), shard_rows=2)
    assert rows.table["line"].tolist() == [1, 4, 6]
    assert [problem[:15] for problem in problems] == [f"data.npz, row {n}" for n in (2, 3, 5)]
    _, problems = read_with_problems(npz(x=np.ones((2, 4, 2)), lengths=[4, 9]), labeled=False)
    assert problems == ["data.npz, row 2: the length 9 is not from 1 to 4"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(npz, read, tmp_path):
    traps = np.array([Trap(tmp_path / "ran")] * 6)
    np.save(tmp_path / "objects.npy", traps)
    traps.dump(tmp_path / "dumped.npy")
    for path in (tmp_path / "objects.npy", tmp_path / "dumped.npy"):
        with pytest.raises(InputError, match="pickle"):
            read(path, labeled=False)
    with pytest.raises(InputError, match="unpickled"):
        read(npz(x=X, y=traps))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"x": X, "y": Y[:5]}, {}, "there are 6 rows"),
        ({"x": X, "y": Y / 7}, {}, "fractions"),
        ({"x": X, "y": np.ones((6, 3))}, {}, "not one-hot"),
        ({"a": X, "b": X, "y": Y}, {}, "values_key"),
        ({"x": X.astype(complex), "y": Y}, {}, "not rows of numbers"),
        ({"x": X[:0], "y": Y[:0]}, {}, "no rows"),
        ({"x": X, "y": Y}, {"kind": "text"}, "holds numbers"),
        ({"x": X, "y": Y}, {"max_unpacked_gb": 1e-6}, "max_unpacked_gb"),
        ({"x": X, "y": Y}, {"max_image_pixels": 100}, "max_image_pixels"),
        ({"x": X, "y": Y}, {"kind": "series", "max_steps": 20}, "max_steps"),
    ],
)
def test_refusals(npz, read, arrays, options, message):
    with pytest.raises(InputError, match=message):
        read(npz(**arrays), **options)


@pytest.mark.parametrize("keep", [0, 20, -1, -500])
def test_a_file_that_is_still_being_written(tmp_path, npz, read, keep):
    np.save(tmp_path / "data.npy", X)
    for path in (tmp_path / "data.npy", npz(x=X)):
        path.write_bytes(path.read_bytes()[:keep])
        with pytest.raises(InputError, match="not yet whole"):
            read(path, labeled=False)


def test_a_large_archive_is_streamed(npz):
    values = np.zeros((8_000, 64, 64), np.uint8)
    path = npz(x=values)
    tracemalloc.start()
    try:
        count = sum(
            len(c.rows) for c in read_rows(path, DataOptions(), labeled=False, shard_rows=200)
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == len(values)
    assert peak < values.nbytes / 3


def test_channels_before_steps(npz, read, caplog):
    values = np.random.default_rng(0).normal(size=(6, 2, 30)).astype(np.float32)
    path = npz(x=values, y=Y)
    assert read(path, channels_first=False).values.shape == (6, 2, 30)
    assert "channels_first" not in caplog.text
    read(path)
    assert "data.channels_first" in caplog.text
    rows = read(path, channels_first=True)
    assert np.array_equal(rows.values, values.swapaxes(1, 2))
    pool = read(path, labeled=False, like=describe(rows), channels_first=True)
    assert pool.table["id"].equals(rows.table["id"])


@pytest.mark.parametrize("is_test", [[[0], [1]], ["False", "True"], [False, True]])
def test_is_test_in_any_form(read, tmp_path, is_test):
    np.savez(tmp_path / "a.npz", x=np.ones((2, 9, 2)), y=[0, 1], is_test=is_test)
    assert read(tmp_path / "a.npz").table["split"].tolist() == ["train", "test"]


def test_a_table_that_lists_an_array_has_the_last_word(read_with_problems, write, tmp_path):
    series = np.arange(4 * 9 * 2, dtype=np.float32).reshape(4, 9, 2)
    series[3, 0, 0] = np.nan
    np.savez(tmp_path / "a.npz", x=series, ids=list("pqrs"), y=list("zzzz"), lengths=[9, 8, 7, 9])
    header = "id,label,split,origin,group,array\n"
    table = write("a.csv", header + "r,b,test,pool,g,a.npz\np,a,train,pool,g,a.npz\n")
    rows, problems = read_with_problems(table)
    assert rows.table[["id", "label", "line", "length", "group"]].to_numpy().tolist() == [
        ["p", "a", 3, 9, "g"],
        ["r", "b", 2, 7, "g/test"],
    ]
    assert problems == ["a.npz, row 4: a value is missing, NaN or infinite"]
