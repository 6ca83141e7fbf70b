"""A PostgreSQL server of the test's own, from Debian's package, on a free port of loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "s3cret-of-the-test"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._data = programs, folder / "data"
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"postgresql://reader:{PASSWORD}@127.0.0.1:{self._port}/postgres"
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        login = ["--username=reader", "--auth=scram-sha-256", f"--pwfile={folder / 'password'}"]
        self._call("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *login)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync=off"
        self._call("pg_ctl", "start", "--wait", "-o", options, "-l", self._data / "log")

    def stop(self):
        if (self._data / "postmaster.pid").exists():
            self._call("pg_ctl", "stop", "--wait", "--mode=fast")

    def _call(self, program, *arguments):
        command = [self._programs / program, "-D", self._data, *arguments]
        subprocess.run(command, check=True, capture_output=True, user=self._user, cwd="/")


@contextmanager
def postgres():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        pytest.skip("Debian's package postgresql is not installed")
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(found[-1].parent, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()
