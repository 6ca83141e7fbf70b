"""A Keras model on one set of rows. Each way of tracing it is first checked against its output."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from deepstate.errors import InputError
from deepstate.models.batches import Fields, Index, Method, cores
from deepstate.models.errors import UntraceableError, gist
from deepstate.models.inputs import Array, Inputs, refuse_unknown_tokens
from deepstate.models.keras import runtime
from deepstate.models.keras.graph import Graph, Slot, Values, flatten
from deepstate.models.keras.inputs import prepare
from deepstate.models.keras.internals import all_layers, as_functional
from deepstate.models.keras.outputs import (
    Form,
    as_probabilities,
    class_count,
    form_of,
    loss_name,
    require_one_class,
)
from deepstate.models.keras.partition import is_recurrent, origin
from deepstate.models.keras.runtime import Tensor
from deepstate.models.keras.tracing.description import real_steps_of, run_to_network
from deepstate.models.keras.tracing.masked import answers_within_masks
from deepstate.models.keras.tracing.prefixes import Prefixes, run_to_head
from deepstate.models.keras.tracing.program import program_for
from deepstate.models.keras.tracing.recurrence import answers_from_states, flat_states, hidden_steps
from deepstate.models.keras.tracing.tokens import read_tokens
from deepstate.models.tracing import Wanted, draw_sample, summarize

log = logging.getLogger(__name__)

# How far from the model's output the kernels, its own layers, and either in 16 bits may be.
_KERNEL_TOLERANCE, _TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 1e-3, 3e-2
# Floats in a batch's widest per-step tensor, and in all that a batch holds over its steps.
_WIDTH = {"cpu": 2**17, "gpu:0": 2**21}
_VOLUME = {"cpu": 2**23, "gpu:0": 2**28}
_ONE_CLASS = ("one class",)


class KerasTracer:
    """A `Tracer`. With `one_class`, it refuses a model that gives a row several."""

    def __init__(
        self,
        model: keras.Model,
        inputs: Inputs,
        device: str,
        batch_size: int | None = None,
        *,
        one_class: bool = False,
    ) -> None:
        self._one_class = one_class
        runtime.hush_mask_warning()
        self._model, self.inputs, self.device, self._batch_size = model, inputs, device, batch_size
        self._program = program_for(model, flatten(model, inputs.batch(slice(1))), device)
        self._graph = self._program.graph
        for node in self._graph.nodes:
            embeds = isinstance(node.operation, layers.Embedding)
            if embeds and (ids := self._given(origin(node.operands[0]))) is not None:
                refuse_unknown_tokens(ids, node.operation.input_dim)

    @property
    def form(self) -> Form:
        program = self._program
        if program.form is None:
            program.form = form_of(program.output, loss_name(self._model), lambda: self._own_output)
        if self._one_class and program.form == "sigmoids" and _ONE_CLASS not in program.verified:
            require_one_class(loss_name(self._model), lambda: self._own_output)
            program.verified.add(_ONE_CLASS)
        return program.form

    @property
    def output_place(self) -> int:
        """That of the classes among the model's outputs."""
        return self._graph.outputs.index(self._program.output)

    def tokens(self) -> Array:
        return read_tokens(self._graph, self.inputs)

    def on_kernels(self, *, traced: bool) -> Method | None:
        program, _ = self._program, self.form
        if not any(map(is_recurrent, self._graph.upstream([program.output]))):
            return None
        if program.kernels is None:
            return None
        found, runner = program.kernels
        source = self._given(found.source)
        alone = source is not None and found.shows_padding
        front = program.compiled("front", partial(run_to_network, program.partition, found))

        def run(batch: list[Array]) -> Fields:
            if alone:
                read = {"x": batch[self._graph.inputs.index(found.source)]}
            else:
                read = {name: runtime.to_numpy(x) for name, x in front(batch).items()}
            with program.scope():
                fields = runner.run(read["x"], real_steps_of(found, read), traced=traced)
            return fields | {"tokens": read["tokens"]} if traced and "tokens" in read else fields

        method = replace(self._method(run), threads=cores())
        if source is not None and alone:
            size = self._batch_size or runner.batch_size(*source.shape[:2])
            method = replace(method, batch_size=size, fixed=False)
        try:
            return self._verified("kernels", method, _KERNEL_TOLERANCE)
        except UntraceableError as error:
            log.debug("The kernels do not fit the model: %s", error.reason)
            return None

    def on_framework(self, wanted: Wanted) -> Method:
        program = self._program
        if wanted == "hidden":
            return self._method(program.compiled(wanted, partial(hidden_steps, program.partition)))
        form = self.form
        if wanted != "trace":
            body = partial(_answers, self._graph, program.output, form, wanted == "features")
            return self._method(program.compiled(wanted, body))
        partition = program.partition
        if partition.sides or any(node.operation.return_sequences for node in partition.recurrent):
            front = program.compiled(wanted, partial(run_to_head, partition))

            def run(batch: list[Array]) -> Fields:
                read = front(batch)
                with program.scope():
                    return Prefixes(partition, form, read).trace()
        else:
            answers = answers_within_masks if program.xla else answers_from_states
            whole = program.compiled(wanted, partial(answers, partition, form))

            def run(batch: list[Array]) -> Fields:
                found = {name: runtime.to_numpy(x) for name, x in whole(batch).items()}
                return summarize(found["answers"], found["lengths"]) | {"states": found["states"]}

        method = replace(self._method(run), lengths=self._lengths)
        return self._verified(wanted, method, _TOLERANCE)

    def _method(self, work: Callable[[list[Array]], dict[str, Any]]) -> Method:
        def run(rows: Index) -> Fields:
            with runtime.running_on(self.device), runtime.without_gradients():
                fields = work(self.inputs.batch(rows))
                return {name: runtime.to_numpy(value) for name, value in fields.items()}

        size = self._batch_size or self._usual_batch_size()
        return Method(run, size, runtime.THREADS, fixed=True)

    def _verified(self, name: str, method: Method, tolerance: float) -> Method:
        """Raises `UntraceableError` unless the method ends on the model's own output."""
        key = name, *(x.shape[1:] for x in self.inputs.arrays)
        if key in self._program.verified:
            return method
        expected = runtime.to_numpy(as_probabilities(self._own_output, self.form))
        try:
            found = method.on(self._sample)["probabilities"]
        except InputError as error:
            reason = f"its layers fail when run step by step ({gist(error.__cause__ or error)})"
            raise UntraceableError(reason) from error
        if any("16" in str(layer.compute_dtype) for layer in all_layers(self._model)):
            tolerance = _HALF_PRECISION_TOLERANCE
        if not np.allclose(found, expected, 0, tolerance, equal_nan=True):
            gap = np.abs(found - expected).max()
            raise UntraceableError(f"its last step differs from its own output by {gap:.2g}")
        self._program.verified.add(key)
        return method

    @cached_property
    def _own_output(self) -> Array:
        """The model's output for the sample, from its layers as they are."""

        def run(batch: list[Tensor]) -> Tensor:
            values = dict(zip(self._graph.inputs, batch, strict=True))
            with self._program.scope():
                return ops.cast(self._graph.run(values, [self._program.output])[0], "float32")

        with runtime.running_on(self.device), runtime.without_gradients():
            batch = [runtime.to_tensor(x) for x in self.inputs.batch(self._sample)]
            # Uncompiled, Keras takes a millisecond a step. Compiling takes as long as hundreds.
            long = any(x.ndim > 1 and x.shape[1] > 100 for x in self.inputs.arrays)
            try:
                return runtime.to_numpy((runtime.compiled(run) if long else run)(batch))
            except Exception as error:
                raise InputError(f"The model fails on these inputs: {gist(error)}") from error

    @cached_property
    def _sample(self) -> Index:
        first = self.inputs.arrays[0]
        filled = np.count_nonzero(first[:10_000].reshape(-1, first[:1].size), axis=1)
        return draw_sample(first, filled)

    @property
    def _lengths(self) -> Array | None:
        """(rows,), where an input shows its padding. They affect only the speed."""
        marker = self._program.partition.marker
        if marker is None or (x := self._given(origin(marker.operands[0]))) is None:
            return None
        return np.asarray(np.count_nonzero(x.reshape(*x.shape[:2], -1)[..., 0], axis=1))

    def _given(self, slot: Slot) -> Array | None:
        """The array for this slot, if it is an input."""
        return dict(zip(self._graph.inputs, self.inputs.arrays, strict=True)).get(slot)

    def _usual_batch_size(self) -> int:
        """A power of two: on a CPU, one at which a step's tensors stay in the cache."""
        arrays, rows = self.inputs.arrays, len(self.inputs)
        recurrent = all_layers(self._model, layers.RNN)
        units = max((x.units for x in recurrent if hasattr(x, "units")), default=64)
        steps = max((x.shape[1] for x in arrays if x.ndim > 1), default=1)
        volume = steps * (units + class_count(self._program.output))
        size = min(
            max(_WIDTH[self.device] // units, 128),
            _VOLUME[self.device] // (volume + sum(x[:1].size for x in arrays)),
            1024 if self.device == "cpu" else 16384,
        )
        size = 2 ** int(np.log2(max(size, 8)))
        # Few rows take a smaller shape, but from a short list, since each shape is compiled.
        return min(size, 32 if rows <= 64 else 256 if rows < 8192 else size)


def _answers(
    graph: Graph, output: Slot, form: Form, with_states: bool, values: Values
) -> dict[str, Tensor]:
    """Any classifier's probabilities on one batch, and what its last dense layer read."""
    answers = {"probabilities": as_probabilities(graph.run(values, [output])[0], form)}
    if with_states:
        dense = [x for x in graph.upstream([output]) if isinstance(x.operation, layers.Dense)]
        answers["states"] = flat_states([values[dense[-1].operands[0] if dense else output]])
    return answers


def output_form(model: keras.Model) -> Form:
    """How the model states its answer, judged on made-up rows."""
    functional = as_functional(model)
    if functional is None:
        return "softmax"
    shapes = [(8, *(size or 32 for size in x.shape[1:])) for x in functional.inputs]
    rows: list[Any] = [np.ones(shape, np.float32) for shape in shapes]
    inputs = prepare(model, ["text"] if functional.inputs[0].dtype == "string" else rows)
    return KerasTracer(model, inputs, "cpu").form
