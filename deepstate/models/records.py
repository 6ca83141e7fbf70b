"""The JSON files of a stored model."""

from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from deepstate._files import read_json, write_json
from deepstate.errors import DeepStateError
from deepstate.models.options import Side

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


class RecipeRecord(_Record):
    """`preprocessing.json`. In memory it is a dict, since an export reads it with NumPy alone.

    Attributes:
        kind: "text" becomes ids, "strings" stay as they are, and "function" is the user's own.
        steps: the length to pad and cut to. None takes it from the rows.
        reads_padding: whether padding changes the network's answers.
        split: how a text becomes tokens, with the six fields behind it. See `splitter`.
        ids, unknown: each token's id, and that of any other. None leaves others out.
        encoder: the sentence encoder whose subwords the `ids` are.
        scale, offset: a value becomes value * scale + offset. A list has one a channel.
        shape: what a row is reshaped to.
        frame: how many steps of a series, or lines of an image, the network reads at once.
        fill: the value of a padded step. With `protect`, a real step that has it is nudged.
    """

    model_config = ConfigDict(extra="allow")

    kind: Literal["text", "strings", "image", "series", "array", "function"]
    function: str | None = None
    steps: int | None = None
    padding: Side = "post"
    truncating: Side = "post"
    reads_padding: bool = False

    split: Literal["subwords", "words", "pattern", "separator", "characters", "ascii"] = "words"
    lower: bool = True
    separator: str | None = None
    filters: str = ""
    lenient: bool = False
    pattern: str | None = None
    deleted: str = ""
    ids: dict[str, int] = {}
    unknown: int | None = None
    padding_id: int = 0
    encoder: str | None = None

    scale: float | list[float] | None = None
    offset: float | list[float] = 0.0
    shape: list[int] | None = None
    frame: int = 1
    fill: float | list[Any] = 0.0
    protect: bool = False


def read_recipe(folder: Path) -> dict[str, Any]:
    record = _read(RecipeRecord, folder / RECIPE_FILE)
    return record.model_dump(exclude={"format"}, exclude_unset=True)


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
