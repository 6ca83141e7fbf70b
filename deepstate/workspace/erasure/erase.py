"""An erasure: what it would remove, and removing it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepstate._files import file_hash
from deepstate.augment import model_cache
from deepstate.errors import DeepStateError, some
from deepstate.labeling.channels import handoff_path
from deepstate.labeling.entries import body_hash
from deepstate.labeling.sheets import write_sheets
from deepstate.workspace import notices
from deepstate.workspace.audit.erasures import own_folders
from deepstate.workspace.audit.lineage import settings_of
from deepstate.workspace.audit.verify import verify
from deepstate.workspace.batches import open_batches
from deepstate.workspace.erasure import blanking, copies, inputs, vocabularies
from deepstate.workspace.erasure.locks import relock
from deepstate.workspace.erasure.reach import out_of_reach
from deepstate.workspace.erasure.redaction import Redaction
from deepstate.workspace.erasure.targets import find_targets
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning import git
from deepstate.workspace.versioning.cache import Cache
from deepstate.workspace.versioning.dvc import versions
from deepstate.workspace.versioning.journal import Journal

_REWORDING = {"insert", "back_translation", "summary"}
# The notices that may quote a row. The next run posts those that still hold.
_QUOTING = ("drift", "run_failed")


@dataclass(frozen=True)
class Erasure:
    """What an erasure removes.

    Attributes:
        rows: the `id`, `set`, `source`, `line` and `text` of each row, where it has them.
        blanked: the files in which the rows' content is overwritten.
        deleted: the files that go whole.
        cached: how many objects go from DVC's cache.
        out_of_reach: where the content may live on, each in a sentence.
    """

    rows: list[dict[str, Any]]
    blanked: list[str]
    deleted: list[str]
    cached: int
    out_of_reach: list[str]


def erase(
    workspace: WorkspaceFolder,
    ids: Sequence[str],
    *,
    matching: str | None,
    by: str | None,
    reason: str,
    dry_run: bool,
) -> Erasure:
    with workspace.locked(), versions(workspace) as dvc, workspace.ledger.locked():
        plan = _Plan(workspace, ids, matching)
        if not dry_run:
            _forget_rewordings(workspace)
            for event in _QUOTING:
                notices.withdraw(workspace, event)
            plan.record(by, reason)
            dvc.recover()
            _write_handoffs(workspace)
            git.record(workspace, "Erase rows")
    return plan.summary


class _Plan:
    def __init__(
        self, workspace: WorkspaceFolder, ids: Sequence[str], matching: str | None
    ) -> None:
        self.workspace, self.cache = workspace, Cache.of(workspace.root)
        # A file that is missing now could come back with the row in it.
        if damage := verify(workspace, erasing=True).damage:
            raise DeepStateError(
                f"Nothing was erased, since the workspace is damaged: {some(damage, 3, '; ')}. "
                "`deepstate verify` says how to mend it."
            )
        self.targets = targets = find_targets(workspace, ids, matching)
        self.rewrites = dict(blanking.rewrites(workspace, targets))
        shortened, emptied = inputs.changes(workspace, targets.contents)
        self.rewrites.update(shortened)
        words = vocabularies.own_words(workspace, targets)
        self.rewrites.update(vocabularies.rewrites(workspace, words))
        self.redaction = Redaction(workspace, targets)
        self.rewrites.update(inputs.database_keys(workspace, self.redaction.key))
        self.redacted = list(self.redaction.files())
        raw = copies.raw_copies(workspace, targets)
        self.deleted = raw + emptied + copies.handoff_files(workspace, targets)
        self.deleted += [
            *copies.remade_files(workspace),
            *vocabularies.model_cards(workspace, words),
        ]

        files = (path for home in own_folders(workspace.root) for path in home.rglob("*"))
        self.hashes = {path: file_hash(path, "md5") for path in files if path.is_file()}
        changed = list(dict.fromkeys([*self.rewrites, *self.redacted]))
        self.objects: set[str] = set()
        if not self.cache.is_shared:
            names = {path.name for path in raw}
            self.objects.update(copies.cached_objects(self.cache, targets, self.redaction, names))
            self.objects.update(vocabularies.cached_objects(workspace, self.cache, words))
            going = {*changed, *self.deleted}
            old = {md5 for path, md5 in self.hashes.items() if path in going}
            self.objects.update(md5 for md5 in old if self.cache.path(md5).exists())
            # Equal files share one object in the cache.
            self.objects -= {md5 for path, md5 in self.hashes.items() if path not in going}
        listed = targets.rows.drop(columns=["digest", "content"]).to_dict("records")
        self.summary = Erasure(
            [{str(k): v for k, v in row.items() if isinstance(v, str | int)} for row in listed],
            [*map(workspace.relative, changed)],
            [*map(workspace.relative, self.deleted)],
            len(self.objects),
            list(out_of_reach(workspace, targets, self.cache, changed + emptied)),
        )

    def record(self, by: str | None, reason: str) -> None:
        """Stage the changes and write the entry, after which the journal sees them through."""
        workspace, journal, redaction = self.workspace, Journal(self.workspace), self.redaction
        redaction.key.store()
        for path, write in self.rewrites.items():
            write(journal.stage(path))
        for path in self.redacted:
            source = journal.staged.get(path, path)
            redaction.write(source, journal.stage(path))
        new = {p: file_hash(to, "md5") for p, to in journal.staged.items() if p in self.hashes}
        relock(workspace, journal, self.cache, self.hashes, self.hashes | new)

        ledger = workspace.ledger
        # The chain itself covers the ledger's entries.
        staged = {p: to for p, to in journal.staged.items() if p.parent.name != "entries"}
        after: dict[Path, str | None] = {path: file_hash(to) for path, to in staged.items()}
        own = [path for path in after if not path.is_relative_to(workspace.backups)]
        rewritten = {workspace.relative(path): [file_hash(path), after[path]] for path in own}
        files = {
            path.relative_to(ledger.folder).as_posix(): digest
            for path, digest in (after | dict.fromkeys(self.deleted)).items()
            if path.is_relative_to(ledger.folder)
        }
        bodies = ((entry, redaction.body(entry)) for entry in ledger.entries())
        objects = map(self.cache.path, self.objects.difference(new.values()))
        ledger.change(
            "erase",
            by=by,
            reason=redaction.text(reason),
            ids=[*map(redaction.text, self.targets.keys)],
            key=redaction.key.name,
            digests=redaction.fingerprints,
            files=files,
            rewritten=rewritten,
            redacted={entry.hash: body_hash(body) for entry, body in bodies if body != entry.body},
            token=journal.write_plan([*self.deleted, *objects]),
        )


def _forget_rewordings(workspace: WorkspaceFolder) -> None:
    """Workspaces share the language models' cache, so only one that has used it empties it."""
    used = [settings_of(where) for where in (workspace.base, *workspace.rounds())]
    if any(_REWORDING.intersection(settings.augment.text.operators) for settings in used):
        model_cache.forget()


def _write_handoffs(workspace: WorkspaceFolder) -> None:
    """Write the files again that were deleted from a batch that still waits for answers."""
    known, guesses = workspace.resolution(), workspace.settings.labeling.show_guess
    for batch in open_batches(workspace) if known.batches else ():
        path = handoff_path(workspace.handoff, batch.name)
        if path.parent.is_dir() and known.pending(batch.name):
            write_sheets(batch, path, known, show_guess=guesses)
