import io
import json
import os
import shutil
import tarfile
import threading
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from deepstate._environment import few_full_collections
from deepstate.cli.main import main
from deepstate.flows import advance
from tests.support.workspaces import FORMAT1, Driver, image_data, run_steps, text_data

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Save the time that would go into walking the frameworks' objects, and waiting for the disk.

    Only a power cut could tell the difference, and programs that tests start still flush.
    """
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(few_full_collections())
    stack.enter_context(pytest.MonkeyPatch.context()).setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and third-party files, which is not part of the project."""
    folder = os.environ.get("DEEPSTATE_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("DEEPSTATE_SHARED does not name the folder of shared test material")
    return Path(folder).resolve()


@dataclass
class Result:
    status: int
    out: str
    err: str


def run_cli(*arguments):
    """Run `deepstate ...` in this process, so that TensorFlow loads once for all tests."""
    # Like the real streams, these take bytes too.
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Result(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


@pytest.fixture
def cli():
    return run_cli


@pytest.fixture
def webhook():
    """The address of a server on loopback, and the notices that it has received."""
    notices = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            is_lost = self.path.endswith("/shaky") and len(notices) == 1
            self.send_response(500 if is_lost else 200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/secret", notices
        server.shutdown()


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """One real Prefect server, named in PREFECT_API_URL. A test that asks for it runs the flow."""
    from deepstate.flows.runtime import prefect_session

    with prefect_session(tmp_path_factory.mktemp("prefect")):
        yield os.environ["PREFECT_API_URL"]


@pytest.fixture(scope="session", autouse=True)
def _run_flow(tmp_path_factory):
    """Other tests do the same steps without Prefect. None meets the developer's own server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PREFECT_API_URL", raising=False)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect-client")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        real = advance.run_flow
        patch.setattr(advance, "run_flow", run_steps)
        yield real


@pytest.fixture(autouse=True)
def _flow_if_asked_for(request, _run_flow, monkeypatch):
    if "prefect_server" in request.fixturenames:
        monkeypatch.setattr(advance, "run_flow", _run_flow)


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Call `build(folder)` once for all workers. Gives the folder, and what the call returned."""
    home = tmp_path_factory.getbasetemp()
    home = home.parent if "PYTEST_XDIST_WORKER" in os.environ else home

    def once(name, build):
        folder, result = home / name, home / f"{name}.json"
        with FileLock(home / f"{name}.lock"):
            if not result.is_file():
                shutil.rmtree(folder, ignore_errors=True)
                result.write_text(json.dumps(build(folder)))
        return folder, json.loads(result.read_text())

    return once


@pytest.fixture(scope="session")
def _waiting(build_once):
    def build(root):
        data = text_data(root / "input")
        Driver.init(run_cli, root, data, "git.commit=true", "model.epochs=2")("run")
        return data[2]

    return build_once("text-waiting", build)


@pytest.fixture(scope="session")
def _finished(build_once, _waiting):
    def build(folder):
        user = _copy(*_waiting, folder)
        user.answer()
        user("run")
        user.round()

    return build_once("text-finished", build)[0] / "my workspace", _waiting[1]


@pytest.fixture(scope="session")
def _finished_images(build_once):
    def build(folder):
        root = folder / "workspace"
        settings = ("select.strategy=auto", "model.units=48", "model.epochs=30", "git.commit=true")
        user = Driver.init(run_cli, root, image_data(root / "input"), *settings, budget=40)
        user.round()
        return user.truth

    folder, truth = build_once("images-finished", build)
    return folder / "workspace", truth


def _copy(root, truth, folder):
    # The space is on purpose.
    return Driver(run_cli, Path(shutil.copytree(root, folder / "my workspace")), dict(truth))


@pytest.fixture
def waiting(_waiting, tmp_path):
    """A text workspace whose first batch is out. Its raw files are in `input`."""
    return _copy(*_waiting, tmp_path)


@pytest.fixture
def finished(_finished, tmp_path):
    """The same workspace after two rounds."""
    return _copy(*_finished, tmp_path)


@pytest.fixture
def finished_images(_finished_images, tmp_path):
    """A workspace of digits after one round."""
    return _copy(*_finished_images, tmp_path)


@pytest.fixture
def released(tmp_path):
    """Unpack a workspace of tests/compatibility/format1 by name. It needs no training."""

    def unpack(name):
        with tarfile.open(FORMAT1 / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path / name)
        truth = json.loads((FORMAT1 / f"{name}.json").read_text())["truth"]
        return Driver(run_cli, tmp_path / name / "workspace", truth)

    return unpack
