"""When each stage ran, and on what code. A package upgrade makes no stage stale, so it is noted."""

import platform
from functools import cache
from importlib import metadata

import deepstate
from deepstate.workspace.layout import Pipeline
from deepstate.workspace.records import Environment, Provenance, StageRun
from deepstate.workspace.stamps import json_hash, now, source_hash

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
    "py3langid",
    "scikit-learn",
    "tensorflow",
    "tokenizers",
    "torch",
    "transformers",
)


@cache
def environment() -> Environment:
    return Environment(
        deepstate=deepstate.__version__,
        source_sha256=source_hash(),
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        packages={name: version for name in _PACKAGES if (version := _version(name))},
    )


def note_stage(where: Pipeline, name: str, started: str, seconds: float) -> None:
    known = Provenance.find(where.provenance) or Provenance()
    key = json_hash(environment().to_json())[:12]
    run = StageRun(started=started, ended=now(), seconds=round(seconds, 3), environment=key)
    stages, environments = known.stages | {name: run}, known.environments | {key: environment()}
    used = {stage.environment: environments[stage.environment] for stage in stages.values()}
    Provenance(stages=stages, environments=used).write(where.provenance)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
