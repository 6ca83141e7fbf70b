"""When each stage ran, and on what code. A package upgrade makes no stage stale, so it is noted."""

import hashlib
import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import deepstate
from deepstate._files import read_json, write_json
from deepstate.workspace.layout import Pipeline
from deepstate.workspace.stamps import now, seal

_PACKAGES = (
    "dvc",
    "great-expectations",
    "jax",
    "keras",
    "nlpaug",
    "numba",
    "numpy",
    "onnxruntime",
    "pandas",
    "prefect",
    "scikit-learn",
    "tensorflow",
    "tokenizers",
    "torch",
    "transformers",
)


@cache
def environment() -> dict[str, Any]:
    package = Path(deepstate.__file__).parent
    # In a checkout, flows and tasks are links, which a recursive search does not follow.
    files = {*package.rglob("*.py"), *package.glob("flows/*.py"), *package.glob("tasks/*.py")}
    source = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files)))
    return {
        "deepstate": deepstate.__version__,
        "source_sha256": source.hexdigest(),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "packages": {name: version for name in _PACKAGES if (version := _version(name))},
    }


def note_stage(where: Pipeline, name: str, started: str, seconds: float) -> None:
    known = read_json(where.provenance) if where.provenance.is_file() else {}
    key = seal(environment())[:12]
    entry = {"started": started, "ended": now(), "seconds": round(seconds, 3), "environment": key}
    stages = {**known.get("stages", {}), name: entry}
    environments = {**known.get("environments", {}), key: environment()}
    used = {stage["environment"]: environments[stage["environment"]] for stage in stages.values()}
    write_json(where.provenance, {"stages": stages, "environments": used})


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
