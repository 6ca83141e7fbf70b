"""What everything outside this package sees of a model. No method changes one."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate._plugins import load_object
from deepstate.datasets.rows import Rows
from deepstate.datasets.task import Task, task_of
from deepstate.errors import DeepStateError, InputError, some
from deepstate.models.backend import Backend, Expectations
from deepstate.models.checks import class_numbers
from deepstate.models.confidence import MultiLabelHead
from deepstate.models.cuts import USUAL_CUT, fit_cuts
from deepstate.models.encoders import Encoder, new_words, unknown_words, word_dropout
from deepstate.models.errors import Diverged, gist
from deepstate.models.inputs import Array, Inputs, refuse_non_finite
from deepstate.models.options import TrainOptions
from deepstate.models.records import ModelRecord, write_recipe
from deepstate.models.training import History, Labeled, Plan, TrainingSet, train
from deepstate.selection.traces import Traces


@dataclass(frozen=True)
class Model:
    """A network, its preprocessing, and its class names in the output's order."""

    backend: Backend
    encoder: Encoder
    classes: list[str]

    @property
    def expectations(self) -> Expectations:
        return self.backend.expectations

    @property
    def multi_label(self) -> MultiLabelHead | None:
        """It lies in the recipe, and so goes wherever the model does."""
        return self.encoder.recipe.get("multi_label")

    @property
    def task(self) -> Task:
        return task_of(self.multi_label["separator"] if self.multi_label else None)

    def with_recipe(self, **settings: Any) -> "Model":
        return replace(self, encoder=Encoder(self.encoder.recipe | settings))

    def for_task(self, task: Task) -> "Model":
        """An export keeps its cuts. Any other model starts with the usual one."""
        if task.separator is None:
            return self
        cuts = self.multi_label["cuts"] if self.multi_label else [USUAL_CUT] * len(self.classes)
        head = MultiLabelHead(separator=task.separator, cuts=cuts)
        return replace(self, backend=self.backend.as_multi_label()).with_recipe(multi_label=head)

    def with_cuts(self, cuts: Iterable[float]) -> "Model":
        head = self.encoder.recipe["multi_label"] | {"cuts": [round(float(x), 4) for x in cuts]}
        return self.with_recipe(multi_label=head)

    def calibrated(self, rows: Rows, *, device: str = "auto") -> "Model":
        """With cuts that suit these labeled rows, if it has any cuts."""
        if not self.multi_label or not len(rows):
            return self
        marks = self.task.marks(rows.table["label"], self.classes).astype(float)
        return self.with_cuts(fit_cuts(self.predict(rows, device=device), marks))

    def encode(self, rows: Rows) -> Inputs:
        recipe, inputs = self.encoder.recipe, self.backend.prepare(self.encoder(rows))
        inputs = replace(inputs, padding_id=recipe.get("padding_id", inputs.padding_id))
        # The padding is ours, so the network is told of it even where it could run without.
        padded = recipe["kind"] in ("text", "series")
        return self.backend.with_derived(inputs) if padded else inputs

    def predict(self, rows: Rows, *, device: str = "auto") -> NDArray[np.float32]:
        """(rows, classes) probabilities."""
        if not len(rows):
            return np.zeros((0, len(self.classes)), np.float32)
        probabilities = self.backend.predict(self.encode(rows), device=device)
        # A single output would read as a sigmoid, so a lone class may have a rival that never wins.
        return probabilities[:, :1] if len(self.classes) == 1 else probabilities

    def trace(self, rows: Rows, *, device: str = "auto") -> Traces:
        """Each step's prediction. Raises `UntraceableError` if the model has no steps."""
        return self.backend.trace(self.encode(rows), device=device)

    def single_step_traces(self, rows: Rows, *, device: str = "auto") -> Traces:
        """What stands in for `trace` when that raises `UntraceableError`."""
        return self.backend.single_step_traces(self.encode(rows), device=device)

    def hidden_states(
        self, rows: Rows, *, device: str = "auto"
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
        """Batch by batch, states (rows, steps, units) with real steps first, and lengths."""
        return self.backend.hidden_states(self.encode(rows), device=device)

    def unknown_words(self, rows: Rows) -> float | None:
        """The share of these rows' words that the model lacks; None if that cannot be told."""
        if self.encoder.recipe["kind"] == "strings" and len(rows):
            return self.backend.unknown_words(self.encode(rows))
        return unknown_words(self.encoder, rows)

    def trained(
        self, training_set: TrainingSet, options: TrainOptions, *, seed: int, device: str = "auto"
    ) -> tuple["Model", History]:
        """A new model with `training_set.classes`.

        Raises:
            Diverged: if the loss is not finite.
            NotTrainableError: if this model cannot be trained, or cannot take a new class.
        """
        encoder, word_vectors = self._with_new_words(training_set)
        model = Model(self.backend, encoder, list(training_set.classes))
        if self.multi_label:
            model = model.with_cuts([USUAL_CUT] * len(model.classes))
        inputs = model.encode(training_set.rows)
        refuse_non_finite(inputs)
        plan = Plan(
            inputs,
            training_set.targets,
            training_set.steps(options, seed, encoder.recipe.get("frame", 1)),
            seed,
            self.backend.resolve_device(device),
            word_dropout(encoder, inputs.arrays[0], seed),
            training_set.vectors,
            self.multi_label is not None,
        )
        scratch, taught = options.mode == "scratch", _classes_in(plan.labels)
        if scratch and (lost := [c for n, c in enumerate(model.classes) if n not in taught]):
            raise InputError(
                f"No labeled row is of class {some(lost)}, so a model trained from scratch would "
                "not know it. Set train.mode to fine_tune."
            )
        backend = self.backend.copy_to_train(plan, word_vectors, scratch=scratch)
        model = replace(model, backend=backend)
        validation = model._labeled(training_set.validation)
        if options.function:
            _train_their_way(backend, options.function, plan, validation)
            return model, History()
        # Validation data with no row of a class would favour never learning it.
        if validation is not None and not taught <= _classes_in(validation.labels):
            validation = None
        with backend.trainer(plan) as trainer:
            return model, train(trainer, plan, validation, options.patience)

    def renamed(self, names: Mapping[str, str]) -> "Model":
        """Classes that come to share a name are merged, at the place of the first."""
        renamed = [names.get(name, name) for name in self.classes]
        classes, backend = list(dict.fromkeys(renamed)), self.backend
        if len(classes) < len(renamed):
            backend = backend.merged([classes.index(name) for name in renamed])
        model = Model(backend, self.encoder, classes)
        if head := self.multi_label:
            cuts = np.array(head["cuts"])
            return model.with_cuts(cuts[np.equal(renamed, name)].min() for name in classes)
        return model

    def save(self, folder: Path) -> None:
        """Write what `opening.load_classifier` reads. The same weights give the same bytes."""
        backend = self.backend
        record = ModelRecord(
            classes=self.classes,
            framework=backend.framework,
            groups=backend.groups,
            function=backend.function,
            custom_objects=backend.custom_objects,
            trust=backend.trust,
        )
        write_recipe(folder, self.encoder.recipe)
        backend.save(folder, record).write(folder)

    def _labeled(self, rows: Rows) -> Labeled | None:
        """Those of these rows whose class the model has."""
        if self.multi_label and len(rows):
            return Labeled(self.encode(rows), self.task.marks(rows.table["label"], self.classes))
        rows = rows.take(rows.table["label"].isin(self.classes)) if len(rows) else rows
        return Labeled(self.encode(rows), class_numbers(self.classes, rows)) if len(rows) else None

    def _with_new_words(self, training_set: TrainingSet) -> tuple[Encoder, Array | None]:
        """The preprocessing with the rows' new words, and their vectors behind the known ones."""
        recipe, pretrained = self.encoder.recipe, training_set.pretrained
        # Subwords from an encoder are frozen, so only that encoder can add to them.
        source = recipe.get("encoder")
        pretrained = pretrained if pretrained and pretrained.name == source else None
        known = self.backend.word_vectors(frozen=pretrained is not None)
        if recipe["kind"] != "text" or known is None:
            return self.encoder, None
        room = max(training_set.max_vocabulary - len(known), 0)
        if not (words := new_words(self.encoder, training_set.rows, pretrained)[:room]):
            return self.encoder, None
        if pretrained:
            added = pretrained.more(words, recipe["ids"], known)
        else:
            start = known.mean(axis=0) if recipe["unknown"] is None else known[recipe["unknown"]]
            added = np.tile(start, (len(words), 1))
        ids = recipe["ids"] | {word: n for n, word in enumerate(words, len(known))}
        return Encoder(recipe | {"ids": ids}), np.vstack([known, added])


def rows_at_once(classes: Sized, most: int = 20_000) -> int:
    """So many rows' probabilities take at most 20 MB."""
    return min(most, 5_000_000 // max(len(classes), 1))


def _classes_in(labels: Array) -> set[int]:
    """The numbers of the classes that occur in labels as `Labeled` has them."""
    return set((labels if labels.ndim == 1 else labels.nonzero()[1]).tolist())


def _train_their_way(backend: Backend, reference: str, plan: Plan, held: Labeled | None) -> None:
    function = load_object(reference)
    try:
        backend.train_by(function, plan, held)
    except Diverged:
        raise Diverged(f"train.function ({reference}) left NaN in the weights.") from None
    except DeepStateError:
        raise
    except Exception as error:
        raise InputError(
            f"train.function ({reference}) failed: {gist(error)}. It is called as f(model, "
            "inputs, labels, validation, seed), with rows first and labels as class numbers."
        ) from error
