"""What the commands print, where that takes more than a call's result."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from deepstate.api.workspace import Workspace
from deepstate.curation.measure import Interval
from deepstate.labeling.resolve import Progress
from deepstate.reports import answers, lineage
from deepstate.serving.cut import Promise
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.status import Status

if TYPE_CHECKING:
    import pandas as pd


def status_lines(workspace: Workspace, status: Status) -> Iterator[str]:
    yield status.message
    if status.model is not None:
        yield f"Labels so far: {status.labels:,}. Current model: {status.model}."
    if status.labels:
        yield from answers.how_good(WorkspaceFolder(workspace.path))
    if status.drift and status.drift["alarm"]:
        yield status.drift["description"]
    if status.serving:
        yield Promise(**status.serving).describe()


def run(workspace: Workspace, **options: Any) -> list[str]:
    """Run, and give a few lines on each round that closed, and then the status."""
    from deepstate.reports.summary import round_text

    before = len(WorkspaceFolder(workspace.path).closed_rounds())
    status = workspace.run(**options)
    closed = WorkspaceFolder(workspace.path).closed_rounds()[before:]
    return [*map(round_text, closed), status.message]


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


def confused_pairs(suspects: "pd.DataFrame") -> list[dict[str, Any]]:
    from deepstate.curation.insights import wrong_labels

    return wrong_labels.confused_pairs(suspects)


def ranged(score: dict[str, Any]) -> str:
    return answers.ranged(Interval(score["estimate"], score["low"], score["high"], score["labels"]))


def lineage_text(answer: dict[str, Any], *, of_row: bool) -> str:
    return lineage.row_text(answer) if of_row else lineage.model_text(answer)
