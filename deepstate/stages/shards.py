"""What the stages that work shard by shard have in common."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from deepstate._files import PARTIAL_SUFFIX, file_hash
from deepstate._plugins import source_file


def fingerprint(paths: Iterable[Path], code: Iterable[str | None] = ()) -> list[str]:
    """Hashes of the files in these folders and of the user's code, to key a scratch folder."""
    files = [file for path in paths for file in sorted(path.rglob("*")) if file.is_file()]
    return [file_hash(file) for file in (*files, *(source_file(name) for name in code if name))]


def publish(scratch: Path, output: Path) -> None:
    """Move finished work into place, without the pieces that a killed writer left."""
    for leftover in scratch.rglob(f"*{PARTIAL_SUFFIX}"):
        leftover.unlink()
    shutil.move(scratch, output)
