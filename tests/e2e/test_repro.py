"""Plain `dvc repro` gives what `deepstate run` gives."""

import shutil
from pathlib import Path

import pytest

from deepstate.workspace.versioning.lockfiles import load
from tests.support.workspaces import program

CHECKOUT = Path(__file__).parents[2]


def outputs(lock):
    return {o["path"]: o["md5"] for stage in load(lock)["stages"].values() for o in stage["outs"]}


@pytest.mark.slow
def test_dvc_repro_gives_the_same_data_and_selection(waiting):
    locks = [waiting.root / "dvc.lock", waiting.root / "data/rounds/0001/dvc.lock"]
    before, ids = [outputs(lock) for lock in locks], waiting.ids()
    program("dvc", "repro", "--force", "data/rounds/0001/dvc.yaml", cwd=waiting.root)
    assert [outputs(lock) for lock in locks] == before
    assert "round 1:" not in waiting("run").err
    assert waiting.ids() == ids


@pytest.mark.slow
def test_dvc_repro_works_on_the_files_of_a_fresh_clone(tmp_path):
    for name in (".dvc/config", ".dvc/.gitignore", "data/.gitignore", "data/workspace.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(CHECKOUT / name, tmp_path / name)
    for name in (".gitignore", "dvc.yaml", "params.yaml"):
        shutil.copy(CHECKOUT / name, tmp_path)
    program("git", "init", cwd=tmp_path)
    program("dvc", "repro", cwd=tmp_path)
    assert "accuracy.clean" in program("dvc", "metrics", "show", cwd=tmp_path).stdout
    assert "up to date" in program("dvc", "status", cwd=tmp_path).stdout


@pytest.mark.slow
def test_dvc_repro_under_a_begun_batch_loses_nothing(waiting):
    handoff = Path(waiting.status()["handoff"])
    handoff.write_bytes(handoff.read_bytes().rstrip() + b"music\r\n")
    waiting.set("seed", 7)
    assert "is frozen" in program("dvc", "repro", cwd=waiting.root, check=False).stderr
    program("dvc", "checkout", cwd=waiting.root)
    waiting("verify")
