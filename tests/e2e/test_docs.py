"""The manual keeps up with the code."""

import re
from pathlib import Path

import pytest

from docs.generate import FILES

CHECKOUT = Path(__file__).parents[2]
DOCS = CHECKOUT / "docs"


@pytest.mark.parametrize("name", FILES)
def test_what_is_generated_is_current(name):
    assert (CHECKOUT / name).read_text("utf-8") == FILES[name](), "`make docs` renews it"


def test_the_contents_name_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)", (DOCS / "README.md").read_text()))
    assert {page.name for page in DOCS.glob("*.md")} - linked == {"README.md"}
