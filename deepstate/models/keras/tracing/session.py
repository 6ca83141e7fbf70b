"""One model on one set of rows: choose a path, check it against the model, and run it."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import Any

import keras
import numpy as np
from keras import layers

from deepstate.errors import DeepStateError, InputError
from deepstate.models.batches import Fields, Index, gather, run_batches
from deepstate.models.errors import UntraceableError, gist
from deepstate.models.keras import backend, cudnn
from deepstate.models.keras.anatomy import is_recurrent, origin
from deepstate.models.keras.backend import Tensor
from deepstate.models.keras.graph import Graph, as_functional, flatten
from deepstate.models.keras.inputs import Array, prepare, refuse_non_finite
from deepstate.models.keras.outputs import Form, as_probabilities, class_output, form_of, loss_name
from deepstate.models.keras.tracing.methods import (
    Method,
    compiled_method,
    fast_methods,
    tracing_methods,
)
from deepstate.models.keras.tracing.program import program_for
from deepstate.models.keras.tracing.stepwise import final_answers, hidden_steps
from deepstate.models.keras.tracing.tokens import read_tokens
from deepstate.models.recurrent.switch import kernels_are_on

log = logging.getLogger(__name__)

_CHECKED_ROWS = 16
# How far a path may be from the model. The general ones differ from it by rounding alone.
_FAST_TOLERANCE, _TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 1e-3, 3e-2


class Session:
    def __init__(
        self, model: keras.Model, inputs: Any, batch_size: int | None = None, device: str = "auto"
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size is {batch_size}, but must be at least 1.")
        backend.hush_mask_warning()
        self.model, self.batch_size = model, batch_size
        self.device = backend.resolve_device(device)
        self.inputs = prepare(model, inputs)
        self.graph = flatten(model, self.inputs.batch(slice(1)))
        _refuse_unknown_tokens(self.graph, self.inputs.arrays)
        self.program = program_for(model, self.graph, self.device)
        with backend.running_on(self.device):
            if cudnn.would_fail(model):
                cudnn.bypass(self.graph)  # A new program has this very graph.

    @cached_property
    def form(self) -> Form:
        loss, forms = loss_name(self.model), self.program.forms
        if loss not in forms:
            forms[loss] = form_of(self.program.output, loss, partial(self._own_output, "softmax"))
        return forms[loss]

    def trace(self) -> Fields:
        """The fields of `Traces`."""
        form, loaded = self.form, self.program.load(self.model, self.device)
        fields = self._checked(tracing_methods(loaded, self.inputs, form), loaded.chosen)
        return fields if "tokens" in fields else fields | {"tokens": self.tokens()}

    def tokens(self) -> Array:
        return read_tokens(self.graph, self.inputs)

    def answers(self, *, states: bool = False) -> Fields:
        """The final `probabilities` and, if asked for, the `states` that the last layer read."""
        form, loaded = self.form, self.program.load(self.model, self.device)
        body = partial(final_answers, self.program.graph, self.program.output, form, states)
        plain = compiled_method(loaded, self.inputs, ("answers", form, str(states)), body)
        if states or not any(map(is_recurrent, self.graph.upstream([class_output(self.graph)]))):
            return self._whole(plain)
        fast = fast_methods(loaded, self.inputs, form, traced=False)
        return self._checked(chain(fast, [plain]), self.program.chosen)

    def hidden(self) -> Iterator[Fields]:
        loaded = self.program.load(self.model, self.device)
        body = partial(hidden_steps, self.program.anatomy)
        path = compiled_method(loaded, self.inputs, ("hidden",), body)
        return (fields for _, fields in self._batches(path))

    def _checked(self, paths: Iterable[Method], chosen: dict[Hashable, str]) -> Fields:
        """The results of the first path whose last step is the model's own output."""
        key = self.form, kernels_are_on(), tuple(x.shape[1:] for x in self.inputs.arrays)
        reason, cause = "", None
        for path in paths:
            if key in chosen and chosen[key] != path.name:
                continue
            if key in chosen or path.name == "answers":  # That one is the model itself.
                chosen[key] = path.name
                return self._whole(path)
            try:
                fields = self._whole(path)
            except DeepStateError:
                raise
            except Exception as error:  # noqa: BLE001 - the user's layers may raise anything
                self._own_output(self.form)  # If that fails as well, tracing is not to blame.
                reason, cause = f"its layers fail when run step by step ({gist(error)})", error
            else:
                gap = np.abs(fields["probabilities"][self._sample] - self._own_output(self.form))
                if gap.max() <= self._tolerance(path):
                    chosen[key] = path.name
                    return fields
                reason = f"its last step differs from its own output by {gap.max():.2g}"
            log.debug("The %s path does not fit: %s", path.name, reason)
        raise UntraceableError(reason) from cause

    def _tolerance(self, path: Method) -> float:
        if any("16" in str(layer.compute_dtype) for layer in self.model._flatten_layers()):
            return _HALF_PRECISION_TOLERANCE
        return _FAST_TOLERANCE if path.name.startswith(("kernel", "fused")) else _TOLERANCE

    @cached_property
    def _sample(self) -> Index:
        """Rows from all over, and the emptiest and the fullest, where padding would show."""
        first = self.inputs.arrays[0][:10_000]
        filled = np.count_nonzero(first.reshape(len(first), -1), axis=1)
        spread = np.linspace(0, len(self.inputs) - 1, _CHECKED_ROWS - 2).astype(np.intp)
        return np.array([*spread, filled.argmin(), filled.argmax()])

    def _own_output(self, form: Form) -> Array:
        """The sample's probabilities from the caller's very model, with its own weights."""

        def run(batch: list[Tensor]) -> Tensor:
            values = dict(zip(self.graph.inputs, batch, strict=True))
            with keras.StatelessScope():  # A recurrent layer advances its dropout seed even here.
                return self.graph.run(values, [class_output(self.graph)])[0]

        with backend.running_on(self.device), backend.without_gradients():
            batch = map(backend.to_tensor, self.inputs.batch(self._sample))
            # Uncompiled, Keras takes a millisecond a step. Compiling takes as long as hundreds.
            long = any(x.ndim > 1 and x.shape[1] > 100 for x in self.inputs.arrays)
            try:
                output = (backend.compiled(run, xla=False) if long else run)(list(batch))
            except Exception as error:
                raise InputError(f"The model fails on these inputs: {gist(error)}") from error
            return backend.to_numpy(as_probabilities(output, form))

    def _whole(self, path: Method) -> Fields:
        fields = gather(self._batches(path), len(self.inputs))
        if not np.isfinite(fields["probabilities"]).all():
            refuse_non_finite(self.inputs)
            rows = np.flatnonzero(~np.isfinite(fields["probabilities"]).all(axis=1))
            raise DeepStateError(
                f"The model's output is NaN for {len(rows):,} rows, first for row {rows[0]} "
                "(counted from 0). Its weights may have diverged, or those rows be all padding."
            )
        return fields

    def _batches(self, path: Method) -> Iterator[tuple[Index, Fields]]:
        key = path.sort_key
        order = np.arange(len(self.inputs)) if key is None else np.argsort(-key, kind="stable")
        work: Callable[[Index], Fields] = partial(self._run, path)
        size = self.batch_size or path.batch_size
        shape = path.name, size, *(x.shape[1:] for x in self.inputs.arrays)
        warm = shape in self.program.warm or not path.compiles
        yield from run_batches(work, order, size, path.threads, warm, fill=path.compiles)
        self.program.warm.add(shape)

    def _run(self, path: Method, rows: Index) -> Fields:
        with backend.running_on(self.device), backend.without_gradients():
            result = path.run(self.inputs.batch(rows))
            return {name: backend.to_numpy(value) for name, value in result.items()}


def output_form(model: keras.Model) -> Form:
    """How the model states its answer, judged on made-up rows."""
    functional = as_functional(model)
    if functional is None or functional.inputs[0].dtype == "string":
        return Session(model, ["text"]).form if functional else "softmax"
    shapes = [(8, *(size or 32 for size in x.shape[1:])) for x in functional.inputs]
    return Session(model, [np.ones(shape, np.float32) for shape in shapes]).form


def _refuse_unknown_tokens(graph: Graph, arrays: list[Array]) -> None:
    # XLA and GPUs read some other row of the embedding without a word.
    for node in graph.nodes:
        if isinstance(node.operation, layers.Embedding):
            slot, size = origin(node.operands[0]), node.operation.input_dim
            if slot in graph.inputs:
                ids = arrays[graph.inputs.index(slot)]
                if not 0 <= ids.min() <= ids.max() < size:
                    raise InputError(
                        f"The inputs hold token ids from {ids.min():g} to {ids.max():g}, but the "
                        f"model's embedding has ids 0 to {size - 1}. Use the vocabulary that the "
                        "model was trained with."
                    )
