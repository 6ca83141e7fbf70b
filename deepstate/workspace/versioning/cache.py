"""DVC's cache, in which each object is named by its md5."""

import shutil
from pathlib import Path

from deepstate._files import atomic, read_json
from deepstate.workspace.versioning.lockfiles import FOLDER, Listing, listing_bytes, listing_md5


class Cache:
    def __init__(self, home: Path) -> None:
        self.folder = home / "files" / "md5"

    @classmethod
    def of(cls, root: Path) -> "Cache":
        """The cache that the workspace's DVC settings name."""
        from dvc.config import Config

        return cls(Path(Config(str(root / ".dvc"))["cache"].get("dir") or root / ".dvc" / "cache"))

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

    def add_file(self, file: Path, md5: str) -> None:
        with atomic(self.path(md5)) as temporary:
            shutil.copyfile(file, temporary)

    def add_listing(self, listing: Listing) -> None:
        with atomic(self.path(listing_md5(listing))) as temporary:
            temporary.write_bytes(listing_bytes(listing))
