"""Lineage, verify and replay after each kind of change to the labeled data."""

import re

import pandas as pd
import pytest

from deepstate import Workspace
from deepstate.reports.card import write_card
from deepstate.reports.graph import graph_lines
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from tests.support.workspaces import texts, write_csv


@pytest.fixture
def curated(released):
    """Round 1 is closed. Then rows were added, labels corrected, and classes renamed and merged."""
    user = released("text-open")
    added = write_csv(user.root.parent / "more.csv", ["id", "text", "label"], texts(30, 9, "x"))
    user("data", "add", added, "--by", "first", "--reason", "a second study")
    wrong = write_csv(added.with_name("wrong.csv"), ["id", "label"], [["l000", "travel"]])
    user("labels", "import", wrong, "--review", "--labeler", "second")
    user("classes", "rename", "travel", "trips", "--reason", "shorter")
    user("classes", "merge", "other", "weather", "--into", "rest")
    return user


def test_a_row_shows_its_whole_history(curated):
    (row,) = curated.json("lineage", "l000")["rows"]
    assert (row["first_label"], row["label"]) == ("music", "trips")
    assert [(a["labeler"], a["review"], a["stands"]) for a in row["answers"]] == [
        ("second", True, True)
    ]
    assert [change["names"] for change in row["changes"]] == [{"travel": "trips"}]

    (row,) = curated.json("lineage", "x001")["rows"]
    assert [(change["kind"], change["reason"]) for change in row["changes"]] == [
        ("add_rows", "a second study"),
        ("rename", "shorter"),
    ]
    assert curated.json("lineage", row["variants"][0]["id"])["rows"] == [row]
    text = curated("lineage", "x001").out
    assert text.index("by first, from more.csv") < text.index("travel to trips")
    assert set(curated.json("lineage")["labels"]) == {"music", "travel", "weather"}
    curated("verify")


def test_a_model_is_credited_only_with_what_it_trained_on_at_the_time(released):
    user = released("taught-open")
    manifest = pd.read_parquet(RoundFolder(user.root, 1).manifest)
    answered = manifest[(manifest["role"] == "pool") & manifest["id"].isin(user.truth)]
    row = answered["id"][answered["label"] == "travel"].iloc[0]
    Workspace(user.root).label({row: "weather"}, review=True, labeler="latecomer")
    assert "trained on as travel by models 1, 3" in user("lineage", row).out

    workspace = WorkspaceFolder(user.root)
    line = graph_lines(workspace, workspace.resolution())[1]
    rows = manifest.drop_duplicates("origin")
    labels, guesses = rows["label"].notna().sum(), rows["label"].isna().sum()
    assert line.labels == (f"{labels} labels, {guesses} guesses", "labeled by simulated")


def test_the_model_card_has_todays_classes(curated, tmp_path):
    write_card(WorkspaceFolder(curated.root), 1, tmp_path, "No slices.")
    table = (tmp_path / "MODEL_CARD.md").read_text().partition("Training labels")[2]
    counts = dict(re.findall(r"\| (\w+) \| (\d+) \|", table))
    assert set(counts) == {"music", "trips", "rest"}
    assert sum(map(int, counts.values())) == len(curated.json("lineage", "--model", 1)["rows"])


def test_a_guess_is_shown_as_a_guess(released):
    user = released("text-open")
    path, row = RoundFolder(user.root, 1).manifest, user.ids()[0]
    manifest = pd.read_parquet(path)
    guessed = manifest.head(1).assign(id=row, origin=row, role="guess", label=None, guess="music")
    pd.concat([manifest, guessed]).to_parquet(path)
    model = user.json("lineage", "--model", 1)
    assert model["guesses"] == [{"id": row, "guess": "music", "model": 1}]
    assert row not in {listed["id"] for listed in model["rows"]}
    assert "taught as a guess (music) to model 1" in user("lineage", row).out


@pytest.mark.slow
def test_a_round_replays_after_the_changes(curated):
    known = {row["id"] for row in curated.json("labels", "list")}
    curated.answer({row: curated.truth[row] for row in set(curated.ids()) - known})
    curated("run")
    replay = Workspace(curated.root).verify(replay=2)
    assert (replay.damage, replay.differences) == ([], [])
    # An earlier release picked the batch.
    assert {"retrain", "promote"} <= set(replay.replayed) and "select" not in replay.replayed
    model = curated.json("lineage", "--model", 2)
    assert {"role": "added", "path": "more.csv"} in model["sources"]
    assert {row["source"] for row in model["rows"] if row["id"][0] == "x"} == {"more.csv"}
