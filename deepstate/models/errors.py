"""What can go wrong with a model."""

from deepstate.errors import DeepStateError, InputError
from deepstate.selection.options import UNTRACED


class UntraceableError(DeepStateError):
    """The model has no steps to trace. Its final output may still be used."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The model cannot be traced: {reason}. The strategies that read only its final "
            f"output can still run: {', '.join(UNTRACED)}."
        )
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # A Dask worker sends the error home, where it is rebuilt from these arguments.
        return type(self), (self.reason,)


INDEPENDENT_SIGMOIDS = (
    "it ends in several independent sigmoids, as multi-label models do (in a workspace, set "
    "data.multi_label)"
)


class NotAClassifierError(InputError):
    """The model's output is not one class for each row."""


def not_a_classifier(reason: str) -> NotAClassifierError:
    return NotAClassifierError(
        f"The model is no classifier: {reason}. It must give one row of class scores for each "
        "input: softmax, logits or a single sigmoid. Without that only the random strategy can run."
    )


class Diverged(DeepStateError):  # noqa: N818
    """Training gave a loss or a weight that is not finite."""


class NotTrainableError(DeepStateError):
    """The model predicts, but cannot be trained, or cannot take a new class."""


def gist(error: BaseException) -> str:
    """The telling line of one of Keras's long messages, which it sets in bold."""
    text = str(error).split("\x1b[1m")[-1].split("\x1b[0m")[0].strip()
    first_line = text.partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300].rstrip('.')}"
