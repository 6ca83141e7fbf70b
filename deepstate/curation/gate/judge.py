"""The gate's rules: better, worse, or not yet known."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.gate.contest import Contest, row_gains
from deepstate.curation.gate.evidence import Evidence
from deepstate.curation.gate.verdict import Change, Check, Judgment, Outcome, paired_change
from deepstate.curation.options import GateOptions, LoopSettings
from deepstate.datasets.rows import Rows
from deepstate.errors import some

Array = NDArray[Any]

# Training has failed if a model is this much worse than the served one on its own labels.
_COLLAPSE = 0.25
# A model is better if it is this likely to gain, and risks a loss of a point no more than this.
_LIKELY, _RISK, _TOLERATED_LOSS = 0.6, 0.2, 0.01
# Guesses have no say where labels alone give this chance of a gain, or this chance of a loss.
_SURE_OF_LABELS, _DOUBT_OF_LABELS = 0.9, 0.8
# A batch cannot speak for its own model where the other labels give this chance of a loss.
_DOUBT_OF_OTHERS = 0.55
# After a batch with so much less care than the earlier ones, only labels can pass its model.
_LAPSE = 0.06
_RULE = "It is better on rows that it did not train on"
_CHANGED = ["id", "digest", "text", "source", "label", "before", "after"]


def judgment(contest: Contest, must_pass: Rows | None = None) -> Judgment:
    evidence, settings = replace(contest.evidence, guesses=contest.guesses()), contest.settings
    outcome, change = weigh(evidence, settings, contest.seed)
    checks = [Check(_RULE, outcome == "better", contest.describe(change))]
    if outcome != "better" and (_is_suspect(evidence) or evidence.is_contradicted):
        reason = "the answers of its batch do not fit the earlier ones"
        checks[0] = replace(checks[0], reason=f"{checks[0].reason}, and {reason}")
    table, changes = contest.table, {"traffic": change}
    test = table[table["source"] == "test"]
    if len(test := test[contest.is_fair(test)]):
        changes["clean"] = paired_change(row_gains(test).to_numpy(), settings.gate.confidence)
        checks += _against_forgetting(contest, *contest.by_class(test), changes["clean"])
    if not all(check.passed for check in checks[1:]) and outcome != "worse":
        # Test rows that are unlike traffic can hold a model back, but not condemn it.
        outcome = "worse" if contest.view.likeness > 0.5 else "undecided"
    if (fit := _change_on_its_labels(contest)).high < -_COLLAPSE:
        reason = f"on the labels that it trained on, accuracy changes by {fit}"
        checks.append(Check("Training has learnt its labels", False, reason))
        outcome = "worse"
    if must_pass is not None:
        rows = contest.answered(must_pass).assign(source="must pass")
        checks.append(_must_pass(rows))
        table = pd.concat([rows, table], ignore_index=True)
        outcome = outcome if checks[-1].passed else "worse"
    is_changed = (table["before"] == table["label"]) != (table["after"] == table["label"])
    return Judgment(
        contest.new.number, outcome, checks, changes, table[is_changed].filter(_CHANGED)
    )


def regression(contest: Contest) -> str | None:
    """What to tell people if the new model, which is in service, has proved the worse."""
    if (change := contest.change_by_labels(random=True)).high >= 0:
        return None
    return (
        f"Model {contest.new.number}, which is in service, has proved worse than model "
        f"{contest.old.number}: {contest.describe(change)}. `deepstate rollback "
        f"{contest.old.number}` goes back."
    )


def weigh(evidence: Evidence, settings: LoopSettings, seed: int) -> tuple[Outcome, Change]:
    """Labels decide where they can. Guesses only settle what labels leave open."""
    gate = settings.gate
    alone = evidence.labels_alone().gains(settings.metric, seed)
    by_labels = Change.of(alone, gate.confidence)
    if by_labels.high < 0:
        return "worse", by_labels
    if _is_better(alone, gate) and np.mean(alone > 0) > _SURE_OF_LABELS:
        change = by_labels
    else:
        helped = evidence.gains(settings.metric, seed)
        change = Change.of(helped, gate.confidence)
        may_help = not _is_suspect(evidence) and np.mean(alone < 0) < _DOUBT_OF_LABELS
        if not (may_help and _is_better(helped, gate)):
            return ("worse" if change.high < 0 and by_labels.mean <= 0 else "undecided"), change
    return _doubting_the_batch(evidence, settings, seed) or ("better", change)


def _doubting_the_batch(
    evidence: Evidence, settings: LoopSettings, seed: int
) -> tuple[Outcome, Change] | None:
    """A model and the labels that judge it may share a mistake, such as two swapped classes."""
    if not np.any(evidence.is_of_batch):
        return None
    apart = evidence.without_batch()
    others = apart.labels_alone().gains(settings.metric, seed)
    are_against = _loses(others) > _DOUBT_OF_OTHERS
    if (
        evidence.is_contradicted
        or (evidence.empties_a_class and np.mean(others > 0) <= _SURE_OF_LABELS)
        or (are_against and _loses(apart.gains(settings.metric, seed)) > 0.5)
    ):
        return "undecided", Change.of(others, settings.gate.confidence)
    return None


def _is_suspect(evidence: Evidence) -> bool:
    return evidence.care < evidence.usual_care - _LAPSE or evidence.empties_a_class


def _loses(gains: Array) -> float:
    return float(np.mean(gains < -_TOLERATED_LOSS))


def _is_better(gains: Array, gate: GateOptions) -> bool:
    is_likely, is_safe = np.mean(gains > 0) >= _LIKELY, _loses(gains) <= _RISK
    return bool(is_likely and is_safe and Change.of(gains, gate.confidence).low >= gate.min_gain)


def _change_on_its_labels(contest: Contest) -> Change:
    """No measure of a model, but it shows failed training where little else could."""
    view = contest.view
    rows = view.labeled.rows.take(view.teacher.freshness(view.teacher.ages) >= 0.5)
    if not len(rows):
        return Change(0, 0, 0)
    table = contest.answered(rows.take(np.arange(0, len(rows), len(rows) // 1000 + 1)))
    return paired_change(row_gains(table).to_numpy(), contest.settings.gate.confidence)


def _against_forgetting(
    contest: Contest, gains: "pd.Series[int]", labels: "pd.Series[str]", overall: Change
) -> Iterator[Check]:
    """The staler the test rows are, or the less like traffic, the more they may fall."""
    gate = contest.settings.gate
    scale = 1 / max(contest.view.likeness, 0.1 * contest.view.teacher.freshness(1))
    # Only a gain that people's labels prove excuses a further fall.
    proven = max(contest.change_by_labels().low, 0)
    limit = min(scale * gate.max_clean_drop + proven, 1)
    yield Check(
        "The test rows do not clearly fall (gate.max_clean_drop)",
        overall.high >= -limit,
        f"accuracy on the test rows changes by {overall}, and may fall by {100 * limit:.1f} points",
    )
    limit = min(scale * gate.max_class_drop + proven, 1)
    # Among many classes some fall by chance, so the level is shared between them (Bonferroni).
    level = 1 - (1 - gate.confidence) / max(labels.nunique(), 1)
    falls = [
        f'class "{name}" changes by {change} on the test rows'
        for name, own in gains.groupby(labels)
        if (change := paired_change(own.to_numpy(), level)).high < -limit
    ]
    yield Check(
        "No class clearly falls on the test rows (gate.max_class_drop)",
        not falls,
        "; ".join(falls) or f"no class clearly falls by more than {100 * limit:.0f} points",
    )


def _must_pass(table: pd.DataFrame) -> Check:
    broken = table[(table["before"] == table["label"]) & (table["after"] != table["label"])]
    reason = f"it breaks {len(broken):,} of the {len(table):,} rows that must pass"
    if len(broken):
        reason += f", on lines {some(broken['line'].tolist())} of their file"
    return Check("It breaks no row that must pass (gate.must_pass)", broken.empty, reason)
