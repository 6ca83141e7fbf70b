"""Notices that wait to be sent. Any layer can post one, and the end of a run delivers them."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from deepstate._files import write_text
from deepstate.workspace import stamps
from deepstate.workspace.folder import WorkspaceFolder

Channel = Literal["webhook", "block"]
CHANNELS: tuple[Channel, ...] = ("webhook", "block")


def post(workspace: WorkspaceFolder, event: str, message: str) -> None:
    """Tell people, through each channel that the settings name. `event` is such as "batch_ready".

    A message that is the last one sent for its event is not sent again, so every run may post what
    still holds. A newer message takes the place of one that still waits.
    """
    for channel in CHANNELS:
        sent = _sent(workspace, channel) / event
        is_news = not sent.is_file() or sent.read_text() != stamps.json_hash(message)
        if is_news and getattr(workspace.settings.notify, channel):
            write_text(_outbox(workspace, channel) / event, message)


def withdraw(workspace: WorkspaceFolder, event: str) -> None:
    """The event no longer holds: drop what waits, and let the same message be news next time."""
    for channel in CHANNELS:
        (_outbox(workspace, channel) / event).unlink(missing_ok=True)
        (_sent(workspace, channel) / event).unlink(missing_ok=True)


def waiting(workspace: WorkspaceFolder, channel: Channel) -> dict[str, str]:
    """The message of each event, oldest first."""
    files = sorted(_outbox(workspace, channel).glob("[!.]*"), key=lambda f: f.stat().st_mtime_ns)
    return {file.name: file.read_bytes().decode(errors="replace") for file in files}


def mark_sent(workspace: WorkspaceFolder, channel: Channel, event: str, message: str) -> None:
    (_outbox(workspace, channel) / event).unlink(missing_ok=True)
    # Only a hash is kept, since a message can quote a row. A full disk costs a repeated notice.
    with suppress(OSError):
        write_text(_sent(workspace, channel) / event, stamps.json_hash(message))


def _outbox(workspace: WorkspaceFolder, channel: Channel) -> Path:
    return workspace.local / "outbox" / channel


def _sent(workspace: WorkspaceFolder, channel: Channel) -> Path:
    return workspace.local / "told" / channel
