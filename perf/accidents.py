"""What people really do to a workspace. Each function checks that it loses no label.

Each takes a user of a text workspace that commits to git, and has a batch out with rows to answer.
"""

import shutil
import subprocess
import sys
from dataclasses import replace

from deepstate.labeling.entries import Answer
from deepstate.workspace.folder import WorkspaceFolder
from tests.support.permissions import read_only
from tests.support.workspaces import program, write_csv


def git(user, *arguments, check=True):
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    return program("git", *identity, *arguments, cwd=user.root, check=check)


def labels(user):
    return {row["id"]: row["label"] for row in user.json("labels", "list")}


def unanswered(user):
    known = WorkspaceFolder(user.root).resolution()
    return [row for row in user.batch() if not known.answers(row["id"])]


def answers_file(user, rows):
    lines = [[row["id"], user.truth[row["id"]]] for row in rows]
    return write_csv(user.root.parent / "answers.csv", ["id", "label"], lines)


def answer(user, labeler, part=slice(2)):
    """Import answers to some more rows. Returns every label that there is then."""
    user("labels", "import", answers_file(user, unanswered(user)[part]), "--labeler", labeler)
    return labels(user)


def a_hard_reset_and_a_gc(user):
    expected = answer(user, "first")
    git(user, "reset", "--hard", "HEAD~1")
    program("dvc", "checkout", "--force", cwd=user.root)
    program("dvc", "gc", "--workspace", "--force", cwd=user.root)
    assert "labels restore" in user("verify", status=1).out
    assert "labels restore" in user("status").err
    # Else the rows could be bought twice.
    assert "labels restore" in user("run", status=2).err
    user("labels", "restore")
    assert labels(user) == expected
    user("verify")


def a_clean_of_all_that_git_ignores(user):
    expected = answer(user, "first")
    git(user, "clean", "-fdx")
    assert "labels restore" in user("verify", status=1).out
    user("labels", "restore")
    assert labels(user) == expected


def a_visit_to_an_old_commit(user):
    before, expected = labels(user), answer(user, "first")
    for commit, then in (("HEAD~1", before), ("-", expected)):
        git(user, "checkout", commit)
        program("dvc", "checkout", "--force", cwd=user.root)
        assert labels(user) == then
    user("verify")


def a_column_sorted_alone(user):
    rows, before = unanswered(user), labels(user)
    slipped = zip(rows[1:] + rows[:1], rows, strict=True)
    lines = [[other["id"], row["text"], user.truth[row["id"]]] for other, row in slipped]
    sheet = write_csv(user.root.parent / "sorted.csv", ["id", "text", "label"], lines)
    assert "line 2" in user("labels", "import", sheet, status=2).err
    assert labels(user) == before


def _pull_from_a_second_clone(user):
    """Returns the labels of both clones, and leaves this one in git's conflict."""
    other = replace(user, root=shutil.copytree(user.root, user.root.with_name("other")))
    expected = answer(user, "first") | answer(other, "second", slice(-2, None))
    shutil.copytree(other.root / ".dvc/cache", user.root / ".dvc/cache", dirs_exist_ok=True)
    assert git(user, "pull", "--no-rebase", other.root, check=False).returncode
    assert "labels join" in user("verify", status=1).out
    return expected


def two_clones_that_both_took_labels(user):
    expected = _pull_from_a_second_clone(user)
    user("labels", "join")
    git(user, "commit", "--no-edit")
    assert labels(user) == expected
    known = WorkspaceFolder(user.root).resolution()
    assert {"first", "second"} <= {said.labeler for row in expected for said in known.answers(row)}
    user("verify")


def a_conflict_settled_by_taking_one_side(user):
    expected = _pull_from_a_second_clone(user)
    git(user, "checkout", "--ours", "data/labels.dvc", "data/ledger.json")
    git(user, "commit", "--all", "--no-edit")
    _, mend, *_ = user("verify", status=1).out.split("`")
    user(*mend.split()[1:])
    assert labels(user) == expected
    user("verify")


def a_correction_under_no_name(user):
    row = unanswered(user)[0]
    wrong = min(set(user.truth.values()) - {user.truth[row["id"]]})
    WorkspaceFolder(user.root).ledger.record([Answer(row["id"], "first", "label", wrong)], "page")
    correction = answers_file(user, [row])
    refusal = user("labels", "import", correction, status=2).err
    assert row["id"] in refusal
    assert "--review" in refusal
    assert labels(user)[row["id"]] == wrong
    user("labels", "import", correction, "--review")
    assert labels(user)[row["id"]] == user.truth[row["id"]]


def a_deleted_lock(user):
    answer(user, "first")
    locks = [user.root / "dvc.lock", *user.root.glob("data/rounds/*/dvc.lock")]
    kept = [lock.read_bytes() for lock in locks]
    for lock in locks:
        lock.unlink()
    assert user("verify", status=1).out.count("dvc.lock is missing") == len(locks)
    user("run")
    assert [lock.read_bytes() for lock in locks] == kept
    user("verify")


def a_nearly_full_disk(user):
    """A limit on the size of files fails the first write, and then only DVC's larger ones."""
    statuses = []
    for room in (10, 6000):
        before, file = labels(user), answers_file(user, unanswered(user)[:1])
        command = [sys.executable, "-B", "-m", "deepstate", "labels", "import", file]
        limited = ["prlimit", f"--fsize={room}", *command]
        done = subprocess.run(limited, cwd=user.root, capture_output=True, text=True)
        assert (done.returncode == 0) == (labels(user) != before), done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        statuses.append(done.returncode)
    assert statuses == [2, 0]
    user("run")
    user("verify")


def a_read_only_copy(user):
    answer(user, "first")
    expected = user("status", "--json").out
    with read_only(user.root) as deepstate:
        assert deepstate("status", "--json").stdout == expected
        assert "intact" in deepstate("verify").stdout
        assert "Permission denied" in deepstate("rollback", check=False).stderr


ACCIDENTS = (
    a_hard_reset_and_a_gc,
    a_clean_of_all_that_git_ignores,
    a_visit_to_an_old_commit,
    a_column_sorted_alone,
    two_clones_that_both_took_labels,
    a_conflict_settled_by_taking_one_side,
    a_correction_under_no_name,
    a_deleted_lock,
    a_nearly_full_disk,
    a_read_only_copy,
)
