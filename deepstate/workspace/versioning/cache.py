"""DVC's cache, in which each object is named by its md5."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from deepstate._files import atomic, read_json
from deepstate.workspace.versioning.lockfiles import FOLDER, Listing, listing_bytes, listing_md5

_SHARED = "shared.txt"


class Cache:
    """Other projects may use a cache that `is_shared`, so nothing is ever deleted from it."""

    def __init__(self, home: Path, *, is_outside: bool = False) -> None:
        self.home, self.folder = home, home / "files" / "md5"
        self._is_outside = is_outside

    @classmethod
    def of(cls, root: Path) -> "Cache":
        """The cache that the workspace's DVC settings name."""
        from dvc.config import Config

        named = Config(str(root / ".dvc"))["cache"].get("dir")
        home = Path(named or root / ".dvc" / "cache").resolve()
        return cls(home, is_outside=not home.is_relative_to(root / ".dvc"))

    @property
    def is_shared(self) -> bool:
        return self._is_outside or (self.home / _SHARED).exists()

    def announce_use(self) -> None:
        """The cache may be another workspace's own, which must learn that it is shared."""
        if self._is_outside and self.home.is_dir() and not (self.home / _SHARED).exists():
            (self.home / _SHARED).write_text("Another DeepState workspace uses this cache.\n")

    def path(self, md5: str) -> Path:
        return self.folder / md5[:2] / md5[2:]

    def listing(self, md5: str) -> Listing:
        """The files of the folder with this hash; none if the cache does not know it."""
        if not md5.endswith(FOLDER) or not self.path(md5).is_file():
            return {}
        return {entry["relpath"]: entry["md5"] for entry in read_json(self.path(md5))}

    def folders(self) -> list[str]:
        """The hash of every version of every folder."""
        return [path.parent.name + path.name for path in self.folder.glob(f"*/*{FOLDER}")]

    def tables(self) -> Iterator[tuple[str, Path]]:
        """The md5 and the path of every Parquet file."""
        for path in self.folder.glob("??/[0-9a-f]*"):
            with path.open("rb") as stream:
                is_table = stream.read(4) == b"PAR1"
            if is_table:
                yield path.parent.name + path.name, path

    def add_file(self, file: Path, md5: str) -> None:
        if not self.path(md5).exists():
            with atomic(self.path(md5)) as temporary:
                shutil.copyfile(file, temporary)

    def add_listing(self, listing: Listing) -> None:
        with atomic(self.path(listing_md5(listing))) as temporary:
            temporary.write_bytes(listing_bytes(listing))
