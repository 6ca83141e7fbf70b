"""Every setting of `params.yaml`. Most sections are defined beside the code that reads them."""

import math
import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from deepstate._options import Options
from deepstate.augment.options import AugmentOptions
from deepstate.curation.options import GateOptions, MetricOptions, TeacherOptions
from deepstate.datasets.options import DataOptions, SplitOptions
from deepstate.labeling.options import LabelingOptions
from deepstate.models.options import Device, ModelOptions, TrainOptions
from deepstate.selection.options import ONE_CLASS_STRATEGIES, SelectOptions

DemoData = Literal["digits", "mnist", "fashion", "snips"]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class LabeledOptions(Options):
    path: str | None = Field(
        description="The file or folder of rows that already have labels. Empty starts with none."
    )


class PoolOptions(Options):
    path: str = Field(
        description="The unlabeled rows: a file, a folder that may grow, or a database's URL."
    )
    query: str | None = Field(None, description="For a database, the SELECT that gives the rows.")
    max_age: str | None = Field(
        None,
        description="Such as 30d, 12h or 8w. Traffic that is older than the newest by more than "
        "this is no longer picked, taught or measured. Its labels are kept.",
    )
    shard_rows: int = Field(20_000, ge=1, description="Rows held in memory at a time.")
    keep_traces: bool = Field(
        False,
        description="Keep the whole pool's traces when a round closes, not just the picks'.",
    )

    @field_validator("max_age", mode="before")
    @classmethod
    def _a_duration(cls, age: object) -> object:
        if age is not None and not re.fullmatch(r"(?=.*[1-9])[0-9]+(\.[0-9]+)? ?[smhdw]", str(age)):
            raise ValueError(f'"{age}" is no age such as 30d. The units are s, m, h, d and w')
        return age

    @property
    def max_seconds(self) -> float:
        return float(self.max_age[:-1]) * _SECONDS[self.max_age[-1]] if self.max_age else math.inf

    @model_validator(mode="after")
    def _a_database_has_a_query(self) -> Self:
        if "://" in self.path and not self.query:
            raise ValueError('a database needs pool.query, such as "SELECT id, text FROM messages"')
        return self


class TrackingOptions(Options):
    uri: str | None = Field(
        None, description="The MLflow server or folder that rounds are logged to, or $NAME for it."
    )
    experiment: str | None = Field(
        None, description="The experiment there. Empty is the name of the workspace's folder."
    )


class NotifyOptions(Options):
    webhook: str | None = Field(
        None,
        description="Where notices go: $NAME, a variable with a Slack, Discord, Teams or other "
        "webhook's address.",
    )
    block: str | None = Field(
        None,
        pattern=r"^[^/]+/[^/]+$",
        description="A notification block saved in Prefect, such as slack-webhook/team.",
    )

    @field_validator("webhook")
    @classmethod
    def _address_or_name(cls, webhook: str | None) -> str | None:
        # Unlike a pattern's, this message does not repeat the secret.
        if webhook and not re.match(r"[a-zA-Z0-9]+://|\$\w+$|\$\{\w+\}", webhook):
            raise ValueError("it is neither an address such as https://... nor a variable's $NAME")
        return webhook


class ServingOptions(Options):
    precision: float | None = Field(
        None,
        ge=0.5,
        lt=1,
        description="The share of its answers that the model must have right, such as 0.97. It "
        "abstains on the rest. Empty answers every row.",
    )


class GitOptions(Options):
    commit: bool = Field(False, description="Commit the workspace's own files after each run.")


class DemoOptions(Options):
    dataset: DemoData = Field("digits", description="The public data set to sample.")
    data_dir: str | None = Field(None, description="Where its files are, if not downloaded.")


class Settings(Options):
    labeled: LabeledOptions = Field(description="The labeled data.")
    pool: PoolOptions = Field(description="The unlabeled data.")
    seed: int = Field(0, ge=0, lt=2**31, description="The same seed gives the same data and picks.")
    device: Device = Field("auto", description="Where models run: auto, cpu or gpu.")
    dask: int | str | None = Field(
        None,
        description="Augment and trace on Dask: a count of local workers, or a scheduler address.",
    )
    metric: MetricOptions = Field(default_factory=MetricOptions, description="What matters.")
    select: SelectOptions = Field(default_factory=SelectOptions, description="Picking rows.")
    labeling: LabelingOptions = Field(
        default_factory=LabelingOptions, description="Handing rows to people."
    )
    data: DataOptions = Field(default_factory=DataOptions, description="Reading your files.")
    split: SplitOptions = Field(
        default_factory=SplitOptions, description="Dividing the labeled data."
    )
    augment: AugmentOptions = Field(default_factory=AugmentOptions, description="Making variants.")
    model: ModelOptions = Field(default_factory=ModelOptions, description="The first model.")
    teacher: TeacherOptions = Field(
        default_factory=TeacherOptions, description="Learning from the unlabeled pool."
    )
    train: TrainOptions = Field(default_factory=TrainOptions, description="Retraining.")
    gate: GateOptions = Field(default_factory=GateOptions, description="Promoting a new model.")
    serving: ServingOptions = Field(
        default_factory=ServingOptions, description='Saying "not sure".'
    )
    notify: NotifyOptions = Field(default_factory=NotifyOptions, description="Telling people.")
    tracking: TrackingOptions = Field(
        default_factory=TrackingOptions, description="Logging rounds to MLflow."
    )
    git: GitOptions = Field(default_factory=GitOptions, description="Committing.")
    demo: DemoOptions | None = Field(
        None, description="Set by `deepstate demo`: make the data from a public set."
    )

    @field_validator("dask")
    @classmethod
    def _workers_or_address(cls, dask: int | str | None) -> int | str | None:
        if dask and not (dask > 0 if isinstance(dask, int) else ":" in dask):
            raise ValueError(
                f"{dask!r} is neither a count of workers nor an address such as tcp://host:8786"
            )
        return dask

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if self.labeled.path is None and len(self.model.classes or ()) < 2:
            raise ValueError("with no labeled rows, name two classes or more, with --classes A,B")
        return self

    @model_validator(mode="after")
    def _suit_the_task(self) -> Self:
        """With one class a row, accuracy, micro F1 and exact match are the same."""
        task, name = self.data.task, self.metric.name
        if task.separator:
            self._refuse_what_needs_one_class()
            name = "micro_f1" if name == "accuracy" else name
        elif not self.metric.is_by_class:
            name = "accuracy"
        metric = self.metric.model_copy(update={"name": name})
        vars(self).update(metric=metric, labeling=self.labeling.for_task(task))
        return self

    def _refuse_what_needs_one_class(self) -> None:
        if (name := self.select.strategy) in ONE_CLASS_STRATEGIES:
            raise ValueError(
                f"select.strategy {name} needs one class a row, and data.multi_label is set"
            )
        for name in self.model.classes or ():
            self.data.task.check_class(name)

    @property
    def may_draw_splits(self) -> bool:
        """Whether the labeled rows are new to model 0, so that some can be held out to judge by."""
        return not self.model.path or self.model.trained_on_labeled is False

    def seed_of(self, round_: int) -> int:
        """Differs from round to round."""
        return (self.seed + 1_000_003 * round_) % 2**31

    def taking(self, other: "Settings", *sections: str) -> "Settings":
        """These settings, with some sections taken from `other`."""
        return self.model_copy(update={name: getattr(other, name) for name in sections})


def holder_of(values: Any, key: str) -> dict[str, Any] | None:
    """In the content of a `params.yaml`, the section that has this dotted key, if any does."""
    *sections, name = key.split(".")
    for section in sections:
        values = values.get(section) if isinstance(values, dict) else None
    return values if isinstance(values, dict) and name in values else None
