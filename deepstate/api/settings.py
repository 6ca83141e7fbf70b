"""Settings as Python callers give them."""

import os
from collections.abc import Mapping
from typing import Any

from deepstate.errors import InputError


def merge(values: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `settings` over `values`, in place. Their keys are dotted, nested, or both."""
    if not isinstance(settings, Mapping):
        raise InputError('Give the settings as a dictionary, such as {"model.units": 32}.')
    for key, value in settings.items():
        name, _, rest = str(key).partition(".")
        if rest or isinstance(value, Mapping):
            if not isinstance(values.get(name), dict):
                values[name] = {}
            merge(values[name], {rest: value} if rest else value)
        elif isinstance(value, os.PathLike):
            values[name] = os.fspath(value)
        else:
            values[name] = value.tolist() if hasattr(value, "tolist") else value
    return values
