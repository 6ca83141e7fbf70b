"""An ONNX graph as a `Backend`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from deepstate._files import atomic
from deepstate.errors import DeepStateError, InputError
from deepstate.models import devices
from deepstate.models.backend import Expectations
from deepstate.models.errors import gist
from deepstate.models.exports import read_export
from deepstate.models.generic.backend import EngineBackend
from deepstate.models.generic.engine import Batch
from deepstate.models.inputs import Array, Inputs
from deepstate.models.onnx.engine import OnnxEngine, embedding, show_all_steps
from deepstate.models.onnx.graph import Graph, has_gpu
from deepstate.models.onnx.layout import find_layout
from deepstate.models.records import ModelRecord

FILE = "model.onnx"


class OnnxModel(EngineBackend):
    """What `deepstate.load_model` returns for an ONNX file."""

    framework, runtime, title = "onnx", "onnxruntime", "An ONNX graph"

    def __init__(self, model: onnx.ModelProto) -> None:
        self._stored: bytes = model.SerializeToString()
        self.graph = show_all_steps(Graph(onnx.load_from_string(self._stored)))
        self.layout = layout = find_layout(self.graph)
        main, self.roles = layout.inputs[0], layout.roles
        # An input that the scores do not need, such as a threshold, may be given last or left out.
        self.names = sorted((x.name for x in self.graph.inputs), key=lambda x: x not in layout.axes)
        self.required = [x for x in self.names if x in layout.axes and x not in layout.states]
        table = embedding(self.graph, layout)
        # PyTorch keeps the padding's row at zero.
        empty = [] if table is None else np.flatnonzero(~table.any(axis=1)).tolist()
        self.expectations = Expectations(
            inputs=len(set(self.required) - set(self.roles)),
            strings=main.dtype == object,
            shape=layout.row_shape(main),
            vocabulary_size=None if table is None else len(table),
            padding_id=empty[0] if len(empty) == 1 else 0,
        )
        self._engines: dict[str, OnnxEngine] = {}

    def resolve_device(self, device: str) -> str:
        return devices.resolve(device, has_gpu, "install onnxruntime-gpu")

    def onnx_graphs(self, inputs: Inputs) -> Iterator[bytes]:
        yield self._stored

    def save(self, folder: Path, record: ModelRecord) -> ModelRecord:
        with atomic(folder / FILE) as temporary:
            temporary.write_bytes(self._stored)
        return record

    def _engine(self, device: str, sample: Batch) -> OnnxEngine:
        if device not in self._engines:
            self._engines[device] = OnnxEngine(self.graph, self.layout, device)
        return self._engines[device]

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        named = super()._by_name(inputs)
        if self.layout.inputs[0].name not in named:
            raise InputError(f"The graph's inputs are {self.names}. Give a dict by name.")
        return {x.name: named[x.name] for x in self.layout.inputs if x.name in named}

    def _conform(self, name: str, array: Array) -> tuple[Array, np.dtype[Any]]:
        value = next(x for x in self.layout.inputs if x.name == name)
        if (array.dtype == object) != (value.dtype == object):
            given, read = ("texts", "numbers") if array.dtype == object else ("numbers", "texts")
            raise InputError(f"The inputs are {given}, but the model reads {read}.")
        wanted = self.layout.row_shape(value)
        ways = [array, array[..., None]] if wanted[-1:] == (1,) else [array]
        if array.ndim > 1 and self.layout.axes[name]:
            ways.append(array.swapaxes(0, 1))
        for way in ways:
            sizes = zip(wanted, way.shape[1:], strict=False)
            if way.ndim == len(wanted) + 1 and all(size in (None, own) for size, own in sizes):
                return way, value.dtype
        raise InputError(
            f"The model reads rows of shape {wanted} as {name}, but these have shape "
            f"{array.shape[1:]}. Reshape or pad them as you did in training."
        )


def adopt(model: onnx.ModelProto) -> OnnxModel:
    return OnnxModel(model)


def load(path: Path, custom_objects: Any, trust: bool, weights: str | None) -> OnnxModel:
    model = load_graph(path)
    if export := read_export(path):
        export.attach(model, trust)
    return model


def restore(folder: Path, record: ModelRecord, built: Any) -> OnnxModel:
    return load_graph(folder / FILE)


def load_graph(path: Path) -> OnnxModel:
    try:
        return OnnxModel(onnx.load(path, format="protobuf"))
    except DeepStateError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} cannot be opened as ONNX ({gist(error)}). It may be damaged or cut short, or "
            "lack the file of weights that lay beside it."
        ) from error
