"""The steps of training, taken by PyTorch."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepstate.models.batches import Index
from deepstate.models.devices import switched
from deepstate.models.errors import Diverged, NotTrainableError
from deepstate.models.generic.outputs import membership
from deepstate.models.generic.tracer import EngineTracer
from deepstate.models.inputs import Array, Inputs
from deepstate.models.torch.calling import to_tensors
from deepstate.models.torch.engine import torch_device
from deepstate.models.torch.growing import calling_of
from deepstate.models.training import Labeled, Plan

Tracers = Callable[[Inputs], EngineTracer]


@contextmanager
def training(module: nn.Module, plan: Plan, tracer_for: Tracers) -> Iterator["TorchTrainer"]:
    repeatable = nullcontext() if plan.device == "cpu" else switched("repeatable", _deterministic)
    with _seeded(plan.seed), repeatable:
        yield TorchTrainer(module.to(torch_device(plan.device)), plan, tracer_for)
    module.zero_grad()
    module.cpu().eval()


class TorchTrainer:
    """A `Trainer`. A tracer knows how the module takes a set of rows."""

    def __init__(self, module: nn.Module, plan: Plan, tracer_for: Tracers) -> None:
        self._module, self._plan, self._tracer_for = module, plan, tracer_for
        self._tracer = tracer_for(plan.inputs)
        self._calling, self._activation = calling_of(self._tracer), self._tracer.activation
        self._learning = [weight for weight in module.parameters() if weight.requires_grad]
        if not self._learning:
            raise NotTrainableError("Every weight of the module is frozen. Let some learn.")
        self._adam = torch.optim.Adam(self._learning)

    def step(self, rows: Index, rate: float) -> float:
        self._module.train()
        self._adam.zero_grad()
        total, inputs = 0.0, self._tracer.inputs
        parts = len(rows) if self._calling.rows else 1
        for part in np.array_split(self._tracer.longest_first(rows), parts):
            batch = dict(zip(inputs.names, self._plan.noisy(inputs.batch(part)), strict=True))
            scores = self._calling(self._module, to_tensors(batch, self._module))
            targets = torch.from_numpy(self._plan.wanted(part)).to(scores)
            loss = self._summed_loss(scores, targets) / len(rows)
            loss.backward()
            total += loss.item()
        for weight in self._learning:
            if weight.grad is not None and weight.grad.is_sparse:  # Adam takes none.
                weight.grad = weight.grad.to_dense()
        if not nn.utils.clip_grad_norm_(self._learning, 1.0).isfinite():
            return math.nan
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        return total

    def predict(self, inputs: Inputs) -> Array:
        method = self._tracer_for(inputs).on_framework("probabilities")
        return method.on(np.arange(len(inputs)))["probabilities"]

    def get_weights(self) -> list[Array]:
        return [x.detach().float().cpu().numpy().copy() for x in self._state()]

    def set_weights(self, weights: list[Array]) -> None:
        for tensor, values in zip(self._state(), weights, strict=True):
            tensor.data.copy_(torch.from_numpy(values))

    def hand_to(self, function: Callable[..., Any], held: Labeled | None) -> None:
        def given(tracer: EngineTracer, labels: Array) -> tuple[Any, Tensor]:
            tensors = list(to_tensors(tracer.batch(np.arange(len(labels))), self._module).values())
            inputs = tensors[0] if len(tensors) == 1 else tuple(tensors)
            return inputs, torch.tensor(labels, dtype=torch.int64, device=tensors[0].device)

        validation = None if held is None else given(self._tracer_for(held.inputs), held.labels)
        inputs, labels = given(self._tracer, self._plan.labels)
        returned = function(self._module.train(), inputs, labels, validation, self._plan.seed)
        if isinstance(returned, nn.Module):
            self._module.load_state_dict(returned.state_dict())
        if not all(weight.isfinite().all() for weight in self._module.parameters()):
            raise Diverged

    def _state(self) -> list[Tensor]:
        """What training changes. Other buffers may hold infinity on purpose, as masks do."""
        running = [x for name, x in self._module.named_buffers() if "running_" in name]
        return [*self._learning, *running]

    def _summed_loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        if not self._plan.multi_label:
            return -(self._log_probabilities(scores) * targets).sum()
        logits = scores.logit(1e-7) if self._activation.form == "probabilities" else scores
        return nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")

    def _log_probabilities(self, scores: Tensor) -> Tensor:
        if self._activation.form == "probabilities":
            both = torch.cat([1 - scores, scores], dim=1) if scores.shape[1] == 1 else scores
            scores = both.clamp_min(1e-30).log()
        elif scores.shape[1] == 1:
            scores = torch.cat([torch.zeros_like(scores), scores], dim=1)
        logs = scores.log_softmax(dim=1)
        if self._activation.groups:
            members = torch.from_numpy(membership(self._activation.groups)).to(logs)
            logs = (logs[:, :, None] + members.log()).logsumexp(dim=1)
        return logs


def reinitialize(module: nn.Module, seed: int) -> None:
    """New weights for every layer that knows how to draw them, but for those that are frozen."""
    frozen = [(w, w.detach().clone()) for w in module.parameters() if not w.requires_grad]
    with _seeded(seed):
        for part in module.modules():
            getattr(part, "reset_parameters", lambda: None)()
    for weight, value in frozen:
        weight.copy_(value)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(range(torch.cuda.device_count())), torch.enable_grad():
        torch.manual_seed(seed)
        yield


def _deterministic() -> Callable[[], None]:
    """For `switched`. On a GPU, a seed gives the same weights only if PyTorch is asked to."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    return lambda: torch.use_deterministic_algorithms(before, warn_only=warned)
