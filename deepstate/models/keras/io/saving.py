"""Write a `.keras` file whose bytes depend on the model alone."""

import io
import json
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras

from deepstate._files import atomic
from deepstate.models.keras.copying import descriptions
from deepstate.models.keras.internals import OPERATIONS


def save_model(model: keras.Model, path: Path) -> None:
    """Save without the date, memory addresses, name counters and optimizer state."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain = Path(scratch) / "model.keras"
        model.save(plain)
        with zipfile.ZipFile(plain) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    members["metadata.json"] = json.dumps({"keras_version": keras.__version__}).encode()
    members["config.json"] = json.dumps(_steady(json.loads(members["config.json"]))).encode()
    members["model.weights.h5"] = _bare_weights(members["model.weights.h5"])
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name in sorted(members):
            archive.writestr(zipfile.ZipInfo(name), members[name])


def _steady(config: Any) -> Any:
    """Number afresh the ids, and the operations, which Keras names by a count of the process."""
    names: dict[Any, str] = {}
    ids: dict[Any, int] = {}
    for item in descriptions(config):
        if "inbound_nodes" in item and str(item.get("module")).startswith(OPERATIONS):
            names.setdefault(item["name"], f"{item['class_name']}_operation_{len(names)}")
        if (shared := item.pop("shared_object_id", None)) and item["class_name"] != "DTypePolicy":
            # Whether layers share one dtype policy depends on how they were made.
            item["shared_object_id"] = ids.setdefault(shared, len(ids) + 1)
        if "compile_config" in item:
            loss = (item["compile_config"] or {}).get("loss")
            item["compile_config"] = {"optimizer": "adam", "loss": loss} if loss else {}

    def rename(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: rename(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [rename(item, key) for item in value]
        return (
            names.get(value, value) if key in ("name", "keras_history", "output_layers") else value
        )

    return rename(config)


def _bare_weights(data: bytes) -> bytes:
    buffer = io.BytesIO()
    with h5py.File(io.BytesIO(data)) as source, h5py.File(buffer, "w") as target:

        def copy(name: str, item: Any) -> None:
            if name.partition("/")[0] == "optimizer":
                return
            if isinstance(item, h5py.Group):
                target.require_group(name)
            else:
                written = target.create_dataset(name, data=item[()], dtype=item.dtype)
                written.attrs.update(item.attrs)

        source.visititems(copy)
    return buffer.getvalue()
