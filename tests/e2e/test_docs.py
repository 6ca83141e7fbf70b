"""The manual keeps up with the code."""

import inspect
import re
from pathlib import Path

import deepstate

DOCS = Path(__file__).parents[2] / "docs"


def test_the_api_page_lists_every_public_call_by_its_real_arguments():
    page = (DOCS / "api.md").read_text()
    calls = re.findall(r"^\| `(ws|Workspace|deepstate)\.(\w+)\((.*?)\)`", page, re.MULTILINE)
    public = {name for name in dir(deepstate.Workspace) if not name.startswith("_")}
    assert {name for home, name, _ in calls if home != "deepstate"} == public
    functions = set(deepstate.__all__) - {"DeepStateError", "Workspace"}
    assert {name for home, name, _ in calls if home == "deepstate"} == functions
    for home, name, arguments in calls:
        function = getattr(deepstate if home == "deepstate" else deepstate.Workspace, name)
        assert set(re.findall(r"\w+", arguments)) <= set(inspect.signature(function).parameters)


def test_the_contents_name_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)", (DOCS / "README.md").read_text()))
    assert {page.name for page in DOCS.glob("*.md")} - linked == {"README.md"}
