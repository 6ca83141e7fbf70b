"""What a `dvc.lock` records, and the same hashes worked out afresh from the files.

DVC trusts a file whose size and time have not changed. Nothing here does.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from deepstate._files import file_hash
from deepstate.errors import DeepStateError
from deepstate.workspace.layout import Pipeline

FOLDER = ".dir"
# The md5 of each file in a folder, by its path within it.
Listing = dict[str, str]
# YAML is slow both ways, and a command reads and writes the same content many times.
_dumped: dict[str, str] = {}


class Locked(NamedTuple):
    """A stage as it last ran: the md5 of each path, relative to the workspace."""

    deps: dict[str, str]
    outs: dict[str, str]


def load(path: Path) -> Any:
    """A YAML file as DVC reads it."""
    return deepcopy(_parsed(path.read_bytes()))


@lru_cache(maxsize=256)
def _parsed(content: bytes) -> Any:
    return YAML(typ="safe").load(content)


def dump(content: Mapping[str, Any]) -> str:
    """YAML as DVC writes it."""
    from dvc.utils.serialize import dumps_yaml

    if (key := repr(content)) not in _dumped:
        _dumped[key] = dumps_yaml(content)
    return _dumped[key]


def dump_lock(stages: Mapping[str, Any]) -> str:
    """Stage by stage, since each commit writes all the stages before it again."""
    pieces = (dump({"stages": {name: stage}}) for name, stage in stages.items())
    return "schema: '2.0'\nstages:\n" + "".join(one.removeprefix("stages:\n") for one in pieces)


def read_lock(where: Pipeline) -> dict[str, Locked]:
    try:
        return {
            name: Locked(*({e["path"]: e["md5"] for e in stage.get(k, ())} for k in Locked._fields))
            for name, stage in load(where.dvc_lock)["stages"].items()
        }
    except (FileNotFoundError, YAMLError, LookupError, TypeError, AttributeError):
        raise DeepStateError(
            f"{where.dvc_lock} is missing or damaged. Restore it with git."
        ) from None


def folders_in(where: Pipeline) -> set[str]:
    """The hash of each folder that the lock names. Parsing every round's lock takes seconds."""
    return set(re.findall(r"\b[0-9a-f]{32}\.dir\b", where.dvc_lock.read_text()))


def files_behind(pointer: Path) -> int | None:
    """How many files the folder had that a `.dvc` file stands for; None if it does not say."""
    try:
        return int(load(pointer)["outs"][0]["nfiles"])
    except (FileNotFoundError, YAMLError, LookupError, TypeError, ValueError):
        return None


def list_folder(folder: Path) -> Listing:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_hash(path, "md5") for path in files}


def listing_bytes(listing: Listing) -> bytes:
    """A folder as DVC's cache stores it."""
    entries = [{"md5": listing[name], "relpath": name} for name in sorted(listing)]
    return json.dumps(entries).encode()


def listing_md5(listing: Listing) -> str:
    return hashlib.md5(listing_bytes(listing), usedforsecurity=False).hexdigest() + FOLDER


def md5_of(path: Path) -> str | None:
    """DVC's hash of a file or folder; None if there is none at `path`."""
    if path.is_dir():
        return listing_md5(list_folder(path))
    return file_hash(path, "md5") if path.is_file() else None


def differences(recorded: Mapping[str, str], found: Mapping[str, str]) -> dict[str, str]:
    """What has happened to each file that is not as recorded."""
    faults = {name: "was changed" for name in found if recorded.get(name) != found[name]}
    faults |= dict.fromkeys(found.keys() - recorded.keys(), "was added")
    faults |= dict.fromkeys(recorded.keys() - found.keys(), "is missing")
    return dict(sorted(faults.items()))
