"""An ONNX export as an MLflow model, which MLflow, KServe and SageMaker run without DeepState."""

import json
import platform
import shutil
from importlib import metadata
from pathlib import Path

from deepstate._files import write_json, write_text
from deepstate.serving.about import ABOUT, About

_LOADER = "deepstate_mlflow"
_PACKAGES = ("numpy", "onnxruntime", "pandas")
_MASKING = ("phonenumberslite", "python-stdnum")
_OUTPUTS = {"label": "string", "confidence": "double", "abstain": "boolean"}


def write_mlflow_model(export: Path, folder: Path) -> None:
    """MLflow's files are YAML, of which JSON is a part."""
    shutil.copytree(export, folder / "data")
    source = Path(__file__).with_name("mlflow_model.py")
    write_text(folder / "code" / f"{_LOADER}.py", source.read_text("utf-8"))
    python = platform.python_version()
    packages = [*_PACKAGES, *(_MASKING if (export / "deepstate_masking.py").is_file() else ())]
    pins = ["mlflow", *(f"{name}=={metadata.version(name)}" for name in packages)]
    write_text(folder / "requirements.txt", "".join(f"{pin}\n" for pin in pins))
    environment = {"build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    write_json(folder / "python_env.yaml", {"python": python} | environment)
    dependencies = [f"python={python}", "pip", {"pip": pins}]
    write_json(folder / "conda.yaml", {"channels": ["conda-forge"], "dependencies": dependencies})
    flavor = {
        "loader_module": _LOADER,
        "code": "code",
        "data": "data",
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        "python_version": python,
    }
    about = About.read(export / ABOUT)
    write_json(
        folder / "MLmodel",
        {
            "flavors": {"python_function": flavor},
            "signature": _signature(about),
            "metadata": {"deepstate_model": about.model},
        },
    )


def _signature(about: About) -> dict[str, str]:
    form = about.rows
    shape = [-1, -1, form.shape[-1]] if form.kind == "series" else [-1, *form.shape]
    tensor = {"type": "tensor", "tensor-spec": {"dtype": form.dtype, "shape": shape}}
    inputs = {"type": "string", "name": "text"} if form.kind == "text" else tensor
    outputs = [{"type": kind, "name": name} for name, kind in _OUTPUTS.items()]
    return {"inputs": json.dumps([inputs]), "outputs": json.dumps(outputs)}
