import io
import os
import shutil
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from deepstate.cli.main import main
from tests.support.workspaces import Driver, image_data, text_data

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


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


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """One real Prefect server for all tests, named in PREFECT_API_URL."""
    from deepstate.flows.runtime import prefect_session

    os.environ.pop("PREFECT_API_URL", None)
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect-client"))
    with prefect_session(tmp_path_factory.mktemp("prefect")):
        yield os.environ["PREFECT_API_URL"]


@pytest.fixture(scope="session")
def _text_stages(prefect_server, tmp_path_factory):
    """Copies of one text workspace: at its first handoff, and after two rounds."""
    folder = tmp_path_factory.mktemp("text")
    root = folder / "workspace"
    data = text_data(root / "input")
    user = Driver.init(run_cli, root, data, "git.commit=true", "model.epochs=2")
    user("run")
    shutil.copytree(root, folder / "waiting")
    user.answer()
    user("run")
    user.round()
    return folder, data[2]


@pytest.fixture(scope="session")
def _image_round(prefect_server, tmp_path_factory):
    root = tmp_path_factory.mktemp("images") / "workspace"
    settings = ("select.strategy=auto", "model.units=48", "model.epochs=30", "git.commit=true")
    user = Driver.init(run_cli, root, image_data(root / "input"), *settings, budget=40)
    user.round()
    return user


def _copy(root, truth, tmp_path):
    # The space is on purpose.
    return Driver(run_cli, Path(shutil.copytree(root, tmp_path / "my workspace")), truth)


@pytest.fixture
def waiting(_text_stages, tmp_path):
    """A text workspace whose first batch is out. Its raw files are in `input`."""
    return _copy(_text_stages[0] / "waiting", _text_stages[1], tmp_path)


@pytest.fixture
def finished(_text_stages, tmp_path):
    """The same workspace after two rounds."""
    return _copy(_text_stages[0] / "workspace", _text_stages[1], tmp_path)


@pytest.fixture
def finished_images(_image_round, tmp_path):
    """A workspace of digits after one round."""
    return _copy(_image_round.root, _image_round.truth, tmp_path)
