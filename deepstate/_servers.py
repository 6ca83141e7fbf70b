"""Running a web application in the background, until the user stops it."""

import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Self

import uvicorn

from deepstate.errors import InputError

# So that a server to which the caller keeps no reference is not collected, and thereby stopped.
_running: set["Server"] = set()


class Server:
    """It answers at `address` until `stop`, or the end of a `with` block."""

    def __init__(self, serving: AbstractContextManager[str]) -> None:
        self._stack = ExitStack()
        self.address = self._stack.enter_context(serving)
        _running.add(self)

    def wait(self) -> None:
        """Return at Ctrl-C, at SIGTERM, or when the terminal closes."""
        wait_until_stopped()

    def stop(self) -> None:
        """Answer the requests that have begun, store what has come in, and end."""
        _running.discard(self)
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"Server({self.address!r})"


def listening(host: str, port: int) -> socket.socket:
    """Port 0 is a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Port {port} of {host} cannot be used: {error}. Give another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def in_background(config: uvicorn.Config, listener: socket.socket) -> Iterator[None]:
    """At the end, the requests that have begun are still answered."""
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def wait_until_stopped() -> None:
    """Wait for Ctrl-C, SIGTERM or, unless under `nohup`, the closing of the terminal."""
    ends = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, signal.default_int_handler) for number in ends}
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(0.2)  # Another thread may get the signal, which then wakes nobody.
    for number, handler in before.items():
        signal.signal(number, handler)
