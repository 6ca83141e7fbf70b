"""The time and the hashes that a record is stamped with."""

import hashlib
import json
from datetime import UTC, datetime
from functools import cache
from pathlib import Path


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def json_hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@cache
def source_hash() -> str:
    """The SHA-256 of DeepState's own code."""
    package = Path(__file__).parents[1]
    # In a checkout, flows and tasks are links, which a recursive search does not follow.
    files = {*package.rglob("*.py"), *package.glob("flows/*.py"), *package.glob("tasks/*.py")}
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()
