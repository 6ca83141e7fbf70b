"""The public surface of whichever DeepState is imported, as plain data."""

import inspect

import click

import deepstate
from deepstate.cli.main import cli
from deepstate.workspace.settings import Settings

# Each is run with --json in the workspace `text-rolled-back`. {row} is a labeled pool row.
JSON_COMMANDS = (
    "status",
    "labels list",
    "labels progress",
    "lineage",
    "lineage --model 2",
    "lineage {row}",
    "lineage --openlineage",
    "compare --repeats 2 --strategy gini",
)


def calls():
    """For each public function, the name, kind and default of each parameter."""
    functions = {name: getattr(deepstate, name) for name in deepstate.__all__}
    return {
        name: [
            [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
            for p in inspect.signature(function).parameters.values()
        ]
        for name, function in functions.items()
        if inspect.isfunction(function)
    }


def flags(command):
    """A command's options by spelling, and its arguments by position."""
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    options = [p for p in command.params if isinstance(p, click.Option)]
    named = {f"#{n}": p for n, p in enumerate(arguments)} | {s: p for p in options for s in p.opts}
    return {
        name: {
            "required": p.required,
            "switch": getattr(p, "is_flag", False),
            "repeats": p.multiple or p.nargs == -1,
            "choices": list(getattr(p.type, "choices", ())),
        }
        for name, p in named.items()
    }


def commands(command=cli, words=()):
    """Every command with its flags."""
    yield " ".join(words), flags(command)
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), (*words, name))


def leaves(value, path=""):
    """The dotted path and value of each leaf of a JSON value. A list's items share one path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for item in value:
            yield from leaves(item, f"{path}[]")
    else:
        yield path, value


def json_keys(value):
    return sorted({path for path, _ in leaves(value)})


def settings():
    """The value that each setting takes when params.yaml lacks it."""
    least = Settings(labeled={"path": "labeled"}, pool={"path": "pool"}, demo={})
    return dict(leaves(least.model_dump(mode="json")))
