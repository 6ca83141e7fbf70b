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

# What the setting "auto" means in this thread, if that has been settled.
current: ContextVar[str | None] = ContextVar("device", default=None)

_lock = threading.Lock()
_users: Counter[str] = Counter()
_undo: dict[str, Callable[[], None]] = {}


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

    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False

    def undo() -> None:
        matmul.allow_tf32, cudnn.allow_tf32 = before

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
