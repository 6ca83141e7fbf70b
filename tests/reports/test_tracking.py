"""Logging to MLflow's own stores. `tests/api` has the test against its server."""

import pytest

from deepstate.reports.tracking import log_rounds
from deepstate.workspace.folder import WorkspaceFolder

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("uri", ["file://{}/mlruns", "{}/mlruns", "sqlite:///{}/mlflow.db"])
def test_rounds_are_logged_to_a_folder_whatever_the_classes_are_called(
    finished, tmp_path, monkeypatch, caplog, uri
):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNS", uri.format(tmp_path))
    finished.set("tracking.uri", "$RUNS")
    stored = finished.root / "data/rounds/0002/params.yaml"
    described = 'descriptions: {"why? (a, b & c)": Asks}'
    stored.write_text(stored.read_text().replace("descriptions: {}", described))
    log_rounds(WorkspaceFolder(finished.root))
    assert "could not be logged" not in caplog.text

    client = mlflow.MlflowClient(uri.format(tmp_path))
    experiment = client.get_experiment_by_name("my workspace").experiment_id
    last, _ = client.search_runs([experiment])
    assert "why? (a, b & c)" in last.data.params["labeling.descriptions"]
    assert last.data.metrics

    client.delete_experiment(experiment)
    (finished.root / ".deepstate/told/mlflow").unlink()
    log_rounds(WorkspaceFolder(finished.root))
    assert "was deleted in MLflow" in caplog.text
