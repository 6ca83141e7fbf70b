"""Functions that a model's file holds as Python bytecode."""

import base64
import dis
import marshal
import opcode
import sys
import types
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from deepstate.errors import InputError
from deepstate.models.keras import runtime
from deepstate.models.keras.internals import keras2_backend

# A marshalled function begins with a type byte and five counts, then its instructions.
_HEADER = 21


def load_function(name: str, stored: Any, custom: Mapping[str, Any], trust: bool) -> Any:
    """The function of the Lambda layer `name`. One of that name in `custom` takes its place."""
    if callable(custom.get(name)):
        return custom[name]
    if not trust:
        raise InputError(
            f'its Lambda layer "{name}" would run code from the file. If you trust the file, say '
            "so with model.trust: true, --trust or trust=True"
        )
    if isinstance(stored, dict):
        stored = stored["config"]
        stored = stored.get("value") or (stored["code"], stored["defaults"], stored["closure"])
    code, defaults, closure = stored
    try:
        data = base64.decodebytes(code.encode("ascii"))
    except ValueError:
        data = b""
    if not _is_for_this_python(data):
        raise InputError(
            f'its Lambda layer "{name}" was saved by another version of Python, whose code cannot '
            f'run here. Write the function again and give it as the custom object "{name}"'
        )
    cells = tuple(types.CellType(value) for value in closure) if closure else None
    scope = _usual_names() | dict(custom)
    return types.FunctionType(marshal.loads(data), scope, None, tuple(defaults or ()), cells)


def _is_for_this_python(data: bytes) -> bool:
    """Bytecode of another version can crash the interpreter, so its layout is checked first."""
    if len(data) < _HEADER + 5 or data[_HEADER] & 0x7F != ord("s"):
        return False
    size = int.from_bytes(data[_HEADER + 1 : _HEADER + 5], "little")
    operations = list(data[_HEADER + 5 :][:size:2])
    if dis.opmap["RESUME"] not in operations[:8]:
        return False
    caches = vars(opcode)["_inline_cache_entries"]
    position = 0
    while position < len(operations):
        number = operations[position]
        count = caches.get(dis.opname[number], 0) if isinstance(caches, dict) else caches[number]
        if number == dis.opmap["CACHE"] or any(operations[position + 1 : position + 1 + count]):
            return False
        position += 1 + count
    return True


def _usual_names() -> dict[str, Any]:
    """The file holds a function's code but not its imports. These are what such code uses."""
    names = {"keras": keras, "ops": keras.ops, "np": np, "K": keras.ops, "layers": keras.layers}
    if runtime.NAME == "tensorflow":
        import tensorflow as tf

        old_backend = keras2_backend()
        names |= {"tf": tf, "tensorflow": tf, "K": old_backend, "backend": old_backend}
    return names | {"__builtins__": sys.modules["builtins"], "__name__": "saved_model_code"}
