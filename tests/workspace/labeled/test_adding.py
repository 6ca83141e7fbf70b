import numpy as np
import pandas as pd
import pytest

from deepstate import DeepStateError, Workspace
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled import adding
from deepstate.workspace.labeled.curated import Curated
from tests.support.workspaces import texts, write_csv

HEADER = ["id", "text", "label"]


def curated(user):
    return Curated(WorkspaceFolder(user.root))


def test_added_rows_are_split_with_variants_and_no_row_moves(unversioned, tmp_path):
    user, workspace = unversioned("text-open")
    before = workspace.export_data().set_index("id")
    held = before[before["split"] == "test"].iloc[:2]
    copies = [
        ("c1", held["text"].iloc[0], held["label"].iloc[0]),
        ("c2", held["text"].iloc[1], "other"),
    ]
    path = write_csv(tmp_path / "more.csv", HEADER, [*texts(40, 7, "a"), *copies])
    done = user("data", "add", path, "--reason", "from support", "--by", "ana")
    assert "Rows added: 40" in done.out and held.index[1] in done.err

    after = workspace.export_data().set_index("id")
    added = after[after["origin"] == "added"]
    assert after.drop(added.index).equals(before)
    assert list(added.sort_index()[["text", "label"]].itertuples(name=None)) == texts(40, 7, "a")
    assert added["split"].value_counts().to_dict() == {"train": 28, "validation": 6, "test": 6}
    for name in ("train", "test"):
        rows, size = curated(user).split(name, variants=True).table, sum(after["split"] == name)
        size -= sum(after["origin"].str.startswith("round")) * (name == "train")
        assert list(rows["parent"][size:]) == list(rows["id"][np.arange(size, len(rows)) % size])
    ledger = WorkspaceFolder(user.root).ledger
    entry = ledger.entries()[-1]
    assert (entry.body["by"], entry.body["reason"], ledger.verify()) == ("ana", "from support", [])
    assert "Rows added: 0" in user("data", "add", path).out and ledger.entries()[-1] == entry


def test_groups_stay_in_one_split_over_several_files(unversioned):
    _, workspace = unversioned("text-open")
    for seed in (7, 8):
        table = pd.DataFrame(texts(60, seed, f"s{seed}-"), columns=HEADER)
        workspace.add_data(table.assign(group=[f"g{n % 20}" for n in range(60)]))
    splits = workspace.export_data().groupby("group")["split"]
    assert set(splits.nunique()) == {1} and splits.first().nunique() == 3


def test_a_pool_row_that_arrives_labeled_is_not_bought_or_held_out(unversioned):
    user, workspace = unversioned("text-open")
    known = curated(user).known
    pool = pd.read_parquet(user.root / "data/rounds/0001/pool/00000.parquet").set_index("id")
    waiting, unasked = known.pending()[0], min(set(pool.index) - known.asked)
    rows = {"id": [waiting, "mine"], "text": list(pool["text"][[waiting, unasked]])}
    done = workspace.add_data(pd.DataFrame(rows).assign(label="music", split="test"))
    assert (done.splits, done.from_pool) == ({"train": 2}, 2)
    known = curated(user).known
    assert unasked in known.asked and waiting not in {*known.pending(), *workspace.batch()["id"]}

    workspace.label({waiting: "travel"})
    exported = workspace.export_data()
    assert exported["label"][exported["id"] == waiting].tolist() == ["travel"]


def test_no_copy_or_variant_of_a_held_out_row_trains(unversioned):
    user, workspace = unversioned("taught-open")
    picks = pd.read_parquet(user.root / "data/rounds/0003/selection/picks.parquet")
    drawn = picks["id"][picks["held"]].iloc[0]
    workspace.label({drawn: "cannot tell"}, review=True)
    test = curated(user).split("test", variants=True).table
    variant = test["text"][~test["text"].isin(workspace.export_data()["text"])].iloc[0]
    contents = [curated(user).rows([drawn]).table["text"][0].title(), variant]
    rows = pd.DataFrame({"text": [*contents, test["text"][0].upper()], "label": "travel"})
    done = workspace.add_data(rows.assign(id=["x", "y", "z"]))
    assert (done.splits, done.from_pool, done.known) == ({"test": 2}, 1, 1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("x", "a new text", "musik"), 'line 5: "musik" is not a class. Did you mean "music"'),
        (("x", "", "music"), "line 5: the text is empty"),
        (("l001", "a new text", "music"), 'line 5: the id "l001" is taken'),
        (("p001", "a new text", "music"), 'line 5: the id "p001" is taken'),
        (("a000", "a new text", "music"), 'line 5: the id "a000" comes twice'),
    ],
)
def test_a_bad_file_changes_nothing(unversioned, tmp_path, row, message):
    user, _ = unversioned("text-open")
    path = write_csv(tmp_path / "more.csv", HEADER, [*texts(3, 7, "a"), row])
    assert message in user("data", "add", path, status=2).err
    assert not curated(user).known.curated and not (user.root / "data/labels/rows").exists()


def test_an_interruption_changes_nothing_and_the_same_call_then_works(unversioned, monkeypatch):
    user, workspace = unversioned("text-open")
    before, table = workspace.export_data(), pd.DataFrame(texts(3, 7, "a"), columns=HEADER)

    def interrupted(*arguments, **body):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("deepstate.labeling.ledger.Ledger.change", interrupted)
        workspace.add_data(table)
    assert workspace.export_data().equals(before) and workspace.verify().damage == []
    assert workspace.add_data(table) == adding.Added({"train": 3})
    assert WorkspaceFolder(user.root).ledger.verify() == []


@pytest.mark.slow
def test_images_are_added_unless_they_are_in_another_scale(finished_images):
    user, workspace = finished_images, Workspace(finished_images.root)
    first = curated(user).split("train").take(range(20))
    images, labels = first.values[:, ::-1], first.table["label"].tolist()
    with pytest.raises(DeepStateError, match="scale"):
        workspace.add_data((images * 300.0, labels))
    workspace.add_data((images, labels))
    rows = curated(user).labeled()
    added = rows.take(rows.table["origin"] == "added")
    assert sorted(zip(map(bytes, added.values), added.table["label"], strict=True)) == sorted(
        zip(map(bytes, images), labels, strict=True)
    )
