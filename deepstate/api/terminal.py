"""What the commands print, where that takes more than a call's result."""

import csv
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from deepstate.api.workspace import Workspace
from deepstate.curation.measure import Interval
from deepstate.labeling.cells import as_text, id_as_text
from deepstate.labeling.resolve import Progress
from deepstate.reports import answers, lineage
from deepstate.serving.cut import Promise
from deepstate.workspace.folder import WorkspaceFolder

if TYPE_CHECKING:
    import pandas as pd


def how_good(workspace: Workspace) -> list[str]:
    return answers.how_good(WorkspaceFolder(workspace.path))


def promise(serving: dict[str, Any]) -> str:
    return Promise(**serving).describe()


def closed_rounds(workspace: Workspace) -> int:
    return len(WorkspaceFolder(workspace.path).closed_rounds())


def rounds_after(workspace: Workspace, number: int) -> Iterator[str]:
    """A few lines on each round that has closed since that one."""
    from deepstate.reports.summary import round_text

    return map(round_text, WorkspaceFolder(workspace.path).closed_rounds()[number:])


def demo_table(workspace: Workspace) -> str:
    from deepstate.flows import demo

    return demo.demo_table(WorkspaceFolder(workspace.path))


def next_step(workspace: Workspace) -> Iterator[str]:
    """What to do once labels have come in."""
    folder = WorkspaceFolder(workspace.path)
    known = folder.resolution()
    if (name := known.newest_batch) is None:
        return
    yield f"Round {known.batches[name].round}: {known.progress(name).describe()}."
    if any(known.outcome(row).label is None for row in known.ties):
        yield "Ties stay out of training. Review them with `deepstate labels serve`."
    if any(round_.cutoff.exists() for round_ in folder.rounds()[-1:]):
        yield "This round has taken its labels. Later answers join the next one."
    elif known.may_proceed(name, folder.settings.labeling):
        yield "Next: `deepstate run`."
    else:
        yield "The round waits for more. `deepstate run --proceed` goes on without them."


def is_merging(workspace: Workspace) -> bool:
    """Whether git has stopped in a merge of two clones that both took labels."""
    return WorkspaceFolder(workspace.path).in_conflict


def batch_progress(batch: dict[str, Any]) -> str:
    counts = Progress(*(batch[name] for name in Progress._fields))
    return f"Round {batch['round']}: {counts.describe()}."


def labels_csv(labels: "pd.DataFrame") -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(labels.columns)
    writer.writerows((id_as_text(row), as_text(label)) for row, label in labels.to_numpy())
    return text.getvalue()


def confused_pairs(suspects: "pd.DataFrame") -> list[dict[str, Any]]:
    from deepstate.curation.insights import wrong_labels

    return wrong_labels.confused_pairs(suspects)


def ranged(score: dict[str, Any]) -> str:
    return answers.ranged(Interval(score["estimate"], score["low"], score["high"], score["labels"]))


def lineage_text(answer: dict[str, Any], *, of_row: bool) -> str:
    return lineage.row_text(answer) if of_row else lineage.model_text(answer)
