"""Log closed rounds to MLflow: one run a round, with its settings, metrics and model."""

import logging
import os
from typing import Any

from deepstate._files import write_text
from deepstate.workspace import stamps
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Round
from deepstate.workspace.params import read_settings
from deepstate.workspace.records import Metrics, RoundRecord, Training, VerdictRecord
from deepstate.workspace.traffic.figures import field_of

log = logging.getLogger(__name__)

# MLflow's own limits would hold a run up for minutes while the server is down.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_RECORD = "deepstate.record"


def log_rounds(workspace: WorkspaceFolder) -> None:
    """Log the closed rounds that the server lacks. A failure waits for the next run."""
    options = workspace.settings.tracking
    if not options.uri or not (rounds := workspace.closed_rounds()):
        return
    name = options.experiment or workspace.root.name
    told = workspace.local / "told" / "mlflow"
    state = stamps.json_hash([options.uri, name, RoundRecord.read(rounds[-1].record).hash])
    if told.is_file() and told.read_text() == state:
        return
    for key, value in _ENVIRONMENT.items():
        os.environ.setdefault(key, value)
    try:
        from mlflow import MlflowClient
    except ImportError:
        log.warning("tracking.uri is set, but MLflow is missing: pip install deepstate-rnn[mlflow]")
        return
    try:
        client = MlflowClient(options.uri)
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        for round_ in rounds:
            _log_round(client, experiment, workspace, round_)
    except Exception as error:  # noqa: BLE001
        # The error's text holds the address, which may hold a password.
        why = getattr(error, "error_code", type(error).__name__)
        log.warning("tracking.uri could not be logged to (%s). The next run tries again.", why)
    else:
        write_text(told, state)


def _log_round(client: Any, experiment: str, workspace: WorkspaceFolder, round_: Round) -> None:
    from mlflow.entities import Metric, Param
    from mlflow.utils.time import get_current_time_millis

    record = RoundRecord.read(round_.record)
    earlier = client.search_runs([experiment], f"tags.`{_RECORD}` = '{record.hash}'")
    if any(run.info.status == "FINISHED" for run in earlier):
        return
    tags = {
        _RECORD: record.hash,
        "deepstate.promoted": str(record.promoted).lower(),
        "deepstate.model_in_service": str(record.current_model),
        "mlflow.note.content": VerdictRecord.read(round_.verdict).summary,
    }
    # A run that an interruption left open is finished, so that a round has only one.
    run = earlier[0] if earlier else client.create_run(experiment, tags=tags, run_name=str(round_))
    settings = read_settings(round_.params).model_dump(mode="json", exclude={"notify", "tracking"})
    now, metrics = get_current_time_millis(), _metrics(workspace, round_, record.current_model)
    client.log_batch(
        run.info.run_id,
        metrics=[Metric(key, value, now, round_.number) for key, value in metrics.items()],
        params=[Param(key, str(value)) for key, value in _flat(settings).items()],
    )
    if not Training.read(round_.training).failure:
        client.log_artifacts(run.info.run_id, str(round_.model), "model")
    client.set_terminated(run.info.run_id)


def _metrics(workspace: WorkspaceFolder, round_: Round, serving: int) -> dict[str, float]:
    stored = Metrics.read(round_.metrics).to_json()
    # The round's own key is about the model that picked the batch.
    stored.pop("field_error", None)
    known = workspace.resolution()
    if field := field_of(workspace, known, serving, until=round_.number):
        stored["field_error"] = field.to_json()
    numbers = _flat(stored).items()
    # MLflow refuses most characters that a class's name may hold.
    return {k: v for k, v in numbers if isinstance(v, int | float) and ".per_class." not in k}


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + key.replace(":", "_")
        flat |= _flat(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
