"""The files that hold a row and cannot be blanked, so that they are deleted whole."""

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath

import pandas as pd

from deepstate._files import PARTIAL_SUFFIX, file_hash
from deepstate.errors import InputError, some
from deepstate.labeling.channels import WRITTEN, edited_files
from deepstate.workspace import intake, layout
from deepstate.workspace.audit.erasures import own_folders
from deepstate.workspace.erasure.blanking import TELLING_TRACES
from deepstate.workspace.erasure.redaction import Redaction
from deepstate.workspace.erasure.targets import Targets
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning.cache import Cache

_SEARCHABLE = (".csv", ".json", ".jsonl", ".tsv", ".txt", ".xlsx")
# The local folders that hold no content, or that an erasure sees to in another way.
_KEPT = ("ledgers", "locks", "outbox", "prefect", "told")


def may_name(path: Path, suffix: str, ids: Collection[str]) -> bool:
    """Whether a file that came from people may have a line for one of these rows.

    It errs towards yes. Of each id it seeks the longest part that no encoding or quoting changes.
    """
    parts = [max(re.split(r"[^A-Za-z0-9_-]", row), key=len).encode() for row in ids]
    if suffix.lower() not in _SEARCHABLE or not all(parts):
        return True
    data = path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data = b" ".join(map(archive.read, archive.namelist()))
    # Without its zero bytes, UTF-16 reads as ASCII. An escape would join the word after it.
    plain = re.sub(rb"\\u[0-9a-fA-F]{4}", b" ", data.replace(b"\0", b""))
    return not set(parts).isdisjoint(re.findall(rb"[A-Za-z0-9_-]+", plain))


def batches_with(workspace: WorkspaceFolder, targets: Targets) -> dict[str, list[str]]:
    """The ids of each batch that one of the rows was handed out in."""
    ids, asked = targets.ids("pool"), workspace.resolution().batches
    return {name: ask.ids for name, ask in asked.items() if ids.intersection(ask.ids)}


def raw_copies(workspace: WorkspaceFolder, targets: Targets) -> list[Path]:
    """The ledger's copies of imported files. The answers in them are entries, and stay."""
    ledger, ids = workspace.ledger, targets.ids()
    # A spreadsheet may have changed an id past finding, but not the batch that its file answers.
    near = set(targets.keys).union(*batches_with(workspace, targets).values())
    answering = {
        path.name
        for entry in ledger.entries()
        if (path := ledger.source_path(entry))
        and near.intersection(answer["id"] for answer in entry.body.get("answers", ()))
    }
    kept = [*ledger.folder.glob("sources/*"), *workspace.backups.glob("**/sources/*")]
    return [path for path in kept if path.name in answering or may_name(path, path.suffix, ids)]


def handoff_files(workspace: WorkspaceFolder, targets: Targets) -> list[Path]:
    """Raises if one of them may hold answers that the ledger lacks."""
    home, holding = workspace.handoff, batches_with(workspace, targets)
    batches = {path.parent.name for path in home.glob(f"*/{WRITTEN}")}
    edited = {path for name in batches for path in edited_files(name, home)}
    ours: list[Path] = []
    theirs: list[Path] = []
    for path in sorted(path for path in home.rglob("*") if path.is_file()):
        batch, *within = path.relative_to(home).parts
        if batch in batches and path not in edited and (len(within) == 1 or path.suffix == ".png"):
            ours += [path] if batch in holding else []
        elif batch in holding or may_name(path, path.suffix, targets.ids()):
            theirs.append(path)
    waiting = (path for path in (workspace.root / layout.INBOX).rglob("*") if path.is_file())
    theirs += (path for path in waiting if may_name(path, path.suffix, targets.ids()))
    imported = {entry.body.get("sha256") for entry in workspace.ledger.entries()}
    if pending := [workspace.relative(p) for p in theirs if file_hash(p) not in imported]:
        raise InputError(
            f"{some(pending)} would be deleted, and may hold answers that were not imported. "
            "Nothing was erased. Take them in with `deepstate labels import`, or delete the file "
            "if it has none, and erase again."
        )
    return ours + theirs


def remade_files(workspace: WorkspaceFolder) -> list[Path]:
    """The report, and what killed runs have left. Any of it may show a row, and none is needed."""
    root = workspace.root
    partial = (path for home in own_folders(root) for path in home.rglob(f"*{PARTIAL_SUFFIX}"))
    local = (
        f for home in workspace.local.glob("*") if home.name not in _KEPT for f in home.rglob("*")
    )
    found = (root / "report.html", *local, *partial)
    return [path for path in found if path.is_file()]


def cached_objects(
    cache: Cache, targets: Targets, redaction: Redaction, copies: Collection[str]
) -> Iterator[str]:
    """The md5 of each object that tells of a row, in any version of any folder in DVC's cache.

    `copies` are the names of the ledger's raw copies that go.
    """
    seen: set[tuple[str, str | None]] = set()
    for folder in cache.folders():
        listing = cache.listing(folder)
        for name, md5 in listing.items():
            file, stored = PurePath(name), cache.path(md5)
            array = listing.get(file.with_suffix(".npy").as_posix())
            if (md5, array) in seen or not stored.is_file():
                continue
            seen.add((md5, array))
            if file.name in (*TELLING_TRACES, intake.KEYS):
                # Nothing says whose traces or keys an old version holds.
                yield md5
            elif file.parent.name == "sources" and "entries/000000001.jsonl" in listing:
                if file.name in copies or may_name(stored, file.suffix, targets.ids()):
                    yield md5
            elif file.parent.name in ("entries", "measurement"):
                if redaction.changes(stored, file.suffix):
                    yield md5
            elif (
                file.suffix == ".parquet"
                and file.stem.isdecimal()
                and file.with_name("rows.json").as_posix() in listing
                and targets.among(pd.read_parquet(stored)).any()
            ):
                yield from filter(None, (md5, array))
    for md5, path in cache.tables():
        # Such as a manifest, which is in no folder. A user's table has no digests or derived ids.
        table = pd.read_parquet(path)
        is_ours = {"id", "digest"}.issubset(table.columns)
        if (is_ours and targets.among(table).any()) or redaction.changes(path, ".parquet"):
            yield md5
