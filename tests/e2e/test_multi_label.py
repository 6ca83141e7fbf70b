"""A workspace whose rows have any number of classes, from `init` to the server."""

import numpy as np
import pandas as pd
import pytest

from deepstate import Workspace
from deepstate.datasets.task import MultiLabel
from tests.serving.test_server import ask, assert_same
from tests.support.workspaces import Driver, write_csv

pytestmark = pytest.mark.slow

CLASSES, WORDS = ["card", "fee", "pin"], np.array(["wallet", "charge", "secret"])
RNG = np.random.default_rng(0)
MARKS = RNG.random((500, 3)) < 0.4
LABELS, IDS = MultiLabel().labels_from(MARKS, CLASSES), [f"r{n}" for n in range(500)]
CONTENT = {
    "text": [f"about {' and '.join(WORDS[line])} number {n}" for n, line in enumerate(MARKS)],
    "series": (MARKS[:, None] + RNG.normal(0, 0.3, (500, 16, 3))).astype("float32"),
    "image": (MARKS.repeat(4, 1)[:, None] * 150 + RNG.integers(0, 99, (500, 12, 12))).astype("u1"),
}
OWN = """
def guess(labeled, labels, rows, classes):
    words = {"card": "wallet", "fee": "charge", "pin": "secret"}
    return [[words[name] in row for name in classes] for row in rows]

def train(model, inputs, labels, validation, seed):
    model.compile("adam", "binary_crossentropy")
    model.fit(inputs, labels, validation_data=validation, verbose=0)
"""


def files(folder, kind):
    """The labeled rows, the pool and the future."""
    for name, rows in {"a": slice(150), "b": slice(150, 400), "c": slice(400, 500)}.items():
        column, own = ("id", IDS[rows]) if name == "b" else ("label", LABELS[rows])
        if kind == "text":
            lines = zip(own, CONTENT[kind][rows], strict=True)
            yield write_csv(folder / f"{name}.csv", [column, "text"], lines)
        else:
            arrays = {"x": CONTENT[kind][rows], "ids" if name == "b" else "y": own}
            np.savez(folder / f"{name}.npz", **arrays)
            yield folder / f"{name}.npz"


def started(cli, folder, kind, *settings):
    labeled, pool, future = files(folder, kind)
    data = labeled, pool, dict(zip(IDS, LABELS, strict=True))
    own = "data.multi_label=true", f"data.kind={kind}", "model.epochs=1", "train.epochs=25"
    return Driver.init(cli, folder / "workspace", data, *own, *settings, budget=30), future


@pytest.mark.parametrize("kind", CONTENT)
def test_a_round_serves_a_better_model(cli, tmp_path, kind):
    user, future = started(cli, tmp_path, kind, "serving.precision=0.9")
    user.round()
    workspace, rows = Workspace(user.root), CONTENT[kind][400:420]
    assert (
        workspace.evaluate(future)["micro_f1"]
        > 0.9
        > workspace.evaluate(future, model=0)["micro_f1"]
    )
    expected = workspace.predict(rows)
    with workspace.serve_model() as server:
        assert_same(ask(server.address, np.array(rows).tolist()).json()["predictions"], expected)
    assert user.status()["field_error"]["low"] < 0.2
    assert user.json("labels", "people")[0]["low"] > 0.7
    user("verify", "--replay", "1")


def test_the_other_commands_take_several_labels(cli, tmp_path):
    user, future = started(cli, tmp_path, "text")
    user.round()
    workspace, truth = Workspace(user.root), zip(IDS, LABELS, strict=True)
    truth = write_csv(tmp_path / "truth.csv", ["id", "label"], truth)
    rounds = "--truth", truth, "--future", future, "--rounds", 1, "--seeds", 1
    curves = pd.DataFrame(user.json("compare", *rounds, "--strategy", "margin")["curves"])
    assert curves["score"].iloc[-1] > 0.9 and curves["labels"].tolist() == [0, 30]

    export, picked = workspace.export(tmp_path / "model"), tmp_path / "picked.csv"
    given = "--model", export, "--labeled", future, "--pool", tmp_path / "b.csv", "--budget", 5
    result = cli("select", *given, "--set", "data.multi_label=true", "--out", picked)
    assert result.status == 0 and len(pd.read_csv(picked)) == 5, result.err

    pyfunc, rows = pytest.importorskip("mlflow.pyfunc"), CONTENT["text"][400:420]
    model = pyfunc.load_model(str(workspace.export(tmp_path / "mlflow", format="mlflow")))
    assert_same(model.predict(pd.DataFrame({"text": rows})), workspace.predict(rows))

    user("classes", "rename", "fee", "cost", "--reason", "clearer")
    assert "card|cost" in set(workspace.predict(future)["label"])
    for command in (["labels", "audit"], ["insights"], ["report"], ["lineage"], ["verify"]):
        user(*command)


@pytest.mark.parametrize("setting", ["teacher.function=mine:guess", "train.function=mine:train"])
def test_a_users_own_functions_take_several_labels(cli, tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN)
    user, future = started(cli, tmp_path, "text", setting)
    user.round()
    assert Workspace(user.root).predict(future, model=1)["confidence"].between(0, 1).all()
    manifest = pd.read_parquet(user.root / "data/rounds/0001/manifest.parquet")
    guessed = manifest[manifest["role"] == "guess"]
    assert (guessed["guess"] == guessed["id"].map(user.truth)).all()
    assert guessed.empty == setting.startswith("train")
