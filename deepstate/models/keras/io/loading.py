"""Open a Keras model of any age. The format is judged by the content, never by the name."""

import contextlib
import io
import json
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import keras

from deepstate._plugins import load_object
from deepstate.errors import DeepStateError, InputError, some
from deepstate.models.errors import gist
from deepstate.models.exports import read_export
from deepstate.models.keras import cudnn
from deepstate.models.keras.copying import descriptions
from deepstate.models.keras.internals import load_archive
from deepstate.models.keras.keras2.lambdas import load_function
from deepstate.models.keras.keras2.layers import Context
from deepstate.models.keras.keras2.masks import with_masks_of
from deepstate.models.keras.keras2.weights import load_weights, text
from deepstate.models.keras.keras2.wiring import decode, make, require_built

_LARGEST_UNPACKED = 8 * 2**30
_LARGEST_JSON = 2**30


def load_model(path: Path, given: Any, trust: bool, weights: str | None) -> keras.Model:
    """A model saved by Keras 2.0 or later, as a Keras 3 model that predicts the same.

    `given` are the custom objects. `deepstate.load_model` explains the arguments.
    """
    if export := read_export(path):
        path = export.folder / "model.keras"
        if trust and not given and export.custom_objects:
            given = export.load(export.custom_objects, trust)
    custom = _custom_objects(given)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about how the file was written, long ago.
            model = _load(path, None if weights is None else Path(weights), custom, trust)
    except DeepStateError as error:
        if export and export.custom_objects and not given:
            export.require(trust, export.custom_objects)
        raise InputError(f"{path} cannot be opened: {error}.") from error.__cause__
    except Exception as error:
        raise InputError(
            f"{path} cannot be opened ({gist(error)}). It may be damaged or cut short, or need a "
            "custom layer that is written for Keras 3."
        ) from error
    if cudnn.has_mask(model):
        cudnn.switch_off(model)
    if export:
        export.attach(model, trust)
    return model


def _custom_objects(given: Any) -> dict[str, Any]:
    found = load_object(given) if isinstance(given, str) else given or {}
    if isinstance(found, Mapping):
        # Saved again, the model names each object as the object names itself.
        return {str(getattr(x, "__name__", name)): x for name, x in found.items()} | dict(found)
    if callable(found):
        return {found.__name__: found}
    return {name: value for name, value in vars(found).items() if not name.startswith("__")}


def _load(path: Path, weights: Path | None, custom: dict[str, Any], trust: bool) -> keras.Model:
    if not path.exists():
        raise InputError("there is no such file")
    if path.is_dir():
        if (path / "metadata.json").is_file() and (path / "config.json").is_file():
            files = (file for file in path.rglob("*") if file.is_file())
            members = {file.relative_to(path).as_posix(): file.read_bytes() for file in files}
            return _from_archive(members, custom, trust)
        if (path / "keras_metadata.pb").exists():
            raise InputError(
                "it is a SavedModel of Keras 2. Install tf-keras and convert it once: "
                f"tf_keras.models.load_model({str(path)!r}, compile=False).save('model.keras')"
            )
        if (path / "saved_model.pb").exists():
            raise InputError(
                "it is a SavedModel that was exported for serving. That holds no Keras layers and "
                "cannot be converted. Save the original model with model.save('model.keras')"
            )
        raise InputError("it is a folder. Name the model's .keras, .h5 or .json file")
    if h5py.is_hdf5(path):
        return _from_hdf5(path, weights, custom, trust)
    with path.open("rb") as stream:
        start = stream.read(64)
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _LARGEST_UNPACKED:
                raise InputError(f"it unpacks to more than {_LARGEST_UNPACKED >> 30} GiB")
            members = {name: archive.read(name) for name in archive.namelist()}
        return _from_archive(members, custom, trust)
    if start.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer. Fetch the model itself with `git lfs pull`")
    if start.startswith(b"\x80"):
        raise InputError("it is a pickle, which can run code. Save the model with `model.save`")
    if start.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n\0")[:1] in (b"{", b'"'):
        return _from_json(path, weights, custom, trust)
    raise InputError("it is not a Keras model. Give a file written by `model.save` or `to_json`")


def _from_hdf5(path: Path, weights: Path | None, custom: dict[str, Any], trust: bool) -> Any:
    with h5py.File(path, "r") as file:
        about = {key: file.attrs[key] for key in file.attrs}
    if "model_config" not in about:
        raise InputError(
            "it holds weights but no architecture. Give the architecture's JSON as the model, and "
            "this file as its weights (model.weights, --weights or weights=)"
        )
    config = json.loads(text(about["model_config"]))
    config.setdefault("keras_version", text(about.get("keras_version", "2")))
    config["compile_config"] = json.loads(text(about.get("training_config", "{}")))
    return _rebuild(config, weights or path, {}, custom, trust)


def _from_json(path: Path, weights: Path | None, custom: dict[str, Any], trust: bool) -> Any:
    if path.stat().st_size > _LARGEST_JSON:
        raise InputError("it is too large to be a model's architecture")
    config = json.loads(path.read_bytes())
    if isinstance(config, str):  # `json.dump(model.to_json(), file)` quotes it once more.
        config = json.loads(config)
    if "config" not in config or config.get("class_name", "Tokenizer") == "Tokenizer":
        raise InputError("it is JSON, but not what `model.to_json()` writes")
    weights = weights or _weights_beside(path)
    if not weights.is_file() or not h5py.is_hdf5(weights):
        raise InputError(f"its weights, {weights}, are not an HDF5 file from `save_weights`")
    # Keras 3 writes no version here, but only those before 3.16 write this key.
    version = "3.15" if "build_input_shape" in config["config"] else keras.__version__
    config.setdefault("keras_version", version if "module" in config else "2")
    return _rebuild(config, weights, {}, custom, trust)


def _weights_beside(path: Path) -> Path:
    found = sorted(file for file in path.parent.iterdir() if file.is_file() and h5py.is_hdf5(file))
    endings = ("", ".weights", "_weights", "-weights")
    named = [file for file in found if file.stem in [path.stem + ending for ending in endings]]
    if len(named or found) != 1:
        raise InputError(
            "it is an architecture without weights. Name their file in model.weights, --weights or "
            "weights="
            + (f" (beside it lie {some([file.name for file in found])})" if found else "")
        )
    return (named or found)[0]


def _from_archive(members: dict[str, bytes], custom: dict[str, Any], trust: bool) -> Any:
    stored = members.get("model.weights.h5") or members.get("variables.h5")
    if "config.json" not in members or stored is None:
        raise InputError("it is a zip file, but not one that Keras wrote")
    config = json.loads(members["config.json"])
    version = json.loads(members.get("metadata.json", b"{}")).get(
        "keras_version", keras.__version__
    )
    if not version.startswith("2"):
        try:
            return _compile(with_masks_of(version, _by_keras(members, custom, trust)), config)
        except (KeyError, TypeError, ValueError) as error:
            # Rebuilding it ourselves copes with other versions' settings, or says what is missing.
            if isinstance(error, DeepStateError):
                raise
    assets = {n.replace("\\", "/").removeprefix("assets/"): data for n, data in members.items()}
    return _rebuild(config | {"keras_version": version}, io.BytesIO(stored), assets, custom, trust)


def _by_keras(members: dict[str, bytes], custom: dict[str, Any], trust: bool) -> Any:
    config, known = json.loads(members["config.json"]), dict(custom)
    for number, item in enumerate(descriptions(config)):
        item.pop("compile_config", None)
        settings = item["config"] if isinstance(item["config"], dict) else {}
        for key, value in settings.items():
            if isinstance(value, dict) and value.get("class_name") == "__lambda__":
                name = settings.get("name", "") + ("" if key == "function" else f"_{key}")
                alias = f"function_{number}_{key}"
                known[alias] = load_function(name, decode(value), custom, trust)
                settings[key] = {"module": "builtins", "class_name": "function", "config": alias}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in (members | {"config.json": json.dumps(config).encode()}).items():
            archive.writestr(name, data)
    return load_archive(packed, known, compile=False, safe_mode=not trust)


def _rebuild(
    config: dict[str, Any],
    weights: Path | io.BytesIO,
    assets: dict[str, bytes],
    custom: dict[str, Any],
    trust: bool,
) -> Any:
    version = config["keras_version"]
    if version.startswith(("0.", "1.")):
        raise InputError(f"Keras {version} saved it. Load it in Keras 2.2 and save it again")
    context = Context(custom, trust, old=version.startswith("2"), make=make)
    model = make(decode(config), context)
    require_built(model)
    with h5py.File(weights, "r") as file:
        load_weights(model, file, context, assets)
    return _compile(with_masks_of(version, model), config)


def _compile(model: Any, config: dict[str, Any]) -> Any:
    """Restore the loss, which tells logits from a regression and lets `fit` be called at once."""
    loss = (config.get("compile_config") or {}).get("loss")
    if isinstance(loss, list) and len(loss) == 1:
        (loss,) = loss
    if isinstance(loss, dict) and loss.get("class_name") == "function":
        loss = loss["config"]
    if isinstance(loss, dict) and hasattr(keras.losses, str(loss.get("class_name"))):
        kept = {k: v for k, v in loss["config"].items() if k in ("from_logits", "label_smoothing")}
        loss = getattr(keras.losses, loss["class_name"])(**kept)
    if isinstance(loss, str | keras.losses.Loss):
        with contextlib.suppress(ValueError):  # The loss may be the user's own.
            keras.losses.get(loss)
            model.compile(optimizer="adam", loss=loss)
    return model
