import json
import os
import shutil
from functools import partial

import pandas as pd
import pytest

from deepstate.labeling.entries import Answer
from deepstate.stages import promote
from deepstate.workspace.audit.verify import verify
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.stamps import json_hash
from deepstate.workspace.versioning import lockfiles
from deepstate.workspace.versioning.dvc import versions
from tests.support.workspaces import program

ONE, TWO = "data/rounds/0001", "data/rounds/0002"


def damage(user):
    return verify(WorkspaceFolder(user.root)).damage


def flip(path):
    """Change one byte, and keep the size and time by which DVC would notice."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut(path):
    path.chmod(0o644)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def snapshot(root):
    return lockfiles.list_folder(root), {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def test_an_intact_workspace_passes_and_damage_exits_1(finished):
    assert "intact" in finished("verify").out
    flip(finished.root / ONE / "model/model.keras")
    (finished.root / TWO / "traces/validation/labels.npy").unlink()
    (finished.root / "data/base/splits/train/more.parquet").write_text("new")
    assert finished("verify", status=1).out.splitlines()[:-1] == [
        "data/base/splits/train/more.parquet was added",
        f"{ONE}/model/model.keras was changed",
        f"{TWO}/traces/validation/labels.npy is missing",
    ]


@pytest.mark.parametrize("harm", [flip, cut, os.remove])
def test_harm_to_any_file_is_named(finished, harm):
    root = finished.root
    files = [root / "dvc.lock", root / "dvc.yaml", root / "data/ledger.json"]
    files += (root / TWO).glob("[a-z]*.*")
    files += (root / "data/labels/sources").iterdir()
    for path in files:
        kept = path.read_bytes()
        harm(path)
        name = path.relative_to(root).as_posix()
        assert any(name in line for line in damage(finished)), name
        path.write_bytes(kept)
    assert damage(finished) == []


def test_a_damaged_marker_is_damage_and_no_workspace_is_a_mistake(waiting, cli, tmp_path):
    cut(waiting.root / "data/workspace.json")
    assert "data/workspace.json is too damaged to read" in waiting("verify", status=1).out
    assert cli("verify", "-C", tmp_path).status == 2


def test_the_cache_is_rehashed(finished):
    round_ = RoundFolder(finished.root, 1)
    cache = finished.root / ".dvc/cache/files/md5"
    model, labels = (lockfiles.md5_of(p) for p in (round_.model / "model.keras", round_.labels))
    flip(cache / model[:2] / model[2:])
    (cache / labels[:2] / labels[2:]).unlink()
    assert [line.partition(" ")[2] for line in damage(finished)] == [
        f"is missing (DVC's copy of {ONE}/labels.parquet)",
        f"was changed (DVC's copy of {ONE}/model/model.keras)",
    ]


def test_a_forgery_that_mends_its_own_lock_shows_downstream(finished):
    round_ = RoundFolder(finished.root, 2)
    old = lockfiles.md5_of(round_.training)
    round_.training.write_text(round_.training.read_text() + "\n")
    lock = round_.dvc_lock.read_text()
    round_.dvc_lock.write_text(lock.replace(old, lockfiles.md5_of(round_.training), 1))
    assert damage(finished) == [
        f"{TWO}/dvc.lock was changed after round 2 closed",
        f"{TWO}/training.json is not the version that promote of round 2 read",
    ]


def test_a_resealed_record_breaks_the_next(finished):
    record = finished.read("rounds/0001/record.json")
    del record["hash"]
    record["closed"] = "2020-01-01T00:00:00+00:00"
    RoundFolder(finished.root, 1).record.write_text(
        json.dumps(record | {"hash": json_hash(record)})
    )
    assert damage(finished) == [f"{ONE}/record.json was changed after round 2 closed"]


def test_a_whole_round_cannot_vanish(finished):
    shutil.rmtree(finished.root / TWO)
    assert "the ledger has a batch of round 2" in damage(finished)[0]


def test_the_ledger(finished):
    first, last = sorted((finished.root / "data/labels/entries").iterdir())
    whole = last.read_bytes()
    last.write_bytes(whole.splitlines(keepends=True)[0])
    assert f"data/labels lacks entries that {TWO}/cutoff.json has recorded" in damage(finished)
    last.write_bytes(whole)
    pointer = finished.root / "data/labels.dvc"
    kept = pointer.read_text()
    pointer.write_text("outs: [")
    assert damage(finished) == ["data/labels.dvc is too damaged to read"]
    pointer.write_text(kept)
    first.write_text(first.read_text().replace('"label":"music"', '"label":"travel"', 1))
    changed, mend = damage(finished)
    assert changed == f"data/labels/entries/{first.name}, line 2 was changed after it was written"
    assert "`deepstate labels restore`" in mend
    finished("labels", "restore")
    assert damage(finished) == []
    shutil.rmtree(finished.root / "data/labels")
    assert "data/labels" in finished("verify", status=1).out


def test_rollbacks(finished):
    current = finished.status()["model"]
    finished("rollback", 1 if current != 1 else 0)
    finished("rollback", current)
    assert damage(finished) == []
    path = finished.root / "data/rollbacks.json"
    path.write_text(json.dumps(finished.read("rollbacks.json")[1:]))
    assert damage(finished) == ["data/rollbacks.json was changed, at or just before rollback 1"]


def test_everyday_changes_are_no_damage(finished):
    workspace = WorkspaceFolder(finished.root)
    row = next(iter(workspace.resolution().labels))
    workspace.ledger.record([Answer(row, "second", "skip")], "file", raw=b"id\n", suffix=".csv")
    (finished.root / "params.yaml").write_text("half: [an edit")
    shutil.rmtree(finished.root / "input")
    shutil.rmtree(finished.root / "handoff")
    assert "not in DVC yet" in finished("verify").out


def test_an_open_round_is_checked_but_for_what_a_run_is_redoing(waiting):
    assert damage(waiting) == []
    round_ = RoundFolder(waiting.root, 1)
    shutil.rmtree(round_.selection)
    assert damage(waiting) == [f"{ONE}/selection is missing"]
    with WorkspaceFolder(waiting.root).locked():
        assert "A run is at work" in waiting("verify").out
    # As a run leaves it that is killed while it picks anew for a changed budget.
    round_.params.write_text(round_.params.read_text().replace("budget: 20", "budget: 30"))
    assert "select of round 1 is unfinished" in waiting("verify").out


@pytest.mark.parametrize("name", ["dvc.lock", f"{ONE}/dvc.lock"])
def test_a_deleted_lock_is_named_and_restored(released, name):
    waiting = released("series-open")
    lock = waiting.root / name
    kept = lock.read_bytes()
    lock.unlink()
    assert damage(waiting) == [f"{name} is missing (`deepstate run` restores it)"]
    waiting("run")
    assert (lock.read_bytes(), damage(waiting)) == (kept, [])

    lock.unlink()
    shutil.rmtree(waiting.root / ".deepstate")
    assert damage(waiting) == [f"{name} is missing"]
    assert f"git checkout -- {name}" in waiting("run", status=2).err
    program("git", "checkout", "--", name, cwd=waiting.root)
    assert damage(waiting) == []


def test_a_clone_whose_line_ends_git_changed(finished):
    git = partial(program, "git", "-c", "core.autocrlf=true", cwd=finished.root)

    def check_out():
        for name in git("ls-files").stdout.split():
            (finished.root / name).unlink()
        git("checkout", ".")
        return b"\r\n" in (finished.root / ONE / "dvc.lock").read_bytes()

    finished("rollback", 1 if finished.status()["model"] != 1 else 0)
    assert not check_out()
    # As the first release left a workspace.
    git("rm", ".gitattributes")
    assert check_out()
    assert "changed the line ends" in finished("verify").out
    with versions(WorkspaceFolder(finished.root)):
        assert "line ends" not in finished("verify").out
    assert git("status", "--porcelain", "data/rounds").stdout == ""


def test_the_encoder_is_rehashed(released):
    user = released("text-open")
    model = user.root / "data/encoders/0123456789ab/model.onnx"
    model.parent.mkdir(parents=True)
    model.write_text("weights")
    with versions(WorkspaceFolder(user.root)) as dvc:
        dvc.add_encoders()
    assert damage(user) == []
    flip(model)
    assert damage(user) == ["data/encoders/0123456789ab/model.onnx was changed"]


def test_only_a_closed_round_replays(waiting):
    assert "Only a closed round" in waiting("verify", "--replay", 1, status=2).err


@pytest.mark.slow
def test_a_round_replays_without_touching_the_workspace(finished):
    (finished.root / ".deepstate/lock").unlink()
    before = snapshot(finished.root)
    out = finished("verify", "--replay", 2).out
    assert (
        "replays the same: ingest, validate, augment, trace, features, select, labels, merge" in out
    )
    assert snapshot(finished.root) == before


@pytest.mark.slow
def test_a_replay_names_what_differs_and_needs_no_raw_files(finished, monkeypatch):
    def judge_otherwise(job):
        job.where.verdict.write_text(str(len(pd.read_parquet(job.where.predictions))))

    monkeypatch.setattr(promote, "judge_candidate", judge_otherwise)
    shutil.rmtree(finished.root / "input")
    out = finished("verify", "--replay", 1, status=1).out
    assert "The stored pool was used, since input/pool/first.csv" in out
    assert [line for line in out.splitlines() if "differs" in line] == [
        f"{ONE}/{name} differs (promote)" for name in ("changed.parquet", "verdict.json")
    ]


def test_a_cut_pointer_to_the_ledger_is_damage(finished):
    path = finished.root / "data/labels.dvc"
    path.write_bytes(path.read_bytes()[:-3])
    assert damage(finished) == ["data/labels.dvc was changed"]


def test_an_import_is_committed_so_that_git_and_dvc_push_the_same_ledger(waiting):
    waiting.answer()
    assert program("git", "status", "--porcelain", "data", cwd=waiting.root).stdout == ""


@pytest.mark.slow
def test_the_mend_for_data_leaves_answers_that_dvc_lacks(finished):
    workspace, name = WorkspaceFolder(finished.root), f"{ONE}/model/model.keras"
    row = finished.json("labels", "list")[0]["id"]
    workspace.ledger.record([Answer(row, "ana", "label", "music")], "page")
    entries = workspace.ledger.head()
    (finished.root / name).unlink()
    assert "`dvc checkout --force PATH`" in finished("verify", status=1).out
    program("dvc", "checkout", "--force", name, cwd=finished.root)
    assert (damage(finished), WorkspaceFolder(finished.root).ledger.head()) == ([], entries)


def test_a_copy_of_a_rounds_folder_is_no_round(released):
    user = released("text-open")
    before = user.status()
    shutil.copytree(user.root / ONE, user.root / f"{ONE}.bak")
    assert (user.status(), damage(user)) == (before, [])
