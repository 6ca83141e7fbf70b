"""A vector of `WIDTH` floats as a Numba type, which LLVM keeps in the CPU's own registers.

Numba vectorizes plain loops, but cannot hold a tile of a matrix product in registers. With this
type the kernels do, on any CPU that LLVM knows. Nothing here checks an index.

Numba renews its cache when kernels.py changes, but not when this file does: touch that one too.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# Two registers of AVX-512 or AVX2, or four of NEON.
WIDTH = 32 if binding.get_host_cpu_features().get("avx512f") else 16

Vector = Any
Emit = Callable[..., Any]
intrinsic: Callable[[Emit], Emit] = extending.intrinsic

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _lowered(emit: Emit) -> Emit:
    """Code generation that hands `emit` a number as a vector, and (array, i, j) as an address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given, operands = list(zip(signature.args, values, strict=True)), []
        if isinstance(kind := given[0][0], types.Array):
            array = context.make_array(kind)(context, builder, values[0])
            index = [context.cast(builder, value, own, types.intp) for own, value in given[1:3]]
            operands.append(cgutils.get_item_pointer(context, builder, kind, array, index))
            given = given[3:]
        for kind, value in given:
            if kind != _VECTOR:
                value = _spread(builder, context.cast(builder, value, kind, types.float32))
            operands.append(value)
        return emit(builder, *operands)

    return generate


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _define(symbol: Any, instruction: str) -> None:
    def typer(a: Any, b: Any) -> Any:
        return _VECTOR if _VECTOR in (a, b) else None

    # "contract" lets a product and a sum become one instruction. NaN keeps its meaning.
    generate = _lowered(lambda ir, a, b: getattr(ir, instruction)(a, b, flags=["contract"]))
    type_callable(symbol)(lambda _: typer)
    for kinds in ((_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR)):
        lower_builtin(symbol, *kinds)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _address(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, i: Any, j: Any) -> Any:
    """`array[i, j : j + WIDTH]`."""
    return _VECTOR(array, i, j), _lowered(lambda b, at: b.load(_address(b, at), align=4))


@intrinsic
def store(_: Any, array: Any, i: Any, j: Any, x: Any) -> Any:
    """`array[i, j : j + WIDTH] = x`."""

    def emit(builder: Any, at: Any, x: Any) -> None:
        builder.store(x, _address(builder, at), align=4)

    return types.void(array, i, j, x), _lowered(emit)


@intrinsic
def repeated(_: Any, array: Any, i: Any, j: Any) -> Any:
    """`array[i, j]` in every place."""
    return _VECTOR(array, i, j), _lowered(lambda b, at: _spread(b, b.load(at)))


@intrinsic
def full(_: Any, number: Any) -> Any:
    return _VECTOR(number), _lowered(lambda _, x: x)


@intrinsic
def where_less(_: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    """`np.where(a < b, x, y)`."""

    def emit(builder: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), x, y)

    return _VECTOR(a, b, x, y), _lowered(emit)


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        unsigned = builder.and_(builder.bitcast(x, _INTEGERS), _INTEGERS([2**31 - 1] * WIDTH))
        return builder.bitcast(unsigned, _FLOATS)

    return _VECTOR(x), _lowered(emit)


@intrinsic
def bits_as_exponent(_: Any, x: Any) -> Any:
    """The float whose exponent field holds the lowest bits of `x`."""

    def emit(builder: Any, x: Any) -> Any:
        shifted = builder.shl(builder.bitcast(x, _INTEGERS), _INTEGERS([23] * WIDTH))
        return builder.bitcast(shifted, _FLOATS)

    return _VECTOR(x), _lowered(emit)


def _reduction(join: Emit) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        while (half := x.type.count // 2) > 0:
            places = ir.VectorType(ir.IntType(32), half)
            halves = (places(list(range(start, start + half))) for start in (0, half))
            x = join(builder, *(builder.shuffle_vector(x, x, part) for part in halves))
        return builder.extract_element(x, ir.IntType(32)(0))

    return intrinsic(lambda _, x: (types.float32(x), _lowered(emit)))


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
