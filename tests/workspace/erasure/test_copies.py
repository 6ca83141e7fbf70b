import json

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from deepstate.workspace.erasure.copies import may_name

IDS = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8)
WRITERS = {
    "utf-8.csv": lambda table, path: table.to_csv(path, index=False),
    "utf-16.txt": lambda table, path: table.to_csv(path, sep="\t", encoding="utf-16"),
    "book.xlsx": lambda table, path: table.to_excel(path),
    "export.json": lambda table, path: path.write_text(json.dumps(table.to_dict("records"))),
    "packed.csv.gz": lambda table, path: table.to_csv(path),
}


@given(row=IDS, name=st.sampled_from(sorted(WRITERS)))
def test_a_row_is_found_however_its_file_was_saved(tmp_path_factory, row, name):
    path = tmp_path_factory.mktemp("copy") / name
    WRITERS[name](pd.DataFrame({"id": ["first", row], "label": "music"}), path)
    assert may_name(path, path.suffix, [row])


def test_a_file_of_other_rows_is_kept(tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text("id,label\np10,music\nxp1,music\n")
    assert not may_name(path, path.suffix, ["p1"])
