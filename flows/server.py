"""A local Prefect server that cannot outlive the process that started it.

Prefect's own temporary server keeps running after `kill -9`, and has no password. This one holds a
pipe to its parent and ends when the pipe closes. Only the child imports the server's code, so the
parent can import its own libraries meanwhile.
"""

import gc
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Self

import httpx
import uvicorn

from deepstate._servers import listening
from deepstate.errors import DeepStateError
from deepstate.flows import database

_START_SECONDS = 300
_STOP_SECONDS = 5


class LocalServer:
    """Starts at once, on loopback, and stops at the end of a `with` block.

    Args:
        home: the folder for its database. None serves the user's own, in their `PREFECT_HOME`.
        full: add the UI and the scheduler.
    """

    def __init__(self, home: Path | None, *, port: int = 0, full: bool = False) -> None:
        from prefect.settings import get_current_settings

        self._home, self._full = home and home.resolve(), full
        self._socket = listening("127.0.0.1", port)
        self.address = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.api = f"{self.address}/api"
        chosen = get_current_settings().server.api.auth_string
        self.password = chosen.get_secret_value() if chosen else f"admin:{secrets.token_hex(16)}"
        self._spawn()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._end()
        self._socket.close()

    def _spawn(self) -> None:
        origins = (self.address, self.address.replace("127.0.0.1", "localhost"))
        environment = {
            **os.environ,
            "PREFECT_API_URL": self.api,
            "PREFECT_API_BLOCKS_REGISTER_ON_START": str(self._full),
            "PREFECT_SERVER_API_AUTH_STRING": self.password,
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": ",".join(origins),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_UI_ENABLED": str(self._full),
        }
        if self._home:
            self._home.mkdir(parents=True, exist_ok=True, mode=0o700)
            environment["PREFECT_HOME"] = str(self._home)
            environment["PREFECT_UI_STATIC_DIRECTORY"] = str(self._home / "ui")
        log = self._home / "server.log" if self._home else None
        self._log = log.open("w+b") if log else tempfile.TemporaryFile()  # noqa: SIM115
        descriptor = self._socket.fileno()
        kind = "full" if self._full else "temporary" if self._home else "users"
        self._process = subprocess.Popen(
            # -P: a file of the user's in the current folder must not shadow a library.
            [sys.executable, "-P", "-m", __name__, str(descriptor), kind],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[descriptor],
            # Ctrl-C reaches the parent alone, which still needs the server to record it.
            start_new_session=True,
        )

    def wait(self) -> None:
        """Return once the server answers."""
        if self._answers():
            return
        if self._home and database.is_damaged(self._home):
            self._end()
            database.set_aside(self._home)
            self._spawn()
            if self._answers():
                return
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        # The indented lines are a traceback's.
        said = [line for line in lines if line[:1].strip()] or ["it gave no reason"]
        raise DeepStateError(
            f"Prefect's local server did not start: {' '.join(said[-3:])}\n"
            f"Its database in {self._home or 'PREFECT_HOME'} was left as it is."
        )

    def _answers(self) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        with httpx.Client(trust_env=False, timeout=1, verify=False) as client:
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if client.get(f"{self.api}/health").is_success:
                        return True
                time.sleep(0.05)
        return False

    def settle(self) -> None:
        """Wait briefly until the tasks of the last flow are recorded, which happens behind it."""
        from prefect import get_client
        from prefect.client.schemas.sorting import TaskRunSort

        last = None
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            for _ in range(30):
                newest = client.read_task_runs(sort=TaskRunSort.EXPECTED_START_TIME_DESC, limit=1)
                if newest == last and all(run.end_time for run in newest):
                    return
                last = newest
                time.sleep(0.15)

    def _end(self) -> None:
        try:
            self._process.communicate(timeout=_STOP_SECONDS + 2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()


def dropping_old_runs() -> AbstractContextManager[object]:
    """Ticks would pile up for ever. A database that the user's settings name is left whole."""
    from prefect.settings import temporary_settings

    if not database.default_file():
        return nullcontext()
    kinds = {"events", "flow_runs"}
    return temporary_settings(set_defaults={"server.services.db_vacuum.enabled": kinds})


def _serve(descriptor: int, kind: str) -> None:
    started: list[Any] = []

    def end_with_parent() -> None:
        os.read(0, 1)
        for server in started:
            server.should_exit = True
            time.sleep(_STOP_SECONDS)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    # The imports make a million objects and no garbage, so collecting would only take time.
    gc.disable()
    from prefect.server.api.server import create_app
    from prefect.settings import temporary_settings

    updates: dict[Any, Any] = {}
    if kind != "users" and (file := database.default_file()):
        database.prepare(file)
        updates["server.database.migrate_on_start"] = False
    with temporary_settings(updates), dropping_old_runs() if kind == "full" else nullcontext():
        app = create_app(ephemeral=kind != "full")
        gc.freeze()
        gc.enable()
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
        started.append(server)
        server.run(sockets=[socket.socket(fileno=descriptor)])
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
