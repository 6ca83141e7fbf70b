"""The gate and the labelers, through the commands."""

import io

import pandas as pd
import pytest

from deepstate.stages import steps
from deepstate.workspace import notices
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import VerdictRecord
from tests.support.workspaces import WORDS, texts, write_csv
from tests.workspace.erasure.test_erase import holders


def told(webhook):
    return {notice["event"]: notice["text"] for notice in webhook[1]}


def test_a_model_that_passes_waits_for_approval_which_goes_on_the_record(waiting, webhook):
    waiting.set("gate.approval", True), waiting.set("notify.webhook", webhook[0])
    # Model 0 has each of these wrong, so that none can break.
    rows = [(row, f"{text} Zorvanek", label) for row, text, label in texts(90, 2, "m")]
    path = write_csv(waiting.root / "must.csv", ["id", "text", "label"], rows)
    guesses = pd.read_csv(io.StringIO(waiting("predict", path).out))["label"]
    wrong = [row for row, guess in zip(rows, guesses, strict=True) if row[2] != guess]
    write_csv(path, ["id", "text", "label"], wrong)
    waiting.set("gate.must_pass", "must.csv")
    waiting.answer()
    said = waiting("run").out
    assert "deepstate promote 1" in said and "Mends '" in said
    assert waiting.status()["model"] == 0
    assert "waits for `deepstate promote 1`" in told(webhook)["approval_needed"]
    waiting("promote", "1")
    status = waiting.status()
    assert status["model"] == 1 and "promote" not in status["message"]
    assert "has put model 1 in the place of model 0." in status["message"]
    assert waiting.read("rollbacks.json")[-1]["kind"] == "approve"

    # The round's copies of must-pass rows are erased, even once their file is gone.
    path.unlink()
    assert "data/rounds/0001/changed.parquet" in holders(waiting.root, [b"Zorvanek"])
    assert ": must.csv." in waiting("data", "erase", "--matching", "zorvanek", "--yes").out
    assert not holders(waiting.root, [b"Zorvanek"])
    waiting("verify")


def test_a_model_that_has_proved_worse_is_told_of(released):
    user = released("text-open")
    user.set("notify.block", "slack-webhook/team")
    workspace, round_ = WorkspaceFolder(user.root), RoundFolder(user.root, 1)
    VerdictRecord(promoted=False, summary="", regression="It is worse.").write(round_.verdict)
    steps._announce(round_, workspace)
    assert notices.waiting(workspace, "block") == {"model_worse": "It is worse."}


@pytest.mark.slow
def test_an_undecided_model_is_judged_by_the_next_batch_and_no_label_is_wasted(waiting):
    waiting.set("gate.min_gain", 0.99)
    waiting.answer()
    assert "The next batch helps to decide" in waiting("run").out
    waiting.set("gate.min_gain", -0.1), waiting.set("train.learning_rate", 1e9)
    said = waiting.round().out
    assert waiting.status()["model"] == 1
    changed = pd.read_parquet(waiting.root / "data/rounds/0002/changed.parquet")
    mended = (changed["after"] == changed["label"]).sum()
    assert f"mends {mended} and breaks {len(changed) - mended}." in said.partition("waited,")[2]
    assert "Model 1 mends '" in said
    assert "differs" not in waiting("verify", "--replay", 2).out
    picks = pd.read_parquet(waiting.root / "data/rounds/0002/selection/picks.parquet")
    judging = set(picks["id"][picks["purpose"] == "judging"])
    assert len(picks) == 20 and judging
    waiting.set("train.learning_rate", None)
    waiting.round()
    trained = [
        set(pd.read_parquet(waiting.root / f"data/rounds/000{n}/manifest.parquet")["id"])
        for n in (2, 3)
    ]
    assert judging.isdisjoint(trained[0]) and judging <= trained[1]
    waiting("rollback"), waiting("verify"), waiting("lineage"), waiting("report")


@pytest.mark.slow
def test_after_a_distrust_the_drawn_rows_are_asked_again_and_no_learnt_row_is_drawn(waiting):
    def picks(number):
        path = waiting.root / f"data/rounds/000{number}/selection/picks.parquet"
        return pd.read_parquet(path).groupby("purpose")["id"].agg(set)

    rows = [(row, waiting.truth[row], "Cy") for row in waiting.ids()]
    waiting("labels", "import", write_csv(waiting.root / "a.csv", ["id", "label", "labeler"], rows))
    waiting("run")
    waiting("labels", "distrust", "Cy", "--reason", "answered at random")
    waiting("run", "--measure", 100)
    first, second = picks(1), picks(2)
    assert second["random again"] == first["random"]
    assert second["random"].isdisjoint(first["strategy"])
    waiting.answer()
    waiting("run")
    assert waiting.status()["field_error"]["labels"] == 100


@pytest.mark.slow
def test_a_careless_labeler_is_named_asked_after_and_breaks_no_row_that_must_pass(waiting, webhook):
    waiting.set("notify.webhook", webhook[0])
    waiting.set("select.budget", 80)
    waiting("run")
    names, ids = list(WORDS), waiting.ids()
    wrong = {
        row: names[names.index(waiting.truth[row]) - 1 - n % 2] for n, row in enumerate(ids[::3])
    }
    rows = [
        (row, wrong.get(row, waiting.truth[row]), "Cy" if row in wrong else "Al") for row in ids
    ]
    waiting("labels", "import", write_csv(waiting.root / "a.csv", ["id", "label", "labeler"], rows))
    people = {one["labeler"]: one for one in waiting.json("labels", "people")}
    assert people["Cy"]["is_worse"] and people["Cy"]["high"] < people["Al"]["low"]

    pool = waiting.root / "input/pool/first.csv"
    before = pd.read_csv(io.StringIO(waiting("predict", pool).out))
    must = pd.read_csv(pool).merge(before, on="id")[["text", "label"]]
    must.to_csv(waiting.root / "must.csv", index=False)
    waiting.set("gate.must_pass", "must.csv")
    said = waiting("run").out
    assert "Cy is right on about" in said and "rows that must pass" in said
    assert "Cy is right on about" in told(webhook)["labeler_worse"]
    assert waiting.status()["model"] == 0
    waiting("run")
    picks = pd.read_parquet(waiting.root / "data/rounds/0002/selection/picks.parquet")
    again = set(picks["id"][picks["purpose"] == "second opinion"])
    assert again and again <= set(wrong)
