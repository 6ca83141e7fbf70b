"""Write the files that follow from the code: `make docs`."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

import deepstate
from deepstate.cli.main import cli
from deepstate.flows.demo import demo_settings
from deepstate.workspace import params
from deepstate.workspace.layout import Base
from deepstate.workspace.settings import Settings
from deepstate.workspace.stage_table import base_stages
from deepstate.workspace.status import Status
from deepstate.workspace.versioning.pipelines import render_pipeline

CHECKOUT = Path(__file__).resolve().parents[1]
_MARK = "<!-- Generated from the code by `make docs`. -->"
# Many commands have these flags with this help, so the page explains them once.
_SHARED = ("-C", "--json", "--set", "--reason", "--by")
_RANGE = re.compile(r" \[[\d<>=x]+\]|; [\d<>=x]+(?=\])")


def _page(title: str, *blocks: str) -> str:
    return "\n\n".join([f"# {title}", _MARK, *filter(None, blocks)]) + "\n"


def _one_line(text: str) -> str:
    return " ".join(text.replace("\b", "").split())


def commands() -> str:
    intro = (
        "Results go to standard output, and progress to standard error. A mistake that you can "
        "mend exits with 2.\n\n"
        "`-C DIR` names the workspace, before or after the command. Where a command lists them, "
        "`--json` prints JSON, and `--set KEY=VALUE` gives any [setting](settings.md) and may be "
        "repeated. `--reason TEXT` says why, for the record, and `--by NAME` who decided, if not "
        "your login. Keep personal data out of both."
    )
    return _page("Commands", intro, *_commands(cli, [], {}))


def _commands(command: click.Command, words: list[str], told: dict[str, str]) -> Iterator[str]:
    """`told` has each flag that is explained already, and the command that has it."""
    context = click.Context(command)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            own = command.get_command(context, name)
            if own and not own.hidden:
                yield from _commands(own, [*words, name], told)
        return
    arguments = [p.make_metavar(context) for p in command.params if isinstance(p, click.Argument)]
    options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    shared = [
        p.opts[0] if p.required else f"[{p.opts[0]}]" for p in options if p.opts[0] in _SHARED[1:]
    ]
    yield f"## `{' '.join([*words, *arguments, *shared])}`"
    yield from map(_one_line, inspect.cleandoc(command.help or "").split("\n\n"))
    records = [p.get_help_record(context) for p in options if p.opts[0] not in _SHARED]
    name, lines, again = " ".join(words), [], defaultdict(list)
    for flag, text in filter(None, records):
        line = _RANGE.sub("", f"- `{flag.replace('INTEGER RANGE', 'N')}` {_one_line(text)}")
        if (first := told.setdefault(line, name)) == name:
            lines.append(line.rstrip())
        else:
            again[first].append(f"`{flag.split()[0]}`")
    yield "\n".join(lines + [f"- As in `{n}`: {', '.join(flags)}" for n, flags in again.items()])


def settings() -> str:
    intro = (
        "These go in `params.yaml`, or after `--set` by their dotted names. `init` writes the "
        "common ones and those that you gave it. A setting that the file lacks has the default "
        "shown here, or else is empty."
    )
    return _page("Settings", intro, *_sections(Settings, ""))


def _sections(model: type[BaseModel], prefix: str) -> Iterator[str]:
    inner = {name: params.section_of(model, name) for name in model.model_fields}
    own = {name: field for name, field in model.model_fields.items() if not inner[name]}
    yield "\n".join(_setting(prefix + name, field) for name, field in own.items())
    for name, section in inner.items():
        if section:
            yield f"## {model.model_fields[name].description}".rstrip(".")
            yield from _sections(section, f"{prefix}{name}.")


def _setting(name: str, field: FieldInfo) -> str:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    meaning = field.description or ""
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [str(c) for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
    if not all(choice in f"{meaning} {default}" for choice in choices):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    shown = name if default is None else f"{name}={params.as_yaml(default)}"
    return f"- `{shown}` {meaning}"


def python() -> str:
    workspace = deepstate.Workspace
    methods = [name for name in vars(workspace) if not name.startswith("_")]
    functions = [name for name in deepstate.__all__ if name.islower()]
    status = ", ".join(f"`{field.name}`" for field in fields(Status))
    return _page(
        "Python",
        "These calls are public, and so is the Prefect flow `deepstate.flows.schedule.tick`, for "
        "[work pools](../unattended.md). Every other name may change. `help()` says more of each.",
        "## Workspace",
        inspect.getdoc(workspace) or "",
        f"A status has the attributes {status}.",
        "\n".join(_call(name, getattr(workspace, name)) for name in methods),
        "## Without a workspace",
        "\n".join(_call(f"deepstate.{name}", getattr(deepstate, name)) for name in functions),
    )


def _call(name: str, function: Callable[..., Any]) -> str:
    """A list item: the signature without types, and the docstring without `Args` and `Raises`."""
    parameters = inspect.signature(function).parameters.values()
    shown = inspect.Signature([_untyped(own) for own in parameters if own.name != "self"])
    text = re.sub(r"(?m)^(Args|Raises):\n( +.*\n?)+", "", inspect.getdoc(function) or "")
    return f"- `{name}{shown}` {_one_line(text)}".replace("='function'", "=...")


def _untyped(parameter: inspect.Parameter) -> inspect.Parameter:
    # A function's own text holds its address in memory.
    default = "function" if inspect.isroutine(parameter.default) else parameter.default
    return parameter.replace(annotation=parameter.empty, default=default)


def _pipeline() -> str:
    base = Base(CHECKOUT)
    return render_pipeline(base, base_stages(base, demo_settings()))


FILES = {
    "docs/reference/commands.md": commands,
    "docs/reference/settings.md": settings,
    "docs/reference/python.md": python,
    # The checkout is a workspace on the demo's data.
    "params.yaml": lambda: params.render_short(demo_settings()),
    "dvc.yaml": _pipeline,
}

if __name__ == "__main__":
    for name, write in FILES.items():
        (CHECKOUT / name).parent.mkdir(exist_ok=True)
        (CHECKOUT / name).write_text(write(), "utf-8")
