"""The HTTP routes of `deepstate serve`, with the token, the limits and the metrics."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import orjson
import prometheus_client as prometheus
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

import deepstate
from deepstate.serving import batching, protocols
from deepstate.serving.batching import Job
from deepstate.serving.engine import Engine, Prediction
from deepstate.serving.rows import RefusalError, Row

log = logging.getLogger(__name__)

MOST_BYTES = 4 * 2**20
# The backlog: requests that are being sent or wait for the model, and the bytes of their bodies.
MOST_WAITING, MOST_WAITING_BYTES = 512, 16 * 2**20
_SECONDS_TO_SEND = 30
_BUSY = "Too many requests wait for the model. Try again shortly."

Handler = Callable[[Request], Awaitable[Response]]


class Service:
    """`current` gives the model of the moment, and `collect` is given every row that it answers."""

    def __init__(
        self,
        current: Callable[[], Engine],
        token: str | None,
        collect: Callable[[list[Row]], None] | None,
    ) -> None:
        self._current, self._token, self._collect = current, token, collect
        self._queue: asyncio.Queue[tuple[Job, asyncio.Event]] = asyncio.Queue()
        self._waiting = self._waiting_bytes = 0
        self._metrics = _Metrics(current, lambda: self._waiting)

    def app(self) -> Starlette:
        predictions = {"/predict": protocols.own, "/invocations": protocols.mlflow}
        pages: dict[str, Handler] = {"/metrics": self._metrics.page, "/v2": _about}
        # Whatever restarts a server asks these, and has no token.
        probes = ["/ping", "/health", "/v2/health/live", "/v2/health/ready"]
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            predictions[f"{model}/infer"] = protocols.open_inference
            pages[model] = self._metadata
            pages[f"{model}/ready"] = _healthy
        routes = [
            *(
                Route(path, self._guarded(path, partial(self._predict, protocol)), methods=["POST"])
                for path, protocol in predictions.items()
            ),
            *(Route(path, self._guarded(path, page)) for path, page in pages.items()),
            *(Route(path, _healthy) for path in probes),
        ]
        handlers = {HTTPException: _no_route}
        return Starlette(routes=routes, exception_handlers=handlers, lifespan=self._working)

    def _guarded(self, path: str, handler: Handler) -> Handler:
        async def guarded(request: Request) -> Response:
            start = time.perf_counter()
            try:
                self._admit(request)
                response = await handler(request)
            except RefusalError as refusal:
                response = _refusal(refusal.status, str(refusal))
            self._metrics.requests.labels(path, response.status_code).inc()
            self._metrics.seconds.labels(path).observe(time.perf_counter() - start)
            return response

        return guarded

    def _admit(self, request: Request) -> None:
        if self._token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            right = secrets.compare_digest(given.encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not right:
                raise RefusalError(401, "Send the token as `Authorization: Bearer TOKEN`.")
        elif "origin" in request.headers:
            # Else any page that is open in a browser on this machine could fill the pool.
            raise RefusalError(403, "A web page may call this server only if it has a token.")
        if (version := request.path_params.get("version")) not in (None, str(self._number)):
            raise RefusalError(404, f"Model {self._number} is in service, not {version[:20]}.")

    @property
    def _number(self) -> int | None:
        return self._current().number

    async def _metadata(self, request: Request) -> Response:
        return _json(protocols.metadata(self._current()))

    async def _predict(self, protocol: protocols.Protocol, request: Request) -> Response:
        if request.headers.get("content-encoding", "identity") != "identity":
            raise RefusalError(415, "Send the body uncompressed.")
        if self._waiting >= MOST_WAITING:
            raise RefusalError(429, _BUSY)
        body = bytearray()
        self._waiting += 1
        try:
            await self._receive(request, body)
            job, done = Job(protocol, body, request.headers), asyncio.Event()
            self._queue.put_nowait((job, done))
            await done.wait()
        finally:
            self._waiting -= 1
            self._waiting_bytes -= len(body)
        if isinstance(job.result, RefusalError):
            return _refusal(job.result.status, str(job.result))
        return Response(job.result, media_type="application/json")

    async def _receive(self, request: Request, body: bytearray) -> None:
        self._require_room(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(_SECONDS_TO_SEND):
                async for part in request.stream():
                    body += part
                    self._waiting_bytes += len(part)
                    self._require_room(len(body))
        except (TimeoutError, ClientDisconnect):
            raise RefusalError(408, f"The body took over {_SECONDS_TO_SEND} s to come.") from None

    def _require_room(self, size: int) -> None:
        if size > MOST_BYTES:
            raise RefusalError(413, f"The body is over {MOST_BYTES:,} bytes. Send fewer rows.")
        if self._waiting_bytes > MOST_WAITING_BYTES:
            raise RefusalError(429, _BUSY)

    @asynccontextmanager
    async def _working(self, app: Starlette) -> AsyncIterator[None]:
        with ThreadPoolExecutor(1) as thread:
            worker = asyncio.create_task(self._work(thread))
            yield
            worker.cancel()

    async def _work(self, thread: ThreadPoolExecutor) -> None:
        """All that has come in while the model ran is its next batch, so nobody waits for one."""
        loop = asyncio.get_running_loop()
        while True:
            taken = [await self._queue.get()]
            taken += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
            await loop.run_in_executor(thread, self._answer, [job for job, _ in taken])
            for _, done in taken:
                done.set()
            taken.clear()

    def _answer(self, jobs: list[Job]) -> None:
        try:
            batching.answer(self._current(), jobs, self._observe)
        except Exception as error:
            log.exception("A request failed: %r", error)
            for job in jobs:
                job.result = job.result or RefusalError(500, "The server failed. See its log.")

    def _observe(self, engine: Engine, rows: list[Row], predictions: list[Prediction]) -> None:
        abstained = sum(prediction["abstain"] for prediction in predictions)
        self._metrics.rows.labels(engine.number, "abstained").inc(abstained)
        self._metrics.rows.labels(engine.number, "answered").inc(len(rows) - abstained)
        if self._collect:
            self._collect(rows)


class _Metrics:
    def __init__(self, current: Callable[[], Engine], waiting: Callable[[], int]) -> None:
        self._registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "deepstate", "registry": self._registry}
        self.requests = prometheus.Counter("requests", "Requests.", ["route", "status"], **own)
        self.seconds = prometheus.Histogram("request_seconds", "Time to reply.", ["route"], **own)
        self.rows = prometheus.Counter("rows", "Rows classified.", ["model", "outcome"], **own)
        model = prometheus.Gauge("model", "The number of the model in service.", **own)
        model.set_function(lambda: current().number or 0)
        prometheus.Gauge("waiting", "Requests in the backlog.", **own).set_function(waiting)
        prometheus.ProcessCollector(registry=self._registry)

    async def page(self, request: Request) -> Response:
        content = prometheus.generate_latest(self._registry)
        return Response(content, media_type=prometheus.CONTENT_TYPE_LATEST)


async def _healthy(request: Request) -> Response:
    """The server listens only once it has a model."""
    return _json({"live": True, "ready": True})


async def _about(request: Request) -> Response:
    return _json({"name": "deepstate", "version": deepstate.__version__, "extensions": []})


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _refusal(error.status_code, f'{error.detail}. POST {{"rows": [...]}} to /predict.')


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), status, headers, "application/json")


def _refusal(status: int, cause: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return _json({"error": cause}, status, headers)
