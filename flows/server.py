"""A local Prefect server that cannot outlive the process that started it.

Prefect's own temporary server keeps running after `kill -9`. This one holds a pipe to its parent
and ends when the pipe closes. The module imports Prefect only in the child, so that the parent can
import its own libraries while the server starts.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import httpx

from deepstate.errors import DeepStateError, InputError

_START_SECONDS = 300
_STOP_SECONDS = 5


class LocalServer:
    """Starts at once, on loopback. `full` adds the UI and the scheduler."""

    def __init__(self, home: Path, *, port: int = 0, full: bool = False) -> None:
        self._home, self._full = home.resolve(), full
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Give another --port."
            ) from None
        self.address = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.api = f"{self.address}/api"
        self._process = self._spawn()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        self._home.mkdir(parents=True, exist_ok=True)
        environment = {
            **os.environ,
            "PREFECT_HOME": str(self._home),
            "PREFECT_API_URL": self.api,
            "PREFECT_API_BLOCKS_REGISTER_ON_START": str(self._full),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_UI_ENABLED": str(self._full),
            "PREFECT_UI_STATIC_DIRECTORY": str(self._home / "ui"),
        }
        descriptor = self._socket.fileno()
        with (self._home / "server.log").open("wb") as log:
            return subprocess.Popen(
                # -P: a file of the user's in the current folder must not shadow a library.
                [sys.executable, "-P", "-m", __name__, str(descriptor), str(int(self._full))],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[descriptor],
                # Ctrl-C reaches the parent alone, which still needs the server to record it.
                start_new_session=True,
            )

    def wait(self) -> None:
        """Return once the server answers."""
        if self._answers():
            return
        # A crash during a migration leaves a database that never opens again. It holds only the
        # history of runs, so it is set aside.
        self._end()
        for file in self._home.glob("prefect.db*"):
            file.replace(file.with_name(f"damaged-{file.name}"))
        self._process = self._spawn()
        if not self._answers():
            log = (self._home / "server.log").read_text(errors="replace").strip().splitlines()
            raise DeepStateError(f"Prefect's local server did not start: {' '.join(log[-3:])}")

    def _answers(self) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        with httpx.Client(trust_env=False, timeout=1, verify=False) as client:
            while self._process.poll() is None and time.monotonic() < deadline:
                try:
                    if client.get(f"{self.api}/health").is_success:
                        return True
                except httpx.TransportError:
                    pass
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

    def stop(self) -> None:
        self._end()
        self._socket.close()


def dropping_old_runs() -> AbstractContextManager[object]:
    """Ticks would pile up for ever. A database that the user's settings name is left whole."""
    from prefect.settings import get_current_settings, temporary_settings

    settings = get_current_settings()
    address = settings.server.database.connection_url
    if not address or not address.get_secret_value().endswith(f"{settings.home}/prefect.db"):
        return nullcontext()
    kinds = {"events", "flow_runs"}
    return temporary_settings(set_defaults={"server.services.db_vacuum.enabled": kinds})


def _serve(descriptor: int, full: bool) -> None:
    started: list[Any] = []

    def end_with_parent() -> None:
        os.read(0, 1)
        for server in started:
            server.should_exit = True
            time.sleep(_STOP_SECONDS)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    with dropping_old_runs() if full else nullcontext():
        app = create_app(ephemeral=not full, final=True)
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
        started.append(server)
        server.run(sockets=[socket.socket(fileno=descriptor)])
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), bool(int(sys.argv[2])))
