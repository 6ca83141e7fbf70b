"""`deepstate.Workspace`: every command as a method.

Each method imports its own code, so that a call loads only the libraries that it needs.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from datetime import timedelta
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TextIO

from deepstate._progress import progress_unless_logged
from deepstate.api import checking, running
from deepstate.api.guard import guarded
from deepstate.api.settings import for_other_rows, merge
from deepstate.errors import InputError, some
from deepstate.flows.notify import deliver
from deepstate.labeling import amending, people
from deepstate.labeling.channels import collect
from deepstate.labeling.copies import describe
from deepstate.serving.copies import promise_of
from deepstate.workspace import history
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled import recovery
from deepstate.workspace.settings import DemoData
from deepstate.workspace.status import Status, status_of
from deepstate.workspace.versioning import git

if TYPE_CHECKING:
    import pandas as pd

    from deepstate._servers import Server
    from deepstate.api.audit import Verification
    from deepstate.labeling.importing import Imported
    from deepstate.workspace.erasure.erase import Erasure
    from deepstate.workspace.labeled.adding import Added

log = logging.getLogger(__name__)


class Workspace:
    """A workspace on disk: `Workspace(path)` opens one, and `Workspace.create` makes one.

        ws = deepstate.Workspace.create("intents", labeled=labeled, pool=pool, budget=200)
        ws.run()
        ws.label({"a17": "PlayMusic"}, labeler="Ana")
        ws.run(proceed=True)
        ws.predict(["play some jazz"])

    It holds nothing but its `path`, so commands and Python can take turns on one workspace. A
    method raises `DeepStateError` where its command would exit with 2. It leaves your arguments,
    working folder and logging as they were. It may enter the workspace's folder meanwhile, so do
    not call methods from several threads at once. Progress goes to the logger `deepstate`. If you
    have not set up logging, the methods that take long print it.

    Rows are read as files are, and may be any of these:

    - a path, such as `"traffic.csv"` or `"pictures/"`
    - a DataFrame, whose index counts as a column if it has a name
    - texts, such as `["where is my parcel"]` or `df["text"]`
    - an array with one row an item, or a list of series of unequal length
    - arrays by name, as in an `.npz`: `{"x": x, "y": y, "ids": ids}`
    - a tuple of rows and their labels: `(texts, labels)` or `(x, y)`

    `settings` takes any key of `params.yaml`, as in `{"data.text_column": "body"}`. A change to the
    labeled data goes on the record with its `reason` and who it is `by`: your login, unless you
    name someone. The next training sees it.
    """

    def __init__(self, path: str | Path = ".") -> None:
        with guarded():
            self.path = WorkspaceFolder.find(Path(path).expanduser()).root

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    # Make and run

    @classmethod
    def create(
        cls,
        path: str | Path,
        *,
        labeled: Any = None,
        pool: Any,
        model: Any = None,
        budget: float | None = None,
        classes: Sequence[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        show: Callable[[str], object] = log.info,
    ) -> Self:
        """Make a workspace on your data, and check your model against it, as `init` does.

        For text this downloads a sentence encoder, unless `teacher.encoder` is None. Rows
        from memory are stored in the folder `input`. To grow such a pool, add to `input/pool`.

        Args:
            labeled: a path, a DataFrame, or (rows, labels). With none, name the `classes`.
            pool: a path, a DataFrame, a list of texts, or an array.
            model: a model's file, `module:function`, or a Keras model. Default: a new LSTM.
            budget: labels a round: a count, or a share such as 0.05.
            classes: the class names, in the model's output order.
            settings: any of params.yaml, as in `{"model.units": 32}`.
            show: is given the preview of what was read.
        """
        from deepstate.api.creating import create

        root = Path(path).expanduser().resolve()
        given = {"select.budget": budget, "model.classes": classes}
        values = merge({}, {key: value for key, value in given.items() if value is not None})
        with guarded(), progress_unless_logged():
            if preview := create(root, labeled, pool, model, merge(values, settings or {})):
                show(preview)
        return cls(root)

    @classmethod
    def demo(
        cls,
        path: str | Path,
        *,
        dataset: DemoData = "digits",
        data_dir: str | Path | None = None,
        rounds: int = 2,
    ) -> Self:
        """Run rounds on public data with simulated labeling. All but `digits` are downloaded."""
        from deepstate.flows.demo import demo_settings, run_demo

        root = Path(path).expanduser()
        with guarded(), progress_unless_logged():
            run_demo(root, demo_settings(dataset, Path(data_dir) if data_dir else None), rounds)
        return cls(root)

    def run(self, *, proceed: bool = False, measure: int | None = None) -> Status:
        """Go on until the round waits for labels, or is done. `proceed` stops the wait.

        With `measure`, the batch is so many rows drawn to measure the model, and trains nothing.
        """
        if measure is not None and not (isinstance(measure, Integral) and measure > 0):
            raise InputError(f"measure is {measure!r}. Give a count of labels, such as 100.")
        with self._opened() as workspace, progress_unless_logged():
            running.run(workspace, {"measure": int(measure)} if measure else {}, proceed=proceed)
        return self.status()

    def status(self) -> Status:
        """Where the workspace stands. The attributes are the keys of `status --json`."""
        with self._opened() as workspace:
            status, promise = status_of(workspace), promise_of(workspace)
        return replace(status, serving=asdict(promise) if promise else None)

    def schedule(
        self,
        *,
        cron: str | None = None,
        timezone: str | None = None,
        every: str | timedelta | None = None,
        port: int | None = None,
        announce: Callable[[str], object] = print,
    ) -> None:
        """Run rounds unattended until interrupted. `announce` is told Prefect's address."""
        with self._opened() as workspace:
            running.schedule(workspace, cron, timezone, every, port, announce)

    def teacher(self, *, encoder: str | Path | None = None, download: bool = True) -> str | None:
        """Turn the teacher on. Returns the name of its encoder.

        For text this downloads a sentence encoder, once. `encoder` names another, as a
        Hugging Face name or a folder. Without `download`, character n-grams serve.
        """
        from deepstate.api.teaching import turn_on

        with self._opened() as workspace, progress_unless_logged():
            return turn_on(workspace, encoder, download)

    def compare(
        self,
        *,
        pool: Any = None,
        truth: Any = None,
        future: Any = None,
        rounds: int = 3,
        strategies: Sequence[str] = (),
        budget: float | None = None,
        repeats: int | None = None,
        seed: int | None = None,
        out: str | Path | None = None,
    ) -> dict[str, Any]:
        """Compare strategies, as `compare --json` does. It changes nothing in the workspace.

        With `truth` (ids and labels of the pool) and `future` (labeled rows to score on), whole
        rounds are played from the first labeled file, under the workspace's settings. Each is a
        path or a DataFrame. Without them, it counts the errors that each strategy finds among the
        held-out rows.
        """
        from deepstate.api.comparing import Comparison, compare

        folder = Path(out).resolve() if out else self.path
        with self._opened() as workspace, progress_unless_logged():
            asked = Comparison(strategies, rounds, budget, repeats, seed, folder)
            return compare(workspace, {"pool": pool, "truth": truth, "future": future}, asked)

    # Label

    def batch(self) -> "pd.DataFrame":
        """The rows of the batch that is out: `id`, and `text` or the path of a `picture`.

        It has no rows while no round waits for labels.
        """
        from deepstate.api.labels import batch

        with self._opened() as workspace:
            return batch(workspace)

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
        from deepstate.api.labels import importer, lines_of

        with self._amended() as workspace:
            lines = lines_of(labels)
            taking = importer(workspace, labeler=labeler, review=review, reason=reason)
            return _told(taking.take_labels(lines))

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
        """Import a filled-in file or an export of Label Studio, as `labels import` does."""
        from deepstate.api.labels import importer

        with self._amended() as workspace:
            taking = importer(
                workspace,
                labeler=labeler,
                review=review,
                reason=reason,
                skip_invalid=skip_invalid,
                again=again,
                encoding=encoding,
                sheet=sheet,
            )
            return _told(taking.take_file(self._beside(file)))

    def labels(self) -> "pd.DataFrame":
        """The `id` and `label` of every pool row that has its label. See also `export_data`."""
        import pandas as pd

        with self._opened() as workspace:
            labels = workspace.resolution().labels
        return pd.DataFrame({"id": list(labels), "label": list(labels.values())}, dtype="str")

    def label_progress(self) -> dict[str, Any]:
        """The `batches`, `ties`, rows under `review`, `agreement`, and `distrusted` with why."""
        with self._opened() as workspace:
            known = workspace.resolution()
        return {
            "batches": [
                {"batch": name, "round": ask.round} | known.progress(name)._asdict()
                for name, ask in known.batches.items()
                if name not in known.withdrawn
            ],
            "ties": known.ties,
            "review": known.under_review,
            "agreement": known.agreement._asdict() if known.agreement else None,
            "distrusted": {name: entry.body["reason"] for name, entry in known.distrusted.items()},
        }

    def serve(self, port: int = 0, *, host: str = "127.0.0.1") -> "Server":
        """Serve the labeling page in the background, as `labels serve`.

        Port 0 is that of the personal links, or else a free one. Off loopback, only they work.
        The page has an `address`, `wait()` and `stop()`, and also stops at the end of a `with`.
        """
        from deepstate._servers import Server
        from deepstate.api.page import serving_page

        with self._opened() as workspace:
            return Server(serving_page(workspace, port, host))

    def invite(self, name: str, *, reviewer: bool = False, url: str | None = None) -> str:
        """A personal link to the labeling page, in place of any that this person had.

        Only a `reviewer` sees and corrects other people's answers. `url` is where people reach
        the page, by default where it was last served.
        """
        from deepstate.api.page import invite

        with self._amended() as workspace:
            return invite(workspace, str(name), reviewer=reviewer, url=url)

    def revoke(self, name: str) -> None:
        """End this person's link at once. Their answers stay."""
        with self._amended() as workspace:
            people.revoke(workspace.ledger, str(name))

    def distrust(self, name: str, reason: str) -> int:
        """Set aside this person's answers, also future ones. Returns on how many rows."""
        with self._amended() as workspace:
            return people.distrust(workspace.ledger, str(name), reason)

    def trust(self, name: str, reason: str = "") -> int:
        """Let this person's answers count again. Returns on how many rows."""
        with self._amended() as workspace:
            return people.trust(workspace.ledger, str(name), reason)

    def pull_labels(self) -> int:
        """Pull from Label Studio, for every round so far. Returns how many answers were new."""
        with self._amended() as workspace:
            options, classes = workspace.settings.labeling, workspace.classes()
            if options.channel != "label_studio":
                raise InputError("To pull, set labeling.channel to label_studio in params.yaml.")
            return collect(workspace.ledger, workspace.handoff, options, classes, every_batch=True)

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
        flags = {"pending": pending, "skipped": skipped, "cannot_tell": cannot_tell}
        named, states = _names(ids), [state for state, chosen in flags.items() if chosen]
        if not named and not states:
            raise InputError("Name the rows to reopen: ids, --pending, --skipped or --cannot-tell.")
        with self._amended() as workspace:
            return amending.reopen_rows(
                workspace.ledger, workspace.settings.labeling, named, states
            )

    def add_class(self, name: str) -> str:
        """Add a class that the model does not have yet. Returns its name as stored."""
        with self._amended() as workspace:
            task = workspace.settings.data.task
            return amending.add_class(workspace.ledger, workspace.classes(), str(name), task)

    def restore_labels(self, *, set_aside: bool = False) -> str | None:
        """Bring back what git or DVC took from the ledger. Returns what came back, in words.

        With `set_aside`, the ledger stays as it is, and its backup is kept elsewhere.
        """
        with self._opened() as workspace:
            if set_aside:
                with workspace.unchecked_ledger.locked(mending=True):
                    recovery.set_aside_backup(workspace)
                return None
            back = recovery.restore(workspace)
        return describe(back) if back else None

    def join_labels(self, other: str | Path | None = None) -> str | None:
        """Take in another clone's labels, with who gave each. Returns what came, in words.

        `other` is its folder or a git revision. By default it is the other side of the merge that
        git has stopped in, or else the branch's upstream.
        """
        with self._opened() as workspace:
            taken = recovery.join(workspace, other)
        return describe(taken) if taken else None

    # Curate

    def people(self) -> "pd.DataFrame":
        """How often each labeler is right, as estimated from today's answers.

        The columns are `labeler`, `answers`, `accuracy`, the ends `low` and `high` of its 95%
        interval, `is_worse` (clearly below the others) and `confusions`.
        """
        import pandas as pd

        from deepstate.curation.people import Labeler
        from deepstate.stages.loading import round_now

        with self._opened() as workspace, workspace.entered():
            has_votes = bool(workspace.resolution().votes)
            found = round_now(workspace)[1].view.reliability.people if has_votes else []
        return pd.DataFrame(map(asdict, found), columns=[own.name for own in fields(Labeler)])

    def audit_labels(self, *, top: int | None = None, review: bool = False) -> "pd.DataFrame":
        """The labels that are likely wrong, likeliest first; with `top`, only so many.

        The columns are `id`, `label`, `suggested`, `score` (from 0 to 1), `reason`, `conflict`
        (the id of a nearly equal row with another label), `split`, `origin` and, for text, `text`.
        A label that a review has decided is left out. `review` puts the rows up for review on
        the labeling page, which counts against no budget.
        """
        from deepstate.api.insights import audit_labels

        with self._opened() as workspace:
            return audit_labels(workspace, top, review)

    def request_review(
        self, ids: Iterable[Any] = (), *, classes: Iterable[str] = (), reason: str = ""
    ) -> int:
        """Put labeled rows up for review on the page: these, and all of these classes.

        They keep their labels meanwhile, and count against no budget. Returns how many are new.
        """
        from deepstate.api.curating import request_review

        with self._amended() as workspace:
            return request_review(workspace, _names(ids), _names(classes), reason)

    def add_data(
        self,
        rows: Any,
        *,
        reason: str = "",
        by: str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> "Added":
        """Add rows that were labeled elsewhere. Returns what was added.

        `settings` changes `data.*` for rows that are laid out unlike the workspace's own.
        """
        from deepstate.api.frames import as_file
        from deepstate.workspace.labeled.adding import add_rows

        rows = self._beside(rows) if isinstance(rows, str | Path) else rows
        with self._amended() as workspace:
            data = for_other_rows(workspace, settings).data
            with as_file(rows, data) as (path, data), workspace.locked(), workspace.entered():
                return add_rows(workspace, path, data, reason=reason, by=by)

    def export_data(self, file: str | Path | None = None) -> "pd.DataFrame":
        """Every labeled row with today's label: `id`, `text` if text, `label`, `split`, `origin`.

        With `file`, a .csv, .parquet or .jsonl, it is also written, with its arrays beside it.
        """
        from deepstate.workspace.labeled import exporting
        from deepstate.workspace.labeled.curated import Curated

        with self._opened() as workspace:
            rows = Curated(workspace).labeled()
            if file is None:
                return exporting.table_of(rows)
            return exporting.export_rows(workspace, rows, Path(file).expanduser().resolve())

    def erase(
        self,
        ids: str | Iterable[str] = (),
        *,
        matching: str | None = None,
        reason: str = "",
        by: str | None = None,
        dry_run: bool = False,
    ) -> "Erasure":
        """Remove rows and their content for good, without asking. `dry_run` only says what goes.

        `matching` erases every row whose text holds this, in any letter case.
        """
        from deepstate.workspace.erasure.erase import erase

        with self._opened() as workspace:
            return erase(
                workspace, _names(ids), matching=matching, by=by, reason=reason, dry_run=dry_run
            )

    def classes(self) -> list[str]:
        """The classes under today's names."""
        with self._opened() as workspace:
            return workspace.classes()

    def rename_class(
        self, old: str, new: str, *, reason: str = "", by: str | None = None
    ) -> dict[str, str]:
        """Rename a class in every label and model. Returns the new name by the old."""
        from deepstate.api.curating import rename_classes

        with self._amended() as workspace:
            return rename_classes(workspace, [str(old)], str(new), reason, by, merge=False)

    def merge_classes(
        self, classes: Iterable[str], into: str, *, reason: str = "", by: str | None = None
    ) -> dict[str, str]:
        """Make one class of several. `into` is one of them, another class or a new name."""
        from deepstate.api.curating import rename_classes

        with self._amended() as workspace:
            return rename_classes(workspace, _names(classes), str(into), reason, by, merge=True)

    # Use and understand the model

    def predict(
        self, rows: Any, *, model: int | None = None, settings: Mapping[str, Any] | None = None
    ) -> "pd.DataFrame":
        """The `id`, `label` and `confidence` of each row, in order, under the rows' own index.

        `model` names another model than the current one, and `settings` changes `data.*` for rows
        that are laid out unlike the workspace's own. With `serving.precision`, the confidence is
        calibrated, and `abstain` marks the rows on which the model is not sure.
        """
        from deepstate.api.predicting import Predictor

        with self._opened() as workspace:
            return Predictor(workspace, rows, model, settings).table()

    def write_predictions(
        self,
        rows: Any,
        out: str | Path | TextIO,
        *,
        model: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> int:
        """Write `predict` as CSV, a shard at a time. Returns the count of rows."""
        from deepstate.api.predicting import Predictor

        with self._opened() as workspace:
            return Predictor(workspace, rows, model, settings).write(out)

    def evaluate(
        self, rows: Any, *, model: int | None = None, settings: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """`accuracy`, `macro_f1` and `per_class` on labeled rows, as `evaluate --json` gives."""
        from deepstate.api.predicting import Predictor

        with self._opened() as workspace:
            return Predictor(workspace, rows, model, settings).evaluation()

    def export(
        self, out: str | Path | None = None, *, model: int | None = None, format: str | None = None
    ) -> Path:
        """Write a folder that serves without DeepState, and return its path.

        Args:
            out: a new or empty folder. The default is export/model-N in the workspace.
            model: another model than the current one.
            format: "onnx", "mlflow", or by default the model's own: "keras" or "torch".
        """
        from deepstate.api.exporting import export

        with self._opened() as workspace:
            return export(workspace, out, model, format)

    def serve_model(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        collect: bool = False,
        token: str | None = None,
    ) -> "Server":
        """Answer over HTTP from the current model, in the background, as `serve` does.

        The server has an `address`, `wait()` and `stop()`, and also stops at the end of a `with`.

        Args:
            host: any but this machine's own needs a token.
            port: 0 is a free one.
            collect: add the rows of requests to the pool, with personal data masked.
            token: what clients send as `Authorization: Bearer`. Default: DEEPSTATE_SERVE_TOKEN.
        """
        from deepstate._servers import Server
        from deepstate.serving.server import serving_model

        with self._opened() as workspace:
            return Server(serving_model(workspace, host, port, token=token, collect=collect))

    def insights(self, *, width: float = 0.05) -> dict[str, Any]:
        """How good the current model is on the pool, where it fails, and what more labels may add.

        The result is that of `insights --json`. Each `labels_needed` in it is for an interval as
        wide as `width`, a share: 0.05 is five points.
        """
        from deepstate.api.insights import insights

        with self._opened() as workspace:
            return insights(workspace, width)

    def send(self, name: str) -> Status:
        """Open a round whose batch is a slice or a cluster of `insights`, such as "slice-1".

        The batch has at most `select.budget` of its rows, evenly spread over those not yet asked.
        """
        from deepstate.api.insights import batch_from

        with self._opened() as workspace, progress_unless_logged():
            running.run(workspace, {"ids": batch_from(workspace, name)})
        return self.status()

    def report(self, out: str | Path | None = None) -> Path:
        """Write the HTML report, by default as report.html in the workspace. Returns its path."""
        from deepstate.api.insights import report

        with self._opened() as workspace:
            return report(workspace, out)

    # Audit and undo

    def verify(self, *, replay: int | None = None) -> "Verification":
        """Rehash everything and, if all is intact, rebuild the closed round `replay`.

        The findings are true if all is intact. Damage raises nothing.
        """
        from deepstate.api.audit import verify

        with self._opened() as workspace:
            return verify(workspace, replay)

    def lineage(
        self, row: str | None = None, *, model: int | None = None, openlineage: bool = False
    ) -> Any:
        """What became of a row, or what made a model: by default the current one.

        The result is that of `lineage --json`: a dictionary, or a list of events.
        """
        from deepstate.workspace.audit.lineage import model_lineage
        from deepstate.workspace.audit.openlineage import events
        from deepstate.workspace.audit.row_lineage import row_lineage

        if (row is not None) + (model is not None) + openlineage > 1:
            raise InputError("Give only one of a row's id, --model and --openlineage.")
        with self._opened() as workspace:
            if row is not None:
                return row_lineage(workspace, str(row))
            return events(workspace) if openlineage else model_lineage(workspace, model)

    def rollback(self, model: int | None = None, *, reason: str = "") -> dict[str, Any]:
        """Go back to a model that has served: by default, the one that the current one replaced.

        Returns the event as it is recorded, with `from`, `to`, `time`, `by` and `reason`.
        """
        with self._opened() as workspace, workspace.locked():
            event = history.roll_back(workspace, model, reason)
            git.record(workspace, f"Roll back to model {event['to']}")
            deliver(workspace)
        return event

    def promote(self, model: int, *, reason: str = "") -> dict[str, Any]:
        """Approve a model that waits for it or, with a `reason`, overrule the gate.

        Returns the event, as `rollback` does.
        """
        with self._opened() as workspace, workspace.locked():
            event = history.promote(workspace, model, reason)
            git.record(workspace, f"Promote model {model}")
            deliver(workspace)
        return event

    def check(self) -> checking.Check:
        """As `deepstate.check()`, which needs no workspace."""
        with guarded():
            return checking.check()

    @contextmanager
    def _opened(self) -> Iterator[WorkspaceFolder]:
        """A fresh view for each call, since people edit the settings between calls."""
        with guarded(self.path):
            yield WorkspaceFolder.find(self.path)

    @contextmanager
    def _amended(self) -> Iterator[WorkspaceFolder]:
        """For a call that writes to the ledger, which DVC then versions."""
        with self._opened() as workspace:
            yield workspace
            recovery.version_labels(workspace)

    def _beside(self, file: str | Path) -> Path:
        """As with git, a path may also be relative to the workspace."""
        path = Path(file).expanduser()
        return self.path / path if not path.exists() and (self.path / path).exists() else path


def revived(path: Path) -> Workspace:
    """The workspace at `path`, made again around its labels if `git clean` has taken it."""
    recovery.revive(path)
    return Workspace(path)


def _told(done: "Imported") -> "Imported":
    if done.unsettled:
        log.warning(
            "These rows had a label, and now have none, so they leave training: %s. To settle "
            "them, import their labels with --review, or review them in `deepstate labels serve`.",
            some(done.unsettled, 20),
        )
    return done


def _names(given: Iterable[Any]) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given))
