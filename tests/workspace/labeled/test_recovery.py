"""Accidents with real git and DVC. `perf/accidents.py` plays the commonest ones."""

import errno
import shutil
from dataclasses import replace

import pytest

from deepstate import Workspace
from deepstate.labeling import copies
from deepstate.labeling.entries import Answer
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled import recovery
from deepstate.workspace.versioning import lock_backups
from tests.support.workspaces import Driver, program, write_csv

pytestmark = pytest.mark.slow


def git(user, *arguments, check=True):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
    return program("git", *identity, *arguments, cwd=user.root, check=check)


def dvc(user, *arguments):
    """In this process, which saves each call a second."""
    from dvc.cli import main

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(user.root)
        assert main([*map(str, arguments), "--quiet"]) == 0


def commit(user):
    git(user, "add", "--all")
    git(user, "commit", "--allow-empty", "-m", "work")


def known(user):
    return WorkspaceFolder(user.root).resolution()


def say(user, labeler, labels):
    path = write_csv(user.root.parent / f"{labeler}.csv", ["id", "label"], labels.items())
    return user("labels", "import", path, "--labeler", labeler)


@pytest.fixture
def user(released):
    """Round 2 is half answered, and all of it is committed."""
    user = released("text-open")
    user.set("git.commit", False)
    git(user, "init", "--quiet")
    commit(user)
    return user


def test_answers_come_back_after_a_hard_reset_and_a_collection(user):
    first, second = known(user).pending()[:2]
    say(user, "ana", {first: "music", second: "travel"})
    before = known(user).labels
    git(user, "reset", "--hard")
    dvc(user, "checkout", "--force", "data/labels.dvc")
    dvc(user, "gc", "--workspace", "--force")

    assert "lacks 2 answers. `deepstate labels restore`" in user("status").err
    assert "labels restore" in user("verify", status=1).out
    assert "labels restore" in user("run", "--proceed", status=2).err
    assert "labels restore" in user("labels", "add-class", "news", status=2).err
    assert "Restored 2 answers." in user("labels", "restore").out
    assert known(user).labels == before and known(user).standing(first)[0].labeler == "ana"
    assert not user("status").err and "intact" in user("verify").out
    assert "lacks no answer" in user("labels", "restore").out


def test_answers_come_back_after_git_clean_took_a_workspace_that_was_never_committed(user):
    say(user, "ana", {known(user).pending()[0]: "music"})
    before = user.json("labels", "list")
    git(user, "read-tree", "--empty")
    git(user, "clean", "-fdx")
    assert "labels restore" in user("labels", "list", status=2).err
    user("labels", "restore")
    assert user.json("labels", "list") == before
    assert WorkspaceFolder(user.root).ledger.verify() == []


def test_answers_come_back_after_git_clean_took_the_whole_folder(user):
    shutil.rmtree(user.root / ".git")
    program("git", "init", cwd=user.root.parent)
    row = known(user).pending()[0]
    with Workspace(user.root).serve():
        WorkspaceFolder(user.root).ledger.record([Answer(row, "ana", "label", "music")], "page")
        before = known(user).labels
        program("git", "clean", "-fdx", cwd=user.root.parent)
        assert not user.root.exists()
        user("labels", "restore")
    assert known(user).labels == before and before[row] == "music"


def test_the_batch_of_a_round_that_git_took_is_withdrawn_and_keeps_its_answers(user):
    first, second = known(user).pending()[:2]
    say(user, "ana", {first: "music"})
    git(user, "rm", "-rf", "data/rounds/0002")
    assert "The files of round 2 are gone" in user("labels", "restore").err
    assert known(user).labels[first] == "music"
    assert first in known(user).asked and second not in known(user).asked
    assert "intact" in user("verify").out


def test_an_older_commits_lock_is_not_taken_for_one_that_was_cut_short(user):
    round_ = WorkspaceFolder(user.root).rounds()[-1]
    whole = round_.dvc_lock.read_bytes()
    lock_backups.backup_of(round_).write_bytes(whole + b"  labels:\n    cmd: of a later commit\n")
    lock_backups.mend(round_)
    assert round_.dvc_lock.read_bytes() == whole
    round_.dvc_lock.write_bytes(whole[: whole.index(b"\n  select:\n") + 1])
    lock_backups.mend(round_)
    assert round_.dvc_lock.read_bytes() == whole


def test_working_on_from_an_old_commit_keeps_the_later_answers_within_reach(user):
    first, second = known(user).pending()[:2]
    say(user, "ana", {first: "music"})
    git(user, "reset", "--hard")
    dvc(user, "checkout", "--force", "data/labels.dvc")
    assert "labels join" in user("labels", "restore", "--set-aside").err
    assert not say(user, "bo", {second: "travel"}).err and first not in known(user).labels
    (place,) = WorkspaceFolder(user.root).backups.glob("set-aside-*")
    user("labels", "join", place)
    assert {first: "music", second: "travel"}.items() <= known(user).labels.items()


def test_a_torn_ledger_is_mended_and_kept(user):
    say(user, "ana", {known(user).pending()[0]: "music"})
    before = known(user).labels
    last = max((user.root / "data/labels/entries").iterdir())
    last.write_bytes(last.read_bytes()[:-20])
    assert "labels restore" in user("status", status=2).err
    user("labels", "restore")
    assert known(user).labels == before
    assert len(list(WorkspaceFolder(user.root).backups.glob("damaged-*"))) == 1


def test_without_a_backup_nothing_is_replaced(user):
    shutil.rmtree(user.root / "data/labels")
    head = user.read("ledger.json")
    assert "dvc pull" in user("labels", "restore", status=2).err
    assert user.read("ledger.json") == head


def test_two_clones_are_joined_with_every_vote_and_its_author(user, tmp_path):
    dvc(user, "remote", "add", "--default", "store", tmp_path / "store")
    commit(user)
    dvc(user, "push")
    git(user, "clone", ".", tmp_path / "clone")
    other = Driver(user.cli, tmp_path / "clone", user.truth)
    dvc(other, "pull", "--force")
    first, second, both = known(user).pending()[:3]
    for who, name, labels in (
        (user, "ana", {first: "music", both: "music"}),
        (other, "bo", {second: "travel", both: "travel"}),
    ):
        say(who, name, labels)
        commit(who)
    given = known(other).standing(second)[0]

    assert git(other, "pull", "--rebase", check=False).returncode
    assert "labels join" in other("status", status=2).err
    assert "dvc push" in other("labels", "join", status=2).err
    dvc(user, "push")
    assert "Joined 2 answers." in other("labels", "join").out
    git(other, "-c", "core.editor=true", "rebase", "--continue")
    dvc(other, "push")
    git(user, "pull", "--no-rebase", other.root)
    dvc(user, "pull", "--force")

    for who in (user, other):
        joined = known(who)
        assert (joined.labels[first], joined.labels[second]) == ("music", "travel")
        assert {a.labeler: a.label for a in joined.standing(both)} == {
            "ana": "music",
            "bo": "travel",
        }
        assert joined.standing(second)[0]._replace(entry=0) == given._replace(entry=0)
        assert "intact" in who("verify").out
    assert "nothing new" in user("labels", "join", other.root).out


@pytest.mark.parametrize("both_train", [False, True])
def test_labels_are_joined_with_a_clone_that_has_closed_the_round(waiting, both_train):
    user = waiting
    other = replace(user, root=shutil.copytree(user.root, user.root.with_name("other")))
    first, second = known(user).pending()[:2]
    say(user, "ana", {first: "music"})
    say(other, "bo", {second: "travel"})
    for who in (other, user)[: 1 + both_train]:
        who("run", "--proceed")
    shutil.copytree(other.root / ".dvc/cache", user.root / ".dvc/cache", dirs_exist_ok=True)
    assert git(user, "pull", "--no-rebase", other.root, check=False).returncode
    if both_train:
        _, mend, *_ = user("labels", "join", status=2).err.split("`")
        git(user, *mend.split()[1:])
    user("labels", "join")
    git(user, "commit", "--no-edit")
    dvc(user, "checkout", "--force")
    assert known(user).labels == {first: "music", second: "travel"}
    assert user.read("rounds/0001/record.json") == other.read("rounds/0001/record.json")
    assert "intact" in user("verify").out


def test_a_disk_that_fills_after_the_answers_are_written_is_a_warning(user, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    first, second = known(user).pending()[:2]
    with monkeypatch.context() as patch:
        patch.setattr(copies, "mirror", full)
        patch.setattr(recovery, "version_ledger", full)
        assert "is recorded, but is not in DVC yet" in say(user, "ana", {first: "music"}).err
    say(user, "ana", {second: "music"})
    shutil.rmtree(user.root / "data/labels")
    user("labels", "restore")
    assert {first, second} <= set(known(user).labels)
