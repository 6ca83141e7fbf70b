"""One workspace whose pool has a file of a class that the labeled rows lack, measured once."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import httpx
import numpy as np
import pytest

from deepstate import Workspace
from deepstate.api.insights import write_model_card
from deepstate.workspace.folder import WorkspaceFolder
from tests.conftest import run_cli
from tests.support.workspaces import Driver, text_data, texts, write_csv

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("insights")]

MONEY = ["invoice", "refund", "payment", "overdraft", "balance", "deposit", "loan"]
SPOILT = {"l003": "travel", "l009": "weather", "l005": "music"}


@pytest.fixture(scope="module")
def measured(build_once):
    def build(root):
        labeled, pool, truth = text_data(root / "input", pool=360)
        rows = [(row, text, SPOILT.get(row, label)) for row, text, label in texts(240, 0, "l")]
        rows[3:6] = [("l003", "play jazz song", "travel"), *rows[4:6]]
        write_csv(labeled, ["id", "text", "label"], [*rows, ("twin", "Play jazz song", "music")])
        rng = np.random.default_rng(0)
        money = {f"m{n:02}": " ".join(["bank", *rng.permutation(MONEY)[:4]]) for n in range(40)}
        write_csv(pool / "second.csv", ["id", "text"], money.items())
        truth |= dict.fromkeys(money, "money")
        settings = ("teacher.enabled=true", "teacher.encoder=null", "model.epochs=25")
        user = Driver.init(run_cli, root, (labeled, pool, truth), *settings)
        user("run")
        before = user.status()["field_error"], user.json("insights")
        user("run", "--measure", "120")
        user("labels", "add-class", "money")
        user.answer()
        user("run")
        return truth, before

    return build_once("insights", build)


@pytest.fixture
def user(measured, tmp_path):
    return Driver(run_cli, shutil.copytree(measured[0], tmp_path / "copy"), measured[1][0])


def true_error(user):
    files = sorted((user.root / "input/pool").glob("*.csv"))
    guesses = [Workspace(user.root).predict(file)[["id", "label"]].values for file in files]
    return np.mean([user.truth[row] != label for row, label in np.vstack(guesses)])


def share_of_money(group):
    return np.mean([row.startswith("m") for row in group["ids"]])


def test_a_missing_class_is_proposed_before_any_label(measured):
    field_error, found = measured[1][1]
    assert field_error is None and found["field_error"] is None
    assert share_of_money(found["new_classes"][0]) == 1


def test_the_figures_hold_the_truth_and_agree(user):
    workspace, found = Workspace(user.root), user.json("insights")
    field = user.status()["field_error"]
    assert field == found["field_error"] and (field["model"], field["labels"]) == (0, 120)
    assert field["low"] <= true_error(user) <= field["high"] < field["low"] + 0.16
    assert found["recall"]["money"]["estimate"] == 0 and found["recall"]["music"]["low"] > 0.4
    narrow = workspace.insights(width=0.02)["metric"]["labels_needed"]
    assert 0 < found["metric"]["labels_needed"] < narrow <= 280
    worst = found["slices"][0]
    assert share_of_money(worst) > 0.9 and worst["confirmed"] and worst["examples"][0]["label"]
    assert worst["description"] in user("insights").out
    write_model_card(WorkspaceFolder(user.root), 0, user.root)
    for page in (workspace.report(), user.root / "MODEL_CARD.md"):
        assert f"about {100 * field['estimate']:.1f}% of " in page.read_text()
        assert "labels confirm it" in page.read_text()


def test_the_error_follows_corrections_and_renames_with_no_run(user):
    workspace, before = Workspace(user.root), user.status()["field_error"]
    user("classes", "rename", "music", "songs")
    assert user.status()["field_error"] == before
    money = workspace.labels().query("label == 'money'")["id"]
    workspace.label(dict.fromkeys(money, "cannot tell"), review=True)
    after = user.status()["field_error"]
    assert after["labels"] == 120 - len(money) and after["low"] < before["low"] - 0.05
    assert after["high"] == pytest.approx(before["high"], abs=0.02)
    assert f"{len(money)} got no label" in user("status").out


def test_with_few_labels_the_interval_comes_before_the_estimate(user):
    workspace = Workspace(user.root)
    bought = workspace.labels().query("id in @user.truth")["id"]
    workspace.label(dict.fromkeys(bought[12:], "cannot tell"), review=True)
    field, said = user.status()["field_error"], " ".join(user("status").out.split())
    assert f"wrong on {field['low']:.1%} to {field['high']:.1%} of the 400 pool rows" in said
    assert f"too few to trust the estimate, which is {field['estimate']:.1%}" in said


def test_a_slice_goes_to_labelers_and_each_model_keeps_its_own_error(user):
    first, worst = user.status()["field_error"], user.json("insights")["slices"][0]
    assert "Choose from slice-1" in user("insights", "--send", "slice-9", status=2).err
    user("insights", "--send", "slice-1")
    assert user.ids() and set(user.ids()) <= set(worst["ids"])
    assert user.status()["field_error"] == first
    user.answer()
    user("run")
    if user.status()["model"] == 0:
        user("promote", "2", "--reason", "it knows money")
    found = user.json("insights")
    assert (found["field_error"]["model"], found["field_error"]["labels"]) == (2, 120)
    assert found["field_error"]["low"] <= true_error(user) <= found["field_error"]["high"]
    assert found["forecast"]["low"] <= found["forecast"]["gain"] <= found["forecast"]["high"]
    user("rollback")
    back = user.status()["field_error"]
    assert back["model"] == 0 and first["low"] < back["estimate"] < first["high"]


def test_the_audit_lists_wrong_labels_and_puts_them_up_for_review(user):
    found = user.json("labels", "audit")
    assert found[0]["id"] in SPOILT and set(SPOILT) <= {row["id"] for row in found[:12]}
    (twin,) = (row for row in found if row["id"] == "l003")
    assert (twin["suggested"], twin["conflict"]) == ("music", "twin")
    assert "l003 and twin" in user("labels", "audit").out
    user("labels", "audit", "--top", "2", "--review")
    known = WorkspaceFolder(user.root).resolution()
    assert [key.removeprefix("labeled:") for key in known.under_review] == [
        r["id"] for r in found[:2]
    ]
    Workspace(user.root).label({"l003": "travel"}, review=True)
    assert "l003" not in set(Workspace(user.root).audit_labels()["id"])


def test_insights_of_a_stored_workspace_load_its_model(released):
    found = released("series-open").json("insights")
    assert found["answers"]["where_it_fails"].startswith(f"Model {found['model']} ")


def test_rounds_reach_mlflow_once_even_if_it_was_down(finished, tmp_path, monkeypatch, caplog):
    from deepstate.reports.tracking import log_rounds

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    mlflow = pytest.importorskip("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    finished.set("tracking.uri", address := f"http://127.0.0.1:{port}")
    log_rounds(WorkspaceFolder(finished.root))
    assert "The next run tries again" in caplog.text
    store = ["--backend-store-uri", f"sqlite:///{tmp_path}/mlflow.db", "--workers", "1"]
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*command, *store], cwd=tmp_path, start_new_session=True) as server:
        try:
            while server.poll() is None and not answers(address):
                time.sleep(0.5)
            for _ in range(2):
                shutil.rmtree(finished.root / ".deepstate/told", ignore_errors=True)
                log_rounds(WorkspaceFolder(finished.root))
            client = mlflow.MlflowClient(address)
            runs = client.search_runs([client.get_experiment_by_name("my workspace").experiment_id])
            assert sorted(run.info.run_name for run in runs) == ["round 1", "round 2"]
            (last,) = (run for run in runs if run.info.run_name == "round 2")
            assert last.data.params["select.budget"] == "20"
            estimate = finished.status()["field_error"]["estimate"]
            assert last.data.metrics["field_error.estimate"] == estimate
            files = {file.path for file in client.list_artifacts(last.info.run_id, "model")}
            assert "model/classifier.json" in files
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def answers(address):
    try:
        return httpx.get(f"{address}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
