"""The folder that `deepstate export` writes, apart from the model's own file."""

import json
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from deepstate._files import read_json, write_json, write_text
from deepstate._plugins import importable, load_object, source_file
from deepstate.datasets import masking
from deepstate.errors import InputError
from deepstate.models import confidence, preprocessing
from deepstate.models.options import ModelOptions

if TYPE_CHECKING:
    from deepstate.datasets.schema import Schema

FORMAT = 1
# The recipe's code goes under a name that no module of the user's is likely to have.
_RECIPE_CODE = "deepstate_preprocessing.py"
_MODEL_FILES = ("model.keras", "model.onnx")
_BESIDE_THE_RECIPE = ("format", "output", "scores", "custom_objects", "trust", "onnx", "mask")


def write_export(
    folder: Path,
    classes: Sequence[str],
    about: dict[str, Any],
    serving: Mapping[str, ModuleType],
    modules: Iterable[str | None],
) -> None:
    """`about` is the recipe, with what the files in `serving` need. `modules` are the user's."""
    write_json(folder / "classes.json", list(classes))
    write_json(folder / "preprocessing.json", {"format": FORMAT} | about)
    code = {_RECIPE_CODE: preprocessing, "deepstate_confidence.py": confidence, **serving}
    for name, module in code.items():
        write_text(folder / name, Path(str(module.__file__)).read_text("utf-8"))
    for name in map(_package, filter(None, modules)):
        if Path(name).is_dir():
            _copy(Path(name), folder)
        elif (source := source_file(name)).name != "__init__.py":  # Not an installed package.
            _copy(source, folder)


def add_masking(folder: Path, mask: masking.Mask) -> None:
    """Have a text model's export replace personal data, as it was replaced in the training rows."""
    if mask:
        recipe = folder / "preprocessing.json"
        write_json(recipe, read_json(recipe) | {"mask": mask})
        write_text(folder / "deepstate_masking.py", Path(masking.__file__).read_text("utf-8"))


@dataclass(frozen=True)
class Export:
    """Its word is never taken that its code may run: that needs the user's own `trust`."""

    folder: Path
    classes: list[str]
    recipe: dict[str, Any]
    custom_objects: str | None
    mask: masking.Mask = ()

    def load(self, reference: str, trust: bool) -> Any:
        self.require(trust, reference)
        with importable(self.folder.resolve()):
            return load_object(reference)

    def require(self, trust: bool, reference: str) -> None:
        if not trust:
            raise InputError(
                f'The export {self.folder} would run code of its own, "{reference}". If you trust '
                "it, say so with model.trust: true, --trust or trust=True."
            )

    def preprocessing(self, trust: bool) -> Callable[[Any, Sequence[int] | None], Any]:
        """The function from rows, and the lengths of series, to the model's inputs."""
        reference = self.recipe.get("function")
        function = self.load(reference, trust) if reference else None

        def preprocess(rows: Any, lengths: Sequence[int] | None) -> Any:
            rows = masking.mask_texts(rows, self.mask) if self.mask else rows
            return function(rows) if function else preprocessing.encode(self.recipe, rows, lengths)

        return preprocess

    def attach(self, model: Any, trust: bool) -> None:
        """Give the model its `classes`, and `preprocess(rows)`, which returns its inputs."""

        def preprocess(rows: Any, lengths: Sequence[int] | None = None) -> Any:
            return self.preprocessing(trust)(rows, lengths)

        # Keras would track them as parts of the model, and save them.
        vars(model).update(classes=list(self.classes), preprocess=preprocess)

    def recipe_for(self, options: ModelOptions, schema: "Schema | None") -> dict[str, Any]:
        """The recipe, with whatever the settings change in it."""
        kind = self.recipe["kind"]
        if kind == "function":
            reference = self.recipe["function"]
            raise InputError(
                f"The export preprocesses with code of its own. Copy {_package(reference)}.py from "
                f"{self.folder} to the current folder, and set model.preprocess to {reference}."
            )
        channels = np.size(self.recipe.get("scale", 1))
        arrays = kind in ("image", "series")
        if schema and arrays and (schema.kind != kind or channels not in (1, *schema.shape[-1:])):
            wide = f" of {channels} channels" if channels > 1 else ""
            raise InputError(
                f"The export was made for {kind} data{wide}, but these rows are {schema.kind} "
                f"data of shape {schema.shape}. Check that the two belong together."
            )
        given = options.model_dump(include={"padding", "truncating", "scale"}, exclude_none=True)
        given |= {"offset": options.offset} if options.scale or options.offset else {}
        return self.recipe | given | ({"steps": options.max_length} if options.max_length else {})


def read_export(path: str | Path | None) -> Export | None:
    """The export that this folder is, or that this model's file lies in."""
    if path is None:
        return None
    folder = Path(path).parent if Path(path).name in _MODEL_FILES else Path(path)
    if not (folder / _RECIPE_CODE).is_file():
        return None
    try:
        about = json.loads((folder / "preprocessing.json").read_bytes())
        classes = [str(name) for name in json.loads((folder / "classes.json").read_bytes())]
        recipe = {key: value for key, value in about.items() if key not in _BESIDE_THE_RECIPE}
        newer = about["format"] > FORMAT
        if "kind" not in recipe:
            raise KeyError("kind")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"The export {folder} has lost its classes.json or preprocessing.json, or one is "
            "damaged. Export the model again."
        ) from error
    if newer:
        raise InputError(f"{folder} was written by a newer DeepState. Upgrade to read it.")
    return Export(folder, classes, recipe, about.get("custom_objects"), about.get("mask", ()))


def take_over(options: ModelOptions, root: Path, undo: ExitStack) -> ModelOptions:
    """For a new workspace at `root`: an export's classes and code, where the settings name none."""
    export = read_export(options.path and root / options.path)
    if export is None:
        return options
    code = {"custom_objects": None if options.custom_objects else export.custom_objects}
    if not (options.preprocess or options.tokenizer or options.vocabulary):
        code["preprocess"] = export.recipe.get("function")
    code = {setting: reference for setting, reference in code.items() if reference}
    for reference in filter(None, code.values()):
        export.require(options.trust, reference)
        name = _package(reference)
        for source in (export.folder / name, export.folder / f"{name}.py"):
            if source.exists() and not (root / source.name).exists():
                root.mkdir(parents=True, exist_ok=True)
                remove = shutil.rmtree if source.is_dir() else Path.unlink
                undo.callback(remove, _copy(source, root))
    return options.model_copy(update={"classes": options.classes or export.classes, **code})


def _package(reference: str) -> str:
    return Path(reference.partition(":")[0].partition(".")[0]).name


def _copy(source: Path, folder: Path) -> Path:
    target = folder / source.name
    if source.is_dir():
        ignored = shutil.ignore_patterns("__pycache__")
        return shutil.copytree(source, target, ignore=ignored, dirs_exist_ok=True)
    return shutil.copyfile(source, target)
