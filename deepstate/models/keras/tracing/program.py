"""What is worked out or compiled for a model, and kept for as long as the model stays the same."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import keras
import numpy as np

from deepstate.models.inputs import Array
from deepstate.models.keras import cudnn, runtime
from deepstate.models.keras.copying import suits_xla
from deepstate.models.keras.graph import Graph, Values
from deepstate.models.keras.internals import all_layers
from deepstate.models.keras.outputs import Form, class_output, loss_name
from deepstate.models.keras.partition import Partition, partition_of
from deepstate.models.keras.tracing.description import Description, describe_part
from deepstate.models.recurrent.runner import Runner


class Program:
    """A model's graph on one device, with a copy of the weights that it had then.

    `verified` holds the ways of running it that were seen to give the model's own output.
    """

    def __init__(self, model: keras.Model, graph: Graph, device: str) -> None:
        self.graph, self.output = graph, class_output(graph)
        self.form: Form | None = None
        self.verified: set[Hashable] = set()
        self._wiring, self._variables = _wiring(model, graph, device), list(model.weights)
        self._arrays = [runtime.to_numpy(variable.value).copy() for variable in model.weights]
        self._functions: dict[str, Callable[..., Any]] = {}
        # XLA saves a third of a recurrent layer's time on a CPU. On a GPU it would shut out cuDNN.
        self.xla = device == "cpu" and runtime.NAME != "torch" and suits_xla(model)
        with runtime.running_on(device):
            self._weights = [runtime.to_tensor(array) for array in self._arrays]
            if cudnn.would_fail(model):
                cudnn.bypass(graph)

    def holds(self, model: keras.Model, graph: Graph, device: str) -> bool:
        return self._wiring == _wiring(model, graph, device) and all(
            np.array_equal(array, runtime.to_numpy(variable.value))
            for array, variable in zip(self._arrays, model.weights, strict=False)
        )

    def scope(self) -> Any:
        """Here the layers read the copy, and change no state of theirs, such as a dropout seed."""
        return keras.StatelessScope(list(zip(self._variables, self._weights, strict=True)))

    def compiled(self, name: str, body: Callable[[Values], Any]) -> Callable[[list[Array]], Any]:
        """`body` as a function of a batch of inputs. It compiles once for each name and shape."""

        def call(inputs: list[Any]) -> Any:
            with self.scope():
                return body(dict(zip(self.graph.inputs, inputs, strict=True)))

        xla = self.xla and name == "trace"
        function = self._functions.setdefault(name, runtime.compiled(call, xla))
        return lambda batch: function([runtime.to_tensor(x) for x in batch])

    @cached_property
    def partition(self) -> Partition:
        return partition_of(self.graph, self.output)

    @cached_property
    def kernels(self) -> tuple[Description, Runner] | None:
        """None if the model does not fit them. `form` must be known."""
        assert self.form is not None
        with self.scope():
            found = describe_part(self.partition, self.form)
        return (found, Runner(found.network)) if found else None


def _wiring(model: keras.Model, graph: Graph, device: str) -> list[Any]:
    """All that a program depends on, but for the weights."""
    held = ("activation", "lookup_table")
    layers = [[id(x), *(id(getattr(x, name, None)) for name in held)] for x in all_layers(model)]
    shapes = [(slot.shape, slot.dtype) for slot in graph.inputs + graph.outputs]
    return [device, loss_name(model), layers, shapes]


_programs: WeakKeyDictionary[keras.Model, Program] = WeakKeyDictionary()


def program_for(model: keras.Model, graph: Graph, device: str) -> Program:
    program = _programs.get(model)
    if program is None or not program.holds(model, graph, device):
        program = _programs[model] = Program(model, graph, device)
    return program
