"""Making one ledger of several that have grown apart, with every entry's author and time."""

from collections.abc import Collection, Sequence
from pathlib import Path

from deepstate._files import file_hash
from deepstate.labeling import copies
from deepstate.labeling.entries import BOOKKEEPING, Entry, decode, encode_redacted
from deepstate.labeling.ledger import Ledger

# A count of entries, and the hash of the last of them.
Pin = tuple[int, str]


def holds(entries: Sequence[Entry], pin: Pin) -> bool:
    count, digest = pin
    return not count or (len(entries) >= count and entries[count - 1].hash == digest)


def choose_trunk(ledgers: Sequence[Ledger], pins: Collection[Pin], head: Pin) -> Ledger | None:
    """The ledger whose chain stays as it is: one that is whole, and is what the rounds have seen.

    Among those it is the longest that has the versioned `head`, and else the longest.
    """
    chains = {ledger: ledger.read() for ledger in ledgers}
    fitting = {
        ledger: (holds(entries, head), len(entries))
        for ledger, (entries, damage) in chains.items()
        if entries and not damage and all(holds(entries, pin) for pin in pins)
    }
    return max(fitting, key=fitting.__getitem__, default=None)


def join(trunk: Ledger, others: Sequence[Ledger], folder: Path) -> Ledger:
    """Write to `folder` the trunk's entries, then those that only the others have."""
    segments = [name for name in copies.files_in(trunk.folder) if name.startswith("entries/")]
    copies.mirror(trunk.folder, folder, segments)
    _redact(folder, [entry for ledger in others for entry in ledger.read()[0] if entry.redacted])
    joined = Ledger(folder)
    entries = joined.entries()
    present = {entry.identity for entry in entries}
    batches = {e.body["batch"]: set(e.body["ids"]) for e in entries if e.kind == "ask"}
    with joined.locked():
        for entry in (entry for ledger in others for entry in ledger.read()[0]):
            if entry.identity in present:
                continue
            present.add(entry.identity)
            body = entry.body | {"joined": entry.identity}
            if entry.kind not in BOOKKEEPING:
                joined.append(entry.kind, entry.time, **body)
            elif entry.kind == "ask" and set(body["ids"]) not in batches.values():
                # No round here has this batch. It comes as withdrawn, so that its answers count.
                body["batch"] += f"-{entry.identity[:6]}"
                batches[body["batch"]] = set(body["ids"])
                joined.append("ask", entry.time, **body)
                joined.append("withdraw", batch=body["batch"])
    # By their hashes, so that nothing comes back that an erasure has removed.
    for name, digest in joined.files().items():
        for source in (ledger.folder for ledger in (trunk, *others)):
            if digest and (source / name).is_file() and file_hash(source / name) == digest:
                copies.mirror(source, folder, [name])
                break
    return joined


def _redact(folder: Path, redacted: Sequence[Entry]) -> None:
    """Take out of these entries what an erasure in another clone took out of its copies."""
    bodies = {entry.hash: entry.body for entry in redacted}
    for segment in folder.glob("entries/*.jsonl") if bodies else ():
        lines = []
        for line in segment.read_bytes().splitlines(keepends=True):
            entry = decode(line.rstrip())
            differs = bodies.get(entry.hash, entry.body) != entry.body and not entry.redacted
            lines.append(encode_redacted(entry, bodies[entry.hash]) if differs else line)
        segment.write_bytes(b"".join(lines))
