import numpy as np
import pandas as pd
import pytest
from PIL import Image

from deepstate.datasets.content import make_rows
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
        odd = ['=1+1, "so"\rto say', "@you ☔\nNA"]
        workspace.add_data(pd.DataFrame({"id": ["007", "NA"], "text": odd, "label": "music"}))
    rows = Curated(WorkspaceFolder(user.root)).labeled()
    for suffix in (".csv", ".jsonl", ".parquet"):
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


def test_an_edited_export_comes_back_as_corrections(unversioned, tmp_path):
    user, workspace = unversioned("text-open")
    table = workspace.export_data(tmp_path / "set.csv")
    table.loc[[0, len(table) - 1], "label"] = ["other", "music"]
    table.to_csv(tmp_path / "set.csv", index=False)
    user("labels", "import", tmp_path / "set.csv", "--review")
    assert workspace.export_data(tmp_path / "set.csv").equals(table)


@pytest.mark.parametrize(
    "name", ["notes.csv", "set.xlsx", "input/pool/set.csv", "data/labels/x.csv"]
)
def test_an_export_replaces_and_pollutes_nothing(unversioned, name):
    user, _ = unversioned("text-open")
    (user.root / "notes.csv").write_text("id,label\n")
    user("data", "export", user.root / name, status=2)
    assert (user.root / "notes.csv").read_text() == "id,label\n"
    assert name == "notes.csv" or not (user.root / name).exists()
