"""From workspace format 1 to format 2. No other module knows the old format.

The first command that writes migrates the workspace. Each step can be repeated and the marker is
written last, so a kill at any point does no harm. Nothing that a closed round has hashed is
rewritten: its copy of the settings is brought up to date as it is read.
"""

import json
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode

from deepstate._files import read_json, write_text
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.resolve import resolve
from deepstate.workspace import layout
from deepstate.workspace.records import Marker
from deepstate.workspace.settings import holder_of

_REMOVED = ("gate.evidence", "select.free_budget", "train.replay")
# What `init` wrote where the user chose nothing, and today's default replaces.
_OLD_DEFAULTS = {"augment.text.keyboard": "en", "gate.min_gain": -0.01}


def is_due(root: Path) -> bool:
    marker = Marker.find(root / layout.MARKER)
    return marker is not None and marker.format < layout.FORMAT


def current_values(path: Path, values: dict[str, Any]) -> dict[str, Any]:
    """The content of a `params.yaml` in today's terms, whichever release wrote it."""
    if (path.parent / layout.MARKER).exists():
        if not is_due(path.parent):
            return values
        return _filled(_without(values, _outdated(values)), "teacher", encoder=None)
    if format_of(values) == layout.FORMAT:
        return values
    # A round's copy says what the round used.
    values = _filled(_without(values, list(_REMOVED)), "teacher", enabled=False, encoder=None)
    return _filled(values, "data", mask=[])


def format_of(values: dict[str, Any]) -> int:
    """That of the workspace which these settings come from."""
    return 1 if any(holder_of(values, key) for key in _REMOVED) else layout.FORMAT


def migrate(root: Path, values: dict[str, Any], ledger: Ledger) -> None:
    """`values` are the content of its `params.yaml`. The caller holds the workspace."""
    _record_withdrawn_rows(root, ledger)
    path = root / layout.PARAMS
    write_text(path, _edited(path.read_bytes().decode("utf-8-sig"), values))
    marker = Marker.read(root / layout.MARKER)
    marker.model_copy(update={"format": layout.FORMAT}).write(root / layout.MARKER)


def _record_withdrawn_rows(root: Path, ledger: Ledger) -> None:
    """What each id of a withdrawn batch stood for was in `handoff.json`, and is now an entry."""
    known = resolve(ledger.entries())
    for name in sorted(known.withdrawn):
        ask = known.batches[name]
        path = layout.RoundFolder(root, ask.round).handoff
        noted = read_json(path).get("digests", {}) if path.is_file() else {}
        lacking = (row for row in ask.ids if row in noted and row not in known.digests)
        if digests := {row: noted[row] for row in lacking}:
            ledger.append("withdraw", batch=name, digests=digests)


def _outdated(values: dict[str, Any]) -> list[str]:
    keys = [key for key in _REMOVED if holder_of(values, key)]
    for key, default in _OLD_DEFAULTS.items():
        if (holder := holder_of(values, key)) and holder[key.rpartition(".")[2]] == default:
            keys.append(key)
    return keys


def _without(values: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    values = deepcopy(values)
    for key in keys:
        if holder := holder_of(values, key):
            del holder[key.rpartition(".")[2]]
    return values


def _filled(values: dict[str, Any], section: str, **lacking: object) -> dict[str, Any]:
    own = values.get(section) or {}
    return values | {section: lacking | own} if isinstance(own, dict) else values


def _edited(text: str, values: dict[str, Any]) -> str:
    """The settings as they were typed, with their comments, but for the changes."""
    yaml, outdated = YAML(typ="safe", pure=True), _outdated(values)
    wanted = _filled(_without(yaml.load(text), outdated), "teacher", encoder=None)
    with suppress(StopIteration, YAMLError):
        for key in outdated:
            text = _cut(text, key)
        if not holder_of(values, "teacher.encoder"):
            text = _with_no_encoder(text)
        if yaml.load(text) == wanted:
            return text
    # Anchors and the like defeat an edit in place.
    return json.dumps(_filled(_without(values, outdated), "teacher", encoder=None), indent=2)


def _with_no_encoder(text: str) -> str:
    """Today's default names an encoder, which this workspace has not downloaded."""
    settings = YAML(typ="safe", pure=True).compose(text)
    for own, section in settings.value:
        if own.value == "teacher" and isinstance(section, MappingNode) and section.value:
            first = section.value[0][0].start_mark
            separator = ", " if section.flow_style else "\n" + " " * first.column
            return f"{text[: first.index]}encoder: null{separator}{text[first.index :]}"
        if own.value == "teacher":
            text = _cut(text, "teacher")
    if settings.flow_style:
        return text.replace("{", "{teacher: {encoder: null}, ", 1)
    return f"{text.rstrip()}\n\nteacher:\n  encoder: null\n"


def _cut(text: str, key: str) -> str:
    """The text without this setting and the comment above it. All else stays as it was typed."""
    *sections, name = key.split(".")
    mapping = YAML(typ="safe", pure=True).compose(text)
    for section in sections:
        mapping = next(value for own, value in mapping.value if own.value == section)
    assert isinstance(mapping, MappingNode)
    own, value = next(pair for pair in mapping.value if pair[0].value == name)
    # An empty value ends where the next key begins.
    start, end = own.start_mark.index, (own if value.value == "" else value).end_mark.index
    if mapping.flow_style:
        return text[:start] + text[end:].lstrip(", ")
    if len(mapping.value) == 1:
        return text[:start] + "{}" + text[end:]
    above = text[: text.rfind("\n", 0, start) + 1].splitlines(keepends=True)
    while above and above[-1].lstrip().startswith("#"):
        above.pop()
    return "".join(above) + text[end:].partition("\n")[2]
