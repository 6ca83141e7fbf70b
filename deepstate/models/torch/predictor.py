"""A PyTorch module as a `Predictor`."""

import io
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from deepstate._files import atomic
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError
from deepstate.models.encoders import Encoder, new_words, word_dropout
from deepstate.models.generic.classifier import encode
from deepstate.models.generic.engine import Batch
from deepstate.models.generic.padding import role_of, with_derived
from deepstate.models.generic.predictor import EnginePredictor, check_device
from deepstate.models.generic.session import Session
from deepstate.models.inputs import Array, Inputs
from deepstate.models.options import TrainOptions
from deepstate.models.predictor import Expectations
from deepstate.models.torch.calling import BATCH_SIZE, Head, arguments, is_state, private_copy
from deepstate.models.torch.engine import TorchEngine
from deepstate.models.torch.files import PICKLE, WEIGHTS, save_weights, whole_module, with_weights
from deepstate.models.torch.growing import add_words, word_embedding
from deepstate.models.torch.training import Trainee
from deepstate.models.training import History, TrainingSet

log = logging.getLogger(__name__)

_LENGTHS = {"lengths": "lengths"}


class TorchPredictor(EnginePredictor):
    backend = "torch"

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
        return check_device(device, torch.cuda.is_available(), "install PyTorch for CUDA")

    def session(self, inputs: Any, device: str, batch_size: int | None = None) -> Session:
        session = self._session(self.prepare(inputs), device, batch_size)
        assert isinstance(session.engine, TorchEngine)
        name, (rows, *shape) = session.inputs.names[0], session.inputs.arrays[0].shape
        given = isinstance(inputs, np.ndarray | torch.Tensor)
        if given and name in session.engine.calling.turned and rows < shape[0]:
            log.warning(
                "The module takes time first, but DeepState takes rows first and turns them for "
                "it. These inputs are read as %d rows of %d steps.",
                rows,
                shape[0],
            )
        return session

    def trained(
        self,
        encoder: Encoder,
        training_set: TrainingSet,
        options: TrainOptions,
        seed: int,
        device: str,
    ) -> tuple["TorchPredictor", Encoder, History]:
        module, recipe = private_copy(self.module), encoder.recipe
        if training_set.max_vocabulary and (embedding := word_embedding(module)):
            size = embedding.num_embeddings
            if words := new_words(encoder, training_set.rows)[
                : max(training_set.max_vocabulary - size, 0)
            ]:
                add_words(embedding, len(words), recipe["unknown"])
                ids = recipe["ids"] | {word: n for n, word in enumerate(words, size)}
                encoder = Encoder(recipe | {"ids": ids})
        result = TorchPredictor(module, self.head)
        result.groups, result.function = self.groups, self.function

        def session(rows: Rows) -> Session:
            return result.session(encode(result, encoder, rows), device)

        own = session(training_set.rows)
        held_out = session(training_set.validation) if len(training_set.validation) else None
        disturb = word_dropout(encoder, own.inputs.arrays[0], seed)
        trainee = Trainee(module, own, len(training_set.classes))
        history = trainee.train(training_set, options, held_out, disturb, seed)
        module.cpu().eval()
        result.head, result.groups = trainee.calling.head, trainee.reading.groups
        return result, encoder, history

    def onnx_graphs(self, inputs: Inputs) -> Iterator[bytes]:
        from deepstate.models.torch.export import onnx_graphs  # Only this needs the package onnx.

        return onnx_graphs(self.module, self.session(inputs, "cpu"))

    def save(self, folder: Path) -> dict[str, Any]:
        if self.function:
            save_weights(self.module, folder / WEIGHTS)
        else:
            buffer = io.BytesIO()  # Written to a path, the archive would hold the path's name.
            scripted = isinstance(self.module, torch.jit.ScriptModule)
            (torch.jit.save if scripted else torch.save)(self.module, buffer)
            with atomic(folder / PICKLE) as temporary:
                temporary.write_bytes(buffer.getvalue())
        head = self.head and [self.head.name, self.head.width]
        # Only a module that was opened with trust comes with no function, and is stored whole.
        return {"framework": "torch", "trust": not self.function, "head": head}

    def _session(self, inputs: Inputs, device: str, batch_size: int | None) -> Session:
        try:
            return super().session(inputs, device, batch_size)
        except InputError:
            # A single argument does not show that it takes the lengths too, paired or packed.
            if len(inputs.arrays) == len(arguments(self.module)) == 1:
                with suppress(InputError):
                    session = super().session(with_derived(inputs, _LENGTHS), device, batch_size)
                    self.roles, self.required = dict(_LENGTHS), self.names
                    return session
            raise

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


def restore(folder: Path, built: nn.Module | None, about: Mapping[str, Any]) -> TorchPredictor:
    """What `TorchPredictor.save` wrote. `built` is the module as the user's function builds it."""
    if built is None:
        module = whole_module(folder / PICKLE, about["trust"])
    else:
        module = with_weights(private_copy(built), folder / WEIGHTS, trust=False, grown=True)
    predictor = TorchPredictor(module, about["head"] and Head(*about["head"]))
    predictor.function = about["function"]
    return predictor


def _is(module: nn.Module, *kinds: type) -> bool:
    """TorchScript keeps only the name of a module's class."""
    names = [kind.__name__ for kind in kinds]
    return isinstance(module, kinds) or getattr(module, "original_name", None) in names
