"""Log closed rounds to MLflow: one run a round, with its settings, metrics and model."""

import json
import logging
import os
import re
from typing import Any

from deepstate._files import write_text
from deepstate.errors import DeepStateError
from deepstate.workspace import params, secrets, stamps
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Metrics, RoundRecord, Training, VerdictRecord
from deepstate.workspace.traffic.figures import field_of

log = logging.getLogger(__name__)

_ENVIRONMENT = {
    # Whoever names a folder wants one.
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # MLflow's own limits would hold a run up for minutes while the server is down.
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
    name, address = options.experiment or workspace.root.name, ""
    told = workspace.local / "told" / "mlflow"
    try:
        address = secrets.reveal(options.uri)
        state = stamps.json_hash([address, name, RoundRecord.read(rounds[-1].record).hash])
        if told.is_file() and told.read_text() == state:
            return
        client = _client(address)
        experiment = _experiment(client, name)
        for round_ in rounds:
            _log_round(client, experiment, workspace, round_)
        write_text(told, state)
    except Exception as error:  # noqa: BLE001
        why = secrets.redact(str(error), address).rstrip(". ")
        log.warning("tracking.uri could not be logged to: %s. The next run tries again.", why)


def _client(address: str) -> Any:
    for key, value in _ENVIRONMENT.items():
        os.environ.setdefault(key, value)
    try:
        from mlflow import MlflowClient
    except ImportError:
        raise DeepStateError('MLflow is missing: pip install "deepstate-rnn[mlflow]"') from None
    return MlflowClient(address)


def _experiment(client: Any, name: str) -> str:
    found = client.get_experiment_by_name(name)
    if found and found.lifecycle_stage == "deleted":
        raise DeepStateError(
            f'the experiment "{name}" was deleted in MLflow. Name another in tracking.experiment, '
            f"or bring it back with `mlflow experiments restore -x {found.experiment_id}`"
        )
    return str(found.experiment_id if found else client.create_experiment(name))


def _log_round(
    client: Any, experiment: str, workspace: WorkspaceFolder, round_: RoundFolder
) -> None:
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
    settings = {k: v for k, v in _settings(round_).items() if k not in run.data.params}
    now, metrics = get_current_time_millis(), _metrics(workspace, round_, record.current_model)
    client.log_batch(
        run.info.run_id,
        metrics=[Metric(key, value, now, round_.number) for key, value in metrics.items()],
        params=[Param(key, value) for key, value in settings.items()],
    )
    if not Training.read(round_.training).failure:
        client.log_artifacts(run.info.run_id, str(round_.model), "model")
    client.set_terminated(run.info.run_id)


def _settings(round_: RoundFolder) -> dict[str, str]:
    """A setting that maps class names is one value, since MLflow refuses most marks in a key."""
    return {
        key: json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
        for key, value in params.flatten(params.read_settings(round_.params))
        if not key.startswith(("notify.", "tracking."))
    }


def _metrics(workspace: WorkspaceFolder, round_: RoundFolder, serving: int) -> dict[str, float]:
    stored = Metrics.read(round_.metrics).to_json()
    # The round's own key is about the model that picked the batch.
    stored.pop("field_error", None)
    known = workspace.resolution()
    if field := field_of(workspace, known, serving, until=round_.number):
        stored["field_error"] = field.to_json()
    numbers = _flat(stored).items()
    return {k: v for k, v in numbers if isinstance(v, int | float) and ".per_class." not in k}


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + re.sub(r"[^\w -]", "_", key)
        flat |= _flat(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
