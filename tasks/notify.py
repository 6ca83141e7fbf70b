"""Tell people what happened: through a webhook, or a notification block saved in Prefect."""

import logging
from typing import Any, Literal

from deepstate.workspace.folder import WorkspaceFolder

log = logging.getLogger(__name__)

Event = Literal["batch_ready", "model_promoted", "run_failed"]
Channel = Literal["webhook", "block"]


def channels(workspace: WorkspaceFolder) -> list[Channel]:
    """Those that the settings name."""
    known: tuple[Channel, ...] = ("webhook", "block")
    return [channel for channel in known if getattr(workspace.settings.notify, channel)]


def notify(workspace: WorkspaceFolder, channel: Channel, event: Event, message: str) -> bool:
    """Whether the notice got through. One that cannot be sent never stops a round."""
    target = getattr(workspace.settings.notify, channel)
    subject = f"DeepState ({workspace.root.name}): {event.replace('_', ' ')}"
    try:
        if channel == "webhook":
            import httpx

            body = {"event": event, "subject": subject, "text": message}
            httpx.post(target, json=body, timeout=10).raise_for_status()
        else:
            from prefect.blocks.core import Block

            block: Any = Block.load(target, _sync=True)  # type: ignore[call-arg]
            with block.raise_on_failure():
                block.notify(message, subject=subject, _sync=True)
    except Exception as error:  # noqa: BLE001
        # The error's text may hold the address, which is a secret.
        log.warning("notify.%s could not be told: %s.", channel, type(error).__name__)
        return False
    return True
