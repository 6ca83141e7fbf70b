"""How often each person is right, from one answer a row as well as from overlap.

This is Dawid and Skene's model (1979), with one more voter: a teacher that did not learn from the
answer in question (Khetan et al. 2018). A person has an accuracy, and now and then a round in which
it is another. What people answer when they are wrong is learnt from all of them together.

The teacher may be as much at fault as the people, above all on picked rows, which are hard. So the
result is an average over several levels of trust in it, each weighed by how well it explains
everybody's answers.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from deepstate.curation.people import CAREFUL, Confusion, Labeler

Array = NDArray[Any]

_ACCURACIES = np.linspace(0, 1, 51)
# Before any answer, a person is as likely to be all but perfect as anything else.
_SLAB = _ACCURACIES**4 + 0.03
_PRIOR = (_SLAB / _SLAB.sum() + (_ACCURACIES == 1)) / 2
_ODD_ROUND = 0.03
# What the priors are worth: in people for the accuracies, and in mistakes for the confusions.
_PRIOR_PEOPLE, _PRIOR_MISTAKES = 3, 4
# Factors on the teacher's logits, and shares of rows on which it knows nothing.
_FACTORS, _BLIND_SHARES = (0.35, 0.5, 0.7, 1.0, 1.3), (0.01, 0.05, 0.15, 0.3)
_PASSES = 6
_CLEAR_GAP, _SURE = 0.1, 0.95


@dataclass(frozen=True)
class Reliability:
    """`answers` has these columns beside its own.

    accuracy: that of its labeler in that round.
    trust: the chance that it is right, given the row and its other answers too.
    doubt: the chance that the row is not of the class that is likeliest for it.
    """

    people: list[Labeler]
    answers: pd.DataFrame

    def settled(self, table: pd.DataFrame) -> "pd.Series[str]":
        """For each `id` of a table, its `label`, unless another answer is likelier."""
        best = self.answers.sort_values("trust", ascending=False, kind="stable")
        labels = best.drop_duplicates("id").set_index("id")["label"]
        likeliest = table["id"].map(labels.to_dict().get).fillna(table["label"]).astype("str")
        is_likelier = self.trust(table.assign(label=likeliest)) > self.trust(table)
        return likeliest.where(is_likelier, table["label"])

    def trust(self, table: pd.DataFrame, column: str = "trust") -> NDArray[np.float64]:
        """For each `id` and `label` of a table, the best that speaks for it; 1 if none answered."""
        best = self.answers.groupby(["id", "label"])[column].max()
        found = best.reindex(pd.MultiIndex.from_frame(table[["id", "label"]].astype(object)))
        return np.asarray(found.astype(float).fillna(1))


class _Fit(NamedTuple):
    """Distributions: of each person's and round's accuracy, and of each answer's true class."""

    evidence: float
    people: Array
    rounds: Array
    truth: Array


def weigh_answers(
    answers: pd.DataFrame, logits: Array, classes: list[str], likeness: float
) -> Reliability:
    """Args:
    answers: has an `id`, `labeler`, `label` and `round` for each.
    logits: (answers, classes), the teacher's for the row, had it not seen the row's label.
    likeness: from 0 to 1, how far traffic is like the rows on which those were calibrated.
    """
    if answers.empty:
        return Reliability([], answers.assign(accuracy=1.0, trust=1.0, doubt=0.0))
    votes = _Votes(answers, classes)
    fits, weights = [], []
    for factor, blind in product(_FACTORS, _BLIND_SHARES):
        chances = (1 - blind) * softmax(factor * logits, axis=1) + blind * votes.shares
        fits.append(votes.fit(chances))
        doubt = np.log(factor) ** 2 / (0.6 - 0.4 * likeness) ** 2 / 2 + 15 * likeness * blind
        weights.append(fits[-1].evidence - doubt)
    shares = softmax(weights)

    def mean(values: Any) -> Array:
        return np.asarray(sum(share * value for share, value in zip(shares, values, strict=True)))

    spread, truth = mean(fit.people for fit in fits), mean(fit.truth for fit in fits)
    is_worse = mean(votes.chance_of_being_worse(fit.people) for fit in fits) >= _SURE
    low, high = (_ACCURACIES[(spread.cumsum(axis=1) < tail).sum(axis=1)] for tail in (0.025, 0.975))
    people = [
        Labeler(
            labeler=name,
            answers=int(votes.counts[n]),
            accuracy=round(float(spread[n] @ _ACCURACIES), 3),
            low=round(float(low[n]), 3),
            high=round(float(high[n]), 3),
            is_worse=bool(is_worse[n]),
            confusions=_confusions(
                truth[votes.person == n], votes.given[votes.person == n], classes
            ),
        )
        for n, name in enumerate(votes.names)
    ]
    accuracy = (mean(fit.rounds for fit in fits) @ _ACCURACIES)[votes.round]
    # A careful person's surprising answers are the most telling ones, so they count in full.
    is_disputed = answers.groupby("id")["label"].transform("nunique").to_numpy() > 1
    is_doubted = is_disputed | (accuracy < CAREFUL)
    trust = np.where(is_doubted, truth[np.arange(len(truth)), votes.given], 1)
    doubt = is_doubted * (1 - truth.max(axis=1))
    return Reliability(people, answers.assign(accuracy=accuracy, trust=trust, doubt=doubt))


class _Votes:
    """The answers as numbers. A round here is one person's part of a round."""

    def __init__(self, answers: pd.DataFrame, classes: list[str]) -> None:
        self.row = pd.factorize(answers["id"])[0]
        self.given = pd.Index(classes).get_indexer(pd.Index(answers["label"]))
        self.answer = pd.factorize(self.given)[0]
        self.person, self.names = pd.factorize(answers["labeler"], sort=True)
        self.round = answers.groupby(["labeler", "round"]).ngroup().to_numpy()
        self.person_of_round = self.person[np.unique(self.round, return_index=True)[1]]
        self.counts = np.bincount(self.person)
        self.said = np.equal.outer(self.given, range(len(classes))).astype(np.float32)
        self.shares = (self.said.mean(axis=0) + 1 / len(classes)) / 2

    def fit(self, chances: Array) -> _Fit:
        """By expectation maximization, in which no answer is evidence for itself."""
        accuracy, wrong = np.full(len(self.given), 0.9), np.zeros_like(chances)
        people = np.tile(_PRIOR, (len(self.names), 1))
        for _ in range(_PASSES):
            mistakes = self._mistakes(wrong)
            likelihood = accuracy[:, None] * self.said + (1 - accuracy[:, None]) * mistakes
            own = np.log(likelihood + 1e-6)
            joint = np.log(chances) + _sums(own, self.row)[self.row]
            truth, without = softmax(joint, axis=1), softmax(joint - own, axis=1)
            wrong = truth * (1 - self.said)
            hit, miss = (without * self.said).sum(axis=1), (without * mistakes).sum(axis=1)
            by_answer = np.outer(hit, _ACCURACIES) + np.outer(miss, 1 - _ACCURACIES)
            evidence, people, rounds = self._accuracies(np.log(by_answer + 1e-12), people)
            accuracy = (rounds @ _ACCURACIES)[self.round]
        return _Fit(evidence, people, rounds, truth.astype(np.float16))

    def _mistakes(self, wrong: Array) -> Array:
        """(answers, classes): the chance that a wrong answer to each class is this answer.

        `wrong` has the chance, for each answer and class, that it is a wrong answer to that class.
        """
        alike = _sums(wrong, self.answer)[self.answer] - wrong
        usual = self.shares[self.given, None] / (1 - self.shares + 1e-9)
        total = wrong.sum(axis=0) - wrong + _PRIOR_MISTAKES
        return np.asarray((alike + _PRIOR_MISTAKES * usual) / total * (1 - self.said))

    def _accuracies(self, by_answer: Array, people: Array) -> tuple[float, Array, Array]:
        """From each answer's log-likelihood under each accuracy. `people` is the last estimate."""
        by_round = _sums(by_answer, self.round)
        odd = by_round + np.log(_ODD_ROUND / len(_ACCURACIES))
        usual = by_round + np.log(1 - _ODD_ROUND)
        either = np.logaddexp(usual, logsumexp(odd, axis=1, keepdims=True))
        # What the others are like is the prior for each person.
        prior = _PRIOR_PEOPLE * _PRIOR + people.sum(axis=0) - people
        prior = np.log(prior / prior.sum(axis=1, keepdims=True))
        joint = prior + _sums(either, self.person_of_round)
        as_usual = softmax(joint, axis=1)[self.person_of_round] * np.exp(usual - either)
        rounds = as_usual + (1 - as_usual.sum(axis=1, keepdims=True)) * softmax(odd, axis=1)
        # A person's own figure is over all their answers, those of odd rounds too.
        people = softmax(prior + _sums(by_round, self.person_of_round), axis=1)
        return float(logsumexp(joint, axis=1).sum()), people, rounds

    def chance_of_being_worse(self, people: Array) -> Array:
        right = self.counts * (people @ _ACCURACIES)
        others = (right.sum() - right) / np.maximum(self.counts.sum() - self.counts, 1)
        return np.asarray((people * (others[:, None] - _CLEAR_GAP > _ACCURACIES)).sum(axis=1))


def _sums(values: Array, groups: Array) -> Array:
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return sums


def _confusions(truth: Array, given: Array, classes: list[str]) -> list[Confusion]:
    """One person's three commonest mistakes, of those made at least twice."""
    answers, places = np.unique(given, return_inverse=True)
    counts = _sums(truth, places)
    counts[np.arange(len(answers)), answers] = 0
    commonest = np.unravel_index(np.argsort(-counts, axis=None)[:3], counts.shape)
    return [
        Confusion(classes[true], classes[answers[answer]], round(counts[answer, true]))
        for answer, true in zip(*commonest, strict=True)
        if counts[answer, true] >= 1.5
    ]
