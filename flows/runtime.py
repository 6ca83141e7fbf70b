"""What a flow needs around it: a server, and quiet."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, cast

import httpx

from deepstate.errors import DeepStateError
from deepstate.flows import database
from deepstate.flows.server import LocalServer

# Keeps Prefect's log off the terminal in the processes that run ticks and shards.
QUIET_CHILDREN = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}


def own_server() -> str | None:
    """The address of the user's server: from the environment, a profile or `prefect.toml`."""
    from prefect.settings import get_current_settings

    # Prefect reads the environment only once, and a notebook may set it later.
    return os.environ.get("PREFECT_API_URL") or get_current_settings().api.url


@contextmanager
def prefect_session(
    home: Path | None = None, meanwhile: Callable[[], object] | None = None
) -> Iterator[None]:
    """Run flows against the user's own server, or else a temporary one.

    Args:
        home: where the temporary server keeps its history; a temporary folder when None.
        meanwhile: slow imports to do while the server starts.
    """
    with ExitStack() as stack:
        server: LocalServer | str | None = own_server()
        if not server:
            home = home or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            server = stack.enter_context(LocalServer(home))
        if meanwhile:
            meanwhile()
        stack.enter_context(connected(server))
        yield


@contextmanager
def connected(server: LocalServer | str) -> Iterator[str]:
    """Point Prefect, here and in child processes, at the server, and yield its API's address."""
    from prefect.settings import get_current_settings, temporary_settings

    _quiet()
    settings, api = get_current_settings(), server if isinstance(server, str) else server.api
    # A 409 is two requests that met in the server's database.
    codes = cast("set[int]", settings.client.retry_extra_codes) | {HTTPStatus.CONFLICT.value}
    updates: dict[Any, Any] = {"api.url": api, "client.retry_extra_codes": codes}
    with ExitStack() as stack:
        # Else each log record that the server cannot store, as on a full disk, prints its error.
        stack.callback(setattr, logging, "raiseExceptions", logging.raiseExceptions)
        logging.raiseExceptions = False
        if isinstance(server, LocalServer):
            server.wait()
            updates["api.auth_string"] = server.password
            exported = {
                "PREFECT_API_URL": api,
                "PREFECT_API_AUTH_STRING": server.password,
                "no_proxy": _no_proxy(),
            }
            stack.enter_context(variables(exported))
        stack.enter_context(temporary_settings(updates))
        stack.enter_context(_explaining(api))
        if isinstance(server, LocalServer):
            stack.callback(server.settle)
            stack.callback(_hand_in_records)
        else:
            _check()
        yield api


def load_block(name: str, home: Path) -> Any:
    """The block from the server in use, or else the user's own database, or else that in `home`."""
    from prefect.blocks.core import Block
    from prefect.client.orchestration import PrefectClient
    from prefect.settings import temporary_settings

    _quiet()
    # Prefect raises a ValueError for a block that it lacks.
    if api := own_server():
        with suppress(ValueError), temporary_settings({"api.url": api}), _explaining(api):
            return Block.load(name, _sync=True)  # type: ignore[call-arg]
    folders: list[Path | None] = []
    if not (file := database.default_file()) or file.is_file():
        folders.append(None)
    if not api and home.is_dir():
        folders.append(home)
    for folder in folders:
        with LocalServer(folder) as server, suppress(ValueError):
            server.wait()
            direct = {"trust_env": False}
            client = PrefectClient(server.api, auth_string=server.password, httpx_settings=direct)
            return Block.load(name, client=client, _sync=True)  # type: ignore[call-arg]
    raise DeepStateError(f'Prefect has no block "{name}". `prefect block ls` lists their slugs.')


def _hand_in_records() -> None:
    """Exiting with records still queued prints tracebacks and loses them."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    # In another thread, since under a notebook's event loop these calls would not wait.
    with ThreadPoolExecutor(1) as pool:
        for worker in (EventsWorker, APILogWorker):
            pool.submit(worker.drain_all, timeout=10).result()


def _quiet() -> None:
    """Keep Prefect's log off the terminal. It still reaches the server."""
    import prefect.main  # noqa: F401  Importing it sets up logging, which would undo this.

    if os.environ.get("PREFECT_LOGGING_LEVEL"):
        return
    for name in (None, "prefect", "prefect._internal"):
        for handler in logging.getLogger(name).handlers:
            if handler.name in ("console", "debug"):
                handler.setLevel(logging.CRITICAL + 1)
    if not (logger := logging.getLogger("prefect")).handlers:
        logger.addHandler(logging.NullHandler())


def _check() -> None:
    """Ask for something real, since the health check passes with any password."""
    from prefect import get_client

    with get_client(sync_client=True) as client:
        client.read_flows(limit=1)


@contextmanager
def _explaining(api: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, RuntimeError) as error:
        # Prefect wraps a server that cannot be reached in a RuntimeError.
        cause = error if isinstance(error, httpx.HTTPError) else error.__cause__
        if not isinstance(cause, httpx.HTTPError) or cause.request.url.host != httpx.URL(api).host:
            raise
        if not isinstance(cause, httpx.HTTPStatusError):
            fault = (
                f"does not answer ({cause}). Start it, or unset PREFECT_API_URL, in the "
                "environment or your Prefect profile, to use a temporary one."
            )
        elif (code := cause.response.status_code) in (401, 403):
            fault = (
                f"refuses the credentials (HTTP {code}). Set PREFECT_API_AUTH_STRING to its "
                "user:password, or PREFECT_API_KEY to your key."
            )
        elif code == HTTPStatus.NOT_FOUND:
            fault = f"has no {cause.request.url.path}. PREFECT_API_URL usually ends in /api."
        else:
            fault = (
                f"answered {cause.request.url.path} with HTTP {code}. Its log says why. "
                "Finished stages are kept, so run the command again."
            )
        shown = httpx.URL(api).copy_with(userinfo=b"")
        raise DeepStateError(f"The Prefect server at {shown} {fault}") from error


def _no_proxy() -> str:
    known = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return f"{known},127.0.0.1" if known else "127.0.0.1"


@contextmanager
def variables(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
