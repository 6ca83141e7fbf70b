"""Deliver the notices that wait: to a webhook, or through a notification block saved in Prefect."""

import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from deepstate.errors import DeepStateError
from deepstate.workspace import notices, secrets
from deepstate.workspace.folder import WorkspaceFolder

log = logging.getLogger(__name__)

# Takes the event, the subject and the message.
Send = Callable[[str, str, str], None]
# Discord refuses a message of over 2,000 characters.
_LONGEST_CHAT_MESSAGE = 1_800


def tell_of_failure(workspace: WorkspaceFolder, message: str) -> None:
    """Also when the failure is a full disk, where the outbox cannot take the notice."""
    try:
        notices.post(workspace, "run_failed", message)
    except OSError:
        deliver(workspace, {"run_failed": message})
    else:
        deliver(workspace)


def deliver(workspace: WorkspaceFolder, unstored: dict[str, str] | None = None) -> None:
    """A notice that cannot be sent gives a warning, and waits for the next run."""
    for channel in notices.CHANNELS:
        target = getattr(workspace.settings.notify, channel)
        waiting = notices.waiting(workspace, channel) | (unstored or {})
        if not target or not waiting:
            continue
        try:
            send = _webhook(target) if channel == "webhook" else _block(workspace, target)
            for event, message in waiting.items():
                subject = f"DeepState ({workspace.root.name}): {event.replace('_', ' ')}"
                send(event, subject, message)
                notices.mark_sent(workspace, channel, event, message)
        except Exception as error:  # noqa: BLE001
            # The text of another program's error may hold the address.
            why = error if isinstance(error, DeepStateError) else f"{type(error).__name__}."
            log.warning("notify.%s could not be told: %s The next run tries again.", channel, why)


def _webhook(setting: str) -> Send:
    from apprise.plugins.discord import NotifyDiscord
    from apprise.plugins.slack import NotifySlack
    from apprise.plugins.workflows import NotifyWorkflows

    address = secrets.reveal(setting)
    # Only these, since some of Apprise's other services would claim a team's own address.
    chats: list[Any] = [NotifyDiscord, NotifySlack, NotifyWorkflows]
    if re.match(r"https?://", address) and not any(c.parse_native_url(address) for c in chats):
        return partial(_post_json, address)
    return partial(_send_with_apprise, address)


def _post_json(address: str, event: str, subject: str, message: str) -> None:
    import httpx

    # The chats that take Slack's format show only `text`.
    body = {"event": event, "subject": subject, "text": f"{subject}\n{message}"}
    answer = httpx.post(address, json=body, timeout=10)
    if not answer.is_success:
        raise DeepStateError(f"it answered with HTTP {answer.status_code}.")


def _send_with_apprise(address: str, event: str, subject: str, message: str) -> None:
    from apprise import Apprise, AppriseAsset, NotifyFormat

    # Without these masks, a message would show pictures from Apprise's site.
    asset = AppriseAsset(app_id="DeepState", image_url_mask="", image_url_logo="")
    service = Apprise(asset=asset)
    if not service.add(address):
        raise DeepStateError("Apprise knows no service with such an address.")
    # A message can quote a row, which must not call a whole channel.
    text = re.sub(r"@(?=everyone|here|[&!]?\d)", "@\u200b", message[:_LONGEST_CHAT_MESSAGE])
    if not service.notify(text, title=subject, body_format=NotifyFormat.TEXT):
        raise DeepStateError("the service refused the notice, or did not answer.")


def _block(workspace: WorkspaceFolder, name: str) -> Send:
    from deepstate.flows.runtime import load_block

    block = load_block(name, workspace.local / "prefect")

    def send(event: str, subject: str, message: str) -> None:
        with block.raise_on_failure():
            block.notify(message, subject=subject, _sync=True)

    return send
