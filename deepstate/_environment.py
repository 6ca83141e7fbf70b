"""What dependencies read and print as they are imported."""

import gc
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

# Set during a scheduled run, which downloads nothing.
SCHEDULED = "DEEPSTATE_SCHEDULED"

_DEFAULTS = {
    # Nothing calls home.
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    # Else the first process to use a GPU takes nearly all of its memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # TensorFlow's start-up chatter is of no use to our users.
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # PyTorch's exporter warns of its own workings.
    "TORCH_CPP_LOG_LEVEL": "ERROR",
}
# No variable silences these, since they are written before TensorFlow has set its logging up.
_CHATTER = re.compile(rb"(?m)^(WARNING: All log messages before absl|I0000 ).*\n")


def configure() -> None:
    """Set each variable that the user has not set."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)


@contextmanager
def few_full_collections() -> Iterator[None]:
    """Else the garbage collector walks a framework's objects again and again as it loads."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


@contextmanager
def without_tensorflow_chatter() -> Iterator[None]:
    """Hold standard error back, and then pass on all but TensorFlow's greetings."""
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as real:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.write(_CHATTER.sub(b"", held.read()))
