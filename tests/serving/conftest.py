import shutil
import tarfile

import pytest

from deepstate import Workspace
from tests.conftest import run_cli
from tests.support.workspaces import FORMAT1, Driver


@pytest.fixture(scope="session")
def _converted(build_once):
    """A stored workspace by name, with a copy for serving of each of its models."""

    def convert(name):
        def build(folder):
            with tarfile.open(FORMAT1 / f"{name}.tar.xz") as archive:
                archive.extractall(folder)
            workspace = Workspace(folder / "workspace")
            for model in {0, workspace.status().model}:
                workspace.export(folder / f"export-{model}", model=model, format="onnx")

        return build_once(f"served-{name}", build)[0]

    return convert


@pytest.fixture
def converted(_converted, tmp_path):
    def copy(name):
        folder = shutil.copytree(_converted(name), tmp_path / name)
        return Driver(run_cli, folder / "workspace", {})

    return copy


@pytest.fixture(scope="module")
def text_server(_converted):
    """The server of an export of text, and that export's workspace."""
    from deepstate.api.exporting import serve_export

    folder = _converted("text-rolled-back")
    with serve_export(folder / "export-1", "127.0.0.1", 0, trust=False) as server:
        yield server.address, Workspace(folder / "workspace")
