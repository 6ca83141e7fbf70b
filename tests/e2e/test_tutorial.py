"""The tutorial's code blocks run as they are printed.

DEEPSTATE_TUTORIAL_DATA may name a folder with the four files, in place of the made-up ones.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from deepstate import Workspace
from tests.support.workspaces import program

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "interpreter", "name"),
    [("bash", ["bash", "-e"], "intents"), ("python", [sys.executable], "intents-py")],
    ids=["bash", "python"],
)
def test_it_ends_with_a_promoted_model(language, interpreter, name, tmp_path, prefect_server):
    if own := os.environ.get("DEEPSTATE_TUTORIAL_DATA"):
        shutil.copytree(own, tmp_path, dirs_exist_ok=True)
    else:
        program(sys.executable, DOCS / "tutorial_data.py", cwd=tmp_path)
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    print(program(*interpreter, "-c", "\n".join(blocks), cwd=tmp_path).stdout)

    workspace = Workspace(tmp_path / name)
    status = workspace.status()
    assert (status.state, status.labels, status.model) == ("done", 130, 1), status.message
    before, after = (workspace.evaluate(tmp_path / "future.csv", model=n) for n in (0, 1))
    assert after["accuracy"] > before["accuracy"]
    if language == "bash":
        ids = [pd.read_csv(tmp_path / file)["id"] for file in ("predictions.csv", "pool.csv")]
        assert ids[0].equals(ids[1])
