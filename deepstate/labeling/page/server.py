"""The page's HTTP server: loopback only, behind a token, and closed to other sites."""

import base64
import hashlib
import json
import logging
import secrets
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Annotated, Literal

import uvicorn
from filelock import FileLock, Timeout
from pydantic import BaseModel, NonNegativeInt, StringConstraints, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from deepstate.errors import DeepStateError, InputError
from deepstate.labeling.page import browsing
from deepstate.labeling.page.assignments import Assignments, Visit
from deepstate.labeling.page.content import Json
from deepstate.labeling.page.queues import Queue

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_LARGEST_REQUEST = 1 << 20
_SCRIPTS = ("session.js", "rows.js", "classes.js", "answers.js", "page.js")


class _Request(BaseModel):
    labeler: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    queue: Queue = "pending"
    since: int = 0
    id: str = ""
    verdict: Literal["label", "cannot_tell", "skip"] = "label"
    label: str | None = None
    tab: str = ""
    replaces: str = ""
    seen: int | None = None
    plots: bool = False
    idle: bool = False
    everyone: bool = False
    query: str = ""
    offset: NonNegativeInt = 0
    limit: NonNegativeInt = 30


def _act(assignments: Assignments, action: str, given: _Request) -> Json | None:
    """The reply to an action, or None if there is no such action."""
    visit = Visit(given.labeler, given.queue, given.since, given.tab, given.plots, given.idle)
    match action:
        case "view":
            return assignments.view(visit, given.id, given.replaces)
        case "answer":
            return assignments.answer(visit, given.id, given.verdict, given.label, given.seen)
        case "undo":
            return assignments.undo(visit, given.id)
        case "leave":
            return assignments.leave(visit)
    with assignments.current(writing=action == "correct") as queues:
        match action:
            case "answers":
                wanted = given.model_dump(include={"everyone", "query", "offset", "limit"})
                return browsing.answers(queues, visit, **wanted)
            case "row":
                return browsing.opened(queues, visit, given.id)
            case "correct":
                note = browsing.correct(
                    queues, visit, given.id, given.verdict, given.label, everyone=given.everyone
                )
                return assignments.view(visit) | {"note": note}
            case "examples":
                return browsing.examples(queues, visit, given.label or "", given.id)
    return None


class PageServer:
    """`address` is for people to open, and holds the `token`."""

    def __init__(self, assignments: Assignments, port: int) -> None:
        self._assignments = assignments
        self.token = secrets.token_urlsafe(24)
        self.address = f"http://{_HOST}:{port}/?token={self.token}"
        self._page, policy = _page()
        routes = [Route("/", self._get), Route("/{action}", self._post, methods=["POST"])]
        self.config = uvicorn.Config(
            Starlette(routes=routes, middleware=[Middleware(GZipMiddleware, compresslevel=1)]),
            headers=[
                ("Content-Security-Policy", policy),
                ("Cache-Control", "no-store"),
                ("Referrer-Policy", "same-origin"),
                ("X-Content-Type-Options", "nosniff"),
            ],
            access_log=False,  # The page's address holds the token.
            log_config=None,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_keep_alive=60,
            timeout_graceful_shutdown=10,
        )

    def serve_until_stopped(self) -> None:
        """Wait for Ctrl-C, SIGTERM or, unless under `nohup`, the closing of the terminal."""
        ends = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
        before = {number: signal.signal(number, signal.default_int_handler) for number in ends}
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(0.2)  # Another thread may get the signal, which then wakes nobody.
        for number, handler in before.items():
            signal.signal(number, handler)

    def _get(self, request: Request) -> Response:
        if self._admits(request, request.query_params.get("token", "")):
            return HTMLResponse(self._page)
        message = "Open the whole address that `deepstate labels serve` printed.\n"
        return PlainTextResponse(message, 403)

    async def _post(self, request: Request) -> Response:
        headers, action = request.headers, request.path_params["action"]
        length = headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > _LARGEST_REQUEST:
            return _refusal(400, "The request has no length, or is too long.")
        if not self._admits(request, headers.get("Authorization", "").removeprefix("Bearer ")):
            return _refusal(403, "Open the address that the command printed last.")
        if not _is_from_the_page(request):
            return _refusal(403, "Only the labeling page itself may send this.")
        try:
            given = _Request.model_validate_json(await request.body())
            reply = await run_in_threadpool(_act, self._assignments, action, given)
        except ValidationError as error:
            first = error.errors()[0]
            return _refusal(400, ": ".join([*map(str, first["loc"]), first["msg"]]))
        except (InputError, ClientDisconnect) as error:
            return _refusal(400, str(error))
        except (DeepStateError, OSError) as error:
            log.warning("%s", error)
            return _refusal(500, str(error))
        return _refusal(404, "There is no such action.") if reply is None else _json(200, reply)

    def _admits(self, request: Request, token: str) -> bool:
        # Any port will do, for SSH tunnels. Any other name is some site's own, aimed at us.
        name = request.headers.get("Host", "").lower().rsplit(":", 1)[0]
        known = secrets.compare_digest(token.encode(), self.token.encode())
        return known and name in (_HOST, "localhost", "[::1]")


def _is_from_the_page(request: Request) -> bool:
    headers, own = request.headers, f"http://{request.headers['Host']}"
    return (
        headers.get("Origin", own) == own
        and headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
        and headers.get("Content-Type", "").lower().startswith("application/json")
    )


def _json(status: int, content: Json) -> Response:
    # As ASCII, since a text may hold half a surrogate pair.
    return Response(json.dumps(content), status, media_type="application/json")


def _refusal(status: int, message: str) -> Response:
    return _json(status, {"error": message})


@contextmanager
def serving(assignments: Assignments, port: int) -> Iterator[PageServer]:
    """Serve from a thread. It is the only server on this ledger: two would hand out one row."""
    folder = assignments.ledger.folder
    lock = FileLock(folder.with_name(f".{folder.name}.page.lock"), thread_local=False)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        raise DeepStateError(
            "The page of this workspace is being served already. Several people can use the "
            "address that it printed."
        ) from None
    with held:
        try:
            listener = socket.create_server((_HOST, port))
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Port {port} cannot be used: {error}. Leave out --port for a free one."
            ) from None
        with listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            page = PageServer(assignments, listener.getsockname()[1])
            server = uvicorn.Server(page.config)
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield page
            finally:
                server.should_exit = True
                thread.join()


def _page() -> tuple[str, str]:
    """The page as one document, and a policy that lets only its own style and script run."""
    folder = files("deepstate.labeling.page") / "web"
    page = (folder / "page.html").read_text("utf-8")
    policy = "default-src 'none'; img-src data:; connect-src 'self'; frame-ancestors 'none'; "
    policy += "base-uri 'none'; form-action 'none'"
    for tag, names in (("style", ["page.css"]), ("script", _SCRIPTS)):
        text = "\n".join((folder / name).read_text("utf-8") for name in names)
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{digest}'"
    return page, policy
