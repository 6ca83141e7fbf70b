"""Variables that dependencies read once, as they are imported."""

import os

_DEFAULTS = {
    # Nothing calls home.
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    # Else the first process to use a GPU takes nearly all of its memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # TensorFlow's start-up chatter is of no use to our users.
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


def configure() -> None:
    """Set each variable that the user has not set."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
