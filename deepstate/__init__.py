"""Pick the rows most worth labeling for a recurrent classifier.

The names in ``__all__`` are the public interface. Every submodule is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from deepstate import _environment
from deepstate.errors import DeepStateError

if TYPE_CHECKING:
    from deepstate.api.checking import check
    from deepstate.api.models import load_model, trace
    from deepstate.api.select import select
    from deepstate.api.workspace import Workspace
    from deepstate.api.wrong_labels import audit_labels
    from deepstate.selection.sequences import rank_label_sequences

__version__ = "0.1.0"
__all__ = [
    "DeepStateError",
    "Workspace",
    "audit_labels",
    "check",
    "load_model",
    "rank_label_sequences",
    "select",
    "trace",
]

_environment.configure()

# Resolved on first use, so that `import deepstate` loads neither NumPy nor a Keras backend.
_HOMES = {
    "Workspace": "deepstate.api.workspace",
    "audit_labels": "deepstate.api.wrong_labels",
    "load_model": "deepstate.api.models",
    "check": "deepstate.api.checking",
    "rank_label_sequences": "deepstate.selection.sequences",
    "select": "deepstate.api.select",
    "trace": "deepstate.api.models",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'deepstate' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
