"""A PyTorch module as a `Backend`."""

import io
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from deepstate._files import atomic
from deepstate.errors import InputError
from deepstate.models import devices
from deepstate.models.backend import Expectations
from deepstate.models.generic.backend import EngineBackend
from deepstate.models.generic.engine import Batch
from deepstate.models.generic.padding import role_of, with_derived
from deepstate.models.generic.tracer import EngineTracer
from deepstate.models.inputs import Array, Inputs
from deepstate.models.records import ModelRecord
from deepstate.models.torch.calling import BATCH_SIZE, Head, arguments, is_state, private_copy
from deepstate.models.torch.engine import TorchEngine
from deepstate.models.torch.files import PICKLE, WEIGHTS, save_weights, whole_module, with_weights
from deepstate.models.torch.growing import add_classes, calling_of, set_weights, word_embedding
from deepstate.models.torch.training import TorchTrainer, reinitialize, training
from deepstate.models.training import Labeled, Plan

log = logging.getLogger(__name__)

_LENGTHS = {"lengths": "lengths"}


class TorchBackend(EngineBackend):
    framework = runtime = "torch"

    def __init__(self, module: nn.Module, head: Head | None = None) -> None:
        while isinstance(module, nn.DataParallel) or hasattr(module, "_orig_mod"):
            module = getattr(module, "_orig_mod", None) or module.module
        self.module, self.head = module, head
        taken = arguments(module)
        first, *rest = (name for name in taken if name != BATCH_SIZE)
        # A `forward` with one argument may take a pair, or a packed sequence.
        self.names = [first, *(rest or ["lengths"])]
        self.required = [first, *(name for name in rest if taken[name] and not is_state(name))]
        self.roles = {name: role for name in rest if (role := role_of(name))}
        tables = [x for x in module.modules() if _is(x, nn.Embedding, nn.EmbeddingBag)]
        table = max(tables, key=lambda x: len(x.weight), default=None)
        self.expectations = Expectations(
            inputs=len(set(self.required) - set(self.roles)),
            vocabulary_size=None if table is None else len(table.weight),
            padding_id=getattr(table, "padding_idx", None) or 0,
        )

    def resolve_device(self, device: str) -> str:
        return devices.resolve(device, torch.cuda.is_available, "install PyTorch for CUDA")

    def tracer(self, inputs: Inputs, device: str, batch_size: int | None = None) -> EngineTracer:
        try:
            return super().tracer(inputs, device, batch_size)
        except InputError:
            # A single argument does not show that it takes the lengths too, paired or packed.
            if len(inputs.arrays) == len(arguments(self.module)) == 1:
                with suppress(InputError):
                    tracer = super().tracer(with_derived(inputs, _LENGTHS), device, batch_size)
                    self.roles, self.required = dict(_LENGTHS), self.names
                    return tracer
            raise

    def word_vectors(self, *, frozen: bool) -> Array | None:
        embedding = word_embedding(self.module)
        return None if embedding is None else embedding.weight.detach().float().cpu().numpy()

    def copy_to_train(
        self, plan: Plan, word_vectors: Array | None, *, scratch: bool
    ) -> "TorchBackend":
        module = private_copy(self.module).cpu().eval()
        if word_vectors is not None and (embedding := word_embedding(module)):
            set_weights(embedding, torch.from_numpy(word_vectors).to(embedding.weight))
        result = TorchBackend(module, self.head).following(self)
        tracer = result.tracer(plan.inputs, "cpu")
        known = max(self.groups) + 1 if self.groups else max(tracer.outputs, 2)
        if (classes := plan.targets.shape[1]) > known:
            result.head = add_classes(module, tracer, classes - known, self.multi_label)
            result.groups = self.groups and (*self.groups, *range(known, classes))
        if scratch:
            reinitialize(module, plan.seed)
        return result

    def trainer(self, plan: Plan) -> AbstractContextManager[TorchTrainer]:
        return training(self.module, plan, partial(self.tracer, device=plan.device))

    def train_by(self, function: Callable[..., Any], plan: Plan, held: Labeled | None) -> None:
        with self.trainer(plan) as trainer:
            trainer.hand_to(function, held)

    def onnx_graphs(self, inputs: Inputs) -> Iterator[bytes]:
        from deepstate.models.torch.export import onnx_graphs  # Only this needs the package onnx.

        return onnx_graphs(self.module, self.tracer(inputs, "cpu"))

    def save(self, folder: Path, record: ModelRecord) -> ModelRecord:
        if self.function:
            save_weights(self.module, folder / WEIGHTS)
        else:
            buffer = io.BytesIO()  # Written to a path, the archive would hold the path's name.
            scripted = isinstance(self.module, torch.jit.ScriptModule)
            (torch.jit.save if scripted else torch.save)(self.module, buffer)
            with atomic(folder / PICKLE) as temporary:
                temporary.write_bytes(buffer.getvalue())
        head = self.head and (self.head.name, self.head.width)
        # Only a module that was opened with trust comes with no function, and is stored whole.
        return record.model_copy(update={"trust": not self.function, "head": head})

    def _tracer_for(self, inputs: Any, device: str, batch_size: int | None) -> EngineTracer:
        tracer = super()._tracer_for(inputs, device, batch_size)
        assert isinstance(tracer, EngineTracer)
        name, (rows, *shape) = tracer.inputs.names[0], tracer.inputs.arrays[0].shape
        given = isinstance(inputs, np.ndarray | torch.Tensor)
        if given and name in calling_of(tracer).turned and rows < shape[0]:
            log.warning(
                "The module takes time first, but DeepState takes rows first and turns them for "
                "it. These inputs are read as %d rows of %d steps.",
                rows,
                shape[0],
            )
        return tracer

    def _engine(self, device: str, sample: Batch) -> TorchEngine:
        return TorchEngine(self.module, self.head, device, sample)

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, PackedSequence):
            inputs = pad_packed_sequence(inputs, batch_first=True)
        if isinstance(inputs, Mapping) and len(arguments(self.module)) == 1:
            return dict(inputs)
        named = super()._by_name(inputs)
        stateless = [name for name in self.names if not is_state(name) or name == self.names[0]]
        if not isinstance(inputs, Mapping) and len(named) <= len(stateless):
            ranks = {getattr(x, "ndim", 1) for name, x in named.items() if name not in stateless}
            if ranks == {1} and all(x is not None for x in named.values()):
                return dict(zip(stateless, named.values(), strict=False))  # Lengths are no state.
        return {name: x for name, x in named.items() if x is not None}

    def _conform(self, name: str, array: Array) -> tuple[Array, np.dtype[Any]]:
        if array.dtype == object:
            raise InputError("The inputs are texts, but the model reads numbers. Tokenize them.")
        kind, first = array.dtype.kind, name == self.names[0]
        ids = self.expectations.vocabulary_size is not None and array.ndim == 2
        if first and kind == "f" and ids and not (array[:1000] % 1).any():
            kind = "i"
        elif first and not self.expectations.vocabulary_size and array.ndim > 2:
            kind = "f"
        return array, np.dtype({"f": "float32", "b": "bool"}.get(kind, "int64"))


def adopt(module: nn.Module) -> TorchBackend:
    return TorchBackend(module)


def load(path: Path, custom_objects: Any, trust: bool, weights: str | None) -> nn.Module:
    return whole_module(path, trust)


def restore(folder: Path, record: ModelRecord, built: nn.Module | None) -> TorchBackend:
    if built is None:
        module = whole_module(folder / PICKLE, record.trust)
    else:
        module = with_weights(private_copy(built), folder / WEIGHTS, trust=False, grown=True)
    return TorchBackend(module, Head(*record.head) if record.head else None)


def _is(module: nn.Module, *kinds: type) -> bool:
    """TorchScript keeps only the name of a module's class."""
    names = [kind.__name__ for kind in kinds]
    return isinstance(module, kinds) or getattr(module, "original_name", None) in names
