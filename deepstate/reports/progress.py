"""What the closed rounds have achieved, and whether more labels are worth buying."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pandas as pd

from deepstate.curation.insights.forecast import (
    LEAST_BOUGHT,
    LEAST_RANDOM,
    Curve,
    Forecast,
    Saving,
    forecast,
)
from deepstate.datasets.store import StoredRows
from deepstate.labeling.resolve import Resolution
from deepstate.selection.options import budget_count
from deepstate.workspace import history
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Round
from deepstate.workspace.records import (
    Accuracy,
    Metrics,
    Opening,
    RoundRecord,
    Strategy,
    Training,
    VerdictRecord,
)
from deepstate.workspace.traffic.figures import Field, field_of, stored_curve

# A batch is worth its price if it is expected to add this much.
LEAST_GAIN = 0.005


class Tally(NamedTuple):
    errors: int
    rows: int


@dataclass(frozen=True)
class Outcome:
    """A closed round.

    `picked` and `sampled` count the errors of model `picker` on the rows themselves, not on their
    variants, by today's labels. `field` is the error of the round's own model.
    """

    number: int
    closed: str
    strategy: str
    measures: bool
    picker: int
    serving: int
    metrics: Metrics
    verdict: VerdictRecord
    picked: Tally
    sampled: Tally
    field: Field | None
    has_model: bool

    @classmethod
    def of(cls, workspace: WorkspaceFolder, known: Resolution, round_: Round) -> "Outcome":
        record = RoundRecord.read(round_.record)
        return cls(
            round_.number,
            record.closed,
            Strategy.read(round_.strategy).strategy,
            round_.measures,
            Opening.read(round_.opening).model,
            record.current_model,
            Metrics.read(round_.metrics),
            VerdictRecord.read(round_.verdict),
            *errors_found(round_, known),
            field_of(workspace, known, round_.number),
            not Training.read(round_.training).failure,
        )

    @property
    def candidate(self) -> Accuracy | None:
        """The new model's accuracies on the test rows; None without either."""
        return self.metrics.accuracy

    @property
    def labels(self) -> int:
        return self.picked.rows + self.sampled.rows


def errors_found(round_: Round, known: Resolution) -> tuple[Tally, Tally]:
    """Among the round's labeled picks, and in its random sample."""
    picks = pd.read_parquet(round_.picks, columns=["id", "sampled"])
    rows = picks.merge(StoredRows(round_.batch).table(["id", "guess"]).astype("str"), on="id")
    names = known.renames(Opening.read(round_.opening).entries)
    wrong: dict[bool, list[bool]] = {False: [], True: []}
    for row, sampled, guess in rows.itertuples(index=False):
        if (label := known.outcome(row)[1]) is not None:
            wrong[sampled].append(label != names.get(guess, guess))
    return Tally(sum(wrong[False]), len(wrong[False])), Tally(sum(wrong[True]), len(wrong[True]))


@dataclass(frozen=True)
class Advice:
    kind: Literal["early", "continue", "gate", "stop"]
    sentences: list[str]
    forecast: Forecast | None = None
    saving: Saving | None = None


def advice_of(workspace: WorkspaceFolder) -> Advice:
    known, stored, options = workspace.resolution(), stored_curve(workspace), workspace.settings
    saving = Saving(**stored["saving"]) if stored["saving"] else None
    if not stored["curve"]:
        need = f"a round that closes with {LEAST_BOUGHT} or more picked labels so far"
        return Advice("early", [f"It is too early to tell. A forecast needs {need}."])
    closed = workspace.closed_rounds()
    last = workspace.rounds()[-1]
    waiting = known.rows(current_batch(last) or "") if not last.closed else []
    left = Strategy.read(closed[-1].strategy).pool_rows - len(known.asked)
    batch = len(waiting) or budget_count(options.select.budget, max(left, 0))
    if not batch:
        return Advice("stop", ["No: every pool row has been handed out."], saving=saving)
    model = history.current_model(workspace)
    field = field_of(workspace, known, model) if options.metric.name == "accuracy" else None
    ahead = forecast(Curve(**stored["curve"]), batch, field.error.high if field else 1)
    trained = [r for r in closed if not r.measures]
    rejected = [r.number for r in trained[-2:] if r.number > model]
    return advise(ahead, saving, model, str(options.metric), rejected)


def advise(
    ahead: Forecast, saving: Saving | None, model: int, metric: str, rejected: Sequence[int]
) -> Advice:
    """`rejected` are those of the last two candidates that came after the model in service."""
    kind: Literal["continue", "gate", "stop"] = "continue" if ahead.gain >= LEAST_GAIN else "stop"
    said = [
        "Yes." if kind == "continue" else "Probably not, unless the pool drifts.",
        f"The next {ahead.labels:,} labels should add about {100 * ahead.gain:.1f} points "
        f"({100 * ahead.low:+.1f} to {100 * ahead.high:+.1f}) to model {model}'s {metric} on "
        "traffic, going by the teacher's learning curve.",
    ]
    if len(rejected) > 1:
        kind, said[0] = "gate", "Look at the gate first."
        said.append(f"But models {rejected[0]} and {rejected[1]} are not in service.")
    return Advice(kind, [*said, _saved(saving)], ahead, saving)


def _saved(saving: Saving | None) -> str:
    if saving is None:
        return (
            f"What the picks save can be shown once {LEAST_RANDOM} labels from the batches' random "
            "shares have taught the teacher something."
        )
    random = f"your {saving.random:,} random labels"
    if saving.picks is None:
        return f"The picks have not yet taught the teacher as much as {random} would."
    most = "more than were bought" if saving.high is None else f"{saving.high:,}"
    saved = saving.random - saving.picks
    return (
        f"The first {saving.picks:,} picks ({saving.low:,} to {most}) taught the teacher as much "
        f"as {random} would: " + (f"{saved:,} labels saved." if saved > 0 else "no saving so far.")
    )


def points(change: float) -> str:
    return f"{100 * change:+.1f} points"
