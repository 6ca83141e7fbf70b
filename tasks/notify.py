"""Tell people what happened, through Prefect's notification blocks."""

import logging
from typing import Any, Literal

from deepstate.workspace.folder import WorkspaceFolder

log = logging.getLogger(__name__)

Event = Literal["batch_ready", "model_promoted", "run_failed"]


def notify(workspace: WorkspaceFolder, event: Event, message: str) -> bool:
    """Whether all were told. A notice that cannot be sent never stops a round."""
    options, told = workspace.settings.notify, True
    subject = f"DeepState ({workspace.root.name}): {event.replace('_', ' ')}"
    for setting in ("webhook", "block"):
        if target := getattr(options, setting):
            try:
                _block(setting, target, event).notify(message, subject=subject, _sync=True)
            except Exception as error:  # noqa: BLE001
                # The error's text may hold the address, which is a secret.
                log.warning("notify.%s could not be told: %s.", setting, type(error).__name__)
                told = False
    return told


def _block(setting: str, target: str, event: Event) -> Any:
    from prefect.blocks.core import Block
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    if setting == "block":
        return Block.load(target, _sync=True)  # type: ignore[call-arg]
    body = {"event": event, "subject": "{{subject}}", "text": "{{body}}"}
    return CustomWebhookNotificationBlock(name="deepstate", url=target, json_data=body)
