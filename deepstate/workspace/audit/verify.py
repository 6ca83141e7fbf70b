"""Rehash the workspace, and follow each chain of hashes. Nothing is changed.

A round's record has the hashes of its `dvc.lock`, its place in the ledger and the record before
it. Each `dvc.lock` has those of the data, and each entry of the ledger that of the entry before.
"""

from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from deepstate.errors import some
from deepstate.labeling.entries import Entry
from deepstate.labeling.ledger import Ledger
from deepstate.workspace import layout
from deepstate.workspace.audit.erasures import erasures, hashes_since, returned_content
from deepstate.workspace.audit.findings import Findings
from deepstate.workspace.audit.ledger_checks import check_ledger, check_versioned_ledger
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Base, Pipeline, RoundFolder
from deepstate.workspace.records import Marker, RoundRecord, Switch
from deepstate.workspace.versioning import lock_backups
from deepstate.workspace.versioning.journal import Journal
from deepstate.workspace.versioning.lockfiles import Locked, load, md5_of, read_lock
from deepstate.workspace.versioning.pipelines import stored_stages


def verify(workspace: WorkspaceFolder, *, erasing: bool = False) -> Findings:
    """Whoever is `erasing` holds the workspace, and will blank any row that has come back."""
    findings = Findings(workspace.root)
    if Journal(workspace).is_due and not workspace.busy():
        findings.damage.append("An erasure was cut off half way. `deepstate run` finishes it.")
        return findings
    if workspace.in_conflict:
        findings.damage.append(
            "Two clones have both taken labels. `deepstate labels join` keeps the answers of both."
        )
        return findings
    busy = not erasing and workspace.busy()
    # Unlike `workspace.rounds`, this also finds a last round that has lost its opening.
    rounds = layout.rounds_up_to_last(workspace.root, "opening.json", "dvc.lock", "record.json")
    closed = [round_ for round_ in rounds if round_.closed]
    for round_ in rounds[:-1]:
        if not round_.closed:
            findings.add(round_.record, "is missing")
    if busy:
        findings.notes.append("A run is at work, so only the closed rounds were checked.")
        rounds = closed

    for where in () if busy else (workspace.base, *rounds):
        if lock_backups.is_lost(where):
            restorable = lock_backups.backup_of(where).is_file()
            mend = " (`deepstate run` restores it)" if restorable else ""
            findings.add(where.dvc_lock, f"is missing{mend}")
    erased = _erasures(findings, workspace.unchecked_ledger)
    pinned = [event for round_ in closed for event in _check_record(findings, round_, erased)]
    _check_rollbacks(findings, pinned)
    entries = check_ledger(findings, workspace.unchecked_ledger, rounds)
    made: dict[str, str] = {}
    if not busy:
        check_versioned_ledger(findings, entries, settled=bool(closed))
        _check_encoders(findings, made)
    if closed or not busy:
        _check_pipeline(findings, workspace.base, made, settled=bool(closed))
    for round_ in rounds:
        _check_pipeline(findings, round_, made, settled=round_.closed)
    if erased and not (erasing or busy or findings.damage):
        _check_erased(findings, erased)
    return findings


def marker_damage(folder: Path) -> list[str]:
    """What is wrong with the file that marks the workspace in or around `folder`."""
    start = folder.resolve()
    for root in (start, *start.parents) if start.is_dir() else ():
        marker, findings = root / layout.MARKER, Findings(root)
        if marker.exists() or Base(root).provenance.exists():
            with findings.reading(marker):
                Marker.read(marker)
            return findings.damage
    return []


def _erasures(findings: Findings, ledger: Ledger) -> list[Entry]:
    with findings.reading(ledger.folder):
        return erasures(ledger.read()[0])
    return []


def _check_erased(findings: Findings, erased: list[Entry]) -> None:
    rows = {row for entry in erased for row in entry.body["ids"] or ["must-pass rows"]}
    findings.notes.append(
        f"Erased on request: {some(sorted(rows))}. The ledger says who did it, when and why."
    )
    for path in returned_content(findings.root, erased):
        findings.add(path, "holds an erased row again (`deepstate data erase` removes it)")


def _check_record(findings: Findings, round_: RoundFolder, erased: list[Entry]) -> list[str]:
    """Check a record and the files that it lists. Returns the rollbacks that it knows of."""
    with findings.reading(round_.record):
        record = RoundRecord.read(round_.record)
        if record != record.hashed() or record.round != round_.number:
            findings.add(round_.record, "was changed")
            return []
        for name, digest in record.files.items():
            path = findings.root / name
            if not path.is_file():
                findings.add(name, "is missing")
            elif not findings.matches(path, "sha256", *hashes_since(erased, name, digest)):
                findings.add(name, f"was changed after {round_} closed")
        return record.rollbacks
    return []


def _check_rollbacks(findings: Findings, pinned: list[str]) -> None:
    path = findings.root / layout.ROLLBACKS
    if not (pinned or path.exists()):
        return
    with findings.reading(path):
        events = Switch.read_all(path)
        for number, event in enumerate(events, 1):
            previous = events[number - 2] if number > 1 else None
            if event.hash != event.hash_after(previous):
                findings.add(path, f"was changed, at or just before rollback {number}")
            elif event.kind == "promote":
                findings.notes.append(
                    f"Model {event.to} was promoted against the gate, by {event.by} at "
                    f"{event.time}: {event.reason!r}"
                )
        if not path.exists():
            findings.add(path, "is missing")
        elif not set(pinned) <= {event.hash for event in events}:
            findings.add(path, "lacks a rollback that a closed round has recorded")


def _check_encoders(findings: Findings, made: dict[str, str]) -> None:
    pointer = findings.root / f"{layout.ENCODERS}.dvc"
    if not pointer.exists():
        return
    with findings.reading(pointer):
        md5 = findings.check_pointer(layout.ENCODERS)
        for name, what in findings.output_faults(layout.ENCODERS, md5).items():
            findings.add(name, what)
        for folder in (findings.root / layout.ENCODERS).glob("*"):
            made[f"{layout.ENCODERS}/{folder.name}"] = str(md5_of(folder))


def _check_pipeline(
    findings: Findings, where: Pipeline, made: dict[str, str], *, settled: bool
) -> None:
    """Check each stage's outputs. `made` gathers their hashes, for the stages that read them."""
    declared: dict[str, Any] = {}
    frozen: set[str] = set()
    cached: set[str] = set()
    if where.dvc_file.exists() or where.dvc_lock.exists():
        with findings.reading(where.dvc_file):
            stages = stored_stages(where)
            frozen = {name for name, stage in stages.items() if stage.get("frozen") is True}
            outs = (out for stage in stages.values() for out in stage.get("outs", ()))
            cached, declared = {out for out in outs if isinstance(out, str)}, stages
    if isinstance(where, RoundFolder) and "promote" in frozen and not where.closed:
        findings.add(where.record, "is missing (`deepstate run` writes it, if a run was cut off)")
    if not (settled or frozen or where.dvc_lock.exists()):
        return
    lock: dict[str, Locked] = {}
    with findings.reading(where.dvc_lock):
        lock = read_lock(where)
        if lost := sorted(frozen - set(lock)):
            findings.add(where.dvc_lock, f"has lost the stages {', '.join(lost)}")
    for name, stage in lock.items():
        final = settled or name in frozen
        faults: dict[str, str] = {}
        for path, md5 in stage.outs.items():
            made[path] = md5
            with findings.reading(findings.root / path):
                faults |= findings.output_faults(path, md5)
                if path in cached:
                    made |= findings.check_cached(path, md5)
        if faults and not final and _is_due(where, name, stage, declared):
            findings.notes.append(f"{name} of {where} is unfinished; `deepstate run` redoes it.")
            continue
        for path, what in faults.items():
            findings.add(path, what)
    for name, stage in lock.items() if settled else ():
        for path, md5 in stage.deps.items():
            if made.get(path, md5) != md5:
                findings.add(path, f"is not the version that {name} of {where} read")


def _is_due(where: Pipeline, name: str, stage: Locked, declared: dict[str, Any]) -> bool:
    """Whether a stage's inputs have changed, so that a run had cause to clear its outputs."""
    deps = declared.get(name, {}).get("deps", ())
    if name not in declared or set(deps) != set(stage.deps):
        return True
    if any(md5_of(where.root / path) != md5 for path, md5 in stage.deps.items()):
        return True
    try:
        for file, used in load(where.dvc_lock)["stages"][name].get("params", {}).items():
            values = load(where.root / file)
            if any(reduce(getitem, key.split("."), values) != value for key, value in used.items()):
                return True
    except (OSError, YAMLError, LookupError, TypeError):
        return True
    return False
