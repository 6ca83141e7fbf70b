"""The `labeling` section of the settings."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PrivateAttr, field_validator

from deepstate._options import Options
from deepstate.datasets.classes import match_label
from deepstate.datasets.task import ONE_CLASS, Task

_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) *(s|m|h|d|w)")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_duration(text: str) -> timedelta:
    match = _DURATION.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f'"{text}" is not a length of time such as 90m, 36h, 3d or 2w')
    return timedelta(**{_UNITS[match[2]]: float(match[1])})


class LabelStudioOptions(Options):
    url: str = Field(
        "http://127.0.0.1:8080",
        description="Where Label Studio runs. Its token comes from LABEL_STUDIO_API_KEY.",
    )
    title: str = Field(
        "DeepState",
        min_length=1,
        description="How the title of each batch's project starts.",
    )
    control: str | None = Field(
        None,
        description="The name of the control that holds the classes, if several could.",
    )

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("must be an address such as http://127.0.0.1:8080")
        if parts.username or parts.password or parts.query:
            raise ValueError("must hold no password or token; set LABEL_STUDIO_API_KEY instead")
        return url.rstrip("/")


class LabelingOptions(Options):
    channel: Literal["file", "label_studio"] = Field(
        "file",
        description="`label_studio` also pushes each batch there. Files and the page always work.",
    )
    answers_per_row: int = Field(1, ge=1, description="How many people must answer each row.")
    proceed_share: float = Field(
        1.0,
        gt=0,
        le=1,
        description="The round goes on once this share of its batch is labeled.",
    )
    deadline: str | None = Field(
        None,
        description="The round goes on this long after the handoff, such as 36h or 3d.",
    )
    show_guess: bool = Field(
        False, description="Show labelers the model's guess, which biases them."
    )
    descriptions: dict[str, str] = Field(
        default_factory=dict,
        description="What each class means, for labelers, such as {refund: Asks for money back}.",
    )
    label_studio: LabelStudioOptions = Field(
        default_factory=LabelStudioOptions, description="For the `label_studio` channel."
    )

    _task: Task = PrivateAttr(ONE_CLASS)

    @property
    def task(self) -> Task:
        """What an answer is. It is no setting of this section, but follows from `data`."""
        return self._task

    def for_task(self, task: Task) -> Self:
        options = self.model_copy()
        options._task = task
        return options

    @field_validator("deadline")
    @classmethod
    def _a_duration(cls, deadline: str | None) -> str | None:
        if deadline is not None:
            parse_duration(deadline)
        return deadline

    def described(self, classes: Sequence[str], former: Mapping[str, str]) -> dict[str, str]:
        """The descriptions by class. The settings may call a class by its `former` name."""
        names = [*former, *classes]
        found = {match_label(name, names): text for name, text in self.descriptions.items()}
        return {former.get(n, n): found[n] for n in names if n in found}
