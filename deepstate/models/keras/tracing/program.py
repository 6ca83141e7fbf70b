"""The compiled functions of one architecture. Weights are arguments, so nothing goes stale."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np
from cachetools import LRUCache, cached

from deepstate.models.keras import backend
from deepstate.models.keras.anatomy import Anatomy, dissect
from deepstate.models.keras.backend import Tensor
from deepstate.models.keras.graph import Graph, Slot, Values
from deepstate.models.keras.outputs import Form, class_output
from deepstate.models.keras.signature import signature
from deepstate.models.keras.tracing.description import Description, describe_part
from deepstate.models.keras.tracing.stepwise import last_step_slices
from deepstate.models.keras.tracing.xla.fused import Lane, find_lanes
from deepstate.models.recurrent.runner import Runner


class Program:
    """Each function takes the weights first, in the order of `model.weights`.

    `forms` holds the form of the output for each loss that a model came with, `chosen` the path
    that `predict` found to agree with the model, and `warm` the shapes that have been compiled.
    """

    def __init__(self, model: keras.Model, graph: Graph) -> None:
        self.variables = list(model.weights)
        self.graph = graph
        self.output = class_output(graph)
        self.forms: dict[str, Form] = {}
        self.chosen: dict[Hashable, str] = {}
        self.warm: set[Hashable] = set()
        self._functions: dict[Hashable, Callable[..., Any]] = {}
        self._loaded: Loaded | None = None

    @cached_property
    def anatomy(self) -> Anatomy:
        return dissect(self.graph, self.output)

    @cached_property
    def slices(self) -> dict[Slot, Slot] | None:
        return last_step_slices(self.anatomy)

    @cached_property
    def lanes(self) -> list[Lane] | None:
        return find_lanes(self.anatomy, self.slices)

    def using(self, weights: Sequence[Tensor]) -> Any:
        """A scope in which the layers read these weights in place of their own."""
        return keras.StatelessScope(list(zip(self.variables, weights, strict=True)))

    def function(self, key: Hashable, body: Callable[[Values], Any]) -> Callable[..., Any]:
        """`body` as a compiled function of weights and the model's inputs, kept under `key`."""

        def call(inputs: Sequence[Tensor]) -> Any:
            return body(dict(zip(self.graph.inputs, inputs, strict=True)))

        return self._compile(key, call, xla=False)

    def xla_function(self, key: Hashable, body: Callable[..., Any]) -> Callable[..., Any]:
        return self._compile(key, body, xla=True)

    def _compile(self, key: Hashable, body: Callable[..., Any], xla: bool) -> Callable[..., Any]:
        def call(weights: Sequence[Tensor], *arguments: Any) -> Any:
            with self.using(weights):
                return body(*arguments)

        if key not in self._functions:
            self._functions[key] = backend.compiled(call, xla=xla)
        return self._functions[key]

    def load(self, model: keras.Model, device: str) -> "Loaded":
        """The model's present weights. What was derived from the same ones before is kept."""
        loaded = self._loaded
        if loaded is None or loaded.device != device or not loaded.holds(model):
            loaded = self._loaded = Loaded(self, model, device)
        return loaded


class Loaded:
    """A program with one set of weights on one device. `chosen` is as in Program, for `trace`."""

    def __init__(self, program: Program, model: keras.Model, device: str) -> None:
        self.program, self.device = program, device
        self.chosen: dict[Hashable, str] = {}
        self._fast: dict[Form, tuple[Description, Runner] | None] = {}
        self._arrays = [backend.to_numpy(variable.value).copy() for variable in model.weights]
        with backend.running_on(device):
            self.weights = [backend.to_tensor(array) for array in self._arrays]

    def holds(self, model: keras.Model) -> bool:
        pairs = zip(self._arrays, model.weights, strict=True)
        return all(np.array_equal(array, backend.to_numpy(x.value)) for array, x in pairs)

    @cached_property
    def tables(self) -> list[Tensor]:
        """What each lane of the fused path looks its tokens up in."""
        with backend.running_on(self.device), self.program.using(self.weights):
            return [lane.table() for lane in self.program.lanes or [] if lane.embedding]

    def fast(self, form: Form) -> tuple[Description, Runner] | None:
        """None if the model does not fit the fast path."""
        if form not in self._fast:
            with self.program.using(self.weights):
                found = describe_part(self.program.anatomy, form)
            self._fast[form] = (found, Runner(found.network)) if found else None
        return self._fast[form]


_programs: LRUCache[Hashable, Program] = LRUCache(8)


@cached(_programs, lambda model, graph, device: (signature(model, graph), device), threading.Lock())
def program_for(model: keras.Model, graph: Graph, device: str) -> Program:
    return Program(model, graph)
