"""Taking labels in, showing them, and keeping them through accidents."""

import logging
from collections.abc import Iterable, Mapping
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepstate.api.base import WorkspaceBase
from deepstate.errors import InputError, some

if TYPE_CHECKING:
    import pandas as pd

    from deepstate.labeling.importing import Imported
    from deepstate.workspace.folder import WorkspaceFolder

log = logging.getLogger(__name__)


class LabelMethods(WorkspaceBase):
    def batch(self) -> "pd.DataFrame":
        """The rows of the batch that is out: `id`, and `text` or the path of a `picture`.

        It has no rows while no round waits for labels.
        """
        import pandas as pd

        from deepstate.labeling.channels import handoff_path
        from deepstate.labeling.sheets import shown_columns
        from deepstate.workspace.batches import current_batch, load_batch

        workspace = self._folder()
        for round_ in workspace.rounds()[-1:]:
            if not round_.closed and (name := current_batch(round_)):
                batch = load_batch(round_, name, workspace.classes())
                folder = handoff_path(workspace.handoff, name).parent
                show_guess = workspace.settings.labeling.show_guess
                known = workspace.resolution()
                omit = {*known.erased, *known.covered}
                columns = shown_columns(batch, folder, show_guess=show_guess, omit=omit)
                if "picture" in columns:
                    columns["picture"] = [str(folder / name) for name in columns["picture"]]
                return pd.DataFrame(columns, dtype="str")
        return pd.DataFrame({"id": [], "text": []}, dtype="str")

    def label(
        self,
        labels: "Mapping[Any, Any] | pd.Series[Any] | pd.DataFrame",
        labeler: str | None = None,
        *,
        review: bool = False,
        reason: str = "",
    ) -> "Imported":
        """Record labels by id, all or none. A DataFrame needs the columns `id` and `label`.

        A label is a class, "cannot tell" or "skip"; None is no answer. `labeler` is by default
        your login. `review` makes the labels final, and lets them correct any labeled row.
        """
        from deepstate.labeling.importing import import_labels

        workspace = self._folder()
        done = import_labels(
            _lines(labels), **_target(workspace), labeler=labeler, review=review, reason=reason
        )
        return _finish(workspace, done)

    def import_labels(
        self,
        file: str | Path,
        *,
        labeler: str | None = None,
        review: bool = False,
        reason: str = "",
        skip_invalid: bool = False,
        again: bool = False,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> "Imported":
        """Import a filled-in file or an export of Label Studio, as `deepstate labels import`."""
        from deepstate.labeling.importing import import_file

        workspace = self._folder()
        done = import_file(
            self._beside(file),
            **_target(workspace),
            labeler=labeler,
            review=review,
            reason=reason,
            skip_invalid=skip_invalid,
            again=again,
            encoding=encoding,
            sheet=sheet,
        )
        return _finish(workspace, done)

    def labels(self) -> "pd.DataFrame":
        """The `id` and `label` of every pool row that has its label. See also `export_data`."""
        import pandas as pd

        labels = self._folder().resolution().labels
        return pd.DataFrame({"id": list(labels), "label": list(labels.values())}, dtype="str")

    def label_progress(self) -> dict[str, Any]:
        """The `batches`, `ties`, rows under `review` and `agreement`, as `labels progress`."""
        known = self._folder().resolution()
        agreement = known.agreement
        return {
            "batches": [
                {"batch": name, "round": ask.round} | known.progress(name)._asdict()
                for name, ask in known.batches.items()
                if name not in known.withdrawn
            ],
            "ties": known.ties,
            "review": known.under_review,
            "agreement": agreement._asdict() if agreement else None,
        }

    def pull_labels(self) -> int:
        """Pull from Label Studio, for every round so far. Returns how many answers were new."""
        from deepstate.labeling.channels import collect

        workspace = self._folder()
        options = workspace.settings.labeling
        if options.channel != "label_studio":
            raise InputError(
                "Set labeling.channel to label_studio in params.yaml to pull from there."
            )
        classes = workspace.classes()
        new = collect(workspace.ledger, workspace.handoff, options, classes, every_batch=True)
        _version(workspace)
        return new

    def reopen(
        self,
        ids: Iterable[Any] = (),
        *,
        pending: bool = False,
        skipped: bool = False,
        cannot_tell: bool = False,
    ) -> int:
        """Ask for these rows again, and for all in these states. Returns how many there were.

        A row that is named loses its label, until it gets a new one.
        """
        from deepstate.labeling.amending import reopen_rows

        flags = {"pending": pending, "skipped": skipped, "cannot_tell": cannot_tell}
        named, states = _names(ids), [state for state, chosen in flags.items() if chosen]
        if not named and not states:
            raise InputError("Name the rows to reopen: ids, --pending, --skipped or --cannot-tell.")
        workspace = self._folder()
        count = reopen_rows(workspace.ledger, workspace.settings.labeling, named, states)
        _version(workspace)
        return count

    def add_class(self, name: str) -> str:
        """Add a class that the model does not have yet. Returns its name as stored."""
        from deepstate.labeling.amending import add_class

        workspace = self._folder()
        name = add_class(workspace.ledger, workspace.classes(), str(name))
        _version(workspace)
        return name

    def request_review(
        self, ids: Iterable[Any] = (), *, classes: Iterable[str] = (), reason: str = ""
    ) -> int:
        """Put labeled rows up for review on the page: these, and all of these classes.

        They keep their labels meanwhile, and count against no budget. Returns how many are new.
        """
        from deepstate.labeling.amending import existing_class, put_up_for_review
        from deepstate.labeling.cells import CellError, IdMatcher
        from deepstate.workspace.labeled.curated import Curated

        named, kinds = _names(ids), _names(classes)
        if not named and not kinds:
            raise InputError("Name the rows to review: ids, or --class NAME.")
        workspace = self._folder()
        curated = Curated(workspace)
        kinds = [existing_class(name, curated.classes, curated.known.former) for name in kinds]
        table = curated.labeled().table
        keys = {key: key for key in table["key"]} | dict(
            zip(table["id"], table["key"], strict=True)
        )
        try:
            chosen = [keys[row] for row in map(IdMatcher(keys, "has a label").find, named)]
        except CellError as error:
            raise InputError(f"{error} Nothing was put up for review.") from None
        chosen += table["key"][table["label"].isin(kinds)].tolist()
        count = put_up_for_review(workspace.ledger, dict.fromkeys(chosen, ""), reason=reason)
        _version(workspace)
        return count

    def restore_labels(self, *, set_aside: bool = False) -> str | None:
        """Bring back what git or DVC took from the ledger. Returns what came back, in words.

        With `set_aside`, the ledger stays as it is, and the spare copy is kept elsewhere.
        """
        from deepstate.labeling.copies import describe
        from deepstate.workspace.labeled import recovery

        workspace = self._folder()
        if set_aside:
            with workspace.unchecked_ledger.locked(mending=True):
                recovery.set_aside_spare(workspace)
            return None
        back = recovery.restore(workspace)
        return describe(back) if back else None

    def join_labels(self, other: str | Path | None = None) -> str | None:
        """Take in another clone's labels, with who gave each. Returns what came, in words.

        `other` is its folder or a git revision. By default it is the other side of the merge that
        git has stopped in, or else the branch's upstream.
        """
        from deepstate.labeling.copies import describe
        from deepstate.workspace.labeled import recovery

        taken = recovery.join(self._folder(), other)
        return describe(taken) if taken else None

    def _beside(self, file: str | Path) -> Path:
        """As with git, a path may also be relative to the workspace."""
        path = Path(file).expanduser()
        return self.path / path if not path.exists() and (self.path / path).exists() else path


def _target(workspace: "WorkspaceFolder") -> dict[str, Any]:
    """Where an import goes, and what it is checked against."""
    from deepstate.workspace.labeled.curated import Curated

    return {
        "ledger": workspace.ledger,
        "classes": workspace.classes(),
        "options": workspace.settings.labeling,
        "stored": Curated(workspace).stored(),
    }


def _finish(workspace: "WorkspaceFolder", done: "Imported") -> "Imported":
    if done.unsettled:
        log.warning(
            "These rows had a label, and now have none, so they leave training: %s. To settle "
            "them, import their labels with --review, or review them in `deepstate labels serve`.",
            some(done.unsettled, 20),
        )
    _version(workspace)
    return done


def _lines(labels: Any) -> list[tuple[str, str, str]]:
    """Each label with its id and its text, which is empty unless a DataFrame has it."""
    import pandas as pd

    def cell(value: Any) -> str:
        return "" if pd.isna([value]).all() else str(value)

    texts: Iterable[Any] = repeat("")
    if isinstance(labels, pd.DataFrame) and {"id", "label"} <= set(labels.columns):
        texts = labels.get("text", texts)
        labels = labels.set_index("id")["label"]
    if not isinstance(labels, Mapping | pd.Series):
        raise InputError(
            'Give labels by id, as in {"a17": "PlayMusic"}, or as columns id and label.'
        )
    pairs: list[tuple[Any, Any]] = list(labels.items())
    lines = zip(pairs, texts, strict=False)
    return [(str(row), cell(label), cell(text)) for (row, label), text in lines]


def _names(given: Iterable[Any]) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given))


def _version(workspace: "WorkspaceFolder") -> None:
    from deepstate.workspace.labeled.recovery import version_labels

    version_labels(workspace)
