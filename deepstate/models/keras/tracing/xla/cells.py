"""One step of a recurrent layer with as few matrix products as it allows, and loops over it."""

from collections.abc import Callable
from typing import Any, TypeVar

from keras import layers, ops, tree

from deepstate.models.keras.backend import Tensor
from deepstate.models.keras.tracing.xla.gates import quick

# What a direction holds between steps, each (rows, width). The first is its output.
Carry = list[Tensor]
Step = Callable[[Tensor, Carry], Carry]
State = TypeVar("State")

_STANDARD = (layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell)


def is_loopable(layer: Any) -> bool:
    """Whether the layer does nothing but call its cell on vectors, step after step."""
    return (
        type(layer) in (layers.LSTM, layers.GRU, layers.SimpleRNN, layers.RNN)
        and layer.compute_dtype == "float32"
    )


def is_standard(cell: Any) -> bool:
    return type(cell) in _STANDARD


def first_carry(cell: Any, rows: int, initial: list[Tensor] | None = None) -> Carry:
    states = initial or tree.flatten(_zero_state(cell, rows))
    if is_standard(cell):
        return list(states)
    width = getattr(cell, "output_size", None) or states[0].shape[-1]
    return [ops.zeros((rows, width)), *states]


def states_of(cell: Any, carry: Carry) -> list[Tensor]:
    return carry if is_standard(cell) else carry[1:]


def project(cell: Any, x: Tensor) -> Tensor:
    """The input's share of a standard cell's gates, bias included."""
    product = ops.matmul(x, cell.kernel)
    if not cell.use_bias:
        return product
    return product + (cell.bias[0] if len(cell.bias.shape) == 2 else cell.bias)


def stepper(cell: Any, *, projected: bool = False) -> Step:
    """With `projected`, each step's input has been through `project` already.

    Call it outside the loop, so that weights are joined once.
    """
    if not is_standard(cell):
        return _any_step(cell)
    squash = quick(cell.activation)
    gate = quick(getattr(cell, "recurrent_activation", None) or squash)
    units = cell.units

    def block(number: int) -> Callable[[Tensor, Tensor], Tensor]:
        """One gate's sum. A product for each gate keeps the result in the core's own cache."""
        columns = slice(number * units, (number + 1) * units)
        recurrent = cell.recurrent_kernel[:, columns]
        joined = ops.concatenate([cell.kernel[:, columns], recurrent], axis=0)
        biases = ops.reshape(cell.bias, (-1, cell.kernel.shape[1])) if cell.use_bias else None
        if projected:
            rest = 0.0 if biases is None or biases.shape[0] == 1 else biases[1, columns]
            return lambda x, h: x[:, columns] + ops.matmul(h, recurrent) + rest
        bias = 0.0 if biases is None else ops.sum(biases[:, columns], axis=0)
        return lambda x, h: ops.matmul(ops.concatenate([x, h], axis=1), joined) + bias

    blocks = [block(number) for number in range(cell.kernel.shape[1] // units)]

    def lstm(x: Tensor, carry: Carry) -> Carry:
        i, f, g, o = (total(x, carry[0]) for total in blocks)
        c = gate(f) * carry[1] + gate(i) * squash(g)
        return [gate(o) * squash(c), c]

    def simple(x: Tensor, carry: Carry) -> Carry:
        return [squash(blocks[0](x, carry[0]))]

    if not isinstance(cell, layers.GRUCell):
        return lstm if isinstance(cell, layers.LSTMCell) else simple
    kernel, recurrent = cell.kernel[:, 2 * units :], cell.recurrent_kernel[:, 2 * units :]
    both = cell.use_bias and cell.reset_after
    outer, inner = (cell.bias[row, 2 * units :] if both else 0.0 for row in range(2))

    def gru(x: Tensor, carry: Carry) -> Carry:
        (h,) = carry
        reset = gate(blocks[1](x, h))
        if cell.reset_after:
            given = x[:, 2 * units :] if projected else ops.matmul(x, kernel) + outer
            candidate = squash(given + reset * (ops.matmul(h, recurrent) + inner))
        else:
            candidate = squash(blocks[2](x, reset * h))
        return [candidate + gate(blocks[0](x, h)) * (h - candidate)]

    return gru


def _any_step(cell: Any) -> Step:
    layout = _zero_state(cell, 1)

    def step(x: Tensor, carry: Carry) -> Carry:
        output, states = cell(x, tree.pack_sequence_as(layout, carry[1:]))
        return [output, *tree.flatten(states)]

    return step


def _zero_state(cell: Any, rows: int) -> list[Any]:
    if hasattr(cell, "get_initial_state"):
        state = cell.get_initial_state(batch_size=rows)
        return list(state) if tree.is_nested(state) else [state]
    return [ops.zeros((rows, width)) for width in tree.flatten(cell.state_size)]


def loop(start: Any, stop: Any, body: Callable[[Tensor, State], State], state: State) -> State:
    """`for k in range(start, stop)`, where the bounds may be tensors: one program, any length."""

    def again(k: Tensor, *flat: Tensor) -> tuple[Tensor, ...]:
        return k + 1, *tree.flatten(body(k, tree.pack_sequence_as(state, flat)))

    first = (ops.convert_to_tensor(start, "int32"), *tree.flatten(state))
    state = tree.pack_sequence_as(state, ops.while_loop(lambda k, *_: k < stop, again, first)[1:])
    return state


def put(buffer: Tensor, k: Tensor, value: Tensor) -> Tensor:
    """`buffer[k] = value`, which XLA does in place."""
    return ops.slice_update(buffer, [k, *[0] * len(value.shape)], value[None])


def keep(active: Tensor, new: Carry, old: Carry) -> Carry:
    return [ops.where(active[:, None], a, b) for a, b in zip(new, old, strict=True)]


def run_sequence(layer: Any, x: Tensor, mask: Tensor | None) -> Tensor:
    """What a layer with `return_sequences` gives: (rows, steps, units), in the order of reading."""
    rows, steps = x.shape[:2]
    step, carry = stepper(layer.cell), first_carry(layer.cell, rows)
    x = ops.transpose(x, (1, 0, 2))
    mask = None if mask is None else ops.transpose(mask)

    def body(k: Tensor, state: tuple[Carry, Tensor]) -> tuple[Carry, Tensor]:
        before, outputs = state
        t = steps - 1 - k if layer.go_backwards else k
        after = step(x[t], before)
        if mask is None:
            return after, put(outputs, k, after[0])
        after = keep(mask[t], after, before)
        zeroed = layer.zero_output_for_mask
        output = ops.where(mask[t][:, None], after[0], 0.0) if zeroed else after[0]
        return after, put(outputs, k, output)

    _, outputs = loop(0, steps, body, (carry, ops.zeros((steps, *carry[0].shape))))
    return ops.transpose(outputs, (1, 0, 2))
