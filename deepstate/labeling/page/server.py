"""The page's HTTP server: loopback only, behind a token, and closed to other sites."""

import base64
import hashlib
import json
import logging
import secrets
import signal
import socketserver
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs, urlsplit

from filelock import FileLock, Timeout
from pydantic import BaseModel, StringConstraints, ValidationError

from deepstate.errors import DeepStateError, InputError
from deepstate.labeling.page.assignments import Assignments, Queue, Visit

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_LARGEST_REQUEST = 1 << 20


class _Request(BaseModel):
    labeler: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    queue: Queue = "pending"
    since: int = 0
    id: str = ""
    verdict: Literal["label", "cannot_tell", "skip"] = "label"
    label: str | None = None


class PageServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = 64

    def __init__(self, desk: Assignments, port: int) -> None:
        super().__init__((_HOST, port), _Handler)
        self.desk = desk
        self.token = secrets.token_urlsafe(24)
        self.page, self.policy = _page()

    @property
    def address(self) -> str:
        return f"http://{_HOST}:{self.server_address[1]}/?token={self.token}"

    def serve_until_stopped(self) -> None:
        """Serve until Ctrl-C, SIGTERM or, unless under `nohup`, the closing of the terminal."""
        ends = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
        before = {number: signal.signal(number, signal.default_int_handler) for number in ends}
        with suppress(KeyboardInterrupt):
            self.serve_forever()
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Browsers drop connections all the time.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


@contextmanager
def serving(desk: Assignments, port: int) -> Iterator[PageServer]:
    """A bound server, the only one on this ledger: two would hand out the same rows."""
    folder = desk.ledger.folder
    try:
        held = FileLock(folder.with_name(f".{folder.name}.page.lock")).acquire(timeout=0)
    except Timeout:
        raise DeepStateError(
            "The page of this workspace is being served already. Several people can use the "
            "address that it printed."
        ) from None
    with held:
        try:
            server = PageServer(desk, port)
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used ({error.strerror}). Leave out --port for a free one."
            ) from None
        with server:
            yield server


def _page() -> tuple[bytes, str]:
    """The page as one document, and a policy that lets only its own style and script run."""
    folder = files("deepstate.labeling.page")
    page = (folder / "page.html").read_text("utf-8")
    policy = "default-src 'none'; img-src data:; connect-src 'self'; frame-ancestors 'none'; "
    policy += "base-uri 'none'; form-action 'none'"
    for tag, name in (("style", "page.css"), ("script", "page.js")):
        text = (folder / name).read_text("utf-8")
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{digest}'"
    return page.encode(), policy


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        if not self._admits(parse_qs(address.query).get("token", [""])[0]):
            message = b"Open the whole address that `deepstate labels serve` printed.\n"
            self._send(HTTPStatus.FORBIDDEN, "text/plain", message)
        elif address.path == "/":
            self._send(HTTPStatus.OK, "text/html", self.server.page)
        else:
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"There is no such page.\n")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > _LARGEST_REQUEST:
            self._refuse(HTTPStatus.BAD_REQUEST, "The request has no length, or is too long.")
            return
        body = self.rfile.read(int(length))
        if not self._admits(self.headers.get("Authorization", "").removeprefix("Bearer ")):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the address that the command printed last.")
        elif not self._same_site():
            self._refuse(HTTPStatus.FORBIDDEN, "Only the labeling page itself may send this.")
        elif self.path not in ("/view", "/answer", "/undo"):
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such action.")
        else:
            self._act(body)

    def _act(self, body: bytes) -> None:
        desk = self.server.desk
        try:
            request = _Request.model_validate_json(body)
            visit = Visit(request.labeler, request.queue, request.since)
            if self.path == "/answer":
                view = desk.answer(visit, request.id, request.verdict, request.label)
            else:
                view = desk.undo(visit, request.id) if self.path == "/undo" else desk.view(visit)
        except ValidationError as error:
            first = error.errors()[0]
            self._refuse(HTTPStatus.BAD_REQUEST, ": ".join([*map(str, first["loc"]), first["msg"]]))
        except InputError as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except (DeepStateError, OSError) as error:
            log.warning("%s", error)
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        else:
            self._send(HTTPStatus.OK, "application/json", json.dumps(view).encode())

    def _admits(self, token: str) -> bool:
        # Any port will do, for SSH tunnels. Any other name is some site's own, aimed at us.
        name = self.headers.get("Host", "").lower().rsplit(":", 1)[0]
        return name in (_HOST, "localhost", "[::1]") and secrets.compare_digest(
            token.encode(), self.server.token.encode()
        )

    def _same_site(self) -> bool:
        own = f"http://{self.headers['Host']}"
        return (
            self.headers.get("Origin", own) == own
            and self.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
            and self.headers.get_content_type() == "application/json"
        )

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, "application/json", json.dumps({"error": message}).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", self.server.policy)
        self.send_header("Cache-Control", "no-store")
        self.send_header("Referrer-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log no requests: the page's address holds the token."""
