"""The `Predictor` that PyTorch modules and ONNX graphs have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.errors import InputError, some
from deepstate.models import devices
from deepstate.models.generic import padding
from deepstate.models.generic.engine import Batch, Engine
from deepstate.models.generic.outputs import single_steps
from deepstate.models.generic.session import Session
from deepstate.models.inputs import Array, Inputs, as_array, as_arrays, refuse_non_finite
from deepstate.models.predictor import Expectations
from deepstate.selection.traces import Traces


class EnginePredictor(ABC):
    """Subclasses set the attributes.

    Attributes:
        names: the inputs that the model takes, in order.
        required: those that it cannot run without.
        roles: those that can be worked out from the padding, as `padding.role_of` names them.
        groups: each output's class, where classes have been merged.
    """

    expectations: Expectations
    names: list[str]
    required: list[str]
    roles: dict[str, str]
    groups: tuple[int, ...] | None = None
    function: str | None = None

    @abstractmethod
    def resolve_device(self, device: str) -> str:
        """Where work will run: "cpu" or "gpu:0"."""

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

    def session(self, inputs: Any, device: str, batch_size: int | None = None) -> Session:
        prepared = self.prepare(inputs)
        refuse_non_finite(prepared)
        self._refuse_unknown_tokens(prepared)
        start = partial(self._engine, self.resolve_device(device))
        roles = {name: role for name, role in self.roles.items() if name in self.required}
        return Session(padding.with_derived(prepared, roles), start, self.groups, batch_size)

    def predict(
        self, inputs: Any, *, batch_size: int | None = None, device: str = "auto"
    ) -> NDArray[np.float32]:
        return self.session(inputs, device, batch_size).predict()

    def trace(self, inputs: Any, *, batch_size: int | None = None, device: str = "auto") -> Traces:
        session = self.session(inputs, device, batch_size)
        tokens = padding.token_ids(session.inputs)
        return Traces(**session.trace(), tokens=tokens, device=session.engine.device)

    def single_step_traces(self, inputs: Any, *, device: str = "auto") -> Traces:
        session = self.session(inputs, device)
        answers, tokens = session.answers(), padding.token_ids(session.inputs)
        return single_steps(
            answers["probabilities"], answers["states"], tokens, session.engine.device
        )

    def hidden_states(
        self, inputs: Any, *, device: str = "auto"
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
        for part in self.session(inputs, device).hidden():
            yield part["states"], part["lengths"]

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

    def _refuse_unknown_tokens(self, inputs: Inputs) -> None:
        # The fast path and GPUs read some other row of the embedding without a word.
        ids, size = padding.main_input(inputs), self.expectations.vocabulary_size
        if size and padding.reads_tokens(inputs) and not 0 <= ids.min() <= ids.max() < size:
            raise InputError(
                f"The inputs hold token ids from {ids.min():g} to {ids.max():g}, but the model's "
                f"embedding has ids 0 to {size - 1}. Use the vocabulary that it was trained with."
            )


def check_device(device: str, has_gpu: bool, mend: str) -> str:
    """What the setting means where there is a GPU, or none."""
    if device not in ("auto", "cpu", "gpu"):
        raise InputError(f'device is "{device}", but must be auto, cpu or gpu.')
    if device == "gpu" and not has_gpu:
        raise InputError(f"device is gpu, but none is found. Use device auto or cpu, or {mend}.")
    device = (devices.current.get() or device) if device == "auto" else device
    return "gpu:0" if has_gpu and device != "cpu" else "cpu"
