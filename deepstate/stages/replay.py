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

from deepstate._files import file_hash, read_json, write_text
from deepstate._plugins import importable
from deepstate.errors import InputError, some
from deepstate.labeling.entries import GIVEN
from deepstate.stages.job import run_stage, settings_for
from deepstate.workspace import layout, params
from deepstate.workspace.audit.erasures import erasures
from deepstate.workspace.audit.lineage import code_hashes, key_of, lessons
from deepstate.workspace.catalog import read_parts
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Round
from deepstate.workspace.records import Provenance, Sources
from deepstate.workspace.stage_table import stages_of
from deepstate.workspace.versioning import lockfiles, pipelines, provenance

log = logging.getLogger(__name__)

_SMALL_FILE_BYTES = 50_000_000
_CODE = "DeepState's code"
_PROSE = "explanation"


@dataclass
class Replay:
    """The stages that were rebuilt, how their outputs differ, and what may explain that."""

    stages: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def replay_round(workspace: WorkspaceFolder, number: int) -> Replay:
    """The workspace must be undamaged, since the rebuilt files are compared with its own."""
    round_ = Round(workspace.root, number)
    if not round_.closed:
        closed = some([other.number for other in workspace.closed_rounds()], 30) or "none"
        raise InputError(f"Only a closed round can be replayed. The closed rounds are: {closed}.")
    changed = _changes_since(round_)
    result = Replay(notes=[f"Changed since {round_} ran: {some(changed)}."] if changed else [])
    stored, blanked = _stored_stages(round_), _blanked_since(workspace, round_)
    with tempfile.TemporaryDirectory(prefix="deepstate-replay-") as folder:
        scratch = WorkspaceFolder(Path(folder))
        copy = _set_up(workspace, round_, stored, scratch)
        # The user's modules are imported from where they are, but run in the scratch folder.
        with importable(workspace.root), scratch.entered():
            stages = {stage.name: stage for stage in stages_of(copy, settings_for(copy))}
            for name, (inputs, outputs) in stored.items():
                if name not in stages:
                    result.differences.append(f"{name} is not a stage of this DeepState")
                elif name == "ingest" and (gone := _lost_sources(round_)):
                    result.notes.append(
                        f"The stored pool was used, since {some(gone, 3)} has changed or gone."
                    )
                else:
                    log.info("replaying %s: %s", copy, stages[name].doing)
                    run_stage(scratch, copy, stages[name])
                    differing = _compare(workspace.root, scratch.root, outputs, _CODE in changed)
                    if differing and not blanked.isdisjoint([*inputs, *outputs]):
                        result.notes.append(
                            f"{name} had rows that were erased since, so it cannot come out the "
                            "same. Its stored outputs were used."
                        )
                    else:
                        result.stages.append(name)
                        result.differences += (f"{file} differs ({name})" for file in differing)
                # Each stage starts from the stored inputs, so that one difference is told once.
                _copy(workspace.root, scratch.root, outputs)
    return result


def _stored_stages(round_: Round) -> dict[str, tuple[list[str], list[str]]]:
    """The inputs and outputs of each stage in the round's own `dvc.yaml`, by the name in its `cmd`.

    Today's stage table may have more of each than the DeepState that closed the round.
    """
    stages = {}
    for entry in pipelines.load_yaml(round_.dvc_file)["stages"].values():
        _, _, name, *_ = entry["cmd"].split()
        listed = (item for side in ("outs", "metrics", "plots") for item in entry.get(side, ()))
        outputs = [item if isinstance(item, str) else next(iter(item)) for item in listed]
        stages[name] = entry.get("deps", []), outputs
    return stages


def _blanked_since(workspace: WorkspaceFolder, round_: Round) -> set[str]:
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
        # The teacher reads every row, and a gate that judges on traffic asks the teacher.
        judged = [round_.verdict] * (settings_for(round_).gate.evidence != "test")
        paths.update(map(name, [round_.features, round_.measurement, *judged]))
    taught = lessons(round_)
    keys = {key_of(*row) for row in zip(taught["set"], taught["origin"], strict=True)}
    if any(keys.intersection(entry.body["ids"]) for entry in later):
        paths.add(name(round_.manifest))
    return paths


def _set_up(
    workspace: WorkspaceFolder,
    round_: Round,
    stored: dict[str, tuple[list[str], list[str]]],
    scratch: WorkspaceFolder,
) -> Round:
    """Copy what the round was given. Copies, where links would do, keep the original safe."""
    root, settings = workspace.root, settings_for(round_)
    earlier = [Round(root, number) for number in range(1, round_.number)]
    # A stage names the models that it opens, and reads no traces but its own round's.
    unread = {path for r in earlier for path in (r.model, r.traces, r.candidate_traces)}
    given = {
        *(path for where in (workspace.base, *earlier) for path in where.folder.iterdir()),
        *(root / layout.LEDGER, round_.opening, round_.handoff, round_.cutoff),
        # The user's code may open a file that lies beside it.
        *(f for f in root.iterdir() if f.is_file() and f.stat().st_size < _SMALL_FILE_BYTES),
    } - unread
    # The settings can name a local copy of WordNet or of a language model.
    named = [v for v in settings.augment.text.model_dump().values() if isinstance(v, str)]
    named += (name for inputs, _ in stored.values() for name in inputs)
    local = (Path(os.path.normpath(root / name)) for name in named)
    made = [root / name for _, outputs in stored.values() for name in outputs]
    given.update(p for p in local if root in p.parents and not any(map(p.is_relative_to, made)))
    _copy(root, scratch.root, (workspace.relative(path) for path in given if path.exists()))

    # The raw pool is read where it lies.
    copy = Round(scratch.root, round_.number)
    pool = settings.pool.model_copy(
        update={"path": str(root / Path(settings.pool.path).expanduser())}
    )
    write_text(copy.params, params.render(settings.model_copy(update={"pool": pool})))
    sources = Sources.read(round_.sources)
    files = {str(root / name): digest for name, digest in sources.files.items()}
    sources.model_copy(update={"files": files}).write(copy.sources)
    return copy


def _copy(source: Path, target: Path, names: Iterable[str]) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if (source / name).is_dir():
            shutil.rmtree(target / name, ignore_errors=True)
            shutil.copytree(source / name, target / name, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source / name, target / name)


def _lost_sources(round_: Round) -> list[str]:
    files = Sources.read(round_.sources).files
    return [name for name, digest in files.items() if not _holds(round_.root / name, digest)]


def _holds(path: Path, digest: str) -> bool:
    return path.is_file() and file_hash(path) == digest


def _compare(stored: Path, rebuilt: Path, names: list[str], newer: bool) -> list[str]:
    """The files, of these files and folders, that are not the same under the two roots.

    A `newer` DeepState may write files, columns and keys beside those that were stored.
    """
    differing = lockfiles.differences(_listing(stored, names), _listing(rebuilt, names))
    return [name for name in differing if not _same(stored / name, rebuilt / name, newer)]


def _listing(root: Path, names: list[str]) -> lockfiles.Listing:
    files = (f for name in names for f in (root / name, *(root / name).rglob("*")) if f.is_file())
    return {file.relative_to(root).as_posix(): file_hash(file, "md5") for file in files}


def _same(stored: Path, rebuilt: Path, newer: bool) -> bool:
    if not (stored.is_file() and rebuilt.is_file()):
        return newer and not stored.is_file()
    if stored.suffix == ".parquet":
        # Parquet's bytes name the version of the library that wrote them.
        old, new = pd.read_parquet(stored), pd.read_parquet(rebuilt)
        return _same_table(old, new.filter(list(old.columns)) if newer else new)
    return newer and stored.suffix == ".json" and _within(read_json(stored), read_json(rebuilt))


def _same_table(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """But for the last digits of scores, which depend on the processor's matrix routines."""
    scores = old.select_dtypes(float).columns
    return (
        old.dtypes.equals(new.dtypes)
        and old.drop(columns=scores).equals(new.drop(columns=scores))
        and np.allclose(old[scores], new[scores], rtol=1e-5, equal_nan=True)
    )


def _within(old: object, new: object) -> bool:
    """Whether `new` is `old`, but for more keys in its dictionaries and a reworded explanation."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and _within(old[key], new[key]) for key in old.keys() - {_PROSE})
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_within, old, new))
    return old == new


def _changes_since(round_: Round) -> list[str]:
    changed = [
        path
        for path, md5 in code_hashes(round_).items()
        if lockfiles.md5_of(round_.root / path) != md5
    ]
    now = provenance.environment()
    for then in Provenance.read(round_.provenance).environments.values():
        if then.source_sha256 != now.source_sha256:
            changed.append(_CODE)
        changed += (
            name for name in ("python", "platform") if getattr(then, name) != getattr(now, name)
        )
        changed += (name for name, v in then.packages.items() if now.packages.get(name) != v)
    return list(dict.fromkeys(changed))
