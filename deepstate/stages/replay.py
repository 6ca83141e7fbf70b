"""Rebuild a closed round in a scratch folder, and compare each stage with what is stored."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from deepstate._files import file_hash, read_json, write_json, write_text
from deepstate._plugins import importable
from deepstate.errors import InputError, some
from deepstate.stages.job import run_stage, settings_for
from deepstate.workspace import layout, params
from deepstate.workspace.audit.lineage import code_hashes
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Round, pipeline
from deepstate.workspace.stage_table import stages_of
from deepstate.workspace.versioning import lockfiles, provenance

log = logging.getLogger(__name__)

_SMALL_FILE_BYTES = 50_000_000


@dataclass
class Replay:
    """The stages that were rebuilt, how their outputs differ, and what may explain that."""

    stages: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def closed_round(workspace: WorkspaceFolder, number: int) -> Round:
    round_ = Round(workspace.root, number)
    if not round_.closed:
        closed = some([other.number for other in workspace.closed_rounds()], 30) or "none"
        raise InputError(f"Only a closed round can be replayed. The closed rounds are: {closed}.")
    return round_


def replay(workspace: WorkspaceFolder, round_: Round) -> Replay:
    """The workspace must be undamaged, since the rebuilt files are compared with its own."""
    result = Replay(notes=_changes_since(round_))
    with tempfile.TemporaryDirectory(prefix="deepstate-replay-") as folder:
        scratch = WorkspaceFolder(Path(folder))
        copy = _set_up(workspace, round_, scratch)
        # The user's modules are imported from where they are, but run in the scratch folder.
        with importable(workspace.root), scratch.entered():
            for stage in stages_of(copy, settings_for(copy)):
                names = [scratch.relative(path) for path in stage.outputs]
                # A closed round keeps the traces of its picks, and may lack those of the pool.
                names = [name for name in names if (workspace.root / name).exists()]
                if stage.name == "ingest" and (gone := _lost_sources(round_)):
                    result.notes.append(
                        f"The stored pool was used, since {some(gone, 3)} has changed or gone."
                    )
                    _copy(workspace.root, scratch.root, names)
                    continue
                log.info("replaying %s: %s", copy, stage.doing)
                run_stage(scratch, copy, stage)
                result.stages.append(stage.name)
                if differing := _compare(workspace.root, scratch.root, names):
                    result.differences += (f"{name} differs ({stage.name})" for name in differing)
                # Each stage starts from the stored inputs, so that one difference is told once.
                _copy(workspace.root, scratch.root, names)
    return result


def _set_up(workspace: WorkspaceFolder, round_: Round, scratch: WorkspaceFolder) -> Round:
    """Copy what the round was given. Copies, where links would do, keep the original safe."""
    root, settings = workspace.root, settings_for(round_)
    models = {read_json(path)["model"] for path in (round_.opening, round_.cutoff)}
    earlier = [Round(root, number) for number in range(1, round_.number)]
    base = workspace.base
    given = {
        *(base.schema, base.training, base.splits, base.variants, root / layout.LEDGER),
        *(round_.opening, round_.cutoff),
        *(pipeline(root, number).model for number in models),
        *(folder for other in earlier for folder in (other.pool, other.variants)),
        # The user's code may open a file that lies beside it.
        *(f for f in root.iterdir() if f.is_file() and f.stat().st_size < _SMALL_FILE_BYTES),
    }
    # The settings can name a local copy of WordNet or of a language model.
    named = (v for v in settings.augment.text.model_dump().values() if isinstance(v, str))
    local = (Path(os.path.normpath(root / name)) for name in named)
    given.update(path for path in local if root in path.parents and path.exists())
    _copy(root, scratch.root, map(workspace.relative, given))

    # The raw pool is read where it lies.
    copy = Round(scratch.root, round_.number)
    pool = settings.pool.model_copy(
        update={"path": str(root / Path(settings.pool.path).expanduser())}
    )
    write_text(copy.params, params.render(settings.model_copy(update={"pool": pool})))
    sources = read_json(round_.sources)
    files = {str(root / name): digest for name, digest in sources["files"].items()}
    write_json(copy.sources, sources | {"files": files})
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
    files = read_json(round_.sources)["files"]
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


def _same_table(first: Path, second: Path) -> bool:
    """Parquet's bytes name the version of the library that wrote them."""
    if not (first.suffix == ".parquet" and first.is_file() and second.is_file()):
        return False
    return pd.read_parquet(first).equals(pd.read_parquet(second))


def _changes_since(round_: Round) -> list[str]:
    changed = [
        path
        for path, md5 in code_hashes(round_).items()
        if lockfiles.md5_of(round_.root / path) != md5
    ]
    now = provenance.environment()
    for then in read_json(round_.provenance)["environments"].values():
        if then["source_sha256"] != now["source_sha256"]:
            changed.append("DeepState's code")
        changed += (name for name in ("python", "platform") if then[name] != now[name])
        changed += (name for name, v in then["packages"].items() if now["packages"].get(name) != v)
    return [f"Changed since {round_} ran: {some(list(dict.fromkeys(changed)))}."] if changed else []
