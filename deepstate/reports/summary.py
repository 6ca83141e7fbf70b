"""A round in a few lines: for the terminal, and as a Prefect artifact."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from deepstate._text import columns, percent
from deepstate.reports.answers import how_good
from deepstate.reports.confusion import errors_found
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import (
    Accuracy,
    Cutoff,
    Metrics,
    Opening,
    Strategy,
    Training,
    VerdictRecord,
)
from deepstate.workspace.traffic.measurement import PEOPLE, People

_EXAMPLES = 2
_SETS: Sequence[str] = ("clean", "augmented", "mixed")


def round_text(round_: RoundFolder) -> str:
    table = [columns(_accuracy_lines(round_))] if _was_tested(round_) else []
    return "\n".join([*table, *changed_rows(round_), *_findings(round_)])


def round_markdown(round_: RoundFolder) -> str:
    sentences = [VerdictRecord.read(round_.verdict).summary, *_findings(round_)]
    parts = [f"# Round {round_.number}", *map(escape, sentences)]
    metrics = Metrics.read(round_.metrics)
    if _was_tested(round_) and (latest := metrics.accuracy or metrics.accuracy_before):
        classes = [[name, *_shares(own)] for name, own in (latest.per_class or {}).items()]
        parts += map(markdown_table, (_accuracy_lines(round_), [["Class", *_SETS], *classes]))
    return "\n\n".join(parts)


def _was_tested(round_: RoundFolder) -> bool:
    return not round_.measures and Metrics.read(round_.metrics).accuracy_before is not None


def _accuracy_lines(round_: RoundFolder) -> list[list[str]]:
    metrics = Metrics.read(round_.metrics)
    sides = {"before": metrics.accuracy_before, "after": metrics.accuracy}
    names, head = _SETS, ["Accuracy on test rows", *_SETS]
    if metrics.accuracy_before and metrics.accuracy_before.micro_f1 is not None:
        names, head = (*_SETS, "micro_f1"), ["Exact match on test rows", *_SETS, "micro F1"]
    return [head, *([side, *_shares(own, names)] for side, own in sides.items())]


def _shares(accuracy: Accuracy | None, names: Sequence[str] = _SETS) -> list[str]:
    return [percent(getattr(accuracy, name) if accuracy else None) for name in names]


def _findings(round_: RoundFolder) -> list[str]:
    workspace, lines = WorkspaceFolder(round_.root), []
    (errors, rows), _ = errors_found(round_, workspace.resolution())
    if rows:
        lines.append(
            f"Errors found by {Strategy.read(round_.strategy).strategy}: model "
            f"{Opening.read(round_.opening).model} had {errors:,} of {rows:,} picked "
            f"rows wrong ({percent(errors / rows)})."
        )
    if (unknown := Training.read(round_.training).unknown_words or 0) >= 0.01:
        lines.append(
            f"Model {round_.number} does not know {percent(unknown)} of the words in traffic, "
            "since its vocabulary could not grow to hold them."
        )
    promoted = VerdictRecord.read(round_.verdict).promotes(round_.number)
    serving = promoted or Cutoff.read(round_.cutoff).model
    return [*lines, *on_labelers(round_), *how_good(workspace, serving)]


def on_labelers(round_: RoundFolder) -> list[str]:
    """A sentence on each person who is clearly worse than the rest."""
    stored = People.find(round_.measurement / PEOPLE)
    return [
        f"{one.labeler} is right on about {one.accuracy:.0%} of {one.answers:,} answers "
        f"({one.low:.0%} to {one.high:.0%}), clearly fewer than the others, so these count for "
        "less. `deepstate labels distrust` sets them aside."
        for one in (stored.people if stored else [])
        if one.is_worse
    ]


def changed_rows(round_: RoundFolder) -> list[str]:
    """A few of the rows that the judged model mends, and of those that it breaks."""
    table = pd.read_parquet(round_.changed) if round_.changed.is_file() else pd.DataFrame()
    if table.empty:
        return []
    better, verbs = VerdictRecord.read(round_.verdict).better, ("Mends", "Breaks")
    if better not in (None, round_.number):
        verbs = (f"Model {better} mends", f"Model {better} breaks")
    table = table.assign(verb=np.where(table["after"] == table["label"], *verbs))
    return [
        f"{row['verb']} {(row.get('text') or row['id'])[:80]!r}: it is {row['label']}, was "
        f"answered {row['before']}, and now {row['after']}."
        for _, row in table.groupby("verb").head(_EXAMPLES).sort_values("verb").iterrows()
    ]


def escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!#~])", r"\\\1", " ".join(text.split()))


def markdown_table(lines: Sequence[Sequence[str]]) -> str:
    rows = ["| " + " | ".join(map(escape, line)) + " |" for line in lines]
    return "\n".join([rows[0], "|---" * len(lines[0]) + "|", *rows[1:]])
