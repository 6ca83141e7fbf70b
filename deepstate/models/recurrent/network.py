"""A recurrent classifier of a common shape, as plain arrays: embedding, layers, head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
# The hard sigmoid is Keras 3's, clip(x / 6 + 1 / 2, 0, 1).
Activation = Literal["linear", "tanh", "sigmoid", "relu", "hard_sigmoid"]


@dataclass(frozen=True)
class Cell:
    """One direction of a layer. It starts from a state of zeros.

    The gates lie side by side in Keras's order. For an LSTM that is input, forget, candidate and
    output, and for a GRU update, reset and candidate.

    Attributes:
        kernel: (inputs, gates * units).
        recurrent_kernel: (units, gates * units).
        bias, recurrent_bias: (gates * units,), or None for zeros.
        reset_after: whether a GRU resets after the recurrent product, as cuDNN and PyTorch do.
    """

    kind: Literal["lstm", "gru", "rnn"]
    kernel: Array
    recurrent_kernel: Array
    bias: Array | None = None
    recurrent_bias: Array | None = None
    backwards: bool = False
    activation: Activation = "tanh"
    gate_activation: Activation = "sigmoid"
    reset_after: bool = True


@dataclass(frozen=True)
class Layer:
    """One or two directions. Their outputs line up with the input's steps.

    Attributes:
        masked: whether it passes over padding, as with a mask or a packed sequence. Otherwise it
            reads the padding like any other step.
        holds: whether a masked layer repeats its last output over padding. Otherwise it gives 0.
    """

    cells: Sequence[Cell]
    masked: bool = False
    holds: bool = False
    merge: Literal["concat", "sum", "ave", "mul"] = "concat"


@dataclass(frozen=True)
class Dense:
    """`kernel` is (inputs, outputs)."""

    kernel: Array
    bias: Array | None = None
    activation: Activation = "linear"


@dataclass(frozen=True)
class Network:
    """It reads token ids (rows, steps) if it has an embedding, and else (rows, steps, features).

    Attributes:
        head: applied in turn. A part that is no `Dense` is a function from (n, inputs) to
            (n, outputs), which several threads may call at once.
        softmax: whether the head gives logits, of which a single one stands for two classes.
            Otherwise it gives the probabilities themselves.
        reads: what the head takes from the top layer after t steps. "state" is each direction's
            state after t real steps of its own. The others reduce the first t outputs.
        reads_padding: whether that reduction counts the outputs at padded steps.
    """

    layers: Sequence[Layer]
    head: Sequence[Dense | Callable[[Array], Array]]
    embedding: Array | None = None
    softmax: bool = True
    reads: Literal["state", "last", "mean", "sum", "max"] = "state"
    reads_padding: bool = True
