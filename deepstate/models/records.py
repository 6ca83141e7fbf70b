"""The JSON files of a stored model, which only this module reads and writes."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from deepstate._files import read_json, write_json
from deepstate.errors import DeepStateError

FORMAT = 1
MODEL_FILE, RECIPE_FILE = "classifier.json", "preprocessing.json"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT


class ModelRecord(_Record):
    """`classifier.json`. `Backend` explains the fields.

    `head` is the name and first width of the PyTorch layer whose outputs are the scores, where
    the module's own code behind it cannot carry the classes that it has gained.
    """

    classes: list[str]
    framework: str = "keras"
    groups: tuple[int, ...] | None = None
    function: str | None = None
    custom_objects: str | None = None
    trust: bool = False
    head: tuple[str, int] | None = None

    @classmethod
    def read(cls, folder: Path) -> "ModelRecord":
        return _read(cls, folder / MODEL_FILE)

    def write(self, folder: Path) -> None:
        write_json(folder / MODEL_FILE, self.model_dump(mode="json", exclude_none=True))


class _RecipeRecord(_Record):
    model_config = ConfigDict(extra="allow")

    kind: str


def read_recipe(folder: Path) -> dict[str, Any]:
    return _read(_RecipeRecord, folder / RECIPE_FILE).model_dump(exclude={"format"})


def write_recipe(folder: Path, recipe: dict[str, Any]) -> None:
    write_json(folder / RECIPE_FILE, {"format": FORMAT} | recipe)


Record = TypeVar("Record", bound=_Record)


def _read(kind: type[Record], path: Path) -> Record:
    stored = read_json(path)
    try:
        if _Record.model_validate(stored).format > FORMAT:
            raise DeepStateError(f"{path} was written by a newer DeepState. Upgrade to read it.")
        return kind.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise DeepStateError(
            f"{path} is damaged ({fault}). Restore it with `dvc checkout`."
        ) from None
