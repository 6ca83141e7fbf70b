"""What the closed rounds have achieved, and whether more labels are worth buying."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from deepstate.curation.insights.forecast import (
    LEAST_BOUGHT,
    LEAST_RANDOM,
    Curve,
    Forecast,
    Saving,
    forecast,
)
from deepstate.labeling.resolve import Resolution
from deepstate.reports.confusion import errors_found
from deepstate.reports.lineage import counted
from deepstate.reports.summary import changed_rows
from deepstate.selection.options import budget_count
from deepstate.workspace import history
from deepstate.workspace.audit.lineage import settings_of
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import (
    Cutoff,
    Metrics,
    Opening,
    RoundRecord,
    Strategy,
    Training,
    VerdictRecord,
)
from deepstate.workspace.traffic.figures import field_of, stored_curve

# A batch is worth its price if it is expected to add this much.
LEAST_GAIN = 0.005


class Outcome:
    """A closed round.

    `picked` and `sampled` count the errors of model `picker` on the rows themselves, not on their
    variants, by today's labels. `field` is the error of the round's own model.
    """

    def __init__(self, workspace: WorkspaceFolder, known: Resolution, round_: RoundFolder) -> None:
        record = RoundRecord.read(round_.record)
        self.number, self.measures = round_.number, round_.measures
        self.closed, self.serving = record.closed, record.current_model
        self.parent = Cutoff.read(round_.cutoff).model
        self.picker = Opening.read(round_.opening).model
        self.accuracy = Metrics.read(round_.metrics).accuracy
        self.verdict = VerdictRecord.read(round_.verdict)
        self.failure = Training.read(round_.training).failure
        self.picked, self.sampled = errors_found(round_, known)
        self.labels = self.picked.rows + self.sampled.rows
        self.field = field_of(workspace, known, round_.number)
        self.metric = str(settings_of(round_).metric)
        self.examples = changed_rows(round_)

    @property
    def tag(self) -> tuple[str, str]:
        """The decision in a few words, and its tone."""
        verdict = self.verdict
        if self.measures:
            return "measured only", ""
        if self.failure:
            return "no new model", "bad"
        if verdict.promoted:
            return "put in use", "good"
        if verdict.outcome == "better":
            return "better, held for approval", "good"
        return ("worse", "bad") if verdict.outcome == "worse" else ("not clearly better", "warn")

    @property
    def story(self) -> list[str]:
        """What was decided, and why."""
        verdict, said = self.verdict, []
        if self.measures:
            said.append(f"Its labels only measured model {self.picker}.")
        elif self.failure:
            said.append(f"Training gave no model. {self.failure}")
        else:
            said += self._comparison()
        if verdict.better not in (None, self.number):
            then = "then waited for approval" if verdict.needs_approval else "was put in use"
            said.append(f"Its labels showed model {verdict.better} to be better, which {then}.")
        return said

    def _comparison(self) -> Iterator[str]:
        verdict, new, old = self.verdict, f"Model {self.number}", f"model {self.parent}"
        harms = [check.reason for check in verdict.checks[1:] if not check.passed]
        if verdict.promoted:
            yield f"{new} replaced {old}."
        elif verdict.outcome == "better":
            yield f"{new} did better than {old}, and waited for a person's approval."
        elif harms:
            yield f"{new} was not put in use, as it harms what worked: {'; '.join(harms)}."
        elif verdict.outcome == "worse":
            yield f"{new} did worse than {old}, which stayed in use."
        else:
            yield f"{new} and {old} were too close to call, so {old} stayed in use."
        if change := (verdict.changes or {}).get("traffic"):
            yield (
                f"Against {old}, its {self.metric} changes by {100 * change.mean:+.1f} points, "
                f"with a likely range of {100 * change.low:+.1f} to {100 * change.high:+.1f}."
            )
        if verdict.mends or verdict.breaks:
            fixed = counted(verdict.mends or 0, "known error")
            yield f"It fixes {fixed}, and makes {counted(verdict.breaks or 0, 'new one')}."


@dataclass(frozen=True)
class Advice:
    kind: Literal["early", "continue", "stop"]
    sentences: list[str]
    forecast: Forecast | None = None
    saving: Saving | None = None


def advice_of(workspace: WorkspaceFolder) -> Advice:
    known, stored, options = workspace.resolution(), stored_curve(workspace), workspace.settings
    saving = Saving(**stored["saving"]) if stored["saving"] else None
    if options.data.multi_label:
        return Advice("early", ["There is no forecast for rows with several labels."])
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
    # The curve ends at the labels of the newest model, whichever model is in service.
    newest = history.trained_models(workspace)[-1]
    field = field_of(workspace, known, newest) if options.metric.name == "accuracy" else None
    ahead = forecast(Curve(**stored["curve"]), batch, field.error.high if field else 1)
    return advise(ahead, saving, str(options.metric), newest, history.current_model(workspace))


def advise(ahead: Forecast, saving: Saving | None, metric: str, newest: int, served: int) -> Advice:
    pays = ahead.gain >= LEAST_GAIN
    gain = (
        f"The next {ahead.labels:,} labels should add about {100 * ahead.gain:.1f} points "
        f"({100 * ahead.low:+.1f} to {100 * ahead.high:+.1f}) to model {newest}'s {metric}."
    )
    if newest != served:
        gain += f" That is the newest model. Model {served}, which is in use, had fewer labels."
    said = ["Yes." if pays else "Probably not, unless your rows change.", gain, _saved(saving)]
    return Advice("continue" if pays else "stop", said, ahead, saving)


def _saved(saving: Saving | None) -> str:
    if saving is None:
        return (
            f"What picking saves over labeling at random can be shown after {LEAST_RANDOM} or more "
            "random labels."
        )
    random = f"your {saving.random:,} random labels"
    if saving.picks is None:
        return f"The picks have not yet taught as much as {random} would."
    most = "more than were labeled" if saving.high is None else f"{saving.high:,}"
    saved = saving.random - saving.picks
    return (
        f"The first {saving.picks:,} picks ({saving.low:,} to {most}) taught as much "
        f"as {random} would: " + (f"{saved:,} labels saved." if saved > 0 else "no saving so far.")
    )
