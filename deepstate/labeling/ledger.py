"""The append-only record of what was asked and what people answered.

A write replaces the newest segment, or adds one, by a rename. So a crash cannot tear a line,
readers need no lock, and a line that is not whole is always damage.
"""

import hashlib
import logging
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from deepstate._files import PARTIAL_SUFFIX, atomic, file_hash
from deepstate.errors import DeepStateError, some
from deepstate.labeling import copies
from deepstate.labeling.entries import (
    BOOKKEEPING,
    ORIGIN,
    Answer,
    Channel,
    Entry,
    Kind,
    body_hash,
    decode,
    encode,
    timestamp,
    user_name,
)

log = logging.getLogger(__name__)

# A segment past this size is never written again, which bounds both the cost of a key press on
# the page and what DVC stores twice.
SEGMENT_BYTES = 32_768
_LOCK_SECONDS = 120


class Ledger:
    """The ledger in `folder`. Its lock lies beside the folder, out of DVC's sight.

    Every write is repeated in `backup`, and none is made while the backup holds work that the
    ledger has lost.
    """

    def __init__(self, folder: Path, backup: Path | None = None) -> None:
        self.folder, self.backup = folder, backup
        self._parsed: dict[Path, tuple[tuple[int, ...], list[Entry | str]]] = {}
        # The chain as it was last seen whole, its newest segment, and the count before that.
        self._chain: list[Entry] = []
        self._newest: tuple[Path, int] | None = None
        self._threads = threading.RLock()
        self._held = self._swept = self._backup_kept_up = False

    def entries(self, upto: int | None = None) -> list[Entry]:
        """Every entry, or the first `upto`. Raises if the chain is broken."""
        entries, damage = self.read()
        if upto is not None and upto > len(entries) and not damage:
            damage = [f"{self.folder} has {len(entries):,} entries, and once had {upto:,}"]
        if damage:
            raise DeepStateError(
                f"The label ledger is damaged: {some(damage, 3, '; ')}. `deepstate labels restore` "
                "mends it from its backup. Without one, keep a copy of the folder and run "
                "`dvc checkout --force data/labels` or `dvc pull`."
            )
        return entries[:upto]

    def since(self, count: int, digest: str = ORIGIN) -> list[Entry] | None:
        """The entries after entry `count`, at a cost that does not grow with those before.

        None if that entry's hash is not `digest`: another version has been checked out. Also None
        if earlier entries have been redacted since.
        """
        with self._threads:
            chain = self._caught_up()
            if count and (len(chain) < count or chain[count - 1].hash != digest):
                return None
            if not any(entry.body.get("redacted") for entry in chain[count:]):
                return chain[count:]
        # The erasure holds the lock until it has redacted them.
        with self.locked(mending=True):
            return None

    def head(self, upto: int | None = None) -> tuple[int, str]:
        """The count of entries and the hash of the last, which covers all of them."""
        entries = self.entries(upto)
        return len(entries), entries[-1].hash if entries else ORIGIN

    def verify(self) -> list[str]:
        """What is damaged or missing, among the entries and the files that they name."""
        entries, damage = self.read()
        left = {(h, body) for e in entries for h, body in e.body.get("redacted", {}).items()}
        damage += (
            f"{self.folder}, entry {entry.number} was changed after it was written"
            for entry in entries
            if entry.redacted and (entry.hash, body_hash(entry.body)) not in left
        )
        for name, digest in self.files().items():
            path = self.folder / name
            if digest and not path.is_file():
                damage.append(f"{path} is missing")
            elif digest and file_hash(path) != digest:
                damage.append(f"{path} was changed after it was imported")
        return damage

    def files(self) -> dict[str, str | None]:
        """The SHA-256 that each file should have. An erasure changes it, or leaves None."""
        return {name: digest for entry in self.read()[0] for name, digest in entry.files.items()}

    def lost(self) -> list[Entry]:
        """The work of people that the backup has and the ledger lacks."""
        if self.backup is None or self._backup_is_level():
            return []
        # The backup first: a writer reaches it last, so what it has then is in the ledger.
        kept = Ledger(self.backup).read()[0]
        here = {entry.identity for entry in self.read()[0]}
        return [e for e in kept if e.kind not in BOOKKEEPING and e.identity not in here]

    def behind(self) -> str | None:
        """A message on what `lost` finds, with the mend. None if it finds nothing."""
        if not (lost := self.lost()):
            return None
        return (
            f"The ledger is behind its backup: it lacks {copies.describe(lost)}. "
            "`deepstate labels restore` brings that back. If you went back on purpose, everything "
            "can be read, and `deepstate labels restore --set-aside` lets you work on from here."
        )

    def source_path(self, entry: Entry) -> Path | None:
        """The copy of the raw file that an entry's answers came from."""
        name = entry.body.get("copy")
        return self.folder / "sources" / name if name else None

    def ask(
        self,
        round: int,
        batch: str,
        ids: Sequence[str],
        again: Sequence[str] = (),
        digests: Mapping[str, str] | None = None,
    ) -> None:
        """Record that these rows were handed out, those in `again` for a second opinion.

        `digests` has the content behind each id. Repeating the call changes nothing.
        """
        ids = [str(row) for row in ids]
        with self.locked():
            asks = self._about(batch, "ask", "withdraw")
            if asks and set(asks[0].body["ids"]) != set(ids):
                raise DeepStateError(
                    f"Batch {batch} was already handed out with other rows. "
                    "Restore its round with `dvc checkout`."
                )
            if not asks or asks[-1].kind == "withdraw":
                second = {"second_opinions": list(again)} if again else {}
                self.append(
                    "ask", round=round, batch=batch, ids=ids, digests=digests or {}, **second
                )

    def withdraw(self, batch: str) -> None:
        """Let a batch's rows be picked again. Answers to them are still accepted."""
        with self.locked():
            asks = self._about(batch, "ask", "withdraw")
            if asks and asks[-1].kind == "ask":
                self.append("withdraw", batch=batch)

    def close(self, round: int, answers_per_row: int) -> None:
        """Record how many answers made a label when the round trained, unless that is on record."""
        body = {"round": round, "answers_per_row": answers_per_row}
        with self.locked():
            if not any(entry.kind == "close" and entry.body == body for entry in self.entries()):
                self.append("close", **body)

    def push(self, batch: str, url: str, key: str, project: int | None = None) -> None:
        """Record that a push to Label Studio begins or, with its `project`, that it is whole."""
        self.append("push", batch=batch, url=url, key=key, project=project)

    def last_push(self, batch: str) -> Entry | None:
        pushes = self._about(batch, "push")
        return pushes[-1] if pushes else None

    def record(
        self,
        answers: Sequence[Answer],
        channel: Channel,
        *,
        raw: bytes | None = None,
        suffix: str = "",
        keep_raw: bool = True,
        **details: object,
    ) -> Entry:
        """Add answers, all or none, with a copy of the raw file that they came from.

        `details` are the `source`, the `reason`, and these. `labelers` are all whose answers the
        file holds, also those that were no news. `assumed` is the one among them who stood in where
        nobody was named. `aliases` maps further names of people to their own.

        A file with erased content is not to be kept, and leaves only its hash.
        """
        body = {"channel": channel} | {key: value for key, value in details.items() if value}
        with self.locked():
            if raw is not None:
                body["sha256"] = digest = hashlib.sha256(raw).hexdigest()
            if raw is not None and keep_raw:
                name = digest + (suffix.lower() if re.fullmatch(r"\.\w{1,8}", suffix) else "")
                with atomic(self.folder / "sources" / name) as temporary:
                    temporary.write_bytes(raw)
                body["copy"] = name
            return self.append("answers", **body, answers=[item.stored() for item in answers])

    def reopen(self, ids: Sequence[str], by: str, *, keep_labels: bool) -> None:
        """Let these rows be asked for again, and set aside their answers so far."""
        self.append("reopen", by=by, keep_labels=keep_labels, ids=list(ids))

    def add_class(self, name: str, by: str) -> None:
        self.append("add_class", by=by, name=name)

    def change(self, kind: Kind, /, *, by: str | None, reason: str, **body: object) -> Entry:
        """Record a change to the labeled data or the labelers, with who made it and why."""
        return self.append(kind, by=by or user_name(), reason=reason, **body)

    def append(self, kind: Kind, time: str | None = None, /, **body: object) -> Entry:
        """Add an entry. The files that it names must be in the folder already."""
        with self.locked():
            chain = self._caught_up()
            number, previous = len(chain) + 1, chain[-1].hash if chain else ORIGIN
            line = encode(number, time or timestamp(datetime.now(UTC)), kind, body, previous)
            path, before = self._segment(number), b""
            # An erasure is followed by the redaction of earlier segments.
            apart = kind in ("ask", "erase")
            if not apart and self._newest and self._newest[0].stat().st_size < SEGMENT_BYTES:
                path, before = self._newest[0], self._newest[0].read_bytes().rstrip() + b"\n"
            with atomic(path) as temporary:
                temporary.write_bytes(before + line)
            entry = decode(line)
            if self.backup:
                # An erasure also removes files, and a backup that lags needs more than this entry.
                whole = kind == "erase" or not self._backup_kept_up
                self._keep_backup(None if whole else [*entry.files, f"entries/{path.name}"])
            return entry

    @contextmanager
    def locked(self, *, mending: bool = False) -> Iterator[None]:
        """Keep other writers out, for a read followed by a write. It can be nested.

        Only whoever is `mending` gets in while the ledger is behind its backup.
        """
        from filelock import FileLock, Timeout  # Slow to import, and readers do without it.

        with self._threads:
            if self._held:
                yield
                return
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder.with_name(f".{self.folder.name}.lock"))
            try:
                lock.acquire(timeout=_LOCK_SECONDS)
            except Timeout:
                raise DeepStateError(
                    "Another command is writing labels. Try again when it has ended."
                ) from None
            self._held = True
            try:
                if not mending:
                    self._prepare()
                yield
            finally:
                self._held = False
                lock.release()

    def _about(self, batch: str, *kinds: Kind) -> list[Entry]:
        return [e for e in self.entries() if e.kind in kinds and e.body["batch"] == batch]

    def _prepare(self) -> None:
        if not self._swept:
            for folder in filter(None, (self.folder, self.backup)):
                for leftover in folder.glob(f"*/.*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            self._swept = True
        if self.backup is None:
            return
        self._caught_up()  # A damaged ledger must not reach the backup.
        self._backup_kept_up = self._backup_is_level()
        if not self._backup_kept_up:
            if message := self.behind():
                raise DeepStateError(message)
            if self._chain:
                self._keep_backup(None)

    def _keep_backup(self, names: Sequence[str] | None) -> None:
        """The ledger has the entry by now, so a failure here must not read as a failed write."""
        try:
            if self.backup:
                copies.mirror(self.folder, self.backup, names)
            self._backup_kept_up = True
        except OSError as error:
            self._backup_kept_up = False
            log.warning("The ledger's backup lags until the next write: %s", error)

    def _backup_is_level(self) -> bool:
        """Whether the backup ends as the ledger does. Equal ends imply equal chains."""
        with self._threads, suppress(OSError, DeepStateError):
            following = self._segment(len(self._caught_up()) + 1)
            if self.backup and self._newest:
                newest, kept = self._newest[0], self.backup / "entries"
                same = (kept / newest.name).read_bytes() == newest.read_bytes()
                return same and not (kept / following.name).exists()
        return False

    def _segment(self, first: int) -> Path:
        return self.folder / "entries" / f"{first:09d}.jsonl"

    def _caught_up(self) -> list[Entry]:
        """The chain, after a look at its newest segment and those that have come since."""
        while self._newest:
            path, before = self._newest
            try:
                lines = self._parse(path)
            except FileNotFoundError:
                break
            entries = [line for line in lines if isinstance(line, Entry)]
            hashes = [self._chain[before - 1].hash if before else ORIGIN]
            hashes += (entry.hash for entry in entries)
            if len(entries) < len(lines) or [e.previous for e in entries] != hashes[:-1]:
                break
            self._chain[before:] = entries
            following = self._segment(len(self._chain) + 1)
            if not following.exists():
                return self._chain
            self._newest = following, len(self._chain)
        self.entries()
        return self._chain

    def read(self) -> tuple[list[Entry], list[str]]:
        """The entries that can be read, and what is wrong with the rest."""
        entries: list[Entry] = []
        damage: list[str] = []
        previous: str | None = ORIGIN
        newest = None
        with self._threads:
            for path in sorted(self.folder.glob("entries/[0-9]*.jsonl"), key=lambda p: p.name):
                newest = path, len(entries)
                for number, entry in enumerate(self._parse(path), 1):
                    if isinstance(entry, str):
                        damage.append(f"{path}, line {number} {entry}")
                        previous = None
                        continue
                    if previous not in (None, entry.previous):
                        damage.append(f"{path}, line {number} does not follow the entry before it")
                    entries.append(entry)
                    previous = entry.hash
            self._chain, self._newest = ([], None) if damage else (entries.copy(), newest)
        return entries, damage

    def _parse(self, path: Path) -> list[Entry | str]:
        """For each line of a segment, its entry or what is wrong with it."""
        status = path.stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        known = self._parsed.get(path)
        if known and known[0] == stamp:
            return known[1]
        lines: list[Entry | str] = []
        for line in path.read_bytes().splitlines():
            try:
                lines.append(decode(line))
            except ValueError as error:
                lines.append(str(error))
        self._parsed[path] = (stamp, lines or ["is missing: the file is empty"])
        return self._parsed[path][1]
