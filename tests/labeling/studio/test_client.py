import os
import socketserver
import threading
import time
from email.utils import formatdate

import pytest

from deepstate.errors import DeepStateError
from deepstate.labeling.studio import client
from tests.support.studio import TOKEN, FaultyLine


class Socks(socketserver.StreamRequestHandler):
    """A SOCKS5 proxy that connects to nothing, and answers in the place of every host."""

    def handle(self):
        self.rfile.read(3)
        self.wfile.write(self.server.greeting)
        if head := self.rfile.read(5):
            host = self.rfile.read(head[-1] + 2)[:-2]
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n"' + host + b'"')


@pytest.fixture
def proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(client.TOKEN_VARIABLE, TOKEN)
    with socketserver.TCPServer(("127.0.0.1", 0), Socks) as server:
        server.greeting = b"\5\0"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5h://127.0.0.1:{server.server_address[1]}")
        yield server
        server.shutdown()


def ask():
    with client.connect("http://studio.invalid") as studio:
        return studio.send("GET", "/api/projects")


def test_a_socks_proxy_is_used(proxy):
    assert ask() == "studio.invalid"


def test_a_proxy_that_does_not_work_is_named(proxy, monkeypatch):
    proxy.greeting = b"HTTP/1.0 400 Bad Request\r\n\r\n"
    with pytest.raises(DeepStateError, match="through the proxy"):
        ask()
    monkeypatch.setenv("ALL_PROXY", f"socks4://127.0.0.1:{proxy.server_address[1]}")
    with pytest.raises(DeepStateError, match="socks5://"):
        ask()


def test_a_pause_that_the_server_asks_for_is_kept(monkeypatch):
    headers = ["30", formatdate(time.time() + 90, usegmt=True), "soon", "3600"]
    pauses = []
    monkeypatch.setenv(client.TOKEN_VARIABLE, TOKEN)
    monkeypatch.setattr(time, "sleep", pauses.append)
    with FaultyLine("http://studio.invalid") as line, client.connect(line.url) as studio:
        line.fault = lambda request: request.reply(429, headers=[("Retry-After", headers.pop(0))])
        with pytest.raises(DeepStateError, match="a pause of 60 minutes"):
            list(studio.pages("/api/projects", "results"))
    assert pauses == [30, pytest.approx(80, abs=10), 4 * client.PAUSE]
