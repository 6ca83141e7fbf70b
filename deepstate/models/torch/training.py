"""Train a copy of a module on a lesson."""

import copy
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepstate._plugins import load_object
from deepstate.errors import DeepStateError, InputError, some
from deepstate.models.checks import class_numbers
from deepstate.models.errors import Diverged, gist
from deepstate.models.generic.outputs import Reading, membership
from deepstate.models.generic.session import Session
from deepstate.models.inputs import Array
from deepstate.models.options import TrainOptions
from deepstate.models.torch.calling import Calling, to_tensors
from deepstate.models.torch.engine import TorchEngine, torch_device
from deepstate.models.torch.growing import add_classes
from deepstate.models.training import History, TrainingSet

log = logging.getLogger(__name__)

_STEPS_A_FIGURE, _FEWEST_STEPS_A_FIGURE = 100, 20


class Trainee:
    """Trains `module` in place on the rows of `session`, with a head for `classes` classes."""

    def __init__(self, module: nn.Module, session: Session, classes: int) -> None:
        assert isinstance(session.engine, TorchEngine)
        self.module = module.to(torch_device(session.engine.device)).eval()
        self.calling: Calling = session.engine.calling
        self.reading, self._session = session.reading, session
        outputs, groups = max(session.outputs, 2), session.reading.groups
        known = max(groups) + 1 if groups else outputs
        if classes > known:
            first = session.longest_first(np.arange(len(session.inputs))[: self.calling.rows or 16])
            sample, added = to_tensors(session.batch(first), module), classes - known
            self.calling = add_classes(module, self.calling, self.reading.form, sample, added)
            form = "logits" if self.calling.head else self.reading.form
            self.reading = Reading(form, groups and (*groups, *range(known, classes)))

    def train(
        self,
        training_set: TrainingSet,
        options: TrainOptions,
        held_out: Session | None,
        disturb: Callable[[Array], Array] | None,
        seed: int,
    ) -> History:
        labels = training_set.targets.argmax(axis=1)
        with _seeded(seed):
            if options.mode == "scratch":
                if lost := [c for n, c in enumerate(training_set.classes) if n not in labels]:
                    raise InputError(
                        f"No labeled row is of class {some(lost)}, so a model trained from scratch "
                        "would not know it. Set train.mode to fine_tune."
                    )
                _start_anew(self.module)
            truth = None
            if held_out is not None and set(training_set.validation.table["label"]) <= {
                *training_set.classes
            }:
                truth = class_numbers(training_set.classes, training_set.validation)
            held = None if held_out is None or truth is None else (held_out, truth)
            if options.function:
                self._train_their_way(options.function, labels, held, seed)
                return History()
            # Validation data has no row of a new class, so it would favour never learning it.
            if held and np.setdiff1d(labels, held[1]).size:
                held = None
            return self._descend(training_set, options, held, disturb, seed)

    def _descend(
        self,
        training_set: TrainingSet,
        options: TrainOptions,
        held: tuple[Session, Array] | None,
        disturb: Callable[[Array], Array] | None,
        seed: int,
    ) -> History:
        weights = [weight for weight in self.module.parameters() if weight.requires_grad]
        if not weights:
            raise InputError("Every weight of the module is frozen. Let some require a gradient.")
        optimizer, history = torch.optim.Adam(weights), History()
        steps = list(training_set.steps(options, seed))
        epoch = max(math.ceil(len(training_set.rows) / len(steps[0][0])), _FEWEST_STEPS_A_FIGURE)
        period, best = epoch if held else _STEPS_A_FIGURE, None
        for start in range(0, len(steps), period):
            self.module.train()
            losses = []
            for rows, rate in steps[start : start + period]:
                optimizer.zero_grad()
                losses.append(self._backward(rows, training_set.targets, disturb))
                for weight in weights:
                    if weight.grad is not None and weight.grad.is_sparse:  # Adam takes none.
                        weight.grad = weight.grad.to_dense()
                if not math.isfinite(losses[-1] + nn.utils.clip_grad_norm_(weights, 1.0).item()):
                    raise Diverged(
                        f"Training diverged in step {start + len(losses)}: the loss is not finite. "
                        "Lower train.learning_rate, or check how the inputs are scaled."
                    )
                optimizer.param_groups[0]["lr"] = rate
                optimizer.step()
            history.loss.append(float(np.mean(losses)))
            log.debug("Training: step %d, loss %.3f", start + len(losses), history.loss[-1])
            if held is not None:
                self._score(history, *held)
            scores = history.validation_brier
            if not scores or scores[-1] <= min(scores):
                history.best_epoch = len(history.loss)
                best = copy.deepcopy(self.module.state_dict()) if scores else None
            if len(history.loss) - history.best_epoch >= options.patience:
                break
        optimizer.zero_grad()
        if best is not None:
            self.module.load_state_dict(best)
        return history

    def _backward(
        self, rows: Array, targets: Array, disturb: Callable[[Array], Array] | None
    ) -> float:
        total = 0.0
        for part in self._parts(self._session, rows):
            batch, first = self._session.batch(part), self._session.inputs.names[0]
            if disturb:
                padded = batch[first] == self._session.inputs.padding_id
                batch[first] = np.where(padded, batch[first], disturb(batch[first]))
            logs = self._log_probabilities(to_tensors(batch, self.module))
            loss = -(logs * torch.from_numpy(targets[part]).to(logs)).sum() / len(rows)
            loss.backward()
            total += loss.item()
        return total

    def _parts(self, session: Session, rows: Array) -> list[Array]:
        return np.array_split(session.longest_first(rows), len(rows) if self.calling.rows else 1)

    def _log_probabilities(self, tensors: dict[str, Tensor]) -> Tensor:
        scores = self.calling(self.module, tensors)
        if self.reading.form == "probabilities":
            both = torch.cat([1 - scores, scores], dim=1) if scores.shape[1] == 1 else scores
            scores = both.clamp_min(1e-30).log()
        elif scores.shape[1] == 1:
            scores = torch.cat([torch.zeros_like(scores), scores], dim=1)
        logs = scores.log_softmax(dim=1)
        if self.reading.groups:
            members = torch.from_numpy(membership(self.reading.groups)).to(logs)
            logs = (logs[:, :, None] + members.log()).logsumexp(dim=1)
        return logs

    def _score(self, history: History, session: Session, truth: Array) -> None:
        self.module.eval()
        found = np.empty((len(truth), 0), np.float32)
        for rows in np.array_split(np.arange(len(truth)), math.ceil(len(truth) / 512)):
            for part in self._parts(session, rows):
                with torch.no_grad():
                    logs = self._log_probabilities(to_tensors(session.batch(part), self.module))
                found = found if found.size else np.empty((len(truth), logs.shape[1]), np.float32)
                found[part] = logs.exp().cpu().numpy()
        history.validation_accuracy.append(float(np.mean(found.argmax(axis=1) == truth)))
        found[np.arange(len(truth)), truth] -= 1
        history.validation_brier.append(float(np.square(found).sum(axis=1).mean()))

    def _train_their_way(
        self, reference: str, labels: Array, held: tuple[Session, Array] | None, seed: int
    ) -> None:
        def given(session: Session, numbers: Array) -> tuple[Any, Tensor]:
            tensors = list(to_tensors(session.batch(np.arange(len(numbers))), self.module).values())
            inputs = tensors[0] if len(tensors) == 1 else tuple(tensors)
            return inputs, torch.tensor(numbers, dtype=torch.int64, device=tensors[0].device)

        function = load_object(reference)
        try:
            returned = function(
                self.module.train(), *given(self._session, labels), held and given(*held), seed
            )
            if isinstance(returned, nn.Module):
                self.module.load_state_dict(returned.state_dict())
        except DeepStateError:
            raise
        except Exception as error:
            raise InputError(
                f"train.function ({reference}) failed: {gist(error)}. It is called as f(model, "
                "inputs, labels, validation, seed), with tensors that have their rows first."
            ) from error
        if not all(weight.isfinite().all() for weight in self.module.parameters()):
            raise Diverged(f"train.function ({reference}) diverged: it left NaN in the weights.")


def _start_anew(module: nn.Module) -> None:
    """New weights for every layer that knows how to draw them, but for those that are frozen."""
    frozen = [(w, w.detach().clone()) for w in module.parameters() if not w.requires_grad]
    for part in module.modules():
        getattr(part, "reset_parameters", lambda: None)()
    for weight, value in frozen:
        weight.copy_(value)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(range(torch.cuda.device_count())), torch.enable_grad():
        torch.manual_seed(seed)
        yield
