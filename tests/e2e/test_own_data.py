"""Rounds on the user's own files, model and code."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from deepstate.datasets.store import StoredRows
from tests.support.workspaces import Driver, image_data, program, write_csv

KERAS_2 = """
import sys, pandas as pd, tf_keras as k
k.utils.set_random_seed(0)
data = pd.read_csv(sys.argv[1])
words = k.preprocessing.text.Tokenizer(num_words=1500, oov_token="?")
words.fit_on_texts(data.text)
x = k.utils.pad_sequences(words.texts_to_sequences(data.text), 20)
model = k.Sequential([k.layers.Embedding(1500, 48, input_length=20), k.layers.GRU(48),
                      k.layers.Dense(77, activation="softmax")])
model.compile(k.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
model.fit(x, pd.factorize(data.label, sort=True)[0], batch_size=128, epochs=3, verbose=0)
model.save("model.h5")
open("tokenizer.json", "w").write(words.to_json())
"""


@pytest.mark.slow
def test_a_folder_of_pictures_with_the_users_model_and_code(
    cli, tmp_path, finished_images, monkeypatch
):
    digits = np.load(image_data(tmp_path / "arrays")[0])
    truth = {}
    for number, (image, label) in enumerate(zip(digits["x"][:260], digits["y"], strict=False)):
        place = f"labeled/{label}" if number < 200 else "pool"
        (tmp_path / place).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / place / f"{number}.png")
        truth[f"{number}.png"] = str(label)
    code = "def scale(images):\n    return images / 240\n"
    (tmp_path / "prepare.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    model = ["--model", finished_images.root / "data/base/model/model.keras"]
    data = ("labeled", "pool", truth)
    user = Driver.init(cli, tmp_path / "ws", data, "model.preprocess=prepare:scale", options=model)
    user("run")
    assert user.stale() == {}

    (user.root / "prepare.py").write_text(code.replace("240", "241"))
    stale = {name.split("/")[-1] for name in user.stale()}
    assert stale == {"model", "evaluate", "dvc.yaml:trace"}
    assert "augmenting" not in user("run").err

    user.answer(dict.fromkeys(user.ids(), "3"))
    assert "Round 1 is done" in user("run").out


@pytest.mark.slow
def test_pendigits_from_a_long_table(cli, tmp_path, shared):
    pens = np.load(shared / "data/pendigits/pendigits.npz")
    points, labels = pens["X"][:2400], pens["y"][:2400]
    lines = [[f"{n:04d}", t, *points[n, t], labels[n]] for n in range(2400) for t in range(8)]
    labeled = write_csv(tmp_path / "labeled.csv", ["id", "time", "x", "y", "label"], lines[:9600])
    unsorted = [line[:4] for line in lines[:9599:-1]]
    pool = write_csv(tmp_path / "pool.csv", ["id", "time", "x", "y"], unsorted)
    truth = {f"{n:04d}": str(label) for n, label in enumerate(labels)}
    user = Driver.init(cli, tmp_path / "ws", (labeled, pool, truth), "model.epochs=15", budget=60)
    user.round()
    metrics = user.read("rounds/0001/metrics.json")
    assert metrics["batch"]["bug_detection_rate"] > 1 - metrics["accuracy_before"]["mixed"]
    assert len(list(user.root.glob("handoff/**/*.png"))) == 60


def joined_recordings(shared, people):
    """A recording a person, of 25 steps a second, with its first 8 windows of each activity."""
    sensed = dict(np.load(shared / "data/motionsense/windows.npz"))
    tables = []
    for person in people:
        own = np.flatnonzero(sensed["person"] == person)
        own = pd.Series(own).groupby(sensed["y"][own]).head(8).to_numpy()
        table = pd.DataFrame(np.concatenate(sensed["x"][own]) / 50).add_prefix("axis_")
        labels = sensed["y"][own].repeat(64)
        tables.append(table.assign(recording=f"p{person}", time=table.index / 25, label=labels))
    return pd.concat(tables)


@pytest.mark.slow
def test_recordings_from_time_ranges_to_predicted_times(cli, tmp_path, shared):
    labeled, pool = joined_recordings(shared, range(1, 15)), joined_recordings(shared, [20, 21, 22])
    ranges = labeled.groupby(["recording", "label"])["time"].agg(start="min", end="max")
    ranges.to_csv(tmp_path / "ranges.csv")
    for name, table in (("labeled", labeled), ("pool", pool)):
        table.drop(columns="label").to_csv(tmp_path / f"{name}.csv", index=False)
    middles = pool[(pool.index % 32 == 0) & (pool.index > 0)]
    truth = {f"{row.recording}@{row.Index - 32}+64": row.label for row in middles.itertuples()}
    settings = ["data.window=64", "data.stride=32", f"data.labels_path={tmp_path / 'ranges.csv'}"]
    data = (tmp_path / "labeled.csv", tmp_path / "pool.csv", truth)
    user = Driver.init(cli, tmp_path / "ws", data, *settings, "model.epochs=15")
    assert "Round 1 is done" in user.round().out

    splits = [StoredRows(folder).load().table for folder in user.root.glob("data/base/splits/*/")]
    assert (len(splits), sum(split["recording"].nunique() for split in splits)) == (3, 14)
    user("predict", tmp_path / "pool.csv", "--out", tmp_path / "predicted.csv")
    predicted = pd.read_csv(tmp_path / "predicted.csv")
    assert np.allclose(predicted["end"] - predicted["start"], 63 / 25)
    found = predicted.merge(pool, left_on=["recording", "start"], right_on=["recording", "time"])
    assert len(found) == len(predicted) > 250
    assert (found["label_x"] == found["label_y"]).mean() > 0.5


@pytest.mark.slow
def test_banking77_with_a_keras_2_model_and_its_tokenizer(cli, tmp_path, shared):
    folder = shared / "data/banking77"
    subprocess.run([sys.executable, "-c", KERAS_2, folder / "train.csv"], cwd=tmp_path, check=True)
    rows = pd.read_csv(folder / "test.csv").rename_axis("id").reset_index().astype(str)
    rows[::2].to_csv(tmp_path / "labeled.csv", index=False)
    rows[1::2][["id", "text"]].to_csv(tmp_path / "pool.csv", index=False)
    data = (tmp_path / "labeled.csv", tmp_path / "pool.csv", dict(rows[["id", "label"]].values))
    own = ["--model", tmp_path / "model.h5", "--tokenizer", tmp_path / "tokenizer.json"]
    user = Driver.init(cli, tmp_path / "ws", data, "select.strategy=auto", budget=100, options=own)
    user.round()
    metrics = user.read("rounds/0001/metrics.json")
    assert metrics["accuracy_before"]["clean"] > 0.6
    assert metrics["batch"]["bug_detection_rate"] > 1.5 * (1 - metrics["accuracy_before"]["mixed"])
    assert "bug_detection_rate" in program("dvc", "metrics", "show", cwd=user.root).stdout
