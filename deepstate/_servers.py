"""Running a web application in the background, until the user stops it."""

import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn

from deepstate.errors import InputError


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
