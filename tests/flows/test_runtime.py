"""Prefect servers that are set in a profile, want a password, or fail."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from deepstate.errors import DeepStateError
from deepstate.flows.runtime import connected


@pytest.fixture
def server():
    """A stand-in on loopback: its address, and the statuses with which it will answer in turn."""
    statuses = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, body):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            import prefect

            # 422 is how a server says that it has no CSRF tokens.
            if "csrf" in self.path:
                self.answer(422, {"detail": "CSRF protection is disabled."})
            else:
                self.answer(200, prefect.__version__)

        def do_POST(self):
            self.answer(statuses.pop(0) if len(statuses) > 1 else statuses[0], [])

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as own:
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{own.server_port}/api", statuses
        own.shutdown()


@pytest.mark.parametrize(
    ("status", "said"),
    [(401, "PREFECT_API_AUTH_STRING"), (404, "ends in /api"), (409, "HTTP 409"), (500, "HTTP 500")],
)
def test_an_error_of_the_api_is_explained(server, status, said):
    server[1].append(status)
    with pytest.raises(DeepStateError, match=said), connected(server[0]):
        pass


def test_a_conflict_is_tried_again(server):
    address, statuses = server
    statuses += [409, 409, 200]
    with connected(address):
        assert statuses == [200]


def test_a_server_that_is_down_is_named_without_its_password():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"http://me:secret@127.0.0.1:{unheard.getsockname()[1]}/api"
        with pytest.raises(DeepStateError, match="does not answer") as raised, connected(address):
            pass
    assert "secret" not in str(raised.value)


def test_the_server_of_the_active_profile_is_used(server, tmp_path):
    profile = f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{server[0]}"\n'
    (tmp_path / "profiles.toml").write_text(profile)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_API")}
    code = "from deepstate.flows.runtime import own_server; print(own_server())"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=environment | {"PREFECT_HOME": str(tmp_path)}, text=True
    )
    assert printed.strip() == server[0]
