"""The four questions that open the report, answered in words that need no manual."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import comb, hypot
from typing import Literal

import numpy as np
import pandas as pd

from deepstate._text import percent
from deepstate.labeling.resolve import Resolution
from deepstate.reports.answers import is_rough, to_narrow
from deepstate.reports.findings import Findings
from deepstate.reports.lineage import counted
from deepstate.reports.progress import Advice, Outcome
from deepstate.reports.summary import on_labelers
from deepstate.workspace import history
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Strategy, Switch
from deepstate.workspace.traffic.drift import drift_of
from deepstate.workspace.traffic.figures import Field, field_of

Tone = Literal["good", "plain", "warn"]

# A split of wins and losses this unlikely under no difference counts as proof.
_CHANCE = 0.025
# A class is worth a warning if the model misses this share of it, and labelers saw it do so.
_WEAK, _SEEN = 0.3, 3
_LIKELY_WRONG = 0.5


@dataclass(frozen=True)
class Answer:
    """`lead` can stand alone, and `more` are further sentences."""

    lead: str
    more: list[str] = field(default_factory=list)
    tone: Tone = "plain"


class Overview:
    def __init__(
        self, workspace: WorkspaceFolder, known: Resolution, outcomes: Sequence[Outcome]
    ) -> None:
        self._workspace, self._known, self._outcomes = workspace, known, outcomes
        self._model = history.current_model(workspace)
        self._field = _measured(field_of(workspace, known, self._model))
        self._verdict = history.standing_verdict(workspace)
        switches = history.rollbacks(workspace)
        self._switch = next((s for s in switches[-1:] if s.to == self._model), None)

    def better(self) -> Answer:
        by_hand = [_switched(self._switch)] if self._switch else []
        if self._model == 0:
            return Answer("Not yet: the first model is still in use.", by_hand or self._why_first())
        first, now = _measured(field_of(self._workspace, self._known, 0)), self._field
        if first is None or now is None:
            lacking = "There are no random labels yet to put a figure on it."
            if self._passed_every_step():
                lead = f"Probably: model {self._model} beat the one before it."
                return Answer(lead, [*by_hand, lacking])
            return Answer("It is not known yet.", [*by_hand, lacking])

        old, new = first.error, now.error
        fixed, broken = _changes(first, now)
        gap = old.estimate - new.estimate
        figures = f"errors from about {old.estimate:.0%} of rows to about {new.estimate:.0%}"
        more = [
            *by_hand,
            f"Of the rows checked at random, it has {fixed:,} right that the first model had "
            f"wrong, and {broken:,} the other way round.",
        ]
        # Newcombe's interval for a difference, from that of each side.
        fell = gap > hypot(old.estimate - old.low, new.high - new.estimate)
        rose = -gap > hypot(old.high - old.estimate, new.estimate - new.low)
        if gap > 0 and (fell or _is_lopsided(fixed, broken)):
            return Answer(f"Yes. Model {self._model} has cut {figures}.", more, "good")
        if rose or _is_lopsided(broken, fixed):
            return Answer(f"No. Model {self._model} is worse than the first one.", more, "warn")
        if self._passed_every_step():
            lead = f"Probably: model {self._model} beat the one before it."
            if gap >= 0.01 and not is_rough(new):
                lead = f"Probably. Model {self._model} seems to have cut {figures}."
            return Answer(lead, [*by_hand, "More random labels would make that certain."], "good")
        return Answer("It is too close to tell so far.", more)

    def how_wrong(self, promise: str | None) -> Answer:
        more = [promise] if promise else []
        if self._field is None:
            lead = "It is not known yet: no row that people labeled at random has tested it."
            return Answer(lead, [*more, "`deepstate run --measure 100` asks for such labels."])
        error, metric = self._field.error, self._workspace.settings.metric
        bounds = f"between {percent(error.low)} and {percent(error.high)}"
        basis = f"going by {counted(error.labels, 'row')} labeled at random"
        if is_rough(error):
            lead = f"It gets {bounds} of incoming rows wrong."
            more.insert(0, f"That is all that can be said, {basis}.")
        else:
            lead = f"It gets about {percent(error.estimate)} of incoming rows wrong."
            more.insert(0, f"The true figure is very likely {bounds}, {basis}.")
        if metric.name != "accuracy" and (score := self._field.score(metric).interval):
            more.append(f"Its {metric} is between {percent(score.low)} and {percent(score.high)}.")
        return Answer(lead, [*more, *to_narrow(self._field)])

    def matter(
        self, findings: Findings | str, suspects: pd.DataFrame, failed_checks: int
    ) -> Answer:
        concerns = [*self._on_models(), *self._on_labels(suspects)]
        if not isinstance(findings, str):
            concerns += _on_rows(findings)
        if failed_checks:
            concerns.append(
                f"The data failed {counted(failed_checks, 'check')}: see the last table."
            )
        if not concerns:
            return Answer("Nothing stands out.", tone="good")
        return Answer(concerns[0], concerns[1:], "warn")

    def next_step(self, advice: Advice) -> Answer:
        workspace, known, verdict = self._workspace, self._known, self._verdict
        if verdict and verdict.needs_approval:
            lead = f"Approve model {verdict.better}, which is better than the one in use."
            return Answer(lead, [f"`deepstate promote {verdict.better}` puts it in use."], "warn")
        if verdict and verdict.regression:
            earlier = history.replaced_model(workspace)
            lead = f"Go back to model {earlier}, which has proved better."
            return Answer(lead, [f"`deepstate rollback {earlier}` does that."], "warn")
        rounds, run = workspace.rounds(), "`deepstate run` does that."
        if rounds and not rounds[-1].closed and (batch := current_batch(rounds[-1])):
            progress = known.progress(batch)
            if rounds[-1].cutoff.exists() or known.may_proceed(batch, workspace.settings.labeling):
                return Answer(f"Finish round {rounds[-1].number}: its labels are in.", [run])
            lead = f"Have round {rounds[-1].number} labeled: {counted(progress.pending, 'row')}"
            more = ["`deepstate labels serve` opens them, and `deepstate run` goes on from there."]
            return Answer(f"{lead} of {progress.total:,} to go.", more)
        closed = workspace.closed_rounds()
        if not closed:
            return Answer("Hand out the first rows to label.", [run])
        if history.is_news(known, closed[-1]):
            return Answer("Train on the labels that have changed since the last round.", [run])
        if Strategy.read(closed[-1].strategy).pool_rows <= len(known.asked):
            return Answer("Add new rows: every one so far has been handed out.")
        if verdict and verdict.undecided:
            lead = f"Start another round: its labels help to judge model {verdict.undecided}."
            return Answer(lead, [run])
        drift = drift_of(workspace)
        if advice.kind == "stop" and not (drift and drift.alarm):
            if self._field is None or is_rough(self._field.error):
                lead = "Have some random rows labeled, to learn how good the model is."
                return Answer(lead, ["`deepstate run --measure 100` hands them out."])
            lead = "Nothing for now: more labels would add little until your rows change."
            return Answer(lead, advice.sentences[1:2], "good")
        return Answer("Start another round of labeling.", [run, *advice.sentences[1:2]])

    def _why_first(self) -> list[str]:
        if tried := sum(outcome.failure is None for outcome in self._outcomes):
            return [f"Of {counted(tried, 'new model')}, none is in use. The rounds below say why."]
        return ["No round has trained another yet."]

    def _passed_every_step(self) -> bool:
        """Whether each model from the first to this one was found better than the one before."""
        outcomes = {outcome.number: outcome for outcome in self._outcomes}
        found_better = {o.verdict.better for o in self._outcomes}
        found_better |= {o.number for o in self._outcomes if o.verdict.promoted}
        model = self._model
        while model and model in found_better:
            model = outcomes[model].parent
        return model == 0

    def _on_models(self) -> Iterator[str]:
        if self._verdict and self._verdict.regression:
            yield f"Model {self._model} has proved worse than the one that it replaced."
        for last in [outcome for outcome in self._outcomes if not outcome.measures][-1:]:
            if last.failure:
                yield f"Round {last.number} could not train a model. {last.failure}"
        if (drift := drift_of(self._workspace)) and drift.alarm:
            yield f"About {drift.share:.0%} of the newest rows are unlike any before them."

    def _on_labels(self, suspects: pd.DataFrame) -> Iterator[str]:
        for last in self._outcomes[-1:]:
            yield from on_labelers(RoundFolder(self._workspace.root, last.number))
        if ties := len(self._known.ties):
            yield f"Labelers disagree on {counted(ties, 'row')}, which a reviewer has to settle."
        if count := len(likely_wrong(suspects)):
            yield f"{counted(count, 'label')} may be wrong. `deepstate labels audit` lists them."


def likely_wrong(suspects: pd.DataFrame) -> pd.DataFrame:
    return suspects[suspects["score"] >= _LIKELY_WRONG] if len(suspects) else suspects


def _on_rows(findings: Findings) -> Iterator[str]:
    weak = [one for one in findings.classes if 1 - one.recall >= _WEAK and one.missed >= _SEEN]
    if weak:
        names = ", ".join(f'"{one.name}"' for one in weak[:3])
        yield f"The model often misses {names}."
    for group in [group for group in findings.slices if group.figures["confirmed"]][:1]:
        yield f"It is much worse on one kind of row. {group.description}."
    if findings.new_classes:
        yield "Some rows resemble each other and nothing labeled, so a class may be missing."


def _measured(field: Field | None) -> Field | None:
    return field if field and field.error.labels else None


def _changes(first: Field, now: Field) -> tuple[int, int]:
    """Of the random labels that test both models: the first one's errors fixed, and new ones."""
    sample = now.reading.sample
    rows = np.flatnonzero(sample.drawn & (sample.labels >= 0))
    rows = rows[rows < len(first.reading.stored.guesses)]
    labels = np.array(now.reading.classes)[sample.labels[rows]]
    before, after = (
        np.array(one.reading.classes)[one.reading.guesses.classes[rows]] == labels
        for one in (first, now)
    )
    return int((after & ~before).sum()), int((before & ~after).sum())


def _is_lopsided(wins: int, losses: int) -> bool:
    """The sign test."""
    count = wins + losses
    return bool(sum(comb(count, n) for n in range(losses + 1)) / 2**count <= _CHANCE)


def _switched(switch: Switch) -> str:
    why = f": {switch.reason}" if switch.reason else "."
    return f"{switch.by} put model {switch.to} in the place of model {switch.from_}{why}"
