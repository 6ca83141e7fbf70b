"""The `Backend` that PyTorch modules and ONNX graphs have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from deepstate.errors import InputError, some
from deepstate.models.backend import Backend
from deepstate.models.generic import padding
from deepstate.models.generic.engine import Batch, Engine
from deepstate.models.generic.probing import with_masks_settled
from deepstate.models.generic.tracer import EngineTracer
from deepstate.models.inputs import (
    Array,
    Inputs,
    as_array,
    as_arrays,
    refuse_non_finite,
    refuse_unknown_tokens,
)


class EngineBackend(Backend):
    """`names` are the network's inputs, in order. It cannot run without the `required`."""

    names: list[str]
    required: list[str]
    _masks_are_settled = False

    @abstractmethod
    def onnx_graphs(self, inputs: Inputs) -> Iterator[bytes]:
        """Ways to write the model as ONNX for inputs like these, best first."""

    @abstractmethod
    def _engine(self, device: str, sample: Batch) -> Engine: ...

    @abstractmethod
    def _conform(self, name: str, array: Array) -> tuple[Array, np.dtype[Any]]:
        """The array as this input takes it, rows first, and the type to give it in."""

    def prepare(self, inputs: Any) -> Inputs:
        if isinstance(inputs, Inputs):
            return inputs
        named = self._by_name(inputs)
        turned = padding.rows_first([as_array(part) for part in named.values()])
        pairs = [self._conform(*pair) for pair in zip(named, as_arrays(turned), strict=True)]
        return Inputs(
            [array for array, _ in pairs],
            [dtype for _, dtype in pairs],
            tokens=self.expectations.vocabulary_size is not None,
            padding_id=self.expectations.padding_id,
            names=tuple(named),
        )

    def tracer(self, inputs: Inputs, device: str, batch_size: int | None = None) -> EngineTracer:
        self._check(inputs)
        inputs = self._derive(inputs, [name for name in self.roles if name in self.required])
        start = partial(self._engine, device)
        return EngineTracer(inputs, start, self.groups, batch_size, self.multi_label)

    def with_derived(self, inputs: Inputs) -> Inputs:
        return self._derive(inputs, list(self.roles))

    def _derive(self, inputs: Inputs, names: list[str]) -> Inputs:
        masks = [x for x in names if x not in inputs.names and self.roles[x] != "lengths"]
        if masks and not self._masks_are_settled and padding.main_input(inputs).ndim > 1:
            self._check(inputs)
            self.roles = with_masks_settled(self.roles, inputs, partial(self._engine, "cpu"))
            self._masks_are_settled = True
        return padding.with_derived(inputs, {name: self.roles[name] for name in names})

    def _check(self, inputs: Inputs) -> None:
        refuse_non_finite(inputs)
        if (size := self.expectations.vocabulary_size) and padding.reads_tokens(inputs):
            refuse_unknown_tokens(padding.main_input(inputs), size)

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            named = {name: inputs[name] for name in self.names if name in inputs}
            fits = len(named) == len(inputs)
        else:
            parts = inputs if self.are_several(inputs) else [inputs]
            named, fits = dict(zip(self.names, parts, strict=False)), len(parts) <= len(self.names)
        if not fits or not set(self.required) <= {*named, *self.roles}:
            raise InputError(
                f"The model's inputs are {some(self.names)}, of which it needs "
                f"{some(self.required)}. Give a tuple with an array for each, or a dict by name; "
                "in a workspace, return that from `model.preprocess`."
            )
        return named

    def are_several(self, inputs: Any) -> bool:
        """Whether a list or tuple holds an array for each input, and not the rows of one."""
        if not isinstance(inputs, list | tuple) or not inputs:
            return False
        if isinstance(inputs, tuple) and not isinstance(inputs[0], str):
            return True
        ranks = [getattr(part, "ndim", None) for part in inputs[: len(self.names) + 1]]
        if len(inputs) > len(self.names) or ranks[0] is None:
            return False
        row_rank = 1 if self.expectations.vocabulary_size else 2
        return self.expectations.inputs > 1 or len(set(ranks)) > 1 or ranks[0] > row_rank
