"""A model's answers, with its cut, are the same wherever it runs."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deepstate import DeepStateError, Workspace
from deepstate.api.exporting import serve_export
from tests.serving.test_server import TEXTS, ask, assert_same
from tests.support.workspaces import PATH, program

pytestmark = pytest.mark.slow

# The export must mask the address as `predict` does, or it reads three more words.
ROWS = [*TEXTS, "play it for rain.storm@cold.org", "zxqv wibble 0x7f"]
SERVE = """
import json, os, sys
sys.path.insert(0, sys.argv[1])
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
import serve
rows = json.loads(sys.argv[2])
print(json.dumps([serve.classify(rows), serve.abstain(rows).tolist(), dict(os.environ)]))
"""


@pytest.fixture
def unsure(converted):
    user = converted("text-rolled-back")
    user.set("serving.precision", 0.8)
    user.set("data.mask", ["email"])
    return user


def test_one_cut_holds_in_predict_the_server_and_the_exports(unsure, tmp_path):
    workspace = Workspace(unsure.root)
    expected = workspace.predict(ROWS)
    assert expected["abstain"].iloc[-1] and not expected["abstain"].all()
    printed = io.StringIO()
    workspace.write_predictions(ROWS, printed)
    assert printed.getvalue().startswith("id,label,confidence,abstain\n")

    onnx, keras = (workspace.export(tmp_path / name, format=name) for name in ("onnx", "keras"))
    with workspace.serve_model() as own, serve_export(keras, "127.0.0.1", 0, False) as exported:
        found = [ask(x.address, ROWS).json()["predictions"] for x in (own, exported)]
    for folder in (onnx, keras):
        command = [sys.executable, "-I", "-c", SERVE, folder, json.dumps(ROWS)]
        predictions, abstain, environment = json.loads(subprocess.check_output(command))
        assert abstain == expected["abstain"].tolist()
        assert folder is keras or environment["ORT_DISABLE_TELEMETRY"] == "1"
        found.append(predictions)
    for predictions in found:
        assert_same(predictions, expected)
        assert [row["abstain"] for row in predictions] == expected["abstain"].tolist()


def test_status_and_the_report_give_the_promise(unsure):
    promise = unsure.status()["serving"]
    assert (promise["precision"], promise["shown"]) == (0.8, False)
    assert 0 < promise["share_answered"] <= 1
    assert "only estimated" in unsure("status").out
    assert "only estimated" in Workspace(unsure.root).report().read_text()
    unsure.set("serving.precision", 0.999)
    assert unsure.status()["serving"]["share_answered"] < promise["share_answered"]
    unsure.set("serving.precision", None)
    assert unsure.status()["serving"] is None
    assert "abstain" not in Workspace(unsure.root).predict(ROWS)


def test_predict_loads_no_framework(converted, tmp_path):
    root = converted("text-rolled-back").root
    (tmp_path / "one.csv").write_text("text\nplay jazz\n")
    code = (
        "import sys; from deepstate.cli.main import main; main(['predict', sys.argv[1]])\n"
        "print({'tensorflow', 'keras', 'numba', 'sklearn', 'prefect', 'dvc'} & set(sys.modules))"
    )
    lines = program(sys.executable, "-c", code, tmp_path / "one.csv", cwd=root).stdout
    assert lines.splitlines()[::2] == ["id,label,confidence", "set()"]


def test_a_failed_export_leaves_the_earlier_one(converted, monkeypatch):
    workspace = Workspace(converted("text-rolled-back").root)
    folder, rename = workspace.export(format="onnx"), Path.replace
    before = sorted(folder.iterdir())

    def failing(path, target):
        if path.name == "model":
            raise OSError("the disk has gone")
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(DeepStateError, match="disk has gone"):
        patch.setattr(Path, "replace", failing)
        workspace.export(format="onnx")
    assert (sorted(folder.iterdir()), list(folder.parent.iterdir())) == (before, [folder])
    assert list(workspace.export(format="onnx").parent.iterdir()) == [folder]


def test_an_export_of_an_earlier_release_is_served(converted):
    user = converted("images-closed")
    images, folder = np.load(user.root / "input/new.npz")["x"][:3], user.root.parent / "export-0"
    (folder / "serving.json").unlink()
    with serve_export(folder, "127.0.0.1", 0, False) as server:
        reply = ask(server.address, images.tolist()).json()
    assert_same(reply["predictions"], Workspace(user.root).predict(images, model=0))


def test_mlflow_serves_its_export(unsure, tmp_path):
    client = pytest.importorskip("mlflow.pyfunc.scoring_server.client")
    unsure("export", tmp_path / "model", "--format", "mlflow")
    expected = Workspace(unsure.root).predict(ROWS)
    shutil.rmtree(unsure.root)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["mlflow", "models", "serve", "-m", "model", f"--port={port}", "--env-manager=local"]
    environment = os.environ | {"PATH": PATH, "MLFLOW_DISABLE_TELEMETRY": "true"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True) as server:
        try:
            scoring = client.ScoringServerClient("127.0.0.1", port)
            scoring.wait_server_ready(120, server)
            found = [
                scoring.invoke(x).get_predictions() for x in (pd.DataFrame({"text": ROWS}), ROWS)
            ]
        finally:
            os.killpg(server.pid, signal.SIGTERM)
    for predictions in found:
        assert_same(predictions, expected)
        assert predictions["abstain"].tolist() == expected["abstain"].tolist()


def test_mlflow_loads_an_export_of_arrays(converted, tmp_path):
    pyfunc = pytest.importorskip("mlflow.pyfunc")
    workspace = Workspace(converted("images-closed").root)
    images = np.load(workspace.path / "input/new.npz")["x"][:5]
    model = pyfunc.load_model(str(workspace.export(tmp_path / "model", format="mlflow")))
    assert_same(model.predict(images.astype(np.float32)), workspace.predict(images))
