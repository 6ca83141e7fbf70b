"""A round in which a row has any number of classes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from deepstate.curation.data import Data, Trained
from deepstate.curation.measure import logit
from deepstate.curation.multi_label.gate import MultiLabelContest
from deepstate.curation.multi_label.view import MultiLabelView, view_of
from deepstate.curation.options import LoopSettings
from deepstate.curation.round import Round
from deepstate.curation.training import row_weights, rows_to_train, training_set
from deepstate.models.cuts import fit_cuts, half_of_f1
from deepstate.models.model import Model
from deepstate.models.training import History, TrainingSet
from deepstate.selection.request import Advice

Array = NDArray[Any]

# From this chance on, a guess gives a class.
CUT = 0.42
# The price of an answer, for a class whose recall is the metric.
_PRICE_OF_RECALL = 0.15
_ROWS_FOR_CUTS = 5000


class MultiLabelRound(Round):
    @cached_property
    def view(self) -> MultiLabelView:
        return view_of(self.served, self.data, self.settings)

    def training_set(self) -> TrainingSet:
        data, view, task = self.data, self.view, self.data.multi_label
        rows = rows_to_train(data, view, self.settings, np.random.default_rng(self.seed))
        table, guessed = rows.table, rows.table["label"].isna().to_numpy()
        targets = task.marks(table["label"].fillna(task.label_of([])), view.classes).astype(float)
        is_traffic = table["role"].str.startswith("pool").to_numpy(bool)
        unknown = data.is_unknown(table["origin"], is_traffic, view.classes) & (targets == 0)
        if unknown.any():
            targets[unknown] = self._on_labeled(table["origin"], is_traffic)[unknown]
        if guessed.any():
            targets[guessed] = view.probabilities[
                np.searchsorted(view.numbers, table["number"][guessed])
            ]
        guesses = pd.Series(task.labels_from(targets >= CUT, view.classes), dtype="str")
        rows = rows.assign(guess=guesses.where(guessed))
        by_class = (1 + targets @ np.sqrt(view.class_weights)) / (1 + targets.sum(axis=1))
        weights = row_weights(rows, view, data) * by_class
        return training_set(rows, view.classes, targets, weights, data, self.settings)

    def learn(self, training_set: TrainingSet) -> tuple[Trained, History]:
        """The cuts are fitted to the validation rows or, where it learns from guesses, to those."""
        learnt, history = super().learn(training_set)
        model, rows, metric = learnt.model, training_set.validation, self.settings.metric
        if len(rows):
            targets = self.data.task.marks(rows.table["label"], model.classes).astype(float)
        else:
            lots = np.random.default_rng(self.seed).permutation(len(training_set.rows))
            rows = training_set.rows.take(lots[:_ROWS_FOR_CUTS])
            targets = training_set.targets[lots[:_ROWS_FOR_CUTS]].astype(float)
        chances = model.predict(rows, device=self.settings.device)
        prices = half_of_f1(chances, targets, axis=0 if metric.name == "macro_f1" else None)
        if metric.name == "exact_match":
            prices = np.array(0.5)
        prices = np.where(np.isin(model.classes, metric.classes), _PRICE_OF_RECALL, prices)
        return replace(learnt, model=model.with_cuts(fit_cuts(chances, targets, prices))), history

    def _on_labeled(self, ids: "pd.Series[str]", is_traffic: Array) -> Array:
        """The teacher's chances for labeled rows; for one that it has not seen, their mean."""
        seen, chances = self.view.labeled.rows.table, self.view.by_class.out_of_fold()
        places = {key: n for n, key in enumerate(zip(seen["traffic"], seen["id"], strict=True))}
        rows = [places.get(key, -1) for key in zip(is_traffic, ids, strict=True)]
        return np.asarray(np.vstack([chances, chances.mean(axis=0)])[rows])

    def _teacher_on_known(self) -> tuple[Array, Array]:
        teacher = self.view.by_class
        checked = teacher.probabilities(self.view.validation.features, traffic=False)
        return teacher.out_of_fold()[teacher.process.traffic], checked

    def _support(self, chances: Array, labels: list[str], guesses: Array) -> Array:
        given = self.data.task.marks(np.array(labels, object)[guesses], self.view.classes)
        return np.asarray(np.where(given, chances, 1 - chances).prod(axis=1))

    def _contest(self, old: Trained, new: Trained) -> MultiLabelContest:
        return MultiLabelContest(old, new, self.view, self.data, self.settings, self.seed)

    def _doubts(self, chances: Array) -> Array:
        return np.asarray(1 - np.maximum(chances, 1 - chances).prod(axis=1))

    @property
    def _has_advice(self) -> bool:
        """A model's own doubt of each class would serve, but the teacher's is at hand anyway."""
        return True

    def _advice(self, live: Array) -> Advice:
        """A row is worth the more, the more of its classes lie near the cut."""
        advice = super()._advice(live)
        chances = expit(logit(advice.probabilities) - logit(np.array(CUT)))
        return replace(advice, doubts=np.minimum(chances, 1 - chances))

    def _on_the_teacher(self, candidate: Model) -> Iterator[str]:
        return iter(())


def round_of(number: int, served: Trained, data: Data, settings: LoopSettings) -> Round:
    """The round that suits the data's task."""
    return (MultiLabelRound if data.task.separator else Round)(number, served, data, settings)
