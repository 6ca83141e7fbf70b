import json

import pytest

from deepstate import Workspace
from deepstate.errors import InputError
from deepstate.workspace.params import read_settings

LABELS = [["a", "b"], ["b"], [], ["a"], ["b", "c"]] * 8
TEXTS = [f"text number {n}" for n in range(40)]
NO_DOWNLOAD = {"teacher.encoder": None}


def create(folder, name, content):
    (folder / name).write_text(content)
    pool = [f"other text {n}" for n in range(9)]
    Workspace.create(folder / "new", labeled=folder / name, pool=pool, settings=NO_DOWNLOAD)
    return read_settings(folder / "new" / "params.yaml")


@pytest.mark.slow
def test_lists_turn_the_setting_on(tmp_path):
    rows = ({"text": text, "labels": own} for text, own in zip(TEXTS, LABELS, strict=True))
    settings = create(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert (settings.data.multi_label, settings.metric.name) == (True, "micro_f1")


def test_cells_that_look_joined_name_the_setting(tmp_path, caplog):
    lines = (f"{text},{'|'.join(own)}\n" for text, own in zip(TEXTS, LABELS, strict=True))
    with pytest.raises(InputError, match="the label is empty"):
        create(tmp_path, "a.csv", "text,label\n" + "".join(lines))
    assert "set data.multi_label to true" in caplog.text
