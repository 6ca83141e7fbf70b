"""DVC, one stage at a time.

DVC's commands load every `dvc.yaml` of the workspace, so they slow down with each round. This
module loads only the file at hand, and writes DVC's files atomically, which DVC does not.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from deepstate._files import write_text
from deepstate.errors import DeepStateError, InputError
from deepstate.labeling.entries import BOOKKEEPING
from deepstate.workspace import layout, migration, params
from deepstate.workspace.batches import batch_is_fixed
from deepstate.workspace.folder import BusyError, WorkspaceFolder
from deepstate.workspace.layout import Pipeline
from deepstate.workspace.records import LedgerHead
from deepstate.workspace.versioning import git, lock_backups, lockfiles, own_files, pipelines
from deepstate.workspace.versioning.cache import Cache
from deepstate.workspace.versioning.journal import Journal


class Versions:
    """Get one from `versions`."""

    def __init__(self, workspace: WorkspaceFolder, repo: Any) -> None:
        self._workspace, self._repo = workspace, repo
        self._cache = Cache.of(workspace.root)
        # Nobody else writes a lock meanwhile, and parsing one again would cost more than a stage.
        self._locks: dict[Path, dict[str, Any]] = {}
        self._loaded: dict[Path, tuple[bytes, dict[str, Any]]] = {}

    def is_stale(self, where: Pipeline, name: str) -> bool:
        stage = self._stage(where, name)
        if stage.frozen:
            return False
        if stage.changed():
            return True
        # DVC does not notice a setting that was deleted from the file, to get its default back.
        locked = self._lock(where)[name].get("params", {})
        return sum(map(len, locked.values())) != sum(len(file.params) for file in stage.params)

    def commit(self, where: Pipeline, name: str) -> None:
        """Record a stage that has just run, and put its outputs in the cache."""
        from dvc.stage.serialize import to_lockfile

        stage = self._stage(where, name)
        self._store(stage)
        stage.cmd_changed = False
        self._lock(where).update(to_lockfile(stage))
        self._write_lock(where)

    def discard(self, where: Pipeline, folder: Path) -> None:
        """Take an output out of the pipeline, the workspace and the cache."""
        name, stages = self._workspace.relative(folder), self._lock(where)
        outs = (out for stage in stages.values() for out in stage["outs"])
        objects = self._objects({out["md5"] for out in outs if out["path"] == name})
        declared = pipelines.stored_stages(where)
        for stage in (*declared.values(), *stages.values()):
            for side in set(stage) & {"deps", "outs"}:
                stage[side] = [item for item in stage[side] if not _names(item, name)]
        pipelines.store_stages(where, declared)
        self._write_lock(where)
        shutil.rmtree(folder, ignore_errors=True)
        if self._cache.is_shared:
            return
        # Equal files share one object in the cache.
        for other in self._workspace.rounds():
            objects -= self._objects(lockfiles.folders_in(other))
        for digest in objects:
            self._cache.path(digest).unlink(missing_ok=True)

    def _objects(self, folders: set[str]) -> set[str]:
        """What the cache holds for the folders with these hashes."""
        return folders | {md5 for name in folders for md5 in self._cache.listing(name).values()}

    def _lock(self, where: Pipeline) -> dict[str, Any]:
        """The stages in the pipeline's `dvc.lock`, which `_write_lock` stores."""
        path = where.dvc_lock
        if path not in self._locks:
            self._locks[path] = lockfiles.load(path).get("stages", {}) if path.is_file() else {}
        return self._locks[path]

    def _write_lock(self, where: Pipeline) -> None:
        text = lockfiles.dump_lock(self._lock(where))
        write_text(where.dvc_lock, text)
        write_text(lock_backups.backup_of(where), text)

    def add_ledger(self) -> None:
        """`dvc add` the ledger, if it has grown."""
        ledger, root = self._workspace.ledger, self._workspace.root
        with ledger.locked():
            if _ledger_is_versioned(self._workspace):
                return
            self._add(ledger.folder)
            count, digest = ledger.head()
            # A join keeps this, so `verify` can tell if a merge has dropped somebody's work.
            work = [e.identity for e in ledger.entries() if e.kind not in BOOKKEEPING][-1:]
            LedgerHead(entries=count, hash=digest, work=work).write(root / layout.LEDGER_HEAD)

    def add_encoders(self) -> None:
        """`dvc add` the teacher's encoders, if there are any."""
        if (folder := self._workspace.root / layout.ENCODERS).is_dir():
            self._add(folder)

    def _add(self, folder: Path) -> None:
        from dvc.stage import Stage, create_stage

        path = folder.with_suffix(".dvc")
        stage = create_stage(
            Stage, self._repo, str(path), wdir=str(path.parent), outs=[folder.name]
        )
        self._store(stage)
        write_text(path, lockfiles.dump({"outs": [out.dumpd() for out in stage.outs]}))

    def recover(self) -> None:
        """Finish the journal if the ledger has its entry, or drop it; then mend the locks."""
        journal = Journal(self._workspace)
        if journal.is_due:
            journal.apply()
            self.add_ledger()
        journal.clear()
        for where in (self._workspace.base, *self._workspace.rounds()):
            lock_backups.mend(where)

    def _store(self, stage: Any) -> None:
        with self._repo.scm_context(quiet=True):
            stage.save(run_cache=False)
            stage.commit(relink=False)
        self._cache.announce_use()
        for out in stage.outs:
            folder = Path(out.fs_path)
            if folder.is_dir() and (out.meta.nfiles or 0) < _count_files(folder):
                raise DeepStateError(
                    f"A .dvcignore file hides files of {folder} from DVC, so they would never be "
                    "pushed. `dvc check-ignore --details FILE` names the rule; remove it."
                )

    def _stage(self, where: Pipeline, name: str) -> Any:
        content = where.dvc_file.read_bytes()
        if self._loaded.get(where.dvc_file, (None,))[0] != content:
            try:
                stages = self._repo.stage.load_all(str(where.dvc_file))
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"DVC cannot read a value of params.yaml ({error}). If it is a date, quote it."
                ) from error
            self._loaded[where.dvc_file] = content, {stage.name: stage for stage in stages}
        return self._loaded[where.dvc_file][1][name]


def initialise(root: Path) -> None:
    """Make `root` a DVC project: in the git repository around it, or else in a new one."""
    if not (root / ".dvc" / "config").is_file():
        top = git.repository_of(root) or git.create(root)
        hidden = top is None or git.ignores_workspace(root)
        with _quiet():
            from dvc.repo import Repo

            Repo.init(str(root), no_scm=hidden, subdir=not hidden and top != root).close()
        # `dvc init` stages its files, which would slip them into the user's next commit.
        git.output(root, "reset", "--quiet", "--", ".dvc", ".dvcignore")
    own_files.write_rules(root)
    from dvc.config import Config

    with Config(str(root / ".dvc")).edit() as config:
        config["core"].update(analytics=False, check_update=False)


@contextmanager
def versions(workspace: WorkspaceFolder) -> Iterator[Versions]:
    """Open DVC, holding its lock, and mend what a crash left. The caller holds the workspace."""
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        from dvc.exceptions import DvcException
        from dvc.lock import LockError
        from dvc.repo import lock_repo

        git.write_ignores(workspace.root)
        try:
            repo = stack.enter_context(_open(workspace.root))
            # Held throughout, so that a `dvc repro` stops before it deletes a stage's outputs.
            stack.enter_context(lock_repo(repo))
            (Path(repo.tmp_dir) / "rwlock").unlink(missing_ok=True)
            dvc = Versions(workspace, repo)
            dvc.recover()
            if migration.is_due(workspace.root):
                # Else `dvc repro` would take the changed settings for a reason to pick again.
                freeze_if_begun(workspace)
                values = params.read_values(workspace.root / layout.PARAMS)
                migration.migrate(workspace.root, values, workspace.ledger)
            yield dvc
        except LockError:
            raise BusyError(
                f"A dvc command is at work in {workspace.root}. Try again when it has ended."
            ) from None
        except DvcException as error:
            if isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            raise DeepStateError(f"DVC: {error}") from error


def remotes(root: Path) -> list[str]:
    from dvc.config import Config

    return list(Config(str(root / ".dvc"))["remote"])


def version_ledger(workspace: WorkspaceFolder) -> None:
    """Version new answers now, unless a run is at work: it will do so itself."""
    if _ledger_is_versioned(workspace):
        return
    with suppress(BusyError), workspace.locked(wait=0), versions(workspace) as dvc:
        dvc.add_ledger()
        freeze_if_begun(workspace)
        # Else git would point at a ledger that `dvc push` no longer uploads.
        git.record(workspace, "Record labels")


def freeze_if_begun(workspace: WorkspaceFolder) -> None:
    """Keep `dvc repro` from changing what a batch was picked from, once people work on it."""
    for round_ in workspace.rounds()[-1:]:
        if not round_.closed and batch_is_fixed(workspace, round_):
            pipelines.freeze(workspace.base)
            if not round_.cutoff.exists():
                pipelines.freeze(round_)


def _ledger_is_versioned(workspace: WorkspaceFolder) -> bool:
    head, pointer = workspace.root / layout.LEDGER_HEAD, workspace.root / f"{layout.LEDGER}.dvc"
    known = LedgerHead.read(head).entries if head.is_file() else 0
    if known != workspace.ledger.head()[0]:
        return False
    # An ignore rule may have hidden files when the ledger was last added.
    return not known or lockfiles.files_behind(pointer) == _count_files(workspace.ledger.folder)


def _names(item: str | dict[str, Any], path: str) -> bool:
    """Whether an input or output, of a `dvc.yaml` or of a `dvc.lock`, is this path."""
    return (item if isinstance(item, str) else item.get("path")) == path


def _count_files(folder: Path) -> int:
    return sum(path.is_file() for path in folder.rglob("*"))


def _open(root: Path) -> Any:
    from dvc.repo import Repo
    from dvc.scm import SCMError

    if not (root / ".dvc" / "config").is_file():
        initialise(root)
    try:
        repo = Repo(str(root))
        repo.scm  # noqa: B018  DVC looks for git only when asked.
    except SCMError:
        # The workspace was moved out of the git repository that it lay in.
        git.create(root)
        repo = Repo(str(root))
    return repo


@contextmanager
def _quiet() -> Iterator[None]:
    """DVC shows its progress bars and messages by the level of its loggers."""
    import dvc  # noqa: F401  Importing it sets the levels.

    loggers = [logging.getLogger(name) for name in ("dvc", "dvc_data", "dvc_objects")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
