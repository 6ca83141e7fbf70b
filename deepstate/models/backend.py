"""A network of one framework on bare arrays, with no preprocessing and no class names.

To add a framework, subclass `Backend` in `models/NAME/backend.py`, and list it in `opening`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from deepstate.errors import InputError
from deepstate.models.errors import NotTrainableError
from deepstate.models.inputs import Array, Inputs
from deepstate.models.records import ModelRecord
from deepstate.models.tracing import Tracer, on_all_rows, summarize
from deepstate.models.training import Labeled, Plan, Trainer
from deepstate.selection.traces import Traces


@dataclass(frozen=True)
class Expectations:
    """What a model shows of the inputs that it wants.

    Attributes:
        inputs: the count of arrays that must be given.
        strings: whether it reads the texts themselves.
        shape: one row's, with None for an axis of any size.
        vocabulary_size: the rows of its largest embedding, if it has one.
        padding_id: the token that pads a short row.
        masked: whether it passes over padding.
        mask_value: what fills a padded step of a series: one number, or one a channel.
        scales_itself: whether it normalizes its inputs.
        declared: whether its layers tell `shape` and `masked`. Otherwise only a trial does.
    """

    inputs: int = 1
    strings: bool = False
    shape: tuple[int | None, ...] = (None,)
    vocabulary_size: int | None = None
    padding_id: int = 0
    masked: bool = False
    mask_value: float | tuple[float, ...] = 0.0
    scales_itself: bool = False
    declared: bool = False


class Backend(ABC):
    """`inputs` are as the user gives them, or as `prepare` returned them.

    Attributes:
        framework: its name in `opening`, and in a stored model.
        runtime: the library that does the computing.
        title: how a message calls it.
        roles: the inputs that follow from the padding, as `padding.role_of` names them.
        groups: each output's class, where classes have been merged.
        multi_label: whether each output is one class's own probability.
        function, custom_objects, trust: the settings that opening it again will need.
    """

    framework: str
    runtime: str
    title = "The model"
    expectations: Expectations
    roles: dict[str, str]
    groups: tuple[int, ...] | None = None
    multi_label = False
    function: str | None = None
    custom_objects: str | None = None
    trust = False

    @abstractmethod
    def prepare(self, inputs: Any) -> Inputs:
        """The inputs, matched to the network's own."""

    @abstractmethod
    def resolve_device(self, device: str) -> str:
        """Where work will run under this setting: "cpu" or "gpu:0"."""

    @abstractmethod
    def tracer(self, inputs: Inputs, device: str, batch_size: int | None = None) -> Tracer:
        """`device` is a resolved one."""

    @abstractmethod
    def save(self, folder: Path, record: ModelRecord) -> ModelRecord:
        """Write its files, and add to the record whatever else opens them again."""

    def predict(
        self, inputs: Any, *, batch_size: int | None = None, device: str = "auto"
    ) -> NDArray[np.float32]:
        """(rows, classes) probabilities."""
        tracer = self._tracer_for(inputs, device, batch_size)
        return on_all_rows(tracer, "probabilities")["probabilities"]

    def trace(self, inputs: Any, *, batch_size: int | None = None, device: str = "auto") -> Traces:
        """Each step's prediction. Raises `UntraceableError` if the network has no steps."""
        tracer = self._tracer_for(inputs, device, batch_size)
        fields = on_all_rows(tracer, "trace")
        if "tokens" not in fields:
            fields["tokens"] = tracer.tokens()
        return Traces(**fields, device=tracer.device)

    def single_step_traces(self, inputs: Any, *, device: str = "auto") -> Traces:
        """The final output as each row's only step."""
        tracer = self._tracer_for(inputs, device, None)
        fields = on_all_rows(tracer, "features")
        fields |= summarize(fields["probabilities"][:, None], np.ones(len(tracer.inputs), np.int32))
        return Traces(**fields, tokens=tracer.tokens(), device=tracer.device)

    def hidden_states(
        self, inputs: Any, *, batch_size: int | None = None, device: str = "auto"
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
        """Batch by batch, states (rows, steps, units) with real steps first, and lengths."""
        tracer = self._tracer_for(inputs, device, batch_size)
        batches = tracer.on_framework("hidden").batches(np.arange(len(tracer.inputs)))
        return ((fields["states"], fields["lengths"]) for _, fields in batches)

    def with_derived(self, inputs: Inputs) -> Inputs:
        """The inputs with the network's lengths and masks, as the padding shows them."""
        return inputs

    def unknown_words(self, inputs: Inputs) -> float | None:
        """For a network that splits texts itself, the share of their words that it lacks."""
        return None

    def for_single_steps(self) -> "Backend":
        """The network as it should run on rows that have one step."""
        return self

    def as_multi_label(self) -> "Backend":
        """The network, read as giving each class its own probability."""
        result = copy.copy(self)
        result.multi_label = True
        return result

    def merged(self, groups: Sequence[int]) -> "Backend":
        """A network whose class `groups[n]` adds up the probabilities of these classes n."""
        if self.multi_label:
            raise InputError("With data.multi_label, only a Keras model's classes can be merged.")
        result = copy.copy(self)
        result.groups = tuple(groups[number] for number in self.groups or range(len(groups)))
        return result

    # A backend that trains has all of the following.

    def word_vectors(self, *, frozen: bool) -> Array | None:
        """(words, width), the network's one embedding, if it learns or a `frozen` one will do."""
        return None

    def copy_to_train(self, plan: Plan, word_vectors: Array | None, *, scratch: bool) -> "Backend":
        """A copy with room for the plan's classes, which ranks the old ones as before.

        `word_vectors` replace its own. With `scratch`, all weights that can learn are drawn anew.
        """
        raise NotTrainableError(
            f"{self.title} cannot be retrained here. That needs a Keras file, or the "
            "`module:function` and weights of a PyTorch module. Make a workspace on the model that "
            "it was made from, or train that on the rows that `deepstate data export` writes."
        )

    def trainer(self, plan: Plan) -> AbstractContextManager[Trainer]:
        """It changes this network's weights."""
        raise NotImplementedError

    def train_by(self, function: Callable[..., Any], plan: Plan, held: Labeled | None) -> None:
        """Let the user's function change this network's weights, or return others.

        Raises `Diverged` if they are not finite.
        """
        raise NotImplementedError

    def following(self, earlier: "Backend") -> Self:
        """This backend, which is made from `earlier`, read and stored as that one is."""
        self.groups, self.multi_label = earlier.groups, earlier.multi_label
        self.function, self.custom_objects = earlier.function, earlier.custom_objects
        self.trust = earlier.trust
        return self

    def _tracer_for(self, inputs: Any, device: str, batch_size: int | None) -> Tracer:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size is {batch_size}, but must be at least 1.")
        return self.tracer(self.prepare(inputs), self.resolve_device(device), batch_size)
