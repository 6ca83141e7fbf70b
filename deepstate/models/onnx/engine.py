"""Run a graph, with its recurrent nodes watched or their results put in for them."""

from functools import cached_property
from typing import Any

import numpy as np

from deepstate.models.generic.engine import Batch, Recurrence, Result, Run
from deepstate.models.generic.outputs import find_scores
from deepstate.models.inputs import Array
from deepstate.models.onnx.graph import RECURRENT, Graph, Part, attributes
from deepstate.models.onnx.layout import Layout, linear_maps
from deepstate.models.recurrent.network import Cell, Dense

# The places of ONNX's gates, in Keras's order.
GATES: Any = {"LSTM": [0, 2, 3, 1], "GRU": [0, 1, 2], "RNN": [0]}


class OnnxEngine:
    def __init__(self, graph: Graph, layout: Layout, device: str) -> None:
        self._graph, self._layout, self.device = graph, layout, device
        self.rows = layout.rows
        nodes = graph.upstream([layout.scores])
        self._nodes = [node for node in nodes if node.op_type in RECURRENT]
        self.loops = any(node.op_type in ("Loop", "Scan") for node in nodes)
        last = graph.makers.get(graph.origin(layout.scores))
        kinds = {"Sigmoid": True, "Gemm": False, "MatMul": False, "Add": False}
        self.squashed = kinds.get(last.op_type) if last else None
        self._maps = linear_maps(graph, layout.scores)
        self._heads: dict[tuple[int, ...], Part] = {}

    def scores(self, batch: Batch) -> Array:
        return self.rerun(batch, {})

    def run(self, batch: Batch) -> Run:
        values = self._watched(self._layout.feeds(batch))
        scores = self._scores_in(values, batch)
        read = [values[name] for name, _, _ in self._maps]
        read = [x for x in read if find_scores([x.shape], len(scores), None) is not None]
        features = read[0 if self._nodes else -1].reshape(len(scores), -1) if read else None
        return Run(scores, features, [_recurrence(node, values) for node in self._nodes])

    def rerun(self, batch: Batch, results: dict[int, Result]) -> Array:
        given: dict[str, Any] = {}
        for number, (_, y, h, c) in results.items():
            given.update(zip(self._nodes[number].output, (y.swapaxes(1, 2), h, c), strict=False))
        key = tuple(results)
        if key not in self._heads:
            self._heads[key] = self._graph.part([self._layout.scores], self.device, list(given))
        return self._scores_in(self._heads[key](self._layout.feeds(batch) | given), batch)

    def weights(self, batch: Batch) -> tuple[Array | None, list[Dense]]:
        return embedding(self._graph, self._layout), [Dense(*x[1:]) for x in self._maps]

    @cached_property
    def _watched(self) -> Part:
        names = [name for node in self._nodes for name in (*node.input, *node.output) if name]
        wanted = [self._layout.scores, *names, *(name for name, _, _ in self._maps)]
        return self._graph.part(wanted, self.device)

    def _scores_in(self, values: dict[str, Array], batch: Batch) -> Array:
        scores, rows = values[self._layout.scores], len(next(iter(batch.values())))
        if find_scores([scores.shape], rows, None) is None:
            raise ValueError(f"the output for {rows} rows has shape {scores.shape}")
        return scores.reshape(rows, -1)


def show_all_steps(graph: Graph) -> Graph:
    """Name each recurrent node's unused outputs, and free it of a first state of constant zeros."""
    for number, node in enumerate(graph.nodes):
        if node.op_type in RECURRENT:
            named = [*node.output, "", "", ""][: 3 if node.op_type == "LSTM" else 2]
            node.output[:] = [x or f"deepstate/{number}/{n}" for n, x in enumerate(named)]
            for place, name in enumerate(node.input):
                # Such a constant is what ties many graphs to one batch size.
                first = graph.constant(graph.origin(name)) if place in (5, 6) else None
                if first is not None and not first.any():
                    node.input[place] = ""
    return Graph(graph.model)


def embedding(graph: Graph, layout: Layout) -> Array | None:
    """The table in which the graph looks up its main input."""
    for node in graph.nodes:
        table = graph.constant(node.input[0]) if node.op_type == "Gather" else None
        if table is not None and table.ndim == 2:
            before = [x for x in graph.upstream(node.input[1:]) if x.op_type != "Shape"]
            if layout.inputs[0].name in {*node.input, *(name for x in before for name in x.input)}:
                return table
    return None


def _recurrence(node: Any, values: dict[str, Array]) -> Recurrence:
    given = {place: values[name] for place, name in enumerate(node.input) if name}
    x, kernel, recurrent = given[0], given[1], given[2]
    bias, lengths, first_h, first_c = map(given.get, range(3, 7))
    settings, order = attributes(node), GATES[node.op_type]

    def gates(weights: Array) -> Array:
        parts = np.split(weights, len(order))
        return np.concatenate([parts[place] for place in order]).T

    cells = []
    for side in range(len(kernel)):
        biases = [None, None] if bias is None else list(map(gates, np.split(bias[side], 2)))
        cells.append(
            Cell(
                node.op_type.lower(),
                gates(kernel[side]),
                gates(recurrent[side]),
                biases[0],
                biases[1],
                backwards=bool(side) or settings.get("direction") == b"reverse",
                activation="relu" if b"Relu" in settings.get("activations", ()) else "tanh",
                reset_after=bool(settings.get("linear_before_reset")) or node.op_type != "GRU",
            )
        )
    y, h, *c = (values[name] for name in node.output)
    # tf2onnx gives every row the full length, which says nothing of its padding.
    stops = lengths is not None and bool((lengths != len(x)).any())
    result = Result(x, y.swapaxes(1, 2), h, c[0] if c else None)
    return Recurrence(cells, result, lengths if stops else None, first_h, first_c)
