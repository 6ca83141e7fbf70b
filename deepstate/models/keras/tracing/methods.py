"""The ways to trace a batch, fastest first. They all give the same fields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from keras import layers, ops

from deepstate.models.batches import cores
from deepstate.models.inputs import Array, Inputs
from deepstate.models.keras import backend
from deepstate.models.keras.anatomy import Anatomy
from deepstate.models.keras.backend import Tensor, to_numpy, to_tensor
from deepstate.models.keras.graph import Node, Slot, Values
from deepstate.models.keras.outputs import Form, class_count
from deepstate.models.keras.tracing.description import Description
from deepstate.models.keras.tracing.prefixes import Prefixes, run_to_head
from deepstate.models.keras.tracing.program import Loaded, Program
from deepstate.models.keras.tracing.recurrence import recurrent_arguments
from deepstate.models.keras.tracing.stepwise import trace_states
from deepstate.models.keras.tracing.tokens import token_slot
from deepstate.models.keras.tracing.xla.feeding import (
    likely_lengths,
    make_feeds,
    needs_front,
    run_front,
)
from deepstate.models.keras.tracing.xla.fused import run_lanes
from deepstate.models.recurrent.switch import kernels_are_on

# Floats in a batch's widest per-step tensor, and in all that a batch holds over its steps.
_WIDTH = {"cpu": 2**17, "gpu": 2**21}
_VOLUME = {"cpu": 2**23, "gpu": 2**28}


@dataclass(frozen=True)
class Method:
    """`run` takes a batch of inputs, and `compiles` if it does so anew for each shape.

    `sort_key` says which rows belong in one batch.
    """

    name: str
    run: Callable[[list[Array]], dict[str, Tensor]]
    batch_size: int
    threads: int = 1
    sort_key: Array | None = None
    compiles: bool = True


def tracing_methods(loaded: Loaded, inputs: Inputs, form: Form) -> Iterator[Method]:
    program = loaded.program
    anatomy, slices = program.anatomy, program.slices
    yield from fast_methods(loaded, inputs, form, traced=True)
    if slices is not None:
        body = partial(trace_states, anatomy, slices, form)
        yield compiled_method(loaded, inputs, ("stepwise", form), body)
    front = compiled_method(loaded, inputs, ("front",), partial(run_to_head, anatomy))

    def prefixes(batch: list[Array]) -> dict[str, Tensor]:
        read = front.run(batch)
        with program.using(loaded.weights):
            return Prefixes(anatomy, form, read).trace()

    yield Method("prefixes", prefixes, front.batch_size, 1, likely_lengths(anatomy, inputs.arrays))


def compiled_method(
    loaded: Loaded, inputs: Inputs, key: tuple[str, ...], body: Callable[[Values], Tensor]
) -> Method:
    """A path that runs `body(values)` on Keras's own layers."""
    function = loaded.program.function(key, body)

    def run(batch: list[Array]) -> dict[str, Tensor]:
        result: dict[str, Tensor] = function(loaded.weights, [to_tensor(x) for x in batch])
        return result

    return Method(key[0], run, _batch_size(loaded, inputs), min(backend.threads(loaded.device), 2))


def fast_methods(loaded: Loaded, inputs: Inputs, form: Form, *, traced: bool) -> Iterator[Method]:
    """Without `traced`, they give only the final `probabilities`."""
    for make in (_kernel_method, _fused_method):
        if method := make(loaded, inputs, form, traced=traced):
            yield method


def _kernel_method(loaded: Loaded, inputs: Inputs, form: Form, *, traced: bool) -> Method | None:
    program = loaded.program
    if loaded.device != "cpu" or not kernels_are_on() or (fast := loaded.fast(form)) is None:
        return None
    (found, runner), anatomy = fast, program.anatomy
    masked = found.network.layers[0].masked
    front = None
    if found.source not in anatomy.graph.inputs or (masked and found.padding is None):
        # The compiled function outlives these weights, so it must not hold them.
        wiring = found.source, found.first if found.padding is None else None
        front = compiled_method(
            loaded, inputs, ("kernel front",), partial(_front, anatomy, *wiring)
        )

    def run(batch: list[Array]) -> dict[str, Tensor]:
        if front is None:
            read = {"x": batch[anatomy.graph.inputs.index(found.source)]}
        else:
            read = {name: to_numpy(x) for name, x in front.run(batch).items()}
        with program.using(loaded.weights):
            fields = runner.run(read["x"], _real(found, read), traced=traced)
        return fields | {"tokens": read["tokens"]} if traced and "tokens" in read else fields

    name = "kernels" if traced else "kernel answers"
    if front is not None:
        return Method(name, run, front.batch_size, backend.threads("cpu"))
    steps = inputs.arrays[anatomy.graph.inputs.index(found.source)].shape[1]
    return Method(name, run, runner.batch_size(len(inputs), steps), cores(), compiles=False)


def _front(anatomy: Anatomy, source: Slot, first: Node | None, values: Values) -> dict[str, Tensor]:
    """What Keras's own layers compute for the fast path. With `first`, its padding too."""
    read = {"x": anatomy.graph.run(values, [source])[0]}
    if first is not None:
        anatomy.graph.run(values, first.inputs)
        if (mask := recurrent_arguments(first, values)[2]) is not None:
            read["mask"] = mask
        elif anatomy.marker is not None:
            read["filled"] = anatomy.filled(values)
    tokens = token_slot(anatomy.graph)
    if tokens in values and tokens not in anatomy.graph.inputs:
        read["tokens"] = ops.cast(values[tokens], "int32")  # Saves vectorizing the texts twice.
    return read


def _real(found: Description, read: dict[str, Array]) -> Array | None:
    x = read["x"]
    if found.padding is not None:
        return np.asarray(np.not_equal(x, found.padding).reshape(*x.shape[:2], -1).any(axis=2))
    if ("mask" in read) != found.network.layers[0].masked:
        raise ValueError("a mask reaches the recurrent layer otherwise than its wiring shows")
    real = read.get("mask", read.get("filled"))
    return real if real is not None and real.shape == x.shape[:2] else None


def _fused_method(loaded: Loaded, inputs: Inputs, form: Form, *, traced: bool) -> Method | None:
    program = loaded.program
    anatomy, slices, lanes = program.anatomy, program.slices, program.lanes
    if lanes is None or slices is None or (loaded.device != "cpu" and _suits_cudnn(program)):
        return None
    front = None
    if needs_front(anatomy, lanes):
        front = program.function("fused front", partial(run_front, anatomy, lanes))
    body = partial(run_lanes, anatomy, slices, lanes, form, traced=traced)
    loop = program.xla_function(("fused", form, traced), body)
    tables = loaded.tables

    def run(batch: list[Array]) -> dict[str, Tensor]:
        read: dict[str, Any] = {"cores": [], "sides": []}
        if front is not None:
            read = front(loaded.weights, [to_tensor(x) for x in batch])
        feeds, lengths = make_feeds(anatomy, lanes, tables, batch, read["cores"])
        result: dict[str, Tensor] = loop(loaded.weights, feeds, to_tensor(lengths), read["sides"])
        return result | {"tokens": read["tokens"]} if traced and "tokens" in read else result

    size, key = _batch_size(loaded, inputs), likely_lengths(anatomy, inputs.arrays)
    return Method(
        "fused" if traced else "fused answers", run, size, backend.threads(loaded.device), key
    )


def _suits_cudnn(program: Program) -> bool:
    """cuDNN has the default LSTM and GRU, but can neither skip padding nor fold an embedding."""
    anatomy = program.anatomy
    padded = (layers.Embedding, layers.Masking)
    if backend.NAME != "tensorflow" or any(
        isinstance(n.operation, padded) for n in anatomy.graph.nodes
    ):
        return False
    return all(
        isinstance(layer := lane.layer, layers.LSTM | layers.GRU)
        and (layer.activation.__name__, layer.recurrent_activation.__name__) == ("tanh", "sigmoid")
        and getattr(layer, "reset_after", True)
        and layer.use_bias
        and layer.use_cudnn
        and not layer.unroll
        for lane in program.lanes or []
    )


def _batch_size(loaded: Loaded, inputs: Inputs) -> int:
    """A power of two: on a CPU, one at which a step's tensors stay in the cache."""
    program, kind = loaded.program, loaded.device[:3]
    held = (
        x
        for node in program.graph.nodes
        for x in getattr(node.operation, "_flatten_layers", list)()
    )
    units = max(
        (x.units for x in held if isinstance(x, layers.RNN) and hasattr(x, "units")), default=64
    )
    steps = max((x.shape[1] for x in inputs.arrays if x.ndim > 1), default=1)
    volume = steps * (units + class_count(program.output)) + sum(x[0:1].size for x in inputs.arrays)
    size = min(
        max(_WIDTH[kind] // units, 128),
        _VOLUME[kind] // volume,
        1024 if kind == "cpu" else 16384,
    )
    size = 2 ** int(np.log2(max(size, 8)))
    # Few rows take a smaller shape, but from a short list, since each shape is compiled.
    return min(size, 32 if len(inputs) <= 64 else 256 if len(inputs) < 8192 else size)
