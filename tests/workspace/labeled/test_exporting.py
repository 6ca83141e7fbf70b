import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from deepstate.datasets.content import make_rows
from deepstate.datasets.formulas import escaped, unescaped
from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import concat
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.labeled.exporting import write_export

COLUMNS = ["id", "digest", "label", "split"]


def read_back(path):
    return concat([chunk.rows for chunk in read_rows(path, DataOptions(), labeled=True)])


@pytest.mark.parametrize("name", ["text-open", "images-closed", "series-open"])
def test_init_reads_every_kind_of_export_as_the_same_rows(unversioned, tmp_path, name):
    user, workspace = unversioned(name)
    if name == "text-open":
        odd = ['=1+1, "so"\rto say', "@you ☔\nNA", "'=2 _x0041_", "<r>a & b</r>"]
        workspace.add_data(
            pd.DataFrame({"id": ["007", "NA", "=x", "-4"], "text": odd, "label": "music"})
        )
    rows = Curated(WorkspaceFolder(user.root)).labeled()
    for suffix in (".csv", ".xlsx", ".jsonl", ".parquet"):
        user("data", "export", tmp_path / f"set{suffix}")
    for path in tmp_path.glob("set.*"):
        assert read_back(path).table[COLUMNS].equals(rows.table[COLUMNS].astype("str")), path
    table = pd.read_parquet(tmp_path / "set.parquet")
    bought = table[table["origin"].str.startswith("round")]
    assert dict(bought[["id", "label"]].to_numpy()) == dict(workspace.labels().to_numpy())


@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(0.01)])
def test_images_get_a_picture_each(tmp_path, scale):
    pixels = np.linspace(0, 255, 48).astype(np.uint8).reshape(3, 4, 4)
    rows = make_rows("image", pixels * scale, label=list("aba"))
    table = write_export(rows.assign(split="train", origin="labeled"), tmp_path / "set.csv")
    shown = [np.asarray(Image.open(tmp_path / name)) for name in table["picture"]]
    np.testing.assert_array_equal(shown, pixels)
    np.testing.assert_array_equal(read_back(tmp_path / "set.csv").values, rows.values)


@given(st.text("'=+-@ \t1a", max_size=6))
def test_no_cell_is_a_formula_and_each_reads_back(cell):
    written = escaped(cell)
    assert unescaped(written) == cell
    assert not written.lstrip().startswith(tuple("=+-@")) or float(written) < 0


def test_an_edited_export_is_kept_until_its_edits_alone_are_imported(unversioned, tmp_path):
    user, workspace = unversioned("text-open")
    path = tmp_path / "set.csv"
    workspace.export_data(path)
    table = workspace.export_data(path)
    table.loc[[0, len(table) - 1], "label"] = ["other", "music"]
    table.to_csv(path, index=False)
    edited = path.read_bytes()
    assert "was edited since" in user("data", "export", path, status=2).err
    assert path.read_bytes() == edited

    workspace.label({table["id"][1]: "other"}, review=True, labeler="meanwhile")
    table.loc[1, "label"] = "other"
    done = workspace.import_labels(path, review=True)
    assert (done.new, done.corrected, done.outdated, done.unchanged) == (0, 2, 1, len(table) - 3)
    answers = WorkspaceFolder(user.root).ledger.entries()[-1].body["answers"]
    assert [answer["label"] for answer in answers] == ["other", "music"]
    assert workspace.export_data(path).equals(table)


def test_only_a_label_that_was_put_up_and_kept_leaves_the_audit(unversioned):
    _, workspace = unversioned("text-open")
    table = workspace.export_data()
    plain = table[table["text"].str.count("play|song|album|jazz|band|tune|radio|guitar") > 2]
    kept, changed, never_put_up = plain["id"][:3]
    workspace.label({kept: "travel", never_put_up: "travel"}, review=True)
    workspace.request_review([kept, changed])
    workspace.label({kept: "travel", changed: "weather"}, review=True)
    listed = set(workspace.audit_labels()["id"])
    assert [row in listed for row in (kept, changed, never_put_up)] == [False, True, True]


@pytest.mark.parametrize(
    "name", ["notes.csv", "set.ods", "input/pool/set.csv", "data/labels/x.csv"]
)
def test_an_export_replaces_and_pollutes_nothing(unversioned, name):
    user, _ = unversioned("text-open")
    (user.root / "notes.csv").write_text("id,label\n")
    user("data", "export", user.root / name, status=2)
    assert (user.root / "notes.csv").read_text() == "id,label\n"
    assert name == "notes.csv" or not (user.root / name).exists()


@pytest.mark.parametrize("folder", ["inbox", "input/pool", "handoff"])
def test_no_export_goes_where_a_run_would_read_it_back(unversioned, folder):
    user, _ = unversioned("text-open")
    said = user("data", "export", user.root / folder / "set.csv", status=2).err
    assert "among the workspace's own files" in said
