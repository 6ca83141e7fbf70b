"""Whole rounds, through the real commands, Prefect, DVC and Keras."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from deepstate.datasets.store import StoredRows
from tests.support.prefect_api import post
from tests.support.workspaces import texts, write_csv


def manifest(user, number):
    return pd.read_parquet(user.root / f"data/rounds/{number:04d}/manifest.parquet")


def stages_run(result):
    return [line for line in result.err.splitlines() if line.startswith(("base:", "round "))]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def newest(server, kind, sort):
    password = os.environ["PREFECT_API_AUTH_STRING"]
    [record] = post(server, password, f"{kind}/filter", sort=sort, limit=1)
    return record


def test_a_text_round_waits_takes_labels_and_closes(waiting, prefect_server):
    status = waiting.status()
    assert (status["round"], status["state"], status["labels"]) == (1, "waiting_for_labels", 0)
    batch = waiting.batch()
    assert len(batch) == 20
    assert all(row["text"] and row["label"] == "" for row in batch)
    assert waiting.stale() == {}

    waiting.answer()
    assert waiting.status()["state"] == "ready"
    result = waiting("run")

    status = waiting.status()
    assert (status["state"], status["labels"], status["handoff"]) == ("done", 20, None)
    assert "Errors found by teacher" in result.out
    assert waiting.stale() == {}
    assert list(waiting.root.glob(".deepstate/served/model-1-*/model.onnx"))
    listed = {row["id"]: row["label"] for row in waiting.json("labels", "list")}
    assert listed == {row["id"]: waiting.truth[row["id"]] for row in batch}
    trained = manifest(waiting, 1).query("role == 'pool'")
    picks = pd.read_parquet(waiting.root / "data/rounds/0001/selection/picks.parquet")
    assert dict(zip(trained["id"], trained["label"], strict=True)) == {
        row: listed[row] for row in picks["id"][~picks["held"]]
    }
    metrics = waiting.read("rounds/0001/metrics.json")
    assert set(metrics["accuracy"]["per_class"]) == {"music", "travel", "weather"}
    assert (metrics["batch"]["rows"], metrics["field_error"]["rows"]) == (18, 2)
    # Other tests share the server, so only the newest flow run is this one's.
    artifact = newest(prefect_server, "artifacts", "CREATED_DESC")
    assert artifact["flow_run_id"] == newest(prefect_server, "flow_runs", "START_TIME_DESC")["id"]
    assert artifact["description"] == "my workspace, round 1"
    assert "weather" in artifact["data"]


def test_an_image_round_hands_off_pictures_and_beats_random(finished_images):
    handoff = finished_images.root / "handoff/round-0001/round-0001.csv"
    sheet = pd.read_csv(handoff, encoding="utf-8-sig")
    assert len(sheet) == 40
    assert Image.open(handoff.parent / sheet.iloc[0, 1]).width >= 8
    metrics = finished_images.read("rounds/0001/metrics.json")
    assert metrics["batch"]["bug_detection_rate"] > 1 - metrics["accuracy_before"]["mixed"]
    assert finished_images.read("rounds/0001/traces/traces.json")["devices"] in (["cpu"], ["gpu:0"])
    checks = {path.stem for path in finished_images.root.glob("data/rounds/0001/validation/*")}
    assert checks == {"input", "augmented", "selection", "labels", "training"}


def test_a_run_with_nothing_new_does_no_work(waiting):
    waiting("run")  # The copy's files have new times, which the first run takes note of.
    before = snapshot(waiting.root / "data") | snapshot(waiting.root / "handoff")
    assert stages_run(waiting("run")) == []
    assert snapshot(waiting.root / "data") | snapshot(waiting.root / "handoff") == before


def test_no_row_is_asked_twice_and_every_label_is_kept(finished):
    first, second = (
        pd.read_parquet(p) for p in sorted(finished.root.glob("data/**/picks.parquet"))
    )
    assert not set(first["id"]) & set(second["id"])
    due = {*first["id"][~first["held"]], *second["id"][second["purpose"] == "strategy"]}
    assert set(manifest(finished, 2).query("role == 'pool'")["id"]) == due
    assert finished.status()["labels"] == 40
    # The second round stores no pool row or variant again.
    assert not list(finished.root.glob("data/rounds/0002/variants/*/*.parquet"))
    assert len(StoredRows(finished.root / "data/rounds/0002/pool")) == 0
    assert not list(finished.root.glob("data/rounds/*/candidate-traces"))


def test_a_new_budget_reruns_only_the_selection(waiting):
    old = Path(waiting.status()["handoff"])
    content, old_ids = old.read_bytes(), waiting.ids()
    waiting.set("select.budget", 10)
    result = waiting("run")
    # How many rows the teacher looks at follows the budget.
    doing = ["describing the rows for the teacher", "picking the batch", "handing off the batch"]
    assert stages_run(result) == [f"round 1: {own}" for own in doing]
    assert len(waiting.ids()) == 10
    assert old.read_bytes() == content
    assert waiting.stale() == {}
    dropped = next(row for row in old_ids if row not in waiting.ids())
    waiting.answer({dropped: "music"})
    assert waiting.status()["labels"] == 1


def test_a_begun_batch_outlasts_new_settings(waiting):
    ids = waiting.ids()
    waiting.answer({ids[0]: "music"})
    waiting.set("select.budget", 5)
    waiting.set("split.test", 0.3)
    result = waiting("run")
    assert stages_run(result) == []
    assert "applies from the next round" in result.err
    assert "`split` in params.yaml has changed, but it was fixed" in result.err
    assert waiting.ids() == ids
    assert waiting.stale() == {}


def test_new_settings_and_rows_leave_closed_rounds_alone(finished):
    closed = [finished.root / "data/base", *(finished.root / "data/rounds").iterdir()]
    before = [snapshot(folder) for folder in closed]
    held_out = StoredRows(finished.root / "data/base/splits/test").load().table["text"][0]
    first = texts(1, 1, "p")[0]
    rows = [["leak", held_out], ["copy", first[1]], first[:2], ["new", "jazz in the snow hotel"]]
    write_csv(finished.root / "input/pool/second.csv", ["id", "text"], rows)
    finished.set("augment.variants", 2)
    finished.set("select.budget", 1.0)
    result = finished("run")
    assert all(line.startswith("round 3") for line in stages_run(result))
    assert [snapshot(folder) for folder in closed] == before
    asked = set(finished.ids())
    assert "new" in asked
    assert not asked & {"leak", "copy", *(row["id"] for row in finished.json("labels", "list"))}
    assert finished.stale() == {}


def test_held_out_rows_never_reach_training(finished):
    held_out = [
        StoredRows(finished.root / "data/base" / kind / split).load().table
        for kind in ("splits", "variants")
        for split in ("validation", "test")
    ]
    trained = manifest(finished, 2)
    assert not set(trained["digest"]) & set(pd.concat(held_out)["digest"])
    assert not set(trained["origin"]) & set(pd.concat(held_out)["id"])
    roles = {"pool", "guess", "training"}
    assert set(trained["role"]) == roles | {f"{role} variant" for role in roles}


@pytest.mark.slow
def test_a_failed_validation_stops_the_round_and_names_the_rows(finished, prefect_server):
    path = finished.root / "input/pool/second.csv"
    write_csv(path, ["id", "text"], [["x7", "one text"], ["x7", "another text"]])
    assert "x7" in finished("run", status=2).err
    assert finished.read("rounds/0003/validation/input.json")["success"] is False
    failed = newest(prefect_server, "flow_runs", "START_TIME_DESC")["state"]
    assert (failed["type"], "x7" in failed["message"]) == ("FAILED", True)
    assert failed["data"] is None  # Or else it would point to a pickle of the error.
    write_csv(path, ["id", "text"], [["x7", "one text"], ["x8", "another text"]])
    finished("run")
    assert finished.status()["state"] == "waiting_for_labels"


def test_a_worse_model_is_not_promoted_and_its_labels_are_kept(waiting):
    (waiting.root / "ruin.py").write_text(
        "def train(model, inputs, labels, validation, seed):\n"
        "    model.set_weights([0 * weight for weight in model.get_weights()])\n"
    )
    waiting.set("train.function", "ruin:train")
    waiting.answer({waiting.ids()[0]: "music"})
    assert "not promoted" in waiting("run", "--proceed").out
    status = waiting.status()
    assert (status["state"], status["model"], status["labels"]) == ("done", 0, 1)


def test_rollback_is_recorded_and_export_follows_it(finished, tmp_path):
    import keras

    current = finished.status()["model"]
    other = next(number for number in (0, 1, 2) if number != current)
    finished("rollback", other, "--reason", "complaints")
    assert finished.status()["model"] == other
    [event] = finished.read("rollbacks.json")
    assert (event["from"], event["to"], event["reason"]) == (current, other, "complaints")
    assert "already current" in finished("rollback", other, status=2).err
    assert "no model 9" in finished("rollback", 9, status=2).err

    finished("export", tmp_path / "served")
    served = keras.models.load_model(tmp_path / "served/model.keras")
    stored = keras.models.load_model(Path(finished.status()["model_path"], "model.keras"))
    assert all(map(np.array_equal, served.get_weights(), stored.get_weights()))
    assert json.loads((tmp_path / "served/classes.json").read_text())[0] == "music"
    assert "in use" in finished("export", tmp_path / "served", status=2).err
    finished("run")
    assert finished.read("rounds/0003/opening.json")["model"] == other
