"""A model as one flat list of operations, with nested models opened up."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras
from keras import layers, ops, tree

from deepstate.errors import InputError
from deepstate.models.keras.internals import Squeeze, as_functional, call_behind, calls, set_mask
from deepstate.models.keras.runtime import Tensor, to_numpy


@dataclass(eq=False)
class Slot:
    """One tensor of the graph."""

    shape: tuple[int | None, ...]
    dtype: str
    source: "Node | None" = field(default=None, repr=False)


@dataclass(eq=False)
class Node:
    """One call of a layer or an operation. Slots stand for the tensors among its arguments."""

    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[Slot] = field(default_factory=list)

    @property
    def inputs(self) -> list[Slot]:
        return [x for x in tree.flatten((self.args, self.kwargs)) if isinstance(x, Slot)]

    @property
    def operands(self) -> list[Slot]:
        """The inputs apart from masks."""
        named = [value for key, value in self.kwargs.items() if not key.endswith("mask")]
        return [x for x in tree.flatten((self.args, named)) if isinstance(x, Slot)]

    def arguments(self, values: "Values") -> tuple[tuple[Any, ...], dict[str, Any]]:
        def fill(x: Any) -> Any:
            return values[x] if isinstance(x, Slot) else x

        return tree.map_structure(fill, self.args), tree.map_structure(fill, self.kwargs)

    def run(self, values: "Values") -> None:
        args, kwargs = self.arguments(values)
        if "training" in kwargs:
            # Dropout that was left on for good would make every trace a matter of chance.
            kwargs["training"] = False
        results = tree.flatten(self.operation(*args, **kwargs))
        splits_texts = isinstance(self.operation, layers.TextVectorization)
        if splits_texts and self.outputs[0].shape[1:] == (None,):
            # Texts with no word would have no step, if no other text were in their batch.
            lacking = ops.maximum(1 - ops.shape(results[0])[1], 0)
            results = [ops.pad(results[0], [[0, 0], [0, lacking]])]
        values.update(zip(self.outputs, results, strict=True))


Values = dict[Slot, Tensor]


@dataclass(frozen=True)
class Graph:
    """Nodes in an order in which they can run."""

    inputs: list[Slot]
    outputs: list[Slot]
    nodes: list[Node]

    def upstream(self, wanted: Iterable[Slot], given: Iterable[Slot] = ()) -> list[Node]:
        """The nodes that must run to get `wanted` from `given` and the inputs."""
        known = set(given)
        needed = set(wanted) - known
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(set(node.inputs) - known)
        return nodes[::-1]

    def downstream(self, slots: Iterable[Slot]) -> list[Node]:
        """The nodes that depend on any of these slots."""
        reached = set(slots)
        nodes = []
        for node in self.nodes:
            if reached.intersection(node.inputs):
                nodes.append(node)
                reached.update(node.outputs)
        return nodes

    def run(self, values: Values, wanted: Sequence[Slot]) -> list[Tensor]:
        """Compute `wanted`, adding to `values` whatever it lacks on the way."""
        for node in self.upstream(wanted, values):
            node.run(values)
        return [values[slot] for slot in wanted]


def with_mask(tensor: Tensor, mask: Tensor | None) -> Tensor:
    if mask is not None:
        set_mask(tensor, mask)
    return tensor


def flatten(model: keras.Model, examples: Sequence[Any] = ()) -> Graph:
    """The graph of a model. `examples`, one array an input, give a subclassed model its shapes."""
    functional = as_functional(model)
    if functional is None:
        symbols = [keras.Input(x.shape[1:], dtype=_symbolic_type(x)) for x in examples]
        functional = _through_call(model, symbols[0] if len(symbols) == 1 else symbols)
    inputs = [Slot(tuple(x.shape), x.dtype) for x in functional.inputs]
    nodes: list[Node] = []
    outputs = _inline(functional, inputs, nodes)
    if all(len(slot.shape) > 2 for slot in outputs):
        single = bool(examples) and all(x.shape[1:2] == (1,) for x in examples if x.ndim > 1)
        outputs = [_without_lone_step(slot, single, nodes) for slot in outputs]
    return Graph(inputs, outputs, nodes)


def _without_lone_step(slot: Slot, single: bool, nodes: list[Node]) -> Slot:
    """An answer for each step is one answer where rows have a `single` step."""
    if not all(size == 1 or (size is None and single) for size in slot.shape[1:-1]):
        return slot
    node = Node(Squeeze(tuple(range(1, len(slot.shape) - 1))), (slot,), {})
    node.outputs = [Slot((slot.shape[0], slot.shape[-1]), slot.dtype, node)]
    nodes.append(node)
    return node.outputs[0]


def join(inputs: Any, outputs: Any, name: str | None) -> Any:
    """`keras.Model(inputs, outputs)`, after giving each operation a name of its own."""
    found: dict[int, Any] = {}
    seen, waiting = set(), list(tree.flatten(outputs))
    while waiting:
        call = call_behind(waiting.pop())
        found[id(call.operation)] = call.operation
        if id(call) not in seen:
            seen.add(id(call))
            waiting += call.input_tensors
    taken = set()
    for number, operation in enumerate(found.values()):
        if not isinstance(operation, keras.Layer) or operation.name in taken:
            operation.name = f"{type(operation).__name__}_{number}_{name}"
        taken.add(operation.name)
    return keras.Model(inputs, outputs, name=name)


def _symbolic_type(example: Any) -> str:
    return {"O": "string", "i": "int32"}.get(example.dtype.kind, "float32")


def _through_call(model: keras.Model, symbols: Any) -> keras.Model:
    try:
        return keras.Model(symbols, model.call(symbols))
    except Exception:  # noqa: BLE001 - `call` is the user's code, and may need real tensors
        return keras.Model(symbols, model(symbols))


def twin(layer: Any, **changes: Any) -> Any:
    """A layer that shares this one's weights, with some attributes changed."""
    copy = object.__new__(type(layer))
    copy.__dict__.update(layer.__dict__, **changes)
    return copy


def _forgetful(operation: Any) -> Any:
    """A stateful layer would carry one row's state into the next. This starts each from zero."""
    if not getattr(operation, "stateful", False):
        return operation
    if isinstance(operation, keras.layers.Bidirectional):
        parts = {
            name: _forgetful(getattr(operation, name))
            for name in ("forward_layer", "backward_layer")
        }
        return twin(operation, stateful=False, _input_spec=None, **parts)
    return twin(operation, stateful=False, _input_spec=None)


def _is_constant(states: Any) -> bool:
    """Whether initial states are numbers, which tie a model to one batch size."""
    parts = tree.flatten(states)
    return all(x is not None and not isinstance(x, Slot | keras.KerasTensor) for x in parts)


def _shared_rows(states: Any, layer: str) -> list[Any]:
    arrays = [to_numpy(ops.convert_to_tensor(state)) for state in tree.flatten(states)]
    if any((array != array[0]).any() for array in arrays):
        raise InputError(
            f'The layer "{layer}" has a constant initial state that differs from row to row, so a '
            "row's answer depends on its place in the batch. Give all rows the same initial state."
        )
    return [array[0] for array in arrays]


def for_each_row(x: Tensor, state: Any) -> Tensor:
    """(rows, units): this state once for each row of `x`."""
    column = x[(slice(None), *[0] * (len(x.shape) - 2), slice(1))]
    return ops.add(ops.zeros_like(column, "float32"), state)


def _inline(functional: Any, inputs: Sequence[Slot], nodes: list[Node]) -> list[Slot]:
    slots = {id(tensor): slot for tensor, slot in zip(functional.inputs, inputs, strict=True)}

    def convert(x: Any) -> Any:
        return slots.get(id(x)) if isinstance(x, keras.KerasTensor) else x

    def add(operation: Callable[..., Any], args: Any, kwargs: Any, like: Any) -> list[Slot]:
        node = Node(operation, args, kwargs)
        node.outputs = [Slot(tuple(x.shape), x.dtype, node) for x in like]
        nodes.append(node)
        return node.outputs

    for call in calls(functional):
        args, kwargs = call.arguments.convert(convert)
        if _is_constant(states := kwargs.get("initial_state")) and args:
            start = partial(add, for_each_row, kwargs={})
            kwargs["initial_state"] = [
                start((args[0], row), like=[keras.KerasTensor((None, *row.shape))])[0]
                for row in _shared_rows(states, call.operation.name)
            ]
        inner = as_functional(call.operation)
        if inner is None or not args:
            outputs = add(_forgetful(call.operation), args, kwargs, call.outputs)
        else:
            passed = tree.flatten(args[0])
            masks = tree.flatten(kwargs.get("mask"))
            for number, mask in enumerate(masks):
                if mask is not None:
                    x = passed[number]
                    (passed[number],) = add(with_mask, (x,), {"mask": mask}, [x])
            outputs = _inline(inner, passed, nodes)
        slots.update(zip(map(id, call.outputs), outputs, strict=True))
    return [slots[id(tensor)] for tensor in functional.outputs]
