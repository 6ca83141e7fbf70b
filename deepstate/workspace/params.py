"""Reading and writing `params.yaml`."""

import json
import re
import reprlib
import textwrap
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from deepstate.errors import InputError, did_you_mean
from deepstate.workspace import migration
from deepstate.workspace.settings import Settings

# Settings nest four deep and hold a few hundred values, or some thousands with a list of classes.
_DEEPEST, _MOST_VALUES, _MOST_BYTES = 20, 100_000, 1_000_000
_TEXT = "tag:yaml.org,2002:str"
_CLASS_NAMES = ("classes", "missing_labels", "descriptions")
# What `init` writes, beside the settings that were given. The rest are in the reference.
COMMON = (
    "labeled.path",
    "pool.path",
    "pool.max_age",
    "seed",
    "metric.name",
    "select.budget",
    "select.strategy",
    "labeling.channel",
    "labeling.answers_per_row",
    "labeling.deadline",
    "data.kind",
    "data.mask",
    "split.test",
    "augment.variants",
    "model.path",
    "teacher.enabled",
    "train.mode",
    "gate.approval",
    "serving.precision",
    "notify.webhook",
    "tracking.uri",
    "git.commit",
)
_HEADER = "# Every other setting has its default: see docs/reference/settings.md in DeepState.\n"


class Span(NamedTuple):
    """A setting's value, and where it stands in the text."""

    value: str
    start: int
    end: int


def _parser() -> YAML:
    """YAML 1.2, as DVC reads it."""
    parser = YAML(typ="safe", pure=True)
    parser.max_depth = _DEEPEST
    return parser


def _parse(text: str) -> Any:
    parser = _parser()
    if (root := parser.compose(text)) is None:
        return None
    # An alias is visited each time that it is used, so one that would take long to build is found.
    waiting = [root]
    for _ in range(_MOST_VALUES):
        if not waiting:
            return parser.constructor.construct_document(root)
        waiting += _inspect(waiting.pop())
        if len(waiting) > _MOST_VALUES:
            break
    problem = f"with its aliases written out, it has over {_MOST_VALUES:,} values"
    raise MarkedYAMLError(problem=problem)


def _inspect(node: Node) -> list[Node]:
    """Keep dates, and classes such as `007`, as typed. Refuse a key that is given twice."""
    if str(node.tag).endswith(":timestamp"):
        node.tag = _TEXT
    seen = set()
    for key, value in node.value if isinstance(node, MappingNode) else ():
        if not isinstance(key, ScalarNode):
            raise MarkedYAMLError(problem="a key is not a word", problem_mark=key.start_mark)
        if key.value in seen:
            problem = f'"{key.value}" is given twice'
            raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)
        for name in _children(value) if key.value in _CLASS_NAMES else ():
            if isinstance(name, ScalarNode):
                name.tag = _TEXT
    return _children(node)


def _children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [part for pair in node.value for part in pair]
    return [] if isinstance(node, ScalarNode) else list(node.value)


def locate(text: str, key: str) -> Span | None:
    """Where a setting such as `notify.webhook` is given a plain value, in text that parses."""
    node = _parser().compose(text)
    for name in key.split("."):
        pairs = node.value if isinstance(node, MappingNode) else ()
        node = next((value for own, value in pairs if own.value == name), None)
    if not isinstance(node, ScalarNode):
        return None
    start = node.start_mark.index
    return Span(node.value, start, start + len(text[start : node.end_mark.index].rstrip()))


@lru_cache(maxsize=16)
def _load(content: bytes) -> Any:
    """A run reads the same settings dozens of times."""
    return _parse(content.decode("utf-8-sig"))


def read_values(path: Path) -> dict[str, Any]:
    """The file's content, not yet validated."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} has over {_MOST_BYTES:,} bytes. Keep only settings in it.")
    try:
        values = deepcopy(_load(path.read_bytes()))
    except MaxDepthExceededError:
        raise InputError(f"{path} nests over {_DEEPEST} deep. Correct the file.") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}. Correct the file.") from None
    except (YAMLError, UnicodeError):
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{path} has a value that cannot be read ({error}). Quote it.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no settings. It needs at least labeled.path and pool.path.")
    return values


def read_settings(path: Path) -> Settings:
    return parse_settings(migration.current_values(path, read_values(path)), str(path))


def parse_settings(values: Mapping[str, Any], origin: str) -> Settings:
    # A section whose keys are all commented out reads as null.
    given = {k: v for k, v in values.items() if v is not None or section_of(Settings, k) is None}
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        problems = dict.fromkeys(map(_explain, error.errors()))
        raise InputError("\n".join(f"{origin}: {problem}" for problem in problems)) from None


def assign(values: dict[str, Any], assignment: str) -> None:
    """Apply `section.key=value`, where the value is YAML."""
    key, equals, text = assignment.partition("=")
    *sections, name = key.strip().split(".")
    try:
        parsed = _parse(f"{name}: {text}")
    except (YAMLError, ValueError, LookupError):
        parsed = {name: text}
    if not equals or not isinstance(parsed, dict):
        raise InputError(f'"{assignment}" is not a setting. Write it as select.budget=200.')
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values.update(parsed)


def render(settings: Settings) -> str:
    """Every setting that shapes data, for the copy that a round keeps."""
    values = settings.model_dump(mode="json", exclude={"notify", "tracking"})
    return "".join(_lines(Settings, values, comments=False))


def render_short(settings: Settings) -> str:
    """The common settings and those that differ from their default, each under its description."""
    return _HEADER + "".join(_lines(Settings, _worth_showing(settings), comments=True))


def _worth_showing(options: BaseModel, prefix: str = "") -> dict[str, Any]:
    shown = {}
    for name, field in type(options).model_fields.items():
        value = getattr(options, name)
        if isinstance(value, BaseModel):
            section = _worth_showing(value, f"{prefix}{name}.")
            if section or field.default is None:
                shown[name] = section or value.model_dump(mode="json")
        elif prefix + name in COMMON or value != field.get_default(call_default_factory=True):
            shown[name] = value
    return shown


def _lines(
    model: type[BaseModel], values: dict[str, Any], *, comments: bool, indent: str = ""
) -> Iterator[str]:
    for name, value in values.items():
        section = section_of(model, name) if value is not None else None
        if comments and not indent:
            yield "\n"
        if comments and not section:
            lead, text = f"{indent}# ", model.model_fields[name].description or ""
            yield textwrap.fill(text, 100, initial_indent=lead, subsequent_indent=lead) + "\n"
        if section:
            yield f"{indent}{name}:\n"
            yield from _lines(section, value, comments=comments, indent=indent + "  ")
        else:
            yield f"{indent}{name}: {as_yaml(value)}\n"


def as_yaml(value: object) -> str:
    """On one line. Text is quoted unless it is a word that every version of YAML takes as text."""
    word = r"(?!(null|true|false|yes|no|on|off)$)[a-z$][\w./-]*"
    if isinstance(value, str) and re.fullmatch(word, value, re.ASCII):
        return value
    return json.dumps(value, ensure_ascii=False)


def section_of(model: type[BaseModel], name: object) -> type[BaseModel] | None:
    field = model.model_fields.get(str(name))
    kinds = (field.annotation, *get_args(field.annotation)) if field else ()
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def keys(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[str]:
    """The dotted name of every section and setting."""
    for name in model.model_fields:
        yield prefix + name
        if section := section_of(model, name):
            yield from keys(section, f"{prefix}{name}.")


def flatten(options: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted name and the value of every setting."""
    for name, value in options:
        if isinstance(value, BaseModel):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _explain(error: ErrorDetails) -> str:
    known = list(keys())
    parts = [str(part) for part in error["loc"]]
    if error["type"] == "extra_forbidden":
        key, within = ".".join(parts), parts[:-1]
        siblings = [k.split(".")[-1] for k in known if k.split(".")[:-1] == within]
        elsewhere = [k for k in known if k.split(".")[-1] == parts[-1]]
        hint = f' Did you mean "{elsewhere[0]}"?' if elsewhere else ""
        return f'"{key}" is not a setting.{hint or did_you_mean(parts[-1], siblings)}'
    # Pydantic appends list positions and the members of a union, which mean nothing to a user.
    while len(parts) > 1 and ".".join(parts) not in known:
        parts.pop()
    key, message = ".".join(parts), error["msg"].removeprefix("Value error, ").rstrip(".")
    if error["type"] == "missing":
        return f"{key} is missing."
    if error["type"] == "value_error":
        return f"{key}: {message}."
    return f"{key} is {reprlib.repr(error['input'])}. {message.replace('Input', 'It', 1)}."
