"""The page's HTTP server: behind a token, and closed to other sites.

A personal link's token decides the name, and works from anywhere. The shared one takes names on
trust, and so works only on loopback and through no proxy.
"""

import base64
import hashlib
import ipaddress
import json
import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Annotated, Literal, NamedTuple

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

from deepstate._servers import in_background, listening
from deepstate.errors import DeepStateError, InputError
from deepstate.labeling.page import browsing
from deepstate.labeling.page.assignments import Assignments, StaleError
from deepstate.labeling.page.content import Json
from deepstate.labeling.page.queues import Queue, Visit
from deepstate.labeling.people import LONGEST_NAME, invited

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST = 1 << 20
_SCRIPTS = ("session.js", "rows.js", "classes.js", "marks.js", "answers.js", "page.js")
_FORWARDING = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP")
_NO_ENTRY = (
    "This link does not work. Open the whole address that `deepstate labels serve` printed last, "
    "or ask for a new personal link."
)


class _Request(BaseModel):
    labeler: Annotated[str, StringConstraints(strip_whitespace=True, max_length=LONGEST_NAME)] = ""
    queue: Queue = "pending"
    since: int = 0
    id: str = ""
    verdict: Literal["label", "cannot_tell", "skip"] = "label"
    label: str | None = None
    tab: str = ""
    replaces: str = ""
    seen: int | None = None
    key: str = ""
    anew: bool = False
    plots: bool = False
    idle: bool = False
    everyone: bool = False
    query: str = ""
    offset: NonNegativeInt = 0
    limit: NonNegativeInt = 30


class _Access(NamedTuple):
    """What a token allows. Without a `labeler`, each request names its own."""

    labeler: str | None = None
    reviewer: bool = True


def _act(assignments: Assignments, action: str, given: _Request, visit: Visit) -> Json | None:
    """The reply to an action, or None if there is no such action."""
    match action:
        case "view":
            return assignments.view(visit, given.id, given.replaces, anew=given.anew)
        case "answer" | "correct":
            save = assignments.answer if action == "answer" else assignments.correct
            return save(visit, given.id, given.verdict, given.label, given.seen, given.key)
        case "undo":
            return assignments.undo(visit, given.id, given.key)
        case "discard":
            return assignments.discard(visit, given.id, given.seen, given.key)
        case "leave":
            return assignments.leave(visit)
    with assignments.current() as queues:
        match action:
            case "answers":
                return browsing.answers(queues, visit, given.query, given.offset, given.limit)
            case "row":
                return browsing.opened(queues, visit, given.id)
            case "examples":
                return browsing.examples(queues, visit, given.label or "", given.id)
    return None


class PageServer:
    """`address` is the `base` with the shared `token`. Off loopback there is no such token."""

    def __init__(self, assignments: Assignments, host: str, port: int) -> None:
        self._assignments = assignments
        bound = ipaddress.ip_address(host)
        self.token = secrets.token_urlsafe(24) if bound.is_loopback else None
        name = f"[{host}]" if bound.version == 6 else host
        self._own_names = {name, LOOPBACK, "localhost", "[::1]"}
        self.base = f"http://{socket.gethostname() if bound.is_unspecified else name}:{port}/"
        self.address = f"{self.base}?token={self.token}" if self.token else self.base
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

    def _get(self, request: Request) -> Response:
        access = self._access(request, request.query_params.get("token", ""))
        if access is None:
            return PlainTextResponse(_NO_ENTRY.replace("`", '"') + "\n", 403)
        body = "<body data-invited>" if access.labeler else "<body>"
        return HTMLResponse(self._page.replace("<body>", body))

    async def _post(self, request: Request) -> Response:
        headers, action = request.headers, request.path_params["action"]
        length = headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > _LARGEST_REQUEST:
            return _refusal(400, "The request has no length, or is too long.")
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        access = await run_in_threadpool(self._access, request, token)
        if access is None:
            return _refusal(403, _NO_ENTRY)
        if not _is_from_the_page(request):
            return _refusal(403, "Only the labeling page itself may send this.")
        try:
            given = _Request.model_validate_json(await request.body())
            visit = Visit(
                labeler=access.labeler or given.labeler,
                reviewer=access.reviewer,
                **given.model_dump(include={"queue", "since", "tab", "plots", "idle", "everyone"}),
            )
            if not visit.labeler:
                return _refusal(400, "labeler: Give your name.")
            if (visit.reviews or visit.everyone) and not visit.reviewer:
                return _refusal(403, "Only a reviewer sees other people's answers.")
            reply = await run_in_threadpool(_act, self._assignments, action, given, visit)
        except ValidationError as error:
            first = error.errors()[0]
            return _refusal(400, ": ".join([*map(str, first["loc"]), first["msg"]]))
        except (InputError, ClientDisconnect) as error:
            return _refusal(409 if isinstance(error, StaleError) else 400, str(error))
        except (DeepStateError, OSError) as error:
            log.warning("%s", error)
            return _refusal(500, str(error))
        return _refusal(404, "There is no such action.") if reply is None else _json(200, reply)

    def _access(self, request: Request, token: str) -> _Access | None:
        if self.token and secrets.compare_digest(token.encode(), self.token.encode()):
            # Any port will do, for SSH tunnels. Any other name is some site's own, aimed at us.
            name = request.headers.get("Host", "").lower().rsplit(":", 1)[0]
            proxied = any(header in request.headers for header in _FORWARDING)
            return _Access() if name in self._own_names and not proxied else None
        with self._assignments.current() as queues:
            invitation = invited(queues.known, token)
        return _Access(invitation.labeler, invitation.reviewer) if invitation else None


def _is_from_the_page(request: Request) -> bool:
    headers = request.headers
    if not headers.get("Content-Type", "").lower().startswith("application/json"):
        return False
    # Browsers send this over TLS, where a proxy may have changed the host's name.
    if "Sec-Fetch-Site" in headers:
        return headers["Sec-Fetch-Site"] == "same-origin"
    host = headers.get("X-Forwarded-Host") or headers.get("Host", "")
    origin = headers.get("Origin", f"http://{host}")
    # A proxy often leaves out its port.
    return origin in (f"http://{host}", f"https://{host}") or origin.startswith(f"https://{host}:")


def _json(status: int, content: Json) -> Response:
    # As ASCII, since a text may hold half a surrogate pair.
    return Response(json.dumps(content), status, media_type="application/json")


def _refusal(status: int, message: str) -> Response:
    return _json(status, {"error": message})


@contextmanager
def serving(assignments: Assignments, port: int, host: str = LOOPBACK) -> Iterator[PageServer]:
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
    with held, listening(host, port) as listener:
        page = PageServer(assignments, *listener.getsockname()[:2])
        with in_background(page.config, listener):
            yield page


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
