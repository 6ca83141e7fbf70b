"""A workspace within a repository that has rules and hooks of its own."""

import pytest

from deepstate.errors import DeepStateError
from deepstate.workspace import creation
from deepstate.workspace.settings import Settings
from deepstate.workspace.versioning import git, lockfiles
from deepstate.workspace.versioning.dvc import version_ledger
from tests.support.workspaces import program

SETTINGS = {"labeled": {"path": "l.csv"}, "pool": {"path": "p.csv"}, "git": {"commit": True}}


@pytest.fixture
def outer(tmp_path):
    program("git", "init", cwd=tmp_path)
    return tmp_path


def create(outer):
    workspace = creation.create(outer / "ml", Settings(**SETTINGS))
    workspace.ledger.ask(1, "round-0001", ["a"])
    (workspace.root / "dvc.lock").write_text("schema: '2.0'\nstages: {}\n")
    (workspace.root / ".dvc/config.local").write_text("# Passwords go here.\n")
    return workspace


def listed(outer, *arguments):
    return set(program("git", *arguments, cwd=outer).stdout.split())


def in_dvc(workspace):
    (out,) = lockfiles.load(workspace.root / "data/labels.dvc")["outs"]
    return out["md5"] == lockfiles.md5_of(workspace.ledger.folder)


def test_the_outer_ignore_rules_hide_none_of_our_files(outer):
    (outer / ".gitignore").write_text("*.lock\n*.json\n*.yaml\n*.dvc\ndata/\n.*\n")
    workspace = create(outer)
    version_ledger(workspace)
    assert "no_scm" not in (workspace.root / ".dvc/config").read_text()
    committed = listed(outer, "ls-tree", "-r", "--name-only", "HEAD")
    assert {"ml/dvc.lock", "ml/data/ledger.json", "ml/data/labels.dvc"} <= committed
    assert {name for name in committed if "/.dvc/" in name} == {
        "ml/.dvc/.gitignore",
        "ml/.dvc/config",
    }
    assert listed(outer, "status", "--porcelain") == set()


def test_the_cache_of_a_dvc_without_git_is_never_committed(outer):
    (outer / ".gitignore").write_text("/ml\n")
    workspace = create(outer)
    assert "no_scm" in (workspace.root / ".dvc/config").read_text()
    (outer / ".gitignore").unlink()
    (workspace.root / ".dvc/.gitignore").unlink()
    version_ledger(workspace)
    assert "ml/dvc.lock" in listed(outer, "ls-files")
    assert listed(outer, "status", "--porcelain") == set()
    assert not any("cache" in name or "local" in name for name in listed(outer, "ls-files"))


def test_a_refused_commit_leaves_staged_what_the_user_staged(outer, caplog):
    workspace = create(outer)
    hook = outer / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\necho not today\nexit 1\n")
    hook.chmod(0o755)
    (outer / "notes.txt").write_text("mine")
    program("git", "add", "notes.txt", "ml/params.yaml", cwd=outer)
    git.commit(workspace.root, "Record", [])
    assert "not today" in caplog.text
    assert listed(outer, "ls-files") == {"notes.txt", "ml/params.yaml"}


def test_code_that_git_ignores_does_not_stop_a_commit(outer):
    (outer / ".gitignore").write_text("private.py\n")
    workspace = create(outer)
    code = [workspace.root / "private.py", workspace.root / "public.py"]
    for path in code:
        path.write_text("")
    git.commit(workspace.root, "Record", code)
    committed = listed(outer, "ls-tree", "-r", "--name-only", "HEAD")
    assert {name for name in committed if name.endswith(".py")} == {"ml/public.py"}


def test_no_dvcignore_hides_labels(outer):
    workspace = create(outer)
    with (workspace.root / ".dvcignore").open("a") as rules:
        rules.write("*.jsonl\nentries/\n")
    version_ledger(workspace)
    assert in_dvc(workspace)

    # As the first release versioned the ledger under that rule.
    pointer = workspace.root / "data/labels.dvc"
    pointer.write_text("outs:\n- {md5: 0.dir, size: 0, nfiles: 0, hash: md5, path: labels}\n")
    version_ledger(workspace)
    assert in_dvc(workspace)

    (workspace.root / "data/.dvcignore").write_text("*.jsonl\n")
    workspace.ledger.ask(2, "round-0002", ["b"])
    with pytest.raises(DeepStateError, match=r"hides files of .*labels"):
        version_ledger(workspace)
