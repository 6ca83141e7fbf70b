"""Which of a graph's values are its class scores, and how it wants its inputs laid out."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from deepstate.errors import InputError, some
from deepstate.models.errors import gist, not_a_classifier
from deepstate.models.generic.engine import Batch
from deepstate.models.generic.outputs import find_scores
from deepstate.models.generic.padding import role_of
from deepstate.models.generic.probing import require_rows_alone, rows_mix
from deepstate.models.inputs import Array
from deepstate.models.onnx.graph import RECURRENT, Graph, Input, Part, attributes

_DECISIONS = ("ArgMax", "ZipMap", "TopK", "Greater", "GreaterOrEqual", "Round")
_SQUASHES = ("Softmax", "LogSoftmax", "Sigmoid")
# Sizes for a trial, which differ from one another and from the usual widths.
_ROWS, _STEPS = 3, 37


@dataclass(frozen=True)
class Layout:
    """How a graph takes its inputs and gives its scores.

    Attributes:
        inputs: those that the scores need. The one that holds the steps comes first.
        axes: each input's axis of rows.
        states: the inputs that take a first hidden state. They get zeros unless they are given.
        roles: the inputs that the padding shows, as `padding.role_of` names them.
        rows: the one batch size that the graph takes, if it takes no other.
        scores: the name of the value that holds the class scores, `outputs` for each row.
    """

    inputs: list[Input]
    axes: dict[str, int]
    states: frozenset[str]
    roles: dict[str, str]
    rows: int | None = None
    scores: str = ""
    outputs: int = 0

    def row_shape(self, value: Input) -> tuple[int | None, ...]:
        axis = self.axes[value.name]
        return value.shape[:axis] + value.shape[axis + 1 :]

    def feeds(self, batch: Batch) -> dict[str, Array]:
        rows, feeds = len(next(iter(batch.values()))), {}
        for value in self.inputs:
            given = batch.get(value.name)
            if given is None:
                given = np.zeros((rows, *(size or 1 for size in self.row_shape(value))))
            feeds[value.name] = np.moveaxis(given, 0, self.axes[value.name]).astype(value.dtype)
        return feeds

    def trial(self, rows: int) -> Batch:
        """Made-up rows. More of them begin with the same ones."""
        batch, steps = {}, next(iter(self.row_shape(self.inputs[0])), None) or _STEPS
        for value in self.inputs:
            shape = (rows, *(size or steps for size in self.row_shape(value)))
            draws = np.random.default_rng(0).random(shape)
            if value.dtype == object:
                batch[value.name] = np.full(shape, "a", object)
            elif value.name not in self.states:
                lengths = self.roles.get(value.name) == "lengths"
                whole = np.full(shape, steps) if lengths else (draws > 0.5) | (len(shape) == 1)
                batch[value.name] = draws if value.dtype.kind == "f" and not lengths else whole
        return batch


def linear_maps(graph: Graph, scores: str) -> list[tuple[str, Array, Array | None]]:
    """The input, kernel and bias of each linear map between the recurrent nodes and `scores`."""
    states = [name for node in graph.nodes if node.op_type in RECURRENT for name in node.output]
    nodes, found = graph.upstream([scores], states), []
    for node in (x for x in nodes if x.op_type in ("Gemm", "MatMul")):
        kernel = graph.constant(node.input[1])
        if kernel is not None and kernel.ndim == 2:
            sums = (x for x in nodes if x.op_type == "Add" and node.output[0] in x.input)
            terms = map(graph.constant, [*node.input[2:], *(n for x in sums for n in x.input)])
            bias = next((term for term in terms if term is not None), None)
            found.append(
                (node.input[0], kernel.T if attributes(node).get("transB") else kernel, bias)
            )
    return found


def find_layout(graph: Graph) -> Layout:
    """By trial, since a graph names neither its axis of rows nor its classes."""
    recurrent = [node for node in graph.nodes if node.op_type in RECURRENT]
    firsts = {graph.origin(name) for node in recurrent for name in node.input[5:7] if name}
    states = frozenset(x.name for x in graph.inputs if x.name in firsts)
    names = _candidates(graph)
    inputs = sorted(graph.inputs_of(names), key=lambda x: x.name in states or len(x.shape) < 2)
    if scalars := [x.name for x in inputs if not x.shape]:
        raise InputError(
            f"The graph's scores depend on {some(scalars)}, which has no axis of rows, and whose "
            "value is not known. Export the graph with that value as a constant."
        )
    if not inputs:
        raise not_a_classifier("its outputs depend on no input")
    maps = linear_maps(graph, names[0])
    width, failure, shapes = maps[-1][1].shape[1] if maps else None, None, None
    part = graph.part(names, "cpu")
    for axes in _ways(inputs, states):
        layout = Layout(inputs, axes, states, _roles(graph, inputs[1:]))
        fixed = inputs[0].shape[axes[inputs[0].name]]
        try:
            found = part(layout.feeds(layout.trial(fixed or _ROWS)))
        except Exception as error:  # noqa: BLE001 - ONNX Runtime's errors have no common root
            failure = failure or error
            continue
        floats = {n: x for n, x in found.items() if getattr(x, "dtype", np.dtype(int)).kind == "f"}
        place = find_scores([x.shape for x in floats.values()], fixed or _ROWS, width)
        if place is None:
            shapes = shapes or [x.shape for x in floats.values()]
            continue
        name = list(floats)[place]
        outputs = floats[name].size // (fixed or _ROWS)
        return _with_batch_size(replace(layout, scores=name, outputs=outputs, rows=fixed), part)
    if shapes is not None or failure is None:
        raise not_a_classifier(f"its outputs have shapes {shapes}")
    raise InputError(f"The graph fails on inputs of its own shapes: {gist(failure)}") from failure


def _with_batch_size(layout: Layout, part: Part) -> Layout:
    """Any size if the graph bears it, and 1 if a row's answer depends on the other rows."""

    def scores(batch: Batch) -> Array:
        return part(layout.feeds(batch))[layout.scores].reshape(-1, layout.outputs)

    if fixed := layout.rows:
        # A batch size is often fixed in the graph's heading alone.
        with suppress(Exception):
            few, more = scores(layout.trial(fixed)), scores(layout.trial(fixed + 2))
            if len(more) == fixed + 2 and np.allclose(more[:fixed], few, 1e-4, 1e-6):
                layout = replace(layout, rows=None)
    sample = layout.trial(layout.rows or _ROWS)
    if layout.rows != 1 and rows_mix(scores, sample):
        require_rows_alone(scores, sample)
        return replace(layout, rows=1)
    return layout


def _roles(graph: Graph, further: list[Input]) -> dict[str, str]:
    stops = [x for node in graph.nodes if node.op_type in RECURRENT for x in node.input[4:5] if x]
    packed = {*stops, *(name for node in graph.upstream(stops) for name in node.input)}
    roles = {
        x.name: "lengths" if x.name in packed and len(x.shape) == 1 else role_of(x.name)
        for x in further
    }
    return {name: role for name, role in roles.items() if role}


def _candidates(graph: Graph) -> list[str]:
    """What the last nodes turn into a class, the outputs, and what a last softmax gives."""
    learnt = [x for x in graph.nodes if x.op_type in (*RECURRENT, "Gemm", "MatMul")]
    early = {node.output[0] for node in graph.upstream(x for node in learnt for x in node.input)}
    last = [node for node in graph.upstream(graph.outputs) if node.output[0] not in early]
    decided = [node.input[0] for node in last if node.op_type in _DECISIONS]
    squashed = [node.output[0] for node in last if node.op_type in _SQUASHES]
    # A hidden state that is handed back can look like scores.
    names = sorted([*decided, *graph.outputs, *squashed], key=lambda x: not linear_maps(graph, x))
    names = list(dict.fromkeys(names))
    # One number for all rows is a threshold, and what has passed it is no longer the scores.
    plain = [name for name in names if not any(map(_is_scalar, graph.inputs_of([name])))]
    return plain if plain and linear_maps(graph, plain[0]) else names


def _is_scalar(value: Input) -> bool:
    return not value.shape or (value.shape == (1,) and value.dtype.kind == "f")


def _ways(inputs: list[Input], states: frozenset[str]) -> list[dict[str, int]]:
    """Rows first or time first. An axis of any size is the likelier one to count rows."""
    main = inputs[0]
    base = {x.name: int(x.name in states and len(x.shape) == 3) for x in inputs}
    if len(main.shape) < 2:
        return [base]
    alike = [x.name for x in inputs if x.shape[:2] == main.shape[:2]]
    turned = [base | dict.fromkeys(alike, 1), base | {main.name: 1}]
    time_first = main.shape[0] is not None and main.shape[1] in (None, 1) and main.shape[0] > 1
    return [*turned, base] if time_first else [base, *turned]
