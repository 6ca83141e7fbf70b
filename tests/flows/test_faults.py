"""What can go wrong around a run, short of being killed."""

import errno
import shutil
from pathlib import Path

import pandas as pd
import pytest

from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning.dvc import versions
from tests.support.workspaces import texts, write_csv

pytestmark = pytest.mark.slow


def test_a_second_run_is_turned_away(waiting):
    with WorkspaceFolder(waiting.root).locked():
        assert waiting.status()["state"] == "running"
        assert "Another run is at work" in waiting("run", status=2).err
        waiting.answer()  # Labels are never turned away.
    assert waiting.status()["labels"] == 20


@pytest.mark.parametrize("share", [0, 0.37, 0.9])
def test_truncated_dvc_files_are_recovered(finished, share):
    locks = [finished.root / "dvc.lock", finished.root / "data/rounds/0001/dvc.lock"]
    whole = [lock.read_bytes() for lock in locks]
    for lock, content in zip(locks, whole, strict=True):
        lock.write_bytes(content[: int(share * len(content))])
    (finished.root / ".dvc/tmp/rwlock").write_text("")
    with WorkspaceFolder(finished.root).locked(), versions(WorkspaceFolder(finished.root)):
        pass
    assert [lock.read_bytes() for lock in locks] == whole


def test_a_file_still_being_written_waits_for_a_later_round(finished):
    with (finished.root / "input/pool/second.csv").open("w") as stream:
        stream.write("id,text\nhalf,play some ja")
        stream.flush()
        assert "still being written" in finished("run").err
    assert finished.read("rounds/0003/sources.json")["files"] == {}


def test_an_exhausted_pool_idles_until_rows_or_corrections_come(waiting):
    waiting.set("select.budget", 1000)
    waiting.round()
    assert "exhausted" in waiting("run").out
    assert (waiting.status()["round"], waiting.status()["state"]) == (1, "done")

    pool = waiting.root / "input/pool"
    shutil.copy2(pool / "first.csv", pool / "again.csv")
    assert "exhausted" in waiting("run").out
    assert waiting.stale() == {}

    waiting.answer({"p000": "weather"})
    assert "`deepstate run` trains on them" in waiting.status()["message"]
    assert "Round 2 is done" in waiting("run").out
    write_csv(pool / "more.csv", ["id", "text"], [["late", "a storm of jazz tickets"]])
    waiting("run")
    assert waiting.ids() == ["late"]


def test_divergence_closes_the_round_unpromoted(waiting):
    waiting.set("train.learning_rate", 1e38)
    waiting.answer()
    result = waiting("run")
    assert "not promoted" in result.out
    assert "diverged" in result.out
    assert (waiting.status()["model"], waiting.status()["labels"]) == (0, 20)
    assert "no model 1" in waiting("export", "--model", 1, status=2).err


def test_an_id_that_was_handed_out_never_comes_to_mean_another_row(waiting):
    ids = waiting.ids()
    rows = [[row, f"another text {number}"] for number, row in enumerate(ids)]
    write_csv(waiting.root / "input/pool/first.csv", ["id", "text"], rows)
    waiting.set("select.budget", 5)
    waiting("run")
    assert not any(row["text"].startswith("another") for row in waiting.batch())
    waiting.set("data.max_text_length", 999)
    assert "is taken by a row with other content" in waiting("run", status=2).err


def test_a_waiting_round_does_without_the_raw_files(waiting):
    ids = waiting.ids()
    shutil.rmtree(waiting.root / "input")
    assert "picked again" not in waiting("run").err
    assert (waiting.ids(), waiting.stale()) == (ids, {})
    waiting.set("data.max_text_length", 999)
    assert "so this round keeps its rows" in waiting("run").err
    assert (waiting.ids(), waiting.stale()) == (ids, {})


def test_a_label_outlasts_its_rows_leaving_the_pool(waiting):
    pool, (back, other, *_) = waiting.root / "input/pool", waiting.batch()
    write_csv(pool / "first.csv", ["id", "text"], [row[:2] for row in texts(30, 2, "q")])
    waiting.set("data.max_text_length", 999)
    assert "picked again" in waiting("run").err
    waiting.answer({back["id"]: "music", other["id"]: "music"})
    assert "2 labeled rows of a withdrawn batch have left" in waiting("run", "--proceed").err

    write_csv(pool / "second.csv", ["id", "text"], [[other["id"], "a stranger's text"]])
    assert "is taken by a row with other content" in waiting("run", status=2).err
    write_csv(pool / "second.csv", ["id", "text"], [[back["id"], back["text"]]])
    waiting("run")
    assert back["id"] not in waiting.ids()
    waiting("run", "--proceed")
    trained = pd.read_parquet(waiting.root / "data/rounds/0002/manifest.parquet")
    assert trained.query("role == 'pool'")["id"].tolist() == [back["id"]]


def test_going_on_names_a_file_with_changes_that_were_not_imported(waiting):
    handoff, (first, second, *_) = Path(waiting.status()["handoff"]), waiting.ids()
    waiting("labels", "import", write_csv(handoff, ["id", "label"], [[first, "music"]]))
    write_csv(handoff, ["id", "label"], [[first, "music"], [second, "travel"]])
    printed = waiting("run", "--proceed").err
    assert printed.count("round-0001.csv has changes that were not imported") == 1


def test_a_closed_round_keeps_its_labels_when_rows_need_more_answers(finished):
    finished.set("labeling.answers_per_row", 2)
    assert finished.status()["labels"] == 40


@pytest.mark.parametrize("command", ["lineage", "report"])
def test_a_command_that_meets_a_damaged_file_names_it(finished, command):
    for name in ("rounds/0002/predictions.parquet", "base/splits/train/00000.parquet"):
        (finished.root / "data" / name).write_bytes(b"PAR1")
    printed = finished(command, status=2).err
    assert "data/rounds/0002/predictions.parquet was changed" in printed


def test_work_that_was_not_imported_is_protected(waiting):
    handoff = Path(waiting.status()["handoff"])
    handoff.write_bytes(handoff.read_bytes().rstrip() + b"music\r\n")
    assert "labels import" in waiting("run", "--proceed", status=2).err
    assert "is frozen" in waiting("stage", "split", status=2).err
    shutil.rmtree(waiting.root / "data/rounds/0001/selection")
    assert "dvc checkout" in waiting("run", status=2).err


def test_a_full_disk_is_told_once_and_the_next_run_goes_on(
    waiting, monkeypatch, webhook, prefect_server
):
    address, notices = webhook
    waiting.set("notify.webhook", address)
    waiting.set("gate", {"min_gain": -1, "max_clean_drop": 1, "max_class_drop": 1})
    waiting.set("train.epochs", 12)
    waiting.answer()

    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("deepstate.models.model.Model.save", fail)
        for _ in range(2):
            assert "Free some space" in waiting("run", status=2).err
    assert "validating the labels" not in waiting("run").err
    waiting("run")
    assert [n["event"] for n in notices] == ["run_failed", "model_promoted", "batch_ready"]
    assert "round-0002.csv" in notices[-1]["text"]
    assert "secret" not in (waiting.root / "data/rounds/0002/params.yaml").read_text()


@pytest.mark.parametrize(("free", "starts"), [(10**5, False), (10**7, True)])
def test_a_full_disk_is_named_whatever_fails_first(waiting, monkeypatch, free, starts):
    def fail(*arguments):
        raise RuntimeError("500 Internal Server Error")

    waiting.answer()
    usage = shutil.disk_usage(waiting.root)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.setattr("deepstate.stages.steps.run_stage", fail)
    printed = waiting("run", status=2).err
    assert "No space left on device. Free some space" in printed
    assert ("validating the labels" in printed) == starts


def test_a_missing_ledger_is_never_replaced_by_an_empty_one(finished):
    shutil.rmtree(finished.root / "data/labels")
    assert "deepstate labels restore" in finished("run", status=2).err
    finished("labels", "restore")
    assert finished.status()["labels"] == 40


def test_a_newer_format_is_refused(finished):
    (finished.root / "data/workspace.json").write_text('{"format": 99}')
    assert "newer DeepState" in finished("run", status=2).err


def test_a_cut_off_trace_resumes_at_its_last_shard(waiting, monkeypatch):
    from deepstate.stages import trace

    waiting.set("pool.shard_rows", 40)
    real, traced = trace._trace_shard, []

    def counted(*arguments):
        if len(traced) == 3:
            traced.append("cut")
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*arguments)
        traced.append(arguments[-2].name)

    monkeypatch.setattr(trace, "_trace_shard", counted)
    waiting("run", status=2)
    waiting("run")
    shards = waiting.read("rounds/0001/traces/traces.json")["shards"]
    assert shards > 3
    assert [name for name in traced if name != "cut"] == [f"{n:05d}" for n in range(shards)]
