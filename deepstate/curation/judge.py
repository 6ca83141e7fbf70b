"""`judge`: whether a candidate replaces the model, and why."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from deepstate.curation.data import Data
from deepstate.curation.gate.guard import guard, guesses_of, judge_on_test_rows, predictions_of
from deepstate.curation.gate.traffic import Traffic, traffic_of
from deepstate.curation.gate.verdict import Check, Verdict, paired_change
from deepstate.curation.options import LoopSettings
from deepstate.curation.study import Study
from deepstate.errors import some
from deepstate.models.protocol import Model

_FEWEST_LABELS, _FEWEST_ROWS = 30, 20
_CLEAR_LEAD = 0.02
_RULE = "The metric rises on traffic that the new model did not train on"


def judge(
    model: Model,
    candidate: Model,
    data: Data,
    settings: LoopSettings,
    *,
    seed: int,
    study: Study | None = None,
    answered: Collection[str] = (),
    predictions: pd.DataFrame | None = None,
) -> Verdict:
    """With a `study`, on traffic; without, on the test rows alone.

    Args:
        answered: the classes of this round's labels.
        predictions: `predictions_of` the two models as `before` and `after`, if they are at hand.
    """
    if predictions is None:
        predictions = predictions_of(data.split, settings.device, before=model, after=candidate)
    if study is None:
        untested = {*candidate.classes[len(model.classes) :], *answered} - set(predictions["label"])
        return judge_on_test_rows(predictions, settings.gate, sorted(untested))
    traffic = traffic_of(model, candidate, data, study, settings.device)
    verdict = judge_on_traffic(traffic, predictions, settings, seed)
    remarks = _on_the_teacher(candidate, traffic, study, settings)
    return replace(verdict, remarks=[*verdict.remarks, *remarks])


def judge_on_traffic(
    traffic: Traffic, predictions: pd.DataFrame, settings: LoopSettings, seed: int
) -> Verdict:
    gate, labels = settings.gate, int(traffic.is_labeled.sum())
    if predictions.empty and labels < _FEWEST_LABELS:
        reason = (
            f"it has learnt from more labels. It cannot be judged yet: that takes {_FEWEST_LABELS} "
            f"held-out labels, and there are {labels}"
        )
        return Verdict([Check(_RULE, True, reason)])
    change = traffic.change(settings.metric, gate.confidence, seed)
    if (len(traffic.truth) < _FEWEST_ROWS or np.isnan(change.mean)) and not predictions.empty:
        remark = "Too little traffic was left out of training to judge by, so the test rows decide."
        return replace(judge_on_test_rows(predictions, gate, []), remarks=[remark])

    reason = (
        f"on traffic, {settings.metric} changes by {change}, going by {labels:,} held-out labels "
        f"and the teacher's guesses on {len(traffic.truth) - labels:,} more rows"
    )
    if unsure := change.mean > 0 and change.low < gate.min_gain:
        reason += ", which gate.min_gain finds too unsure"
    checks, changes = [Check(_RULE, change.mean > 0 and not unsure, reason)], {"traffic": change}
    remarks = list(_by_class(traffic))
    if not predictions.empty:
        guarded = guard(predictions, gate, change.mean)
        checks, changes = [*checks, *guarded.checks], {**changes, **guarded.changes}
        if guarded.checks[0].passed:
            remarks.append(f"On the test rows, accuracy changes by {changes['clean']}.")
    return Verdict(checks, changes, remarks)


def _by_class(traffic: Traffic) -> Iterator[str]:
    gains, parts = traffic.gains_by_class(), []
    for verb, amounts in (("gains", gains), ("loses", -gains)):
        if names := amounts[amounts >= 0.002].nlargest(3).index.tolist():
            parts.append(f"{verb} most on " + some([f'"{name}"' for name in names]))
    if parts:
        yield f"It {', and '.join(parts)}."


def _on_the_teacher(
    candidate: Model, traffic: Traffic, study: Study, settings: LoopSettings
) -> Iterator[str]:
    """What the user should know of the teacher, going by people's labels alone."""
    right = [
        traffic.truth[np.arange(len(traffic.truth)), s] for s in (traffic.teacher, traffic.after)
    ]
    leads = (right[0] - right[1])[traffic.is_labeled]
    if not settings.teacher.function:
        labels = study.validation.table["label"].to_numpy()
        theirs = np.array(study.classes)[study.checked.argmax(axis=1)] == labels
        ours = guesses_of(candidate, study.validation, settings.device).to_numpy() == labels
        leads = np.concatenate([leads, theirs.astype(int) - ours])
    lead = paired_change(leads, settings.gate.confidence) if len(leads) else None
    if lead and lead.low > 0 and lead.mean >= _CLEAR_LEAD:
        yield (
            f"The teacher alone beats the new model by {lead} on {len(leads):,} held-out labels. "
            "A larger pool, or more train.epochs, may narrow the gap."
        )
