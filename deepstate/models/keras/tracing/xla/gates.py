"""tanh and sigmoid in half the instructions that XLA spends on them.

They are a fifth of an LSTM step on a CPU. Both use one ratio of polynomials, a minimax fit of
tanh on [0, 8.4] whose error in float32 is under 4e-7, about that of XLA's own.
"""

import functools
from collections.abc import Callable, Sequence

from keras import activations, ops

from deepstate.models.keras.backend import Tensor

_LIMIT = 8.4
# tanh(x) = x P(x^2) / Q(x^2), highest power first.
_P = (1.428797849e-08, 2.125182043e-05, 0.003533561135, 0.1341268592, 0.9999999514)
_Q = (8.148936088e-07, 0.0003348459129, 0.02602045982, 0.4674599954, 1.0)


def quick(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The quicker form of an activation, if it has one."""
    return {activations.tanh: tanh, activations.sigmoid: sigmoid}.get(activation, activation)


def tanh(x: Tensor) -> Tensor:
    return _scaled_tanh(x, 1.0)


def sigmoid(x: Tensor) -> Tensor:
    return _scaled_tanh(x, 0.5) + 0.5


def _scaled_tanh(x: Tensor, scale: float) -> Tensor:
    """scale * tanh(scale * x), with the scale worked into the coefficients."""
    # `where` compiles to one instruction, and `clip`, which minds NaN, to three.
    limit = _LIMIT / scale
    x = ops.where(x > limit, limit, x)
    x = ops.where(x < -limit, -limit, x)
    square = x * x

    def polynomial(coefficients: Sequence[float], factor: float) -> Tensor:
        terms = [c * factor * scale ** (8 - 2 * i) for i, c in enumerate(coefficients)]
        return functools.reduce(lambda total, term: total * square + term, terms)

    return x * polynomial(_P, scale**2) / polynomial(_Q, 1.0)
