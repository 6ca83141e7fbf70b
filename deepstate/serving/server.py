"""Starting and stopping the model's server."""

import ipaddress
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn

from deepstate._servers import in_background, listening
from deepstate.errors import InputError
from deepstate.serving.about import ABOUT
from deepstate.serving.app import Service
from deepstate.serving.collecting import Collector
from deepstate.serving.engine import Engine
from deepstate.serving.following import Follower
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder

TOKEN_VARIABLE = "DEEPSTATE_SERVE_TOKEN"
_SHORTEST_TOKEN = 16


@contextmanager
def serving_model(
    source: WorkspaceFolder | Path,
    host: str,
    port: int,
    *,
    token: str | None = None,
    collect: bool = False,
    trust: bool = False,
) -> Iterator[str]:
    """Gives the address. `source` is a workspace, whose current model it follows, or an export."""
    token = _checked_token(host, token or os.environ.get(TOKEN_VARIABLE))
    with ExitStack() as stack:
        listener = stack.enter_context(listening(host, port))
        current, collector = _current(source, trust, stack), None
        if collect and isinstance(source, WorkspaceFolder):
            collector = stack.enter_context(Collector(source, current().form).writing())
        config = uvicorn.Config(
            Service(current, token, collector).app(),
            access_log=False,
            log_config=None,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than load balancers keep a connection idle.
            timeout_graceful_shutdown=30,
        )
        name = f"[{host}]" if ":" in host else host
        with in_background(config, listener):
            yield f"http://{name}:{listener.getsockname()[1]}"


def _current(source: WorkspaceFolder | Path, trust: bool, stack: ExitStack) -> Callable[[], Engine]:
    if isinstance(source, Path):
        # An export for Keras or for MLflow holds one in ONNX.
        inner = [source / name for name in ("onnx", "data") if (source / name / ABOUT).is_file()]
        folder = inner[0] if inner else source
        engine = Engine(folder, folder if trust else None)
        return lambda: engine
    history.check_model(source, history.current_model(source))
    follower = Follower(source.root)
    stack.enter_context(follower.following())
    return lambda: follower.engine


def _checked_token(host: str, token: str | None) -> str | None:
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    if not loopback and len(token or "") < _SHORTEST_TOKEN:
        raise InputError(
            f'Other machines can reach "{host}", so the server needs a token of at least '
            f"{_SHORTEST_TOKEN} characters. Put one in the variable {TOKEN_VARIABLE}."
        )
    return token or None
