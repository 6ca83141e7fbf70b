"""Reading and writing `params.yaml`."""

import json
import re
import reprlib
import textwrap
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from deepstate.errors import InputError, did_you_mean
from deepstate.workspace.settings import Settings

# Settings nest four deep and hold a few hundred values, or some thousands with a list of classes.
_DEEPEST, _MOST_VALUES, _MOST_BYTES = 20, 100_000, 1_000_000
_TEXT = "tag:yaml.org,2002:str"
_CLASS_NAMES = ("classes", "missing_labels", "descriptions")


class _Loader(yaml.SafeLoader):
    """Reads a class named `no` or `007`, and a date, as typed. Refuses a key that is given twice,
    and what would take long to build."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        before, mark, alias = self._values, self.get_mark(), self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > _DEEPEST:
            raise yaml.MarkedYAMLError(None, None, f"it nests over {_DEEPEST} deep", mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias within its own anchor has no size yet, and no end.
        self._values += self._sizes.get(id(node), _MOST_VALUES + 1) if alias else 1
        self._sizes.setdefault(id(node), self._values - before)
        if self._values > _MOST_VALUES:
            problem = f"with its aliases written out, it has over {_MOST_VALUES:,} values"
            raise yaml.MarkedYAMLError(None, None, problem, mark)
        if node.tag.endswith(":timestamp"):
            node.tag = _TEXT
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f'"{key.value}" is given twice', problem_mark=key.start_mark
                )
            seen.add(str(key.value))
            if key.value in _CLASS_NAMES and isinstance(value, yaml.CollectionNode):
                for item in value.value:
                    for part in item if isinstance(item, tuple) else [item]:
                        if isinstance(part, yaml.ScalarNode):
                            part.tag = _TEXT
        return super().construct_mapping(node, deep)


@lru_cache(maxsize=16)
def _load(content: bytes) -> Any:
    """A run reads the same settings dozens of times."""
    return yaml.load(content, _Loader)


def read_values(path: Path) -> dict[str, Any]:
    """The file's content, not yet validated."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} has over {_MOST_BYTES:,} bytes. Keep only settings in it.")
    try:
        values = deepcopy(_load(path.read_bytes()))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}. Correct the file.") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{path} has a value that cannot be read ({error}). Quote it.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no settings. It needs at least labeled.path and pool.path.")
    return values


def read_settings(path: Path) -> Settings:
    return parse_settings(read_values(path), str(path))


def parse_settings(values: Mapping[str, Any], origin: str) -> Settings:
    # A section whose keys are all commented out reads as null.
    given = {k: v for k, v in values.items() if v is not None or _section(Settings, k) is None}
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
        parsed = yaml.load(f"{name}: {text}", _Loader)
    except (yaml.YAMLError, ValueError, LookupError):
        parsed = {name: text}
    if not equals or not isinstance(parsed, dict):
        raise InputError(f'"{assignment}" is not a setting. Write it as select.budget=200.')
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values.update(parsed)


def render(
    settings: Settings, *, comments: bool = True, like: Mapping[str, Any] | None = None
) -> str:
    """Every setting as YAML, under a comment that says what it does.

    A section that `like` holds gets only the keys that it has there.
    """
    return "\n".join(_lines(settings, "", comments, like or {})).strip() + "\n"


def _lines(
    options: BaseModel, indent: str, comments: bool, like: Mapping[str, Any]
) -> Iterator[str]:
    for name, field in type(options).model_fields.items():
        value = getattr(options, name)
        if (name == "demo" and value is None) or (indent and like and name not in like):
            continue
        if comments:
            yield from [] if indent else [""]
            lead = f"{indent}# "
            yield textwrap.fill(
                field.description or "", 100, initial_indent=lead, subsequent_indent=lead
            )
        if isinstance(value, BaseModel):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ", comments, like.get(name, {}))
        else:
            yield f"{indent}{name}: {_scalar(value)}"


def _scalar(value: object) -> str:
    if isinstance(value, float):
        return yaml.safe_dump(value).splitlines()[0]
    if isinstance(value, str) and re.fullmatch(r"[a-z][\w./-]*", value, re.ASCII):
        return value if yaml.safe_load(value) == value else json.dumps(value)
    return json.dumps(value, ensure_ascii=False)


def _section(model: type[BaseModel], name: object) -> type[BaseModel] | None:
    field = model.model_fields.get(str(name))
    kinds = (field.annotation, *get_args(field.annotation)) if field else ()
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def keys(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[str]:
    """The dotted name of every section and setting."""
    for name in model.model_fields:
        yield prefix + name
        if section := _section(model, name):
            yield from keys(section, f"{prefix}{name}.")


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
