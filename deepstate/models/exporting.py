"""Write a model as a folder that serves without DeepState."""

import logging
import runpy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deepstate._plugins import importable
from deepstate.datasets.rows import Rows
from deepstate.errors import DeepStateError, InputError
from deepstate.models import serve
from deepstate.models.errors import gist
from deepstate.models.exports import write_export
from deepstate.models.generic.backend import EngineBackend
from deepstate.models.generic.outputs import OutputActivation
from deepstate.models.model import Model
from deepstate.models.onnx import serving
from deepstate.models.opening import needing
from deepstate.models.records import ModelRecord

log = logging.getLogger(__name__)

# Runtimes differ by rounding, which a long row adds up. A fault shows as far more.
_TOLERANCE = 1e-3
_ONNX_SERVING = {"serve.py": serve, "deepstate_onnx.py": serving}


@dataclass(frozen=True)
class _Converted:
    """A graph, its preprocessing, how to read its scores, and where each input comes from.

    Attributes:
        keys: an input's place or name in what the preprocessing gives.
        several: whether the preprocessing gives a list of arrays.
        roles: for each other input, what the padding is to yield for it.
    """

    graph: bytes
    recipe: dict[str, Any]
    activation: OutputActivation
    keys: Mapping[str, int | str]
    several: bool
    roles: Mapping[str, str]
    padding_id: int = 0


def export_model(model: Model, folder: Path, format: str | None, rows: Rows) -> None:
    """With no `format`, in the model's own. The model is tried on `rows`."""
    backend = model.backend
    if (own := backend.framework) == "function":
        raise InputError(f"The model is the function {backend.function}, so serve that itself.")
    format = format or own
    if format not in (own, "onnx"):
        formats = " or ".join(dict.fromkeys([own, "onnx"]))
        raise InputError(f"This model cannot be exported as {format}. Choose {formats}.")
    if format == "keras":
        _export_keras(model, folder, rows)
        return
    if format == "onnx":
        _export_onnx(model, folder, rows, [])
        return
    try:
        _export_onnx(model, folder, rows, [backend.function])
    except DeepStateError as error:
        log.warning("%s The export holds the PyTorch weights, and no serve.py.", error)
        write_export(folder, model.classes, model.encoder.recipe, {}, [backend.function])
        for name in ("model.onnx", *_ONNX_SERVING):
            (folder / name).unlink(missing_ok=True)
    backend.save(folder, ModelRecord(classes=model.classes))


def _export_keras(model: Model, folder: Path, rows: Rows) -> None:
    """The user's own modules, for preprocessing and custom layers, are copied along."""
    from deepstate.models.keras.backend import KerasBackend
    from deepstate.models.keras.io import serving

    backend, recipe = model.backend, model.encoder.recipe
    assert isinstance(backend, KerasBackend)
    backend.save(folder, ModelRecord(classes=model.classes))
    tracer = backend.tracer(model.encode(rows), "cpu")
    about: dict[str, Any] = {"output": tracer.form, "scores": tracer.output_place}
    about |= {"custom_objects": backend.custom_objects, "trust": backend.trust}
    code = {"serve.py": serve, "deepstate_keras.py": serving}
    modules = [recipe.get("function"), backend.custom_objects]
    write_export(folder, model.classes, about | recipe, code, modules)


def _export_onnx(model: Model, folder: Path, rows: Rows, modules: list[str | None]) -> None:
    """Write the first conversion that answers as the model does."""
    ways = (_from_keras if model.backend.framework == "keras" else _from_engine)(model, rows)
    failures = []
    for converted in ways:
        try:
            _write(model, converted, folder, modules)
            _check(model, folder, rows)
        except DeepStateError as error:
            failures.append(error)
        else:
            return
    raise DeepStateError(f"The model cannot be exported as ONNX. {failures[0]}") from failures[0]


def _write(model: Model, converted: _Converted, folder: Path, modules: list[str | None]) -> None:
    import onnx

    from deepstate.models.onnx.backend import FILE, OnnxModel
    from deepstate.models.onnx.writing import with_probabilities

    opened = OnnxModel(onnx.load_from_string(converted.graph))
    layout, recipe = opened.layout, converted.recipe
    inputs = []
    for value in layout.inputs:
        spec = {"name": value.name, "type": value.dtype.name, "axis": layout.axes[value.name]}
        spec["shape"] = layout.row_shape(value)
        if value.name in converted.keys:
            spec["key"] = converted.keys[value.name]
        else:
            spec["role"] = converted.roles.get(value.name, "state")
        inputs.append(spec)
    feeding = {"inputs": inputs, "rows": layout.rows, "several": converted.several}
    about = {"output": "softmax", "onnx": feeding | {"padding": converted.padding_id}} | recipe
    write_export(folder, model.classes, about, _ONNX_SERVING, [recipe.get("function"), *modules])
    served = with_probabilities(opened.graph, layout, converted.activation)
    (folder / FILE).write_bytes(served.SerializeToString())


def _from_engine(model: Model, rows: Rows) -> Iterator[_Converted]:
    backend, given, inputs = model.backend, model.encoder(rows), model.encode(rows)
    assert isinstance(backend, EngineBackend)
    names, several = backend.prepare(given).names, backend.are_several(given)
    keys = {n: n if isinstance(given, Mapping) else backend.names.index(n) for n in names}
    activation = backend.tracer(inputs, "cpu").activation
    for graph in backend.onnx_graphs(inputs):
        yield _Converted(
            graph, model.encoder.recipe, activation, keys, several, backend.roles, inputs.padding_id
        )


def _from_keras(model: Model, rows: Rows) -> Iterator[_Converted]:
    from deepstate.models.keras.backend import KerasBackend
    from deepstate.models.keras.io.converting import on_token_ids, onnx_graph
    from deepstate.models.keras.tracing.description import describe
    from deepstate.models.onnx.writing import network_graph

    backend, encoder, inputs = model.backend, model.encoder, model.encode(rows)
    assert isinstance(backend, KerasBackend)
    form = backend.tracer(inputs, "cpu").form
    if any(dtype.kind == "O" for dtype in inputs.dtypes):
        on_ids, encoder = on_token_ids(backend.model, encoder)
        backend = KerasBackend(on_ids)
    head = {"multi_label": model.multi_label} if model.multi_label else {}
    given, recipe = encoder(rows), encoder.recipe | head
    inputs = backend.prepare(given)
    keys: Sequence[int | str] = inputs.names or range(len(inputs.arrays))
    several = isinstance(given, list | tuple) and np.ndim(given[0]) == inputs.arrays[0].ndim
    named = {f"input_{number}": key for number, key in enumerate(keys)}
    # Our own graph has ONNX's recurrent nodes, where the converter often writes a slower loop.
    network = describe(backend.model, form)
    if graph := network and network_graph(network, backend.expectations):
        ending = OutputActivation("probabilities" if form == "sigmoids" else "logits")
        yield _Converted(graph.SerializeToString(), recipe, ending, named, several, {})
    with needing("onnx"):
        converted = onnx_graph(backend.model, inputs).SerializeToString()
    activation = OutputActivation("logits" if form in ("logits", "logit") else "probabilities")
    yield _Converted(converted, recipe, activation, named, several, {})


def _check(model: Model, folder: Path, rows: Rows) -> None:
    """Run the folder's own serve.py, on many rows and on one."""
    gaps = []
    for part in (rows, rows.take([len(rows) - 1])):
        given = part.table["text"].tolist() if part.values is None else part.values.copy()
        lengths = part.table["length"].tolist() if "length" in part.table else None
        expected = model.predict(part, device="cpu")
        try:
            with importable(folder):
                found = runpy.run_path(str(folder / "serve.py"))["predict"](given, lengths)
            gaps.append(np.abs(found.reshape(expected.shape) - expected).max())
        except Exception as error:
            raise DeepStateError(f"Its graph fails on the labeled rows ({gist(error)}).") from error
    if not np.max(gaps) <= _TOLERANCE:
        raise DeepStateError(
            f"Its graph's probabilities are off by up to {np.max(gaps):.2g}, so the model does "
            "something that the conversion does not keep."
        )
    log.debug("On %d rows, the export is within %.1g of the model.", len(rows), np.max(gaps))
