"""TensorFlow operations that Keras 2 saved as layers, as their Keras 3 equals."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from keras import ops

from deepstate.errors import InputError
from deepstate.models.keras.graph import for_each_row

Operation = Callable[..., Any]


class _Shape:
    """`tf.shape(x)`, whose first item, the count of rows, it also stands for."""

    def __init__(self, x: Any) -> None:
        self.x = x

    def __getitem__(self, axis: int) -> Any:
        return self.x.shape[axis] if axis else self


def _fill(dims: Any, value: float) -> Any:
    rows, units = dims
    return for_each_row(rows.x, np.full(units, value, np.float32))


def _reshape(x: Any, shape: Any) -> Any:
    return ops.reshape(x, tuple(-1 if isinstance(size, _Shape) else size for size in shape))


def _reduction(function: Operation) -> Operation:
    return lambda x, axis=None, keepdims=False: function(x, axis=axis, keepdims=bool(keepdims))


def _binary(function: Operation) -> Operation:
    return lambda x, y: function(x, y)


def _matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    a = ops.swapaxes(a, -1, -2) if transpose_a else a
    return ops.matmul(a, ops.swapaxes(b, -1, -2) if transpose_b else b)


def _getitem(x: Any, slice_spec: Any) -> Any:
    def part(item: Any) -> Any:
        return slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item

    many = isinstance(slice_spec, list | tuple)
    return x[tuple(map(part, slice_spec)) if many else part(slice_spec)]


def _strided_slice(x: Any, begin: Any, end: Any, strides: Any, **masks: Any) -> Any:
    def part(axis: int) -> Any:
        flags = {name for name, bits in masks.items() if int(bits) >> axis & 1}
        if "ellipsis_mask" in flags:
            return ...
        if "new_axis_mask" in flags:
            return None
        if "shrink_axis_mask" in flags:
            return begin[axis]
        start = None if "begin_mask" in flags else begin[axis]
        return slice(start, None if "end_mask" in flags else end[axis], strides[axis])

    return x[tuple(map(part, range(len(begin))))]


# By the last part of TensorFlow's name, in lower case and without underscores.
_OPERATIONS: dict[str, Operation] = {
    **{name: getattr(ops, name) for name in ("abs", "exp", "log", "relu", "sigmoid", "sqrt")},
    **{name: getattr(ops, name) for name in ("negative", "square", "tanh")},
    **dict.fromkeys(("sum", "reducesum"), _reduction(ops.sum)),
    **dict.fromkeys(("mean", "reducemean"), _reduction(ops.mean)),
    **dict.fromkeys(("max", "reducemax"), _reduction(ops.max)),
    **dict.fromkeys(("min", "reducemin"), _reduction(ops.min)),
    **dict.fromkeys(("add", "addv2"), _binary(operator.add)),
    **dict.fromkeys(("sub", "subtract"), _binary(operator.sub)),
    **dict.fromkeys(("mul", "multiply"), _binary(operator.mul)),
    **dict.fromkeys(("divide", "realdiv", "truediv"), _binary(operator.truediv)),
    **dict.fromkeys(("identity", "converttotensor"), lambda x, **_: x),
    **dict.fromkeys(("notequal", "ne"), _binary(ops.not_equal)),
    "maximum": _binary(ops.maximum),
    "minimum": _binary(ops.minimum),
    "matmul": _matmul,
    "batchmatmulv2": lambda a, b, adj_x=False, adj_y=False: _matmul(a, b, adj_x, adj_y),
    "softmax": lambda x, axis=None: ops.softmax(x, axis=-1 if axis is None else axis),
    "logsoftmax": lambda x, axis=None: ops.log_softmax(x, axis=-1 if axis is None else axis),
    "cast": lambda x, dtype: ops.cast(x, dtype),
    "concat": lambda values, axis: ops.concatenate(values, axis=axis),
    "concatv2": lambda *parts: ops.concatenate(parts[:-1], axis=parts[-1]),
    "stack": lambda values, axis=0: ops.stack(values, axis=axis),
    "expanddims": lambda x, axis: ops.expand_dims(x, axis),
    "squeeze": lambda x, axis=None, squeeze_dims=None: ops.squeeze(x, squeeze_dims or axis),
    "reshape": _reshape,
    "transpose": lambda x, perm=None, conjugate=False: ops.transpose(x, perm),
    "reverse": lambda x, axis: ops.flip(x, axis),
    "shape": lambda x, out_type=None: _Shape(x),
    "fill": _fill,
    "zeros": lambda shape, dtype=None: _fill(shape, 0),
    "ones": lambda shape, dtype=None: _fill(shape, 1),
    "zeroslike": lambda x, dtype=None: ops.zeros_like(x, dtype),
    "oneslike": lambda x, dtype=None: ops.ones_like(x, dtype),
    "getitem": _getitem,
    "stridedslice": _strided_slice,
}
_ATTRIBUTES = {"keep_dims": "keepdims", "adj_x": "adj_x", "adj_y": "adj_y"}


def find_operation(class_name: str, config: Mapping[str, Any]) -> Operation:
    """What a TFOpLambda, SlicingOpLambda or TensorFlowOpLayer computes."""
    old = class_name == "TensorFlowOpLayer"
    name = config["node_def"]["op"] if old else config["function"]
    function = _OPERATIONS.get(name.rpartition(".")[2].replace("_", "").lower())
    if function is None:
        raise InputError(
            f'its layer "{config["name"]}" is the TensorFlow operation {name}, which is not '
            f'supported. Give a function that does the same as the custom object "{config["name"]}"'
        )
    if not old:
        return lambda *args, name=None, **kwargs: function(*args, **kwargs)

    attributes = {}
    for key, value in config["node_def"].get("attr", {}).items():
        if key in _ATTRIBUTES or key.endswith("_mask"):
            attributes[_ATTRIBUTES.get(key, key)] = next(iter(value.values()))
        elif key == "squeeze_dims":
            attributes[key] = tuple(map(int, value["list"].get("i", [])))

    def call(tensors: Any) -> Any:
        args = list(tensors) if isinstance(tensors, list) else [tensors]
        for place, constant in sorted((int(k), v) for k, v in config.get("constants", {}).items()):
            args.insert(place, constant)
        return function(*args, **attributes)

    return call
