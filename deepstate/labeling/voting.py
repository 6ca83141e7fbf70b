"""The rules of voting on one row, and how far labelers agree."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from deepstate.datasets.task import ONE_CLASS, Task
from deepstate.labeling.entries import Answer

State = Literal["labeled", "pending", "tied", "skipped", "cannot_tell"]


class Outcome(NamedTuple):
    """A tied row has a label only if a second opinion made the tie."""

    state: State
    label: str | None = None


class Vote(NamedTuple):
    row: str
    labeler: str
    label: str


def standing_after(standing: list[Answer], answer: Answer) -> list[Answer]:
    """A review leaves its author's vote in place, for agreement. A vote replaces both."""
    kept = [a for a in standing if a.labeler != answer.labeler or (answer.review and not a.review)]
    return kept if answer.verdict == "undo" else [*kept, answer]


def deciding_review(standing: Sequence[Answer]) -> Answer | None:
    """The review that overrides the votes and all earlier reviews, if there is one."""
    return next((a for a in reversed(standing) if a.review and a.verdict != "skip"), None)


def decide(standing: Sequence[Answer], needed: int, task: Task = ONE_CLASS) -> Outcome:
    """What the answers to a row amount to. They come oldest first."""
    # The common case needs no tally.
    if needed == 1 and len(standing) == 1 and standing[0].verdict == "label":
        return Outcome("labeled", standing[0].label)
    if review := deciding_review(standing):
        return Outcome("labeled" if review.verdict == "label" else "cannot_tell", review.label)
    votes = [answer for answer in standing if not answer.review]
    labels = [str(answer.label) for answer in votes if answer.verdict == "label"]
    unsure = sum(answer.verdict == "cannot_tell" for answer in votes)
    if len(labels) + unsure < needed:
        return Outcome("skipped" if len(votes) >= needed else "pending")
    if (label := task.majority(labels, max(len(labels), needed))) is not None:
        return Outcome("labeled", label)
    return Outcome("cannot_tell" if unsure > len(labels) else "tied")


def decide_keeping_label(
    standing: Sequence[Answer], needed: int, task: Task = ONE_CLASS
) -> Outcome:
    """As `decide`, but a tie leaves the row the label that it had before."""
    outcome = decide(standing, needed, task)
    if outcome.state == "tied":
        for count in reversed(range(len(standing))):
            if (label := decide(standing[:count], needed, task).label) is not None:
                return Outcome("tied", label)
    return outcome


class Agreement(NamedTuple):
    """Over the `rows` that two or more people labeled.

    `observed` is the chance that two people gave a row the same label. `alpha` is Krippendorff's
    alpha for nominal data: 1 is perfect, 0 is chance, and None means that only one class was
    used. `by_labeler` is, for each person, the share of the others' labels that match theirs.
    """

    rows: int
    observed: float
    alpha: float | None
    by_labeler: dict[str, float]


def measure_agreement(votes: Iterable[Vote]) -> Agreement | None:
    """None if no row has two votes."""
    rows: dict[str, dict[str, str]] = {}
    for row, labeler, label in votes:
        rows.setdefault(row, {})[labeler] = label
    count = 0
    totals: Counter[str] = Counter()
    given: Counter[str] = Counter()
    matched: dict[str, float] = {}
    for labels in rows.values():
        if len(labels) < 2:
            continue
        count += 1
        tally = Counter(labels.values())
        totals.update(tally)
        for labeler, label in labels.items():
            given[labeler] += 1
            matched[labeler] = matched.get(labeler, 0) + (tally[label] - 1) / (len(labels) - 1)
    if not count:
        return None
    total = totals.total()
    observed = sum(matched.values()) / total
    chance = sum(n * (n - 1) for n in totals.values()) / (total * (total - 1))
    alpha = None if len(totals) == 1 else (observed - chance) / (1 - chance)
    return Agreement(count, observed, alpha, {n: matched[n] / given[n] for n in sorted(given)})
