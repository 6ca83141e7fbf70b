"""Three ways to ask for predictions: our own, MLflow's, and the Open Inference Protocol's.

Each reads the rows from a request's body, and gives the function that words the reply.
"""

import csv
import io
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import orjson

from deepstate.serving.engine import Engine, Prediction
from deepstate.serving.rows import MOST_ROWS, Form, RefusalError

# A parsed list takes 30 times the room of its two brackets, so the size alone is no bound.
MOST_LISTS = 300_000

Reply = Callable[[list[Prediction]], dict[str, Any]]
Protocol = Callable[[bytearray, Mapping[str, str], Engine], tuple[Any, Reply]]

# A server has one model, so it answers to any name.
_NAME = "deepstate"
_TYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"} | {
    f"{name}{8 * size}": f"<{code}{size}"
    for name, code in (("INT", "i"), ("UINT", "u"))
    for size in (1, 2, 4, 8)
}
_OUTPUTS = {"label": "BYTES", "confidence": "FP32", "abstain": "BOOL"}


def own(body: bytearray, headers: Mapping[str, str], engine: Engine) -> tuple[Any, Reply]:
    return _field(_parsed(body), "rows"), _listed(engine)


def mlflow(body: bytearray, headers: Mapping[str, str], engine: Engine) -> tuple[Any, Reply]:
    """The bodies that `mlflow models serve` takes at /invocations."""
    if headers.get("content-type", "").startswith("text/csv"):
        columns, lines = _table(body)
        # Else a table with another delimiter would pass for one column of texts.
        if engine.form.kind == "text" and "text" not in columns:
            raise RefusalError(400, 'The CSV needs commas, and a header with the column "text".')
        return _cells(columns, lines, engine.form), _listed(engine)
    match _parsed(body):
        case {"dataframe_split": {"data": list(lines)} as table}:
            rows = _cells(table.get("columns"), lines, engine.form)
        case {"dataframe_records": list(lines)}:
            rows = [_content(line, engine.form) for line in lines]
        case {"inputs": given} | {"instances": given}:
            rows = _content(given, engine.form) if isinstance(given, dict) else given
            if isinstance(rows, list):
                rows = [_content(row, engine.form) for row in rows]
        case _:
            keys = "inputs, instances, dataframe_split or dataframe_records"
            raise RefusalError(400, f"The body must be a JSON object with one of {keys}.")
    return [rows] if isinstance(rows, str) else rows, _listed(engine)


def open_inference(
    body: bytearray, headers: Mapping[str, str], engine: Engine
) -> tuple[Any, Reply]:
    """One input tensor, in JSON or, as Triton's client sends it by default, in bytes after it."""
    length = headers.get("inference-header-content-length", str(len(body)))
    if not length.isdecimal() or len(length) > 20:
        raise RefusalError(400, "Inference-Header-Content-Length is no count of bytes.")
    request = _parsed(body[: int(length)])
    try:
        (tensor,) = _field(request, "inputs")
        rows = _tensor(tensor, body[int(length) :])
        wanted = [output["name"] for output in request.get("outputs") or ()] or list(_OUTPUTS)
        types = {name: _OUTPUTS[name] for name in wanted}
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise RefusalError(
            400,
            "Send one input with a datatype, a shape and as many values, and ask for no other "
            f"outputs than {', '.join(_OUTPUTS)} ({type(error).__name__}: {str(error)[:200]}).",
        ) from None
    given_id = request.get("id")

    def reply(predictions: list[Prediction]) -> dict[str, Any]:
        outputs = [
            {"name": name, "datatype": datatype, "shape": [len(predictions)]}
            | {"data": [prediction[name] for prediction in predictions]}
            for name, datatype in types.items()
        ]
        about = {"model_name": _NAME, "model_version": str(engine.number), "outputs": outputs}
        return about | {"id": given_id} if isinstance(given_id, str) else about

    return rows, reply


def metadata(engine: Engine) -> dict[str, Any]:
    """The model, as the Open Inference Protocol describes one."""
    form = engine.form
    shape = [-1, form.shape[-1]] if form.kind == "series" else form.shape
    datatype = {"str": "BYTES", "uint8": "UINT8"}.get(form.dtype, "FP32")
    return {
        "name": _NAME,
        "versions": [str(engine.number)],
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "rows", "datatype": datatype, "shape": [-1, *shape]}],
        "outputs": [{"name": x, "datatype": kind, "shape": [-1]} for x, kind in _OUTPUTS.items()],
    }


def _listed(engine: Engine) -> Reply:
    return lambda predictions: {"model": engine.number, "predictions": predictions}


def _parsed(body: bytearray) -> Any:
    if body.count(b"[") + body.count(b"{") > MOST_LISTS:
        raise RefusalError(413, f"The body has over {MOST_LISTS:,} lists. Send fewer rows at once.")
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise RefusalError(400, f"The body is not JSON, or is nested too deep: {error}.") from None


def _field(request: Any, name: str) -> Any:
    if not isinstance(request, dict) or name not in request:
        raise RefusalError(400, f'The body must be a JSON object with "{name}".')
    return request[name]


def _table(body: bytearray) -> tuple[list[str], list[list[str]]]:
    try:
        lines = filter(None, csv.reader(io.StringIO(body.decode("utf-8-sig"), newline="")))
        columns, rows = next(lines, []), list(islice(lines, MOST_ROWS + 1))
    except (UnicodeDecodeError, csv.Error) as error:
        raise RefusalError(400, f"The body is not CSV in UTF-8: {error}.") from None
    for number, row in enumerate(rows):
        if len(row) != len(columns):
            raise RefusalError(400, f"Row {number}: it has {len(row)} cells, not {len(columns)}.")
    return columns, rows


def _cells(columns: Any, lines: list[Any], form: Form) -> list[Any]:
    """A row for each line of a table."""
    if form.kind == "text" and isinstance(columns, list) and "text" in columns:
        place = columns.index("text")
        lines = [line[place : place + 1] if isinstance(line, list) else line for line in lines]
    return [_content(line, form) for line in lines]


def _content(line: Any, form: Form) -> Any:
    """What a line of a table holds: its one cell, its text, or else all its numbers."""
    if isinstance(line, dict):
        line = [line["text"]] if "text" in line else list(line.values())
        return line[0] if len(line) == 1 else line
    alone = isinstance(line, list) and len(line) == 1
    return line[0] if alone and (isinstance(line[0], str) or form.kind == "image") else line


def _tensor(tensor: dict[str, Any], binary: bytearray) -> Any:
    shape = tensor["shape"]
    if tensor["datatype"] == "BYTES":
        texts = _strings(binary) if binary else tensor["data"]
        return np.array(texts, object).reshape(shape).ravel().tolist()
    dtype = _TYPES[tensor["datatype"]]
    values = np.frombuffer(binary, dtype) if binary else np.array(tensor["data"], np.float32)
    return np.atleast_1d(values.reshape(shape))


def _strings(binary: bytearray) -> list[str]:
    """Each has its length in front, in four bytes."""
    texts: list[str] = []
    place = 0
    while place < len(binary):
        start = place + 4
        place = start + int.from_bytes(binary[start - 4 : start], "little")
        if place > len(binary) or len(texts) == MOST_ROWS:
            raise ValueError(f"the bytes end within a text, or hold over {MOST_ROWS:,}")
        texts.append(binary[start:place].decode())
    return texts
