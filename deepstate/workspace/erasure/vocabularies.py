"""The words that models took from the rows and from no other, such as a name or a number."""

import re
from collections.abc import Iterator, Set
from functools import partial
from pathlib import Path

import pandas as pd

from deepstate._files import file_hash, read_json, write_json
from deepstate.models.preprocessing import splitter
from deepstate.workspace import layout
from deepstate.workspace.audit.erasures import (
    BLANK_TEXT,
    erasures,
    stored_tables,
)
from deepstate.workspace.audit.lineage import settings_of
from deepstate.workspace.erasure.targets import Targets
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning.cache import Cache
from deepstate.workspace.versioning.journal import Rewrite

_RECIPE = "preprocessing.json"


def own_words(workspace: WorkspaceFolder, targets: Targets) -> set[str]:
    """The words of these rows that no other row has, and that no imported model came with."""
    first = workspace.base.model / _RECIPE
    if not first.is_file() or (recipe := read_json(first))["kind"] != "text":
        return set()
    # Each model splits a word into the subwords that it knows.
    later = (where.model / _RECIPE for where in workspace.rounds())
    recipes = [read_json(path) for path in later if path.is_file()]
    splitters = [splitter(x) for x in recipes if x.get("split") == "subwords"]
    split = splitter(recipe)

    def tokens(texts: "pd.Series[str]") -> set[str]:
        texts = texts[texts != BLANK_TEXT].dropna()
        distinct = " ".join({word for text in texts for word in text.split()})
        return set().union(*map(split, texts), *(other(distinct) for other in splitters))

    words = tokens(targets.rows["text"])
    if settings_of(workspace.base).model.path:
        words.difference_update(recipe["ids"])
    for _, table, kind in stored_tables(workspace.root):
        if words and "text" in table:
            words -= tokens(table["text"][~targets.among(table, kind)])
    return words


def rewrites(workspace: WorkspaceFolder, words: Set[str]) -> Iterator[Rewrite]:
    """The other words keep their numbers, so each model reads every other row as it did."""
    for where in (workspace.base, *workspace.rounds()):
        stored = where.model / _RECIPE
        if not (ids := _ids(stored)).keys().isdisjoint(words):
            yield stored, partial(_write_without, stored, words)
        for exported in _exported(workspace, where.number):
            # An export may still have words that an erasure in another clone took from the model.
            own = _ids(exported)
            gone = own.keys() - ids.keys() if ids and ids.items() <= own.items() else set()
            if gone := gone | (own.keys() & words):
                yield exported, partial(_write_without, exported, gone)


def model_cards(workspace: WorkspaceFolder, words: Set[str]) -> Iterator[Path]:
    """The cards of exports that name one of the words, as in the description of a slice."""
    for path in (workspace.root / layout.EXPORTS).rglob("MODEL_CARD.md"):
        if not words.isdisjoint(re.findall(r"\w+", path.read_text("utf-8").lower())):
            yield path


def cached_objects(workspace: WorkspaceFolder, cache: Cache, words: Set[str]) -> Iterator[str]:
    """The md5 of each vocabulary in DVC's cache with these words, or that an erasure replaced.

    The latter is for a clone, where the rows are blank already and tell no words.
    """
    entries = erasures(workspace.ledger.entries())
    replaced = {before for entry in entries for before, _ in entry.body["rewritten"].values()}
    for md5 in filter(None, {cache.listing(folder).get(_RECIPE) for folder in cache.folders()}):
        path = cache.path(md5)
        if path.is_file() and (_ids(path).keys() & words or file_hash(path) in replaced):
            yield md5


def _exported(workspace: WorkspaceFolder, model: int) -> Iterator[Path]:
    for name in (f"model-{model}", f"model-{model}-*"):
        yield from (workspace.root / layout.EXPORTS).glob(f"{name}/**/{_RECIPE}")


def _ids(recipe: Path) -> dict[str, int]:
    return dict(read_json(recipe).get("ids", {})) if recipe.is_file() else {}


def _write_without(source: Path, words: Set[str], to: Path) -> None:
    recipe = read_json(source)
    write_json(to, recipe | {"ids": {w: n for w, n in recipe["ids"].items() if w not in words}})
