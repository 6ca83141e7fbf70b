"""The `data` and `split` sections of the settings."""

import re
from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from deepstate._options import Options
from deepstate.datasets.task import Task, task_of
from deepstate.errors import did_you_mean

_PERSONAL = ("email", "phone", "card", "account")


class DataOptions(Options):
    """How to read the user's files. What is left empty is detected."""

    kind: Literal["auto", "text", "image", "series"] = Field(
        default="auto", description="What a row is: text, image or series. auto looks at the files."
    )
    text_column: str | list[str] | None = Field(
        default=None,
        description="The column of texts, by name or by number from 1. Several are joined.",
    )
    label_column: str | None = Field(
        default=None, description="The column, or the array of an .npz, that holds the labels."
    )
    multi_label: bool | None = Field(
        default=None,
        description="Whether a row has any number of classes. `init` turns it on for labels that "
        "come as lists, or as a column of 0 and 1 for each class.",
    )
    label_separator: str = Field(
        default="|", min_length=1, description="With multi_label, what joins classes in a cell."
    )
    id_column: str | None = Field(
        default=None,
        description="The column of row ids. Without one, ids derive from the content.",
    )
    group_column: str | None = Field(
        default=None,
        description="Rows that share this column's value (device, customer) stay in one split.",
    )
    time_column: str | None = Field(
        default=None,
        description="The column that says when a pool row occurred, or that orders the steps of a "
        "series in a long table.",
    )
    channel_columns: list[str] | None = Field(
        default=None, description="The columns of a series' values. Default: all that hold numbers."
    )
    split_column: str | None = Field(
        default=None, description="A column that says train, validation or test for each row."
    )
    values_key: str | None = Field(
        default=None, description="The array of an .npz that holds the images or series."
    )
    labels_path: str | None = Field(
        default=None, description="A separate file with the labels, or with labeled time ranges."
    )
    missing_labels: list[str] = Field(
        default=[], description="Labels that mean unlabeled, such as -1. Such rows are left out."
    )
    txt: Literal["auto", "lines", "documents"] = Field(
        default="auto", description="What one text is in .txt files: each line, or the whole file."
    )
    channels_first: bool | None = Field(
        default=None, description="Whether arrays of series are rows x channels x steps."
    )
    window: PositiveInt | None = Field(
        default=None, description="Cut recordings into windows of this many steps."
    )
    stride: PositiveInt | None = Field(
        default=None, description="The steps from one window's start to the next. Default: window."
    )
    image_shape: list[PositiveInt] | None = Field(
        default=None,
        min_length=2,
        max_length=3,
        description="[height, width] or [height, width, channels]: "
        "pictures are resized to it, and flat rows are folded into it.",
    )
    header: bool | None = Field(
        default=None, description="Whether a table has a line of column names."
    )
    delimiter: str | None = Field(
        default=None, min_length=1, max_length=1, description="What separates a CSV's columns."
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark of a table's numbers."
    )
    time_format: str | None = Field(
        default=None, description="How times are written, such as %d/%m/%Y %H:%M."
    )
    encoding: str | None = Field(
        default=None, description="The encoding of text files, such as cp1251 or shift_jis."
    )
    sheet: str | None = Field(default=None, description="The sheet to read from a workbook.")
    mask: list[str | dict[str, str]] = Field(
        default=[*_PERSONAL],
        description="Personal data that is replaced as texts come in: email, phone, card, account, "
        "and your own as {name: regular expression}. Empty turns it off.",
    )
    bad_rows: Literal["stop", "set_aside"] = Field(
        default="stop",
        description="On empty texts, broken images and NaN: stop, or list the rows and go on. "
        "A schedule's runs, and those on a database, always go on past bad pool rows.",
    )
    max_text_length: PositiveInt = Field(
        default=100_000, description="The most characters in a text."
    )
    max_steps: PositiveInt = Field(default=100_000, description="The most steps in a series.")
    max_image_pixels: PositiveInt = Field(
        default=64_000_000, description="The most pixels in a picture."
    )
    max_unpacked_gb: float = Field(
        default=64.0, gt=0, description="The most gigabytes that a compressed file may unpack to."
    )

    @property
    def task(self) -> Task:
        return task_of(self.label_separator if self.multi_label else None)

    @field_validator("encoding")
    @classmethod
    def _a_codec(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f'"{name}" is not an encoding such as cp1251 or shift_jis') from None
        return name

    @field_validator("mask", mode="before")
    @classmethod
    def _none_or_one(cls, mask: object) -> object:
        return [mask] if mask and isinstance(mask, str | dict) else mask or []

    @field_validator("mask")
    @classmethod
    def _kinds_and_patterns(cls, mask: list[str | dict[str, str]]) -> list[str | dict[str, str]]:
        for kind in mask:
            if isinstance(kind, dict):
                try:
                    for pattern in kind.values():
                        re.compile(pattern)
                except re.error as error:
                    raise ValueError(f'"{pattern}" is no regular expression: {error}') from None
            elif kind not in _PERSONAL:
                raise ValueError(
                    f'"{kind}" is none of {", ".join(_PERSONAL)}.{did_you_mean(kind, _PERSONAL)} '
                    "Write a pattern of your own as {order: 'ORD-[0-9]+'}"
                )
        return mask

    @model_validator(mode="after")
    def _whole_windows(self) -> Self:
        if self.stride and not self.window:
            raise ValueError("stride needs a window")
        if (self.window or 0) > self.max_steps:
            raise ValueError("window is over max_steps")
        return self


class SplitOptions(Options):
    """How the labeled rows are divided."""

    validation: float = Field(
        default=0.15, gt=0, lt=1, description="The share for early stopping and calibration."
    )
    test: float = Field(
        default=0.15, gt=0, lt=1, description="The share on which models are compared."
    )
    validation_path: str | None = Field(
        default=None, description="Your own labeled validation rows, in place of a share."
    )
    test_path: str | None = Field(
        default=None, description="Your own labeled test rows, in place of a share."
    )

    @model_validator(mode="after")
    def _leave_rows_for_training(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test together must be less than 1")
        return self
