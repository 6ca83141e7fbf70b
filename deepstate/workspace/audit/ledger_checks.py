"""Whether the ledger is whole, and is the one that the rounds, DVC, git and its backup know."""

import json
from contextlib import suppress
from pathlib import Path

from deepstate._files import PARTIAL_SUFFIX, file_hash
from deepstate.errors import DeepStateError
from deepstate.labeling.entries import ORIGIN, Entry
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.resolve import resolve
from deepstate.workspace import layout
from deepstate.workspace.audit.findings import Findings
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import LedgerHead, Pin
from deepstate.workspace.versioning import git


def check_ledger(
    findings: Findings, ledger: Ledger, rounds: list[RoundFolder]
) -> list[Entry] | None:
    """Check the chain, the raw copies, and every note of its end. None if it cannot be read."""
    entries = None
    # Read before the ledger, which can only grow meanwhile.
    pins: dict[Path, tuple[int, str]] = {}
    head = findings.root / layout.LEDGER_HEAD
    for path in (*(path for r in rounds for path in (r.opening, r.cutoff)), head):
        if path.exists():
            with findings.reading(path):
                pin = Pin.read(path)
                pins[path] = (pin.entries, pin.hash)
    with findings.reading(ledger.folder):
        findings.damage += map(findings.shorten, ledger.verify())
        with suppress(DeepStateError):
            entries = ledger.entries()
        findings.damage += filter(None, [ledger.behind()])
    if entries is None:
        return None
    hashes = dict(enumerate([ORIGIN, *(entry.hash for entry in entries)]))
    for path, (count, digest) in pins.items():
        if hashes.get(count) != digest:
            fault = "lacks entries" if count > len(entries) else "has other entries than those"
            findings.add(ledger.folder, f"{fault} that {findings.shorten(str(path))} has recorded")
    known = resolve(entries)
    for number in {ask.round for name, ask in known.batches.items() if name not in known.withdrawn}:
        if not (opening := RoundFolder(findings.root, number).opening).exists():
            findings.add(opening, f"is missing, though the ledger has a batch of round {number}")
    _check_merges(findings, entries)
    return entries


def _check_merges(findings: Findings, entries: list[Entry]) -> None:
    """Whoever settles git's conflict by taking one side drops the answers of the other."""
    here = {entry.identity for entry in entries}
    for commit, head in git.merged_versions(findings.root, layout.LEDGER_HEAD).items():
        with suppress(ValueError):
            if not here.issuperset(json.loads(head).get("work", ())):
                findings.damage.append(
                    f"A merge has dropped labels of commit {commit[:8]}. "
                    f"`deepstate labels join {commit[:8]}` brings them back."
                )


def check_versioned_ledger(
    findings: Findings, entries: list[Entry] | None, *, settled: bool
) -> None:
    head, path = findings.root / layout.LEDGER_HEAD, findings.root / f"{layout.LEDGER}.dvc"
    versioned = 0
    if settled or head.exists():
        with findings.reading(head):
            versioned = LedgerHead.read(head).entries
    newer = len(entries or ()) - versioned
    if newer > 0:
        findings.notes.append("The newest labels are not in DVC yet; `deepstate run` adds them.")
    if not (versioned or path.exists()):
        return
    with findings.reading(path):
        md5 = findings.check_pointer(layout.LEDGER)
        faults = findings.output_faults(layout.LEDGER, md5) if newer <= 0 else {}
        for name, what in faults.items():
            said = any(line.startswith(name) for line in findings.damage)
            if not said and not (what == "was added" and _is_leftover(findings.root / name)):
                findings.add(name, what)


def _is_leftover(path: Path) -> bool:
    """Whether an import that was cut off can have left this file in the ledger."""
    return path.suffix == PARTIAL_SUFFIX or file_hash(path) == path.stem
