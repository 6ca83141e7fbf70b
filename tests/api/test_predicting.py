import io
import logging

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

from deepstate import DeepStateError, Workspace
from tests.support.workspaces import texts, write_csv

NEW = pd.DataFrame(texts(30, 5, "n"), columns=["id", "text", "label"])


@pytest.fixture
def user(released, monkeypatch):
    monkeypatch.setattr("deepstate.flows.runtime.prefect_session", None)
    return released("text-rolled-back")


def test_each_form_of_the_rows_gives_the_same_predictions(user, tmp_path):
    workspace, twice = Workspace(user.root), pd.concat([NEW, NEW[:3]])[::-1]
    table = workspace.predict(twice)
    assert table.index.equals(twice.index)
    assert table["id"].tolist() == twice["id"].tolist()
    assert table["confidence"].between(1 / 4, 1).all()
    assert workspace.predict(twice["text"].tolist())["label"].tolist() == table["label"].tolist()
    assert workspace.predict([NEW["text"][2]])["label"].tolist() == table["label"].tolist()[:1]

    user.set("pool.shard_rows", 7)
    twice.rename(columns={"text": "body"}).to_json(
        tmp_path / "n.jsonl", orient="records", lines=True
    )
    printed = user("predict", tmp_path / "n.jsonl", "--set", "data.text_column=body").out
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(printed)), table.reset_index(drop=True), atol=1e-5
    )


def test_a_file_is_written_whole_and_replaces_only_predictions(user, tmp_path):
    rows = write_csv(tmp_path / "rows.csv", ["id", "text"], [["=1+1", "play jazz"], ["b", "rain"]])
    out = tmp_path / "out.csv"
    for _ in range(2):
        assert "2 predictions" in user("predict", rows, "--out", out).out
    written = out.read_text()
    assert written.startswith("id,label,confidence\n'=1+1,")
    assert "other than predictions" in user("predict", rows, "--out", rows, status=2).err
    write_csv(rows, ["id", "text"], [["a", "play jazz"], ["b", " "]])
    assert "line 3" in user("predict", rows, "--out", out, status=2).err
    assert out.read_text() == written


def test_rows_that_are_set_aside_do_not_shift_the_others(user):
    rows = pd.Series(["play jazz", None, "rain today"], index=["a", "b", "c"])
    table = Workspace(user.root).predict(rows, settings={"data.bad_rows": "set_aside"})
    assert table.index.tolist() == ["a", "c"]


def test_evaluate_agrees_with_scikit_learn(user, tmp_path):
    rows = NEW.assign(label=["sport", *NEW["label"][1:]])
    rows.assign(label=rows["label"].replace("music", "Music")).to_csv(tmp_path / "new.csv")
    guesses = Workspace(user.root).predict(rows)["label"]
    found = user.json("evaluate", tmp_path / "new.csv")
    assert found["accuracy"] == pytest.approx(accuracy_score(rows["label"], guesses))
    assert found["macro_f1"] == pytest.approx(f1_score(rows["label"], guesses, average="macro"))
    assert found["per_class"]["sport"] == {"precision": 0, "recall": 0, "f1": 0, "rows": 1}
    assert found == Workspace(user.root).evaluate((rows["text"], rows["label"]))
    result = user("evaluate", tmp_path / "new.csv")
    assert "Model 1 on 30 rows" in result.out
    assert "no class sport" in result.err
    assert "training data" in user("evaluate", user.root / "input/labeled.csv").err
    assert "no model 9" in user("evaluate", tmp_path / "new.csv", "--model", 9, status=2).err


def test_arrays_of_another_scale_or_kind_are_not_taken_in_silence(released, caplog):
    workspace = Workspace(released("images-closed").root)
    x = np.load(workspace.path / "input/new.npz")["x"]
    with caplog.at_level(logging.WARNING, "deepstate"):
        assert len(workspace.predict(x[:1])) == 1
        assert not caplog.text
        workspace.predict(x * 1000.0)
    assert "another scale" in caplog.text
    with pytest.raises(DeepStateError):
        workspace.predict(["play some jazz"])
