"""The ways to trace a batch, fastest first. They all give the same fields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from keras import layers

from deepstate.models.keras import backend
from deepstate.models.keras.backend import Tensor, to_tensor
from deepstate.models.keras.inputs import Array, Inputs
from deepstate.models.keras.outputs import Form, class_count
from deepstate.models.keras.tracing.feeding import (
    likely_lengths,
    make_feeds,
    needs_front,
    run_front,
)
from deepstate.models.keras.tracing.fused import run_lanes
from deepstate.models.keras.tracing.prefixes import Prefixes, run_to_head
from deepstate.models.keras.tracing.program import Loaded, Program
from deepstate.models.keras.tracing.stepwise import trace_states

# Floats in a batch's widest per-step tensor, and in all that a batch holds over its steps.
_WIDTH = {"cpu": 2**17, "gpu": 2**21}
_VOLUME = {"cpu": 2**23, "gpu": 2**28}


@dataclass(frozen=True)
class Method:
    """`run` takes a batch of inputs. `sort_key` says which rows belong in one batch."""

    name: str
    run: Callable[[list[Array]], dict[str, Tensor]]
    batch_size: int
    threads: int = 1
    sort_key: Array | None = None


def tracing_methods(loaded: Loaded, inputs: Inputs, form: Form) -> Iterator[Method]:
    program = loaded.program
    anatomy, slices = program.anatomy, program.slices
    if fast := fast_method(loaded, inputs, form, traced=True):
        yield fast
    if slices is not None:
        body = partial(trace_states, anatomy, slices, form)
        yield compiled_method(loaded, inputs, ("stepwise", form), body)
    front = compiled_method(loaded, inputs, ("front",), partial(run_to_head, anatomy))

    def prefixes(batch: list[Array]) -> dict[str, Tensor]:
        read = front.run(batch)
        with program.using(loaded.weights):
            return Prefixes(anatomy, form, read).trace()

    yield Method("prefixes", prefixes, front.batch_size, 1, likely_lengths(anatomy, inputs.arrays))


def compiled_method(loaded: Loaded, inputs: Inputs, key: tuple[str, ...], body: Any) -> Method:
    """A path that runs `body(values)` on Keras's own layers."""
    function = loaded.program.function(key, body)

    def run(batch: list[Array]) -> dict[str, Tensor]:
        result: dict[str, Tensor] = function(loaded.weights, [to_tensor(x) for x in batch])
        return result

    size = _batch_size(loaded, inputs)
    return Method(key[0], run, size, min(backend.threads(loaded.device), 2))


def fast_method(loaded: Loaded, inputs: Inputs, form: Form, *, traced: bool) -> Method | None:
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
