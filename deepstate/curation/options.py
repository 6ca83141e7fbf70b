"""The `teacher`, `metric` and `gate` sections of the settings, and what else the loop reads."""

from typing import Any, Literal, Protocol, Self

from pydantic import Field, model_validator

from deepstate._options import Options
from deepstate.models.options import ModelOptions, TrainOptions
from deepstate.selection.options import SelectOptions

AUTO = "auto"
_FUNCTION = r"^[\w.]+:\w+$"


class TeacherOptions(Options):
    """The cheap model that learns from the labels, and teaches the recurrent one on the pool."""

    enabled: bool = Field(True, description="Learn from the unlabeled pool, through a teacher.")
    encoder: str | None = Field(
        AUTO,
        description="For text: the sentence encoder, as a Hugging Face name or a folder. auto "
        "suits the language, and empty uses character n-grams alone. After a change, run "
        "`deepstate teacher`.",
    )
    revision: str | None = Field(None, description="The encoder's commit on Hugging Face.")
    features: str | None = Field(
        None,
        pattern=_FUNCTION,
        description="`module:function` that turns a list of texts, or an array, into one vector a "
        "row, in place of our features.",
    )
    function: str | None = Field(
        None,
        pattern=_FUNCTION,
        description="`module:function` that guesses in our teacher's place: "
        "f(labeled, labels, rows, classes) gives probabilities.",
    )
    pool_rows: int = Field(
        20_000, ge=1, description="The most pool rows that the teacher looks at in a round."
    )


class MetricOptions(Options):
    """What picks, training and the gate aim for."""

    name: Literal["accuracy", "micro_f1", "exact_match", "macro_f1", "recall"] = Field(
        "accuracy",
        description="accuracy, macro_f1, or recall (the mean over `classes`). With "
        "data.multi_label, micro_f1 takes the place of accuracy, and there is also exact_match.",
    )
    classes: list[str] = Field([], description="The classes whose recall matters.")

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if (self.name == "recall") != bool(self.classes):
            raise ValueError("classes goes with the name recall, which needs at least one")
        return self

    @property
    def is_by_class(self) -> bool:
        """Whether a rare class counts as much as a common one."""
        return self.name in ("macro_f1", "recall")

    def __str__(self) -> str:
        if self.classes:
            return "recall of " + ", ".join(f'"{name}"' for name in self.classes)
        return self.name.replace("_", " ").replace("f1", "F1")


class GateOptions(Options):
    confidence: float = Field(0.95, gt=0, lt=1, description="The level of the gate's intervals.")
    min_gain: float = Field(
        -0.1,
        ge=-1,
        le=1,
        description="The least that the lower end of the gain's interval may be. "
        "0 demands a significant gain.",
    )
    max_clean_drop: float = Field(
        0.01, ge=0, le=1, description="The most that the test rows may fall, beyond chance."
    )
    max_class_drop: float = Field(
        0.05, ge=0, le=1, description="The most that one class may fall, beyond chance."
    )
    must_pass: str | None = Field(
        None,
        description="A labeled file. A new model may not get wrong a row of it that the model in "
        "service has right.",
    )
    approval: bool = Field(
        False, description="A new model that passes waits for `deepstate promote N`."
    )


class LoopSettings(Protocol):
    """The settings that a `Round` reads."""

    @property
    def seed(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def select(self) -> SelectOptions: ...
    @property
    def model(self) -> ModelOptions: ...
    @property
    def train(self) -> TrainOptions: ...
    @property
    def teacher(self) -> TeacherOptions: ...
    @property
    def metric(self) -> MetricOptions: ...
    @property
    def gate(self) -> GateOptions: ...
    def seed_of(self, round_: int) -> int: ...
