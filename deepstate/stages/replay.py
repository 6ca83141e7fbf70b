"""Rebuild a closed round in a scratch folder, and compare each stage with what is stored."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate._files import file_hash, write_text
from deepstate._plugins import importable
from deepstate.errors import InputError, some
from deepstate.labeling.entries import GIVEN
from deepstate.stages.job import run_stage, settings_for
from deepstate.workspace import layout, params
from deepstate.workspace.audit.erasures import erasures
from deepstate.workspace.audit.lineage import code_hashes, key_of, trained_rows
from deepstate.workspace.catalog import read_parts
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Provenance, Sources
from deepstate.workspace.sources import collected_path
from deepstate.workspace.stage_table import Stage, stages_of
from deepstate.workspace.stamps import source_hash
from deepstate.workspace.versioning import lockfiles, provenance

log = logging.getLogger(__name__)

_SMALL_FILE_BYTES = 50_000_000


@dataclass
class Replay:
    """The stages that were rebuilt, how their outputs differ, and what may explain that."""

    stages: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def replay_round(workspace: WorkspaceFolder, number: int) -> Replay:
    """The workspace must be undamaged, since the rebuilt files are compared with its own."""
    round_ = RoundFolder(workspace.root, number)
    if not round_.closed:
        closed = some([other.number for other in workspace.closed_rounds()], 30) or "none"
        raise InputError(f"Only a closed round can be replayed. The closed rounds are: {closed}.")
    ran = Provenance.read(round_.provenance)
    stages = {stage.name: stage for stage in stages_of(round_, settings_for(round_))}
    own = [name for name in ran.stages if ran.environment_of(name).source_sha256 == source_hash()]
    result = Replay(notes=_notes_on_code(round_, ran, own))
    if not own:
        return result
    blanked = _blanked_since(workspace, round_)
    with tempfile.TemporaryDirectory(prefix="deepstate-replay-") as folder:
        scratch = WorkspaceFolder(Path(folder))
        copy = _set_up(workspace, round_, [s for s in stages.values() if s.name in own], scratch)
        # The user's modules are imported from where they are, but run in the scratch folder.
        with importable(workspace.root), scratch.entered():
            for stage in stages_of(copy, settings_for(copy)):
                name, stored = stage.name, stages[stage.name]
                if name not in own:
                    continue
                if name == "ingest" and (gone := _lost_sources(round_)):
                    result.notes.append(
                        f"The stored pool was used, since {some(gone, 3)} has changed or gone."
                    )
                    continue
                log.info("replaying %s: %s", copy, stage.doing)
                try:
                    run_stage(scratch, copy, stage)
                except InputError:
                    # A source still has a row that is erased from the stored pool, under its id.
                    if name != "ingest" or not blanked:
                        raise
                    result.notes.append("The stored pool was used, since rows were erased from it.")
                    _copy(workspace.root, scratch.root, [workspace.relative(round_.pool)])
                    continue
                # A closed round keeps the pool's traces only if it was asked to.
                kept = [workspace.relative(path) for path in stored.outputs if path.exists()]
                differing = _compare(workspace.root, scratch.root, kept)
                used = map(workspace.relative, [*stored.deps, *stored.outputs])
                if differing and not blanked.isdisjoint(used):
                    result.notes.append(
                        f"{name} had rows that were erased since, so it cannot come out the "
                        "same. Its stored outputs were used."
                    )
                else:
                    result.stages.append(name)
                    result.differences += (f"{file} differs ({name})" for file in differing)
                # Each stage starts from the stored inputs, so that one difference is told once.
                _copy(workspace.root, scratch.root, kept)
    return result


def _blanked_since(workspace: WorkspaceFolder, round_: RoundFolder) -> set[str]:
    """The paths whose rows were erased after the round had begun, and those that point at them."""
    later = erasures(workspace.ledger.entries()[Sources.read(round_.sources).entries :])
    files = (Path(name) for entry in later for name in entry.body["rewritten"])
    paths = {path.as_posix() for file in files for path in (file, *file.parents)}
    name = workspace.relative
    if any(part.pool in paths for part in read_parts(round_)):
        paths.add(name(round_.variants))
    if any(key.startswith(GIVEN) for entry in later for key in entry.body["ids"]):
        paths.add(name(workspace.base.splits))
    if paths & {name(round_.variants), name(workspace.base.splits)}:
        # The teacher reads every row, and the gate asks the teacher.
        paths.update(map(name, [round_.features, round_.measurement, round_.verdict]))
    taught = trained_rows(round_)
    keys = {key_of(*row) for row in zip(taught["set"], taught["origin"], strict=True)}
    if any(keys.intersection(entry.body["ids"]) for entry in later):
        paths.add(name(round_.manifest))
    return paths


def _set_up(
    workspace: WorkspaceFolder, round_: RoundFolder, stages: list[Stage], scratch: WorkspaceFolder
) -> RoundFolder:
    """Copy the round and what it was given. Copies, where links would do, keep them safe."""
    root, settings = workspace.root, settings_for(round_)
    earlier = round_.earlier
    # A stage names the models that it opens, and reads no traces but its own round's.
    unread = {path for r in earlier for path in (r.model, r.traces, r.candidate_traces)}
    given = {
        *(path for where in (workspace.base, *earlier, round_) for path in where.folder.iterdir()),
        root / layout.LEDGER,
        # The user's code may open a file that lies beside it.
        *(f for f in root.iterdir() if f.is_file() and f.stat().st_size < _SMALL_FILE_BYTES),
    } - {*unread, round_.record}
    # The settings can name a local copy of WordNet or of a language model.
    named = [v for v in settings.augment.text.model_dump().values() if isinstance(v, str)]
    named += (str(path) for stage in stages for path in stage.deps)
    local = (Path(os.path.normpath(root / name)) for name in named)
    given.update(path for path in local if root in path.parents)
    _copy(root, scratch.root, (workspace.relative(path) for path in given if path.exists()))

    # The raw pool is read where it lies.
    copy = RoundFolder(scratch.root, round_.number)
    pool = settings.pool.model_copy(
        update={"path": str(root / Path(settings.pool.path).expanduser())}
    )
    write_text(copy.params, params.render(settings.model_copy(update={"pool": pool})))
    sources = Sources.read(round_.sources)
    files = {
        str(_place(root / name, workspace, scratch)): digest
        for name, digest in sources.files.items()
    }
    sources.model_copy(update={"files": files}).write(copy.sources)
    return copy


def _place(file: Path, workspace: WorkspaceFolder, scratch: WorkspaceFolder) -> Path:
    """What a server collected is known by its folder, which the scratch workspace may have too."""
    there = collected_path(scratch)
    if file.parent == there or file.parent != collected_path(workspace) or not file.is_file():
        return file
    _copy(file.parent, there, [file.name])
    return there / file.name


def _copy(source: Path, target: Path, names: Iterable[str]) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if (source / name).is_dir():
            shutil.rmtree(target / name, ignore_errors=True)
            shutil.copytree(source / name, target / name, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source / name, target / name)


def _lost_sources(round_: RoundFolder) -> list[str]:
    files = Sources.read(round_.sources).files
    return [name for name, digest in files.items() if not _holds(round_.root / name, digest)]


def _holds(path: Path, digest: str) -> bool:
    return path.is_file() and file_hash(path) == digest


def _compare(stored: Path, rebuilt: Path, names: list[str]) -> list[str]:
    """The files, of these files and folders, that are not the same under the two roots."""
    differing = lockfiles.differences(_listing(stored, names), _listing(rebuilt, names))
    return [name for name in differing if not _same_table(stored / name, rebuilt / name)]


def _listing(root: Path, names: list[str]) -> lockfiles.Listing:
    files = (f for name in names for f in (root / name, *(root / name).rglob("*")) if f.is_file())
    return {file.relative_to(root).as_posix(): file_hash(file, "md5") for file in files}


def _same_table(stored: Path, rebuilt: Path) -> bool:
    """Parquet's bytes name the library that wrote them, and scores' last digits the processor."""
    if stored.suffix != ".parquet" or not (stored.is_file() and rebuilt.is_file()):
        return False
    old, new = pd.read_parquet(stored), pd.read_parquet(rebuilt)
    scores = old.select_dtypes(float).columns
    return (
        old.dtypes.equals(new.dtypes)
        and old.drop(columns=scores).equals(new.drop(columns=scores))
        and np.allclose(old[scores], new[scores], rtol=1e-5, equal_nan=True)
    )


def _notes_on_code(round_: RoundFolder, ran: Provenance, own: list[str]) -> list[str]:
    """Which other DeepState made stages of the round, and what has changed around this one."""
    notes, now = [], provenance.environment()
    hashes = code_hashes(round_).items()
    changed = [path for path, md5 in hashes if lockfiles.md5_of(round_.root / path) != md5]
    for key, then in ran.environments.items():
        if then.source_sha256 != now.source_sha256:
            made = [name for name, run in ran.stages.items() if run.environment == key]
            notes.append(
                f"{some(made, 20) if own else 'All stages'} of {round_} ran under DeepState "
                f"{then.deepstate} (sha256 {then.source_sha256[:12]}), which alone can replay "
                f"them. This is {now.deepstate} (sha256 {now.source_sha256[:12]})."
            )
            continue
        before = {"python": then.python, "platform": then.platform, **then.packages}
        today = {"python": now.python, "platform": now.platform, **now.packages}
        changed += (name for name in before if before[name] != today.get(name))
    if own and changed:
        notes.append(f"Changed since {round_} ran: {some(list(dict.fromkeys(changed)))}.")
    return notes
