"""Open a module from the function that builds it and its weights, and write those weights."""

import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from deepstate._files import atomic
from deepstate.errors import InputError, some
from deepstate.models.errors import gist
from deepstate.models.torch.growing import set_weights

WEIGHTS, PICKLE = "model.safetensors", "model.pt"
_WRAPPERS = ("module.", "_orig_mod.", "model.")


def with_weights(module: nn.Module, path: Path, trust: bool, *, grown: bool = False) -> nn.Module:
    """The module with the file's weights. With `grown`, a layer may be larger there."""
    stored, own = _state_dict(_read(path, trust), path), module.state_dict()
    while prefix := next((p for p in _WRAPPERS if _wraps(p, stored, own)), None):
        stored = {name.removeprefix(prefix): value for name, value in stored.items()}
    for name, layer in module.named_modules() if grown else ():
        weight = stored.get(f"{name}.weight", [])
        if isinstance(layer, nn.Linear | nn.Embedding) and len(weight) > len(layer.weight):
            set_weights(layer, weight, stored.get(f"{name}.bias"))
    own = module.state_dict()
    faults = [f"lacks {name}" for name in own if name not in stored]
    faults += [f"has {name}, which the module lacks" for name in stored if name not in own]
    faults += [
        f"has {name} of shape {tuple(stored[name].shape)}, not {tuple(value.shape)}"
        for name, value in own.items()
        if name in stored and not nn.parameter.is_lazy(value) and stored[name].shape != value.shape
    ]
    if faults:
        raise InputError(
            f"{path} does not fit the module: it {some(faults, 4, '; ')}. Build the module with "
            "the sizes that it was trained with."
        )
    module.load_state_dict(stored)
    return module.eval()


def whole_module(path: Path, trust: bool) -> nn.Module:
    """What `torch.save(model)` or `torch.jit.save` wrote."""
    found = _read(path, trust)
    if not isinstance(found, nn.Module):
        raise InputError(
            f"{path} holds weights, but no model. Give the `module:function` that builds the "
            "PyTorch module as the model, and this file as model.weights."
        )
    return found.eval()


def save_weights(module: nn.Module, path: Path) -> None:
    # Copies, since safetensors refuses weights that are tied.
    state = {name: x.cpu().contiguous().clone() for name, x in module.state_dict().items()}
    with atomic(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(state))


def _read(path: Path, trust: bool) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with path.open("rb") as stream:
        start = stream.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
    refusal = InputError(
        f"{path} holds more than weights, and opening it can run code. Save `model.state_dict()` "
        "and name the function that builds the module, or set model.trust if you know its source."
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about how the file was written.
            if start[8:9] == b"{":
                return safetensors.torch.load(path.read_bytes())
            if not start.startswith((b"PK", b"\x80")):
                raise ValueError("it was written by neither torch.save nor safetensors")
            if not _is_script(path):
                return torch.load(path, map_location="cpu", weights_only=not trust)
            if trust:
                return torch.jit.load(path, map_location="cpu")
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and not trust:
            raise refusal from error
        raise InputError(
            f"{path} cannot be opened ({gist(error)}). It may be damaged or cut short, or need a "
            "module that cannot be imported here."
        ) from error
    raise refusal


def _is_script(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _state_dict(found: Any, path: Path) -> dict[str, Tensor]:
    """A checkpoint keeps the weights beside the optimizer's state, under a name of its own."""
    parts = [found, *(found.values() if isinstance(found, Mapping) else ())]
    states = [part.state_dict() if isinstance(part, nn.Module) else part for part in parts]
    for state in states:
        filled = isinstance(state, Mapping) and len(state)
        if filled and all(isinstance(value, Tensor) for value in state.values()):
            return dict(state)
    raise InputError(f"{path} holds no state dict. Write one with torch.save(model.state_dict()).")


def _wraps(prefix: str, stored: Mapping[str, Any], own: Mapping[str, Any]) -> bool:
    return stored.keys() != own.keys() and all(name.startswith(prefix) for name in stored)
