"""Corrections, reviews and changes of classes, over a workspace in the middle of a batch."""

import numpy as np
import pandas as pd
import pytest

from deepstate import DeepStateError, Workspace
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from tests.support.workspaces import texts, write_csv


def curated(user):
    return Curated(WorkspaceFolder(user.root))


def labels_of(workspace):
    return dict(workspace.export_data()[["id", "label"]].to_numpy())


def test_a_batch_is_labeled_from_python(unversioned):
    user, workspace = unversioned("text-open")
    batch = workspace.batch()
    assert batch.to_dict("records") == [{"id": r["id"], "text": r["text"]} for r in user.batch()]
    row = curated(user).known.pending()[0]
    with pytest.raises(DeepStateError, match=f'{row}: "musik" is not a class. Did you mean'):
        workspace.label({row: "musik"})
    for label in ("music", "travel", "music"):
        workspace.label({row: label}, labeler="ana")
    assert workspace.label(pd.Series({row: "music"}), labeler="ana").unchanged == 1
    assert dict(workspace.labels().to_numpy())[row] == "music"
    assert [a.label for a in curated(user).known.answers(row)] == ["music", "travel", "music"]


def test_a_review_corrects_a_test_row_with_its_variants_and_nothing_else(unversioned, tmp_path):
    user, workspace = unversioned("text-open")
    before, bought = labels_of(workspace), workspace.labels()
    table = curated(user).split("test").table
    wrong, unclear = table["id"][table["label"] == "music"][:2]
    path = write_csv(tmp_path / "fix.csv", ["id", "label"], [(wrong, "travel"), (unclear, "?")])
    assert "Add --review" in user("labels", "import", path, status=2).err
    done = user("labels", "import", path, "--review", "--labeler", "ana", "--reason", "misread")
    assert "2 corrected" in done.out and unclear in done.err

    del before[unclear]
    assert labels_of(workspace) == before | {wrong: "travel"}
    assert workspace.labels().equals(bought)
    rows, size = curated(user).split("test", variants=True).table, len(table) - 1
    parents = rows.iloc[np.arange(size, len(rows)) % size]
    assert len(rows) > size and list(rows["parent"][size:]) == list(parents["id"])
    assert list(rows["label"][size:]) == list(parents["label"])
    (answer,) = curated(user).known.answers(f"labeled:{wrong}")
    assert (answer.labeler, answer.reason) == ("ana", "misread")


def test_a_class_is_split_by_a_review_that_costs_no_budget(unversioned):
    user, workspace = unversioned("text-open")
    status, before = user.status(), labels_of(workspace)
    music = [row for row, label in before.items() if label == "music"]
    workspace.add_class("jazz")
    assert f"{len(music)}." in user("labels", "review", "--class", "Music", "--reason", "jazz?").out
    assert workspace.request_review(music[0]) == 0 and labels_of(workspace) == before
    workspace.label({music[0]: "jazz", music[-1]: "music"}, review=True)
    known = curated(user).known
    assert len(known.under_review) == len(music) - 2
    assert known.review_note(known.under_review[0]) == "jazz?"
    assert labels_of(workspace) == before | {music[0]: "jazz"} and user.status() == status


def test_a_rename_in_the_middle_of_a_batch_keeps_every_label_and_the_old_file(unversioned):
    user, workspace = unversioned("text-open")
    before, row = labels_of(workspace), curated(user).known.pending()[0]
    user("classes", "rename", "music", "songs", "--reason", "clearer", "--by", "ana")
    workspace.rename_class("songs", "audio")
    workspace.label({row: "Music"})
    renamed = {r: "audio" if label == "music" else label for r, label in before.items()}
    assert labels_of(workspace) == renamed | {row: "audio"}
    assert user.json("classes", "list") == ["audio", "travel", "weather", "other"]
    assert curated(user).renames(user.root / "data/rounds/0001/model")["music"] == "audio"


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        (["rename", "musik", "songs"], 'Did you mean "music"'),
        (["rename", "music", "Travel"], "classes merge music --into travel"),
        (["rename", "music", " "], "printable"),
        (["merge", "music", "--into", "travle"], 'Did you mean "travel"'),
        (["merge", "music", "travel", "weather", "other", "--into", "all"], "needs two"),
    ],
)
def test_a_mistaken_change_of_classes_changes_nothing(unversioned, arguments, mend):
    user, _ = unversioned("text-open")
    assert mend in user("classes", *arguments, status=2).err
    assert not curated(user).known.curated


@pytest.mark.slow
def test_the_next_training_has_every_change_and_closed_rounds_still_replay(released, tmp_path):
    user = released("text-open")
    workspace, rows = Workspace(user.root), texts(40, 7, "a")
    guesses = workspace.predict([text for _, text, _ in rows])["label"]
    tested = curated(user).split("test").table.query("label == 'music'")["id"].iloc[0]
    trained = curated(user).split("train").table.query("label == 'music'")["id"].iloc[0]
    user("data", "add", write_csv(tmp_path / "more.csv", ["id", "text", "label"], rows))
    workspace.label({tested: "travel", trained: "travel"}, review=True)
    user("classes", "merge", "travel", "weather", "--into", "outdoors")
    user("classes", "rename", "music", "songs")
    merged = workspace.predict([text for _, text, _ in rows])["label"]
    assert set(merged) == {"songs", "outdoors"}
    assert set(merged[guesses != "music"]) == {"outdoors"}

    workspace.label({row: user.truth[row] for row in curated(user).known.pending()})
    user("run")
    folder, exported = user.root / "data/rounds/0002", workspace.export_data().set_index("id")
    manifest = pd.read_parquet(folder / "manifest.parquet").set_index("id")["label"]
    predictions = pd.read_parquet(folder / "predictions.parquet").set_index("id")
    added = exported[exported["origin"] == "added"]
    assert set(added.index[added["split"] == "train"]) <= set(manifest.index)
    assert set(added.index[added["split"] == "test"]) <= set(predictions.index)
    assert not set(exported.index[exported["split"] != "train"]) & set(manifest.index)
    assert manifest[trained] == predictions["label"][tested] == "outdoors"
    seen = {*manifest, *predictions["before"], *predictions["after"]}
    assert seen <= {"songs", "outdoors", "other"}

    workspace.rename_class("outdoors", "outside")
    for number in (1, 2):
        found = workspace.verify(replay=number)
        assert (found.damage, found.differences) == ([], [])
    user("run")
    picks = pd.read_parquet(user.root / "data/rounds/0003/selection/picks.parquet")
    assert not set(picks["id"][picks["purpose"] != "second opinion"]) & set(exported.index)
