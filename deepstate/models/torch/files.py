"""Open a module from the function that builds it and its weights, and write those weights."""

import pickle
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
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
_LOSS = re.compile(r"(?i)(^|\.)\w*(loss|criterion)\w*\.(pos_)?weight$|^(class|pos)_weights?$")
_USUAL_PREFIX = re.compile(r"((model|module|net|network|(model_)?state(_dict)?)\.)*")


def with_weights(module: nn.Module, path: Path, trust: bool, *, grown: bool = False) -> nn.Module:
    """The module with the file's weights. With `grown`, a layer may be larger there."""
    stored = _weights_for(module, _read(path, trust), path)
    for name, layer in module.named_modules() if grown else ():
        weight = stored.get(f"{name}.weight", [])
        if isinstance(layer, nn.Linear | nn.Embedding) and len(weight) > len(layer.weight):
            set_weights(layer, weight, stored.get(f"{name}.bias"))
    own = module.state_dict()
    # A loss keeps its class weights in the state dict, and plays no part in a prediction.
    stored = {name: x for name, x in stored.items() if not _LOSS.search(name) or name in own}
    stored = {name: x for name, x in own.items() if _LOSS.search(name)} | stored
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


def _weights_for(module: nn.Module, found: Any, path: Path) -> dict[str, Tensor]:
    """A checkpoint keeps them under any name, beside an optimizer, a loss or an averaged copy."""
    own = {name.replace("_orig_mod.", ""): name for name in module.state_dict()}
    stored = {name.replace("_orig_mod.", ""): value for name, value in _tensors(found)}
    if not stored:
        raise InputError(
            f"{path} holds no weights. Write them with torch.save(model.state_dict())."
        )
    prefixes = Counter(
        name.removesuffix(end) for name in stored for end in own if f".{name}".endswith(f".{end}")
    )
    fullest = [prefix for prefix in prefixes if prefixes[prefix] == max(prefixes.values())] or [""]
    prefix, *others = list(filter(_USUAL_PREFIX.fullmatch, fullest))[:1] or fullest
    if others:
        raise InputError(
            f"{path} holds several sets of weights that fit the module: under {some(fullest)}. "
            "Save the one that you mean with torch.save(model.state_dict())."
        )
    under = {x.removeprefix(prefix): value for x, value in stored.items() if x.startswith(prefix)}
    return {own.get(name, name): value for name, value in under.items()}


def _tensors(found: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each tensor, under the keys that lead to it."""
    if isinstance(found, Tensor):
        yield name, found
    elif isinstance(found, Mapping | nn.Module):
        for key, part in (found.state_dict() if isinstance(found, nn.Module) else found).items():
            yield from _tensors(part, f"{name}.{key}" if name else str(key))
