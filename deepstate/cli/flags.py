"""Flags that stand for the `model` and `data` settings, where there is no params.yaml."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from deepstate._plugins import importable
from deepstate.api.settings import merge
from deepstate.cli.common import settings_option
from deepstate.errors import DeepStateError, InputError

MODEL_HELP = (
    "A Keras or ONNX file, an export, or the MODULE:FUNCTION that builds a PyTorch module or "
    "gives probabilities."
)
_CODE = "MODULE:NAME"
_FILE = click.Path(exists=True)
_MODEL: dict[str, dict[str, Any]] = {
    "weights": {"type": _FILE, "help": "Those of a PyTorch module or architecture JSON."},
    "classes": {"metavar": "A,B,...", "help": "Class names in the model's output order."},
    "tokenizer": {"type": _FILE, "help": "A Keras 2 tokenizer's JSON."},
    "vocabulary": {"type": _FILE, "help": "A word a line, or JSON of word to id."},
    "preprocess": {"metavar": _CODE, "help": "Your function from rows to the model's inputs."},
    "custom_objects": {"metavar": "MODULE", "help": "The module with the model's custom layers."},
    "max_length": {"type": int, "help": "Steps that rows are cut to, if the model has no limit."},
    "padding": {"type": click.Choice(["pre", "post"]), "help": "Where short rows are padded."},
    "truncating": {"type": click.Choice(["pre", "post"]), "help": "Where long rows are cut."},
    "scale": {"type": float, "help": "The model reads value * scale + offset."},
    "offset": {"type": float, "help": "Added to each value after the scale."},
    "trust": {"is_flag": True, "default": None, "help": "Let the model's file run its own code."},
}
_DATA: dict[str, dict[str, Any]] = {
    "kind": {"type": click.Choice(["text", "image", "series"]), "help": "What a row is."},
    "text_column": {"metavar": "NAME", "help": "The column of texts."},
    "label_column": {"metavar": "NAME", "help": "The column of labels."},
    "id_column": {"metavar": "NAME", "help": "The column of row ids."},
    "time_column": {"metavar": "NAME", "help": "The column that orders a series' steps."},
    "labels_path": {"metavar": "PATH", "help": "A separate file with an array's labels."},
    "encoding": {"metavar": "NAME", "help": "The encoding of text files."},
    "sheet": {"metavar": "NAME", "help": "The sheet to read from a workbook."},
    "bad_rows": {"type": click.Choice(["stop", "set_aside"]), "help": "What to do with bad rows."},
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _with_flags(function: Callable[..., Any], flags: dict[str, Any]) -> Callable[..., Any]:
    for name, details in reversed(flags.items()):
        function = click.option(_flag(name), name, **details)(function)
    return function


def model_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the model's flags and `--set`. The command takes them as `**flags`."""
    return _with_flags(settings_option(function), _MODEL)


def model_and_data_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    return model_flags(_with_flags(function, _DATA))


def flag_values(flags: dict[str, Any]) -> dict[str, Any]:
    """The settings that the flags amount to, with `--model` if that is among them."""
    values: dict[str, Any] = {
        section: {name: flags[name] for name in names if flags.get(name) is not None}
        for section, names in (("model", _MODEL), ("data", _DATA))
    }
    values["model"]["path"] = flags.get("model")
    if flags["classes"]:
        values["model"]["classes"] = [name.strip() for name in flags["classes"].split(",")]
    return merge(values, flags["settings"])


def model_and_data(flags: dict[str, Any]) -> dict[str, Any]:
    """As `flag_values`, for a command that has no use for other settings."""
    for section in flags["settings"]:
        if section not in ("model", "data"):
            raise InputError(f'--set takes model and data settings, and "{section}" is neither.')
    return flag_values(flags)


@contextmanager
def outside_a_workspace() -> Iterator[None]:
    """Find the user's modules in the current folder, and let errors name flags, not settings."""

    def as_flag(setting: re.Match[str]) -> str:
        return _flag(setting[1]) if setting[1] in _MODEL | _DATA else setting[0]

    try:
        with importable(Path.cwd()):
            yield
    except DeepStateError as error:
        message = re.sub(r"(?<![\w/.-])(?:model|data)\.(\w+)\b(?!\.\w)", as_flag, str(error))
        message = re.sub(
            r"--classes to \[(.*)\]",
            lambda names: '--classes to "' + names[1].replace('", "', ",").strip('"') + '"',
            message.replace("beside params.yaml", "in the current folder"),
        )
        raise InputError(message) from error
