import json
import shutil
import subprocess
import sys

import pytest

from deepstate.cli.main import cli as group
from tests.support.workspaces import Driver, program, text_data, write_csv


def heavy_modules(code, cwd):
    names = "{'tensorflow', 'keras', 'prefect', 'great_expectations', 'pandas', 'scipy.optimize'}"
    probe = f"import sys\n{code}\nprint(sorted({names} & set(sys.modules)))"
    done = subprocess.run([sys.executable, "-c", probe], cwd=cwd, capture_output=True, text=True)
    return done.stdout.splitlines()[-1]


def test_help_status_and_an_idle_run_load_nothing_heavy(waiting):
    main = "from deepstate.cli.main import main\n"
    assert heavy_modules(main + "main(['--help']); main(['status'])", waiting.root) == "[]"
    assert heavy_modules(main + "assert main(['run']) == 0", waiting.root) == "['pandas']"


def test_a_stage_starts_with_no_more_than_pandas(tmp_path):
    assert heavy_modules("import deepstate.stages.job", tmp_path) == "['pandas']"


@pytest.mark.parametrize("name", group.commands)
def test_every_command_has_help(cli, name):
    assert f"deepstate {name}" in cli(name, "--help").out


def test_a_new_workspace_is_ready(cli, tmp_path):
    user = Driver.init(cli, tmp_path / "new", text_data(tmp_path))
    status = user.status()
    assert [status[key] for key in ("round", "state", "handoff", "labels")] == [0, "ready", None, 0]
    assert json.loads(cli("status", "-C", user.root, "--json").out) == status
    again = cli(
        "init", user.root, "--labeled", tmp_path / "labeled.csv", "--pool", tmp_path / "pool"
    )
    assert (again.status, "already a workspace" in again.err) == (2, True)


def test_bad_data_leaves_nothing_behind(cli, tmp_path):
    labeled = write_csv(tmp_path / "l.csv", ["text", "label"], [["one", "a"], ["", "b"]])
    result = cli("init", tmp_path / "new", "--labeled", labeled, "--pool", labeled)
    assert result.status == 2
    assert "line 3" in result.err
    assert not (tmp_path / "new").exists()


def test_a_folder_that_is_no_workspace_is_named(cli, tmp_path):
    result = cli("-C", tmp_path, "run")
    assert (result.status, "deepstate init" in result.err) == (2, True)


@pytest.mark.parametrize("ignored", ["", "data/\n", "ml/\n"])
@pytest.mark.slow
def test_a_workspace_in_the_users_repository(cli, tmp_path, prefect_server, ignored):
    repository = tmp_path / "repository"
    repository.mkdir()
    program("git", "init", cwd=repository)
    (repository / ".gitignore").write_text(ignored)
    (repository / "notes.txt").write_text("not ours")
    program("git", "add", "notes.txt", cwd=repository)
    user = Driver.init(cli, repository / "ml", text_data(tmp_path), "model.epochs=2")
    assert program("git", "ls-files", cwd=repository).stdout == "notes.txt\n"
    assert "ingest" in user.stale()
    if ignored == "data/\n":
        user.set("git.commit", True)
        user("run")
        committed = program(
            "git", "show", "--name-only", "--format=", cwd=repository
        ).stdout.split()
        assert "ml/data/rounds/0001/dvc.lock" in committed
        assert all(name.startswith("ml/") for name in committed)
        assert not any(name.endswith((".parquet", ".keras", ".csv")) for name in committed)

        user.root = shutil.move(user.root, tmp_path / "moved out")
        assert "round 1:" not in user("run").err
        assert user.stale() == {}
