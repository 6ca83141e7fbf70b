"""Run a classifier on rows: its answer at every step, its hidden states, or its answer alone."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from deepstate.models.keras.tracing.session import Session
from deepstate.selection.traces import Traces


def trace(
    model: keras.Model, inputs: Any, *, batch_size: int | None = None, device: str = "auto"
) -> Traces:
    """The model's prediction after each real step of each row.

    Args:
        model: a recurrent classifier.
        inputs: what `model.predict` takes: an array, or a list or dict of arrays.
        batch_size: rows run at once. The default suits the device, and halves if memory runs out.
        device: "auto", "cpu" or "gpu".

    Returns:
        Traces, whose `probabilities` (rows, classes) are the model's own output. Logits go through
        a softmax, and a single sigmoid gives the two columns 1 - p and p.

    Raises:
        DeepStateError: if the model cannot be traced, or the inputs do not fit it.
    """
    session = Session(model, inputs, batch_size, device)
    return Traces(**session.trace(), device=session.device)


def predict(
    model: keras.Model, inputs: Any, *, batch_size: int | None = None, device: str = "auto"
) -> NDArray[np.float32]:
    """(rows, classes) probabilities from any classifier, recurrent or not."""
    return Session(model, inputs, batch_size, device).answers()["probabilities"]


def single_step_traces(
    model: keras.Model, inputs: Any, *, batch_size: int | None = None, device: str = "auto"
) -> Traces:
    """For a classifier that cannot be traced: its final output as each row's only step."""
    session = Session(model, inputs, batch_size, device)
    answers = session.answers(states=True)
    top = answers["probabilities"].max(axis=1, keepdims=True)
    return Traces(
        **answers,
        lengths=np.ones(len(top), np.int32),
        labels=answers["probabilities"].argmax(axis=1, keepdims=True).astype(np.int32),
        confidences=top,
        support=top.copy(),
        movement=np.zeros_like(top),
        tokens=session.tokens(),
        device=session.device,
    )


def hidden_states(
    model: keras.Model, inputs: Any, batch_size: int | None = None, *, device: str = "auto"
) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
    """The last recurrent layer's output, a batch at a time, in the order of the rows.

    Yields:
        states (rows, steps, units), with real steps first and zeros behind, and lengths (rows,).
    """
    for part in Session(model, inputs, batch_size, device).hidden():
        yield part["states"], part["lengths"]
