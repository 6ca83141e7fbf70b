"""Notices, and the secret addresses that they go to."""

import errno
import json
import os
import socket
import subprocess
import sys

import pytest
import requests

from deepstate.flows.notify import deliver, tell_of_failure
from deepstate.workspace import notices
from deepstate.workspace.folder import WorkspaceFolder
from tests.support.workspaces import program


@pytest.fixture
def team(tmp_path):
    """Gives a folder with these settings for `notify`, which is all that notices need."""

    def make(**settings):
        (tmp_path / "intents").mkdir(exist_ok=True)
        values = {"labeled": {"path": "a"}, "pool": {"path": "b"}, "notify": settings}
        (tmp_path / "intents/params.yaml").write_text(json.dumps(values))
        return WorkspaceFolder(tmp_path / "intents")

    return make


def tell(workspace, message="Round 1 is ready"):
    notices.post(workspace, "batch_ready", message)
    deliver(workspace)


def test_a_lost_notice_is_sent_again_and_then_no_more(team, webhook, monkeypatch, caplog):
    address, received = webhook
    workspace = team(webhook="$TEAM_HOOK")
    tell(workspace)
    assert "$TEAM_HOOK, which is not set" in caplog.text
    monkeypatch.setenv("TEAM_HOOK", f"{address}/shaky")
    for _ in range(3):
        tell(workspace)
    subject = "DeepState (intents): batch ready"
    text = f"{subject}\nRound 1 is ready"
    assert received == [{"event": "batch_ready", "subject": subject, "text": text}] * 2
    assert "HTTP 500" in caplog.text
    assert "secret" not in caplog.text


def test_a_failure_is_told_though_nothing_can_be_written(team, webhook, monkeypatch, caplog):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    workspace = team(webhook=webhook[0])
    monkeypatch.setattr(notices, "write_text", fail)
    tell_of_failure(workspace, "The disk is full")
    assert [notice["event"] for notice in webhook[1]] == ["run_failed"]
    assert "could not be told" not in caplog.text


@pytest.mark.parametrize(
    ("address", "field"),
    [
        (f"https://discord.com/api/webhooks/{'1' * 18}/{'a' * 64}", "content"),
        (f"discord://{'1' * 18}/{'a' * 64}", "content"),
        ("https://hooks.slack.com/services/T1/B1/abc", "attachments"),
        (
            "https://prod-1.westus.logic.azure.com:443/workflows/abc/triggers/manual/paths/invoke"
            "?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=abc",
            "attachments",
        ),
    ],
)
def test_a_chat_gets_the_body_that_it_takes(team, monkeypatch, address, field):
    bodies = []

    def accept(session, request, **options):
        bodies.append(json.loads(request.body))
        answer = requests.Response()
        answer.status_code, answer._content, answer._content_consumed = 200, b"ok", True
        return answer

    # These services cannot be run here, so nothing may get as far as a socket.
    monkeypatch.setattr(socket, "getaddrinfo", None)
    monkeypatch.setattr(requests.Session, "send", accept)
    workspace = team(webhook=address)
    tell(workspace, "Row 7 says @everyone. " + "long " * 900)
    [body] = bodies
    shown = json.dumps(body[field])
    assert "DeepState (intents)" in shown
    assert "Row 7 says" in shown
    assert "@everyone" not in shown
    assert len(body.get("content", "")) <= 2000
    assert ("AdaptiveCard" in shown) == ("azure" in address)
    assert not notices.waiting(workspace, "webhook")


@pytest.mark.slow
def test_a_block_saved_in_the_usual_way_is_found(team, webhook, tmp_path):
    address, received = webhook
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_API")}
    environment["PREFECT_HOME"] = str(tmp_path / "home")
    # Apprise's plain JSON service, which like Slack's reports a failure only when asked to.
    target = f"{address}/shaky".replace("http", "json")
    save = (
        "from prefect.blocks.notifications import SlackWebhook\n"
        "from deepstate.flows.runtime import prefect_session\n"
        "from pathlib import Path\n"
        f"with prefect_session(Path({environment['PREFECT_HOME']!r})):\n"
        f"    SlackWebhook(url={target!r}).save('team')\n"
    )
    subprocess.run([sys.executable, "-c", save], env=environment, check=True)
    workspace = team(block="slack-webhook/team")
    notices.post(workspace, "batch_ready", "Round 1 is ready")
    send = (
        "from pathlib import Path\n"
        "from deepstate.flows.notify import WorkspaceFolder, deliver\n"
        "for _ in range(3): deliver(WorkspaceFolder(Path()))"
    )
    subprocess.run([sys.executable, "-c", send], env=environment, cwd=workspace.root, check=True)
    assert [notice["message"] for notice in received] == ["Round 1 is ready"] * 2


def test_a_rollback_is_told_and_a_typed_address_stays_out_of_git(finished, webhook):
    address, received = webhook
    finished.set("notify.webhook", f"{address}/hunter2")
    finished.set("tracking.uri", address.replace("//", "//me:hunter2@"))
    first = finished.status()["model"]
    verdicts = {n: finished.read(f"rounds/000{n}/record.json")["promoted"] for n in (1, 2)}
    other = next(number for number in (0, 1, 2) if number != first)
    is_rejected = not verdicts.get(other, True)
    finished("promote" if is_rejected else "rollback", other, "--reason", "complaints")
    finished("rollback", first)
    events = ["model_promoted" if is_rejected else "model_rolled_back", "model_rolled_back"]
    assert [notice["event"] for notice in received] == events
    assert f"model {other} in the place of model {first}" in received[0]["text"]
    assert "complaints" in received[0]["text"]

    history = program("git", "log", "--patch", "--", "params.yaml", cwd=finished.root).stdout
    assert "$DEEPSTATE_NOTIFY_WEBHOOK_" in history
    assert "hunter2" not in history
    files = (path for path in finished.root.rglob("*") if path.is_file())
    assert not [path for path in files if b"hunter2" in path.read_bytes()]
