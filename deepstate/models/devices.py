"""Settings of a GPU that hold for a whole process, whatever framework runs on it."""

import os
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import metadata
from typing import Any

from deepstate.errors import InputError

# What the setting "auto" means in this thread, if that has been settled.
current: ContextVar[str | None] = ContextVar("device", default=None)

_lock = threading.Lock()
_users: Counter[str] = Counter()
_undo: dict[str, Callable[[], None]] = {}


def resolve(device: str, has_gpu: Callable[[], bool], mend: str) -> str:
    """Where work will run under this setting: "cpu" or "gpu:0"."""
    if device not in ("auto", "cpu", "gpu"):
        raise InputError(f'device is "{device}", but must be auto, cpu or gpu.')
    if device == "auto":
        return current.get() or ("gpu:0" if has_gpu() else "cpu")
    if device == "gpu" and not has_gpu():
        raise InputError(f"device is gpu, but no GPU is found. Use device auto or cpu, or {mend}.")
    return "cpu" if device == "cpu" else "gpu:0"


@contextmanager
def defaulting_to(device: str) -> Iterator[None]:
    token = current.set(device)
    try:
        yield
    finally:
        current.reset(token)


@contextmanager
def switched(name: str, switch: Callable[[], Callable[[], None]]) -> Iterator[None]:
    """The first thread to enter calls `switch`, and the last to leave calls what that returned."""
    with _lock:
        if not _users[name]:
            _undo[name] = switch()
        _users[name] += 1
    try:
        yield
    finally:
        with _lock:
            _users[name] -= 1
            if not _users[name]:
                _undo.pop(name)()


def torch_without_tf32() -> Callable[[], None]:
    """For `switched`. TensorFloat-32 keeps three digits, too few to agree with a CPU to 1e-4."""
    import torch

    # The older `allow_tf32` cannot even be read once someone has set one of these.
    cudnn: Any = torch.backends.cudnn
    parts = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn
    before = [part.fp32_precision for part in parts]
    for part in parts:
        part.fp32_precision = "ieee"

    def undo() -> None:
        for part, precision in zip(parts, before, strict=True):
            part.fp32_precision = precision

    return undo


@cache
def cudnn_clash() -> str | None:
    """pip lets the builds for two versions of CUDA overwrite each other's files."""
    names = {str(package.name).replace("_", "-") for package in metadata.distributions()}
    builds = sorted(name for name in names if name.startswith("nvidia-cudnn-cu"))
    if len(builds) < 2:
        return None
    return (
        f"{' and '.join(builds)} are installed into one folder, so TensorFlow or PyTorch will fail "
        "on the GPU. In a new environment, leave out the `gpu` extra and set KERAS_BACKEND=torch, "
        "or keep it and install PyTorch's build for the CPU."
    )


def visible_gpus() -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES, one a GPU. Asking a framework would make it take them."""
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in named.split(",") if name.strip()]
    return nvidia_smi("uuid")


def nvidia_smi(fields: str) -> list[str]:
    """A line for each GPU, and none where there is no driver."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        ran = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return []
    return ran.stdout.strip().splitlines()
