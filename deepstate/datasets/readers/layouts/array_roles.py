"""Which array holds the rows, and which their labels, ids, lengths, groups and splits.

Arrays belong together when their names differ only in the word for their role: `x_train` and
`y_train` in an .npz, or the files `train-images-idx3-ubyte.gz` and `train-labels-idx1-ubyte.gz`.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from deepstate.datasets.files import holds_data, sort_of
from deepstate.datasets.readers import names
from deepstate.datasets.readers.formats.arrays import StoredArray
from deepstate.datasets.readers.request import Request
from deepstate.errors import InputError, did_you_mean, some

_ROLE_OF = {
    word: role
    for role, role_words in (
        ("values", (*names.VALUES, "text", "texts", "seq")),
        ("label", ("y", "ys", "label", "labels", "target", "targets", "class", "classes")),
        ("id", names.ID),
        ("group", names.GROUP),
        ("split", names.SPLIT),
        ("length", (*names.LENGTH, "len")),
    )
    for word in role_words
}
_CLASS_NAMES = re.compile(r"classes|(class|label|target)names")
_ROLE_ORDER = ("label", "length", "group", "split", "id", "values")
_FILE_ENDING = re.compile(r"([.-]idx\d?(-\w+)?|-ubyte|\.\w+)(\.gz)?$", re.IGNORECASE)


def _parse(name: str) -> tuple[str, frozenset[str]]:
    """A name's role, and its other words."""
    words = names.words(name)
    roles = {_ROLE_OF[word] for word in words if word in _ROLE_OF}
    role = next((role for role in _ROLE_ORDER if role in roles), "")
    return role, frozenset(word for word in words if word not in _ROLE_OF)


def _parse_file(file: Path) -> tuple[str, frozenset[str]]:
    return _parse(_FILE_ENDING.sub("", file.name))


def may_be_side_file(file: Path) -> bool:
    """Whether a file's name says that it holds labels, ids or lengths, and not rows."""
    role, sort = _parse_file(file)[0], sort_of(file.name)
    return (sort == "array" and role not in ("", "values")) or (sort == "table" and role == "label")


def side_files(file: Path, neighbours: dict[Path, list[Path]], *, labeled: bool) -> dict[str, Path]:
    """By role, the files beside an array file that go with it. `neighbours` caches folders."""
    if file.parent not in neighbours:
        others = (other for other in sorted(file.parent.iterdir()) if holds_data(other.name))
        neighbours[file.parent] = [other for other in others if may_be_side_file(other)]
    if may_be_side_file(file):
        return {}
    own = _parse_file(file)[1]
    roles = {_parse_file(other): other for other in reversed(neighbours[file.parent])}
    found = {role: other for (role, words), other in roles.items() if words == own}
    # A plain "labels" file may be another split's.
    if labeled and not names.split_in(file.name) and (plain := roles.get(("label", frozenset()))):
        found.setdefault("label", plain)
    return found


def value_keys(arrays: Mapping[str, StoredArray], name: str, request: Request) -> list[str]:
    """The array that holds the rows, or one for each split."""
    wanted = request.options.values_key
    if wanted and "" not in arrays:
        if wanted not in arrays:
            raise _refusal(name, f'has no "{wanted}".{did_you_mean(wanted, arrays)}', arrays)
        return [wanted]
    named = {request.named(role) for role in ("label", "id", "group", "split")} - {""}
    keys = [
        key
        for key, array in arrays.items()
        if key not in named
        and _parse(key)[0] in ("", "values")
        and (len(array.shape) > 1 or (array.shape and array.dtype.kind in "USO"))
    ]
    keys = [key for key in keys if _parse(key)[0] == "values"] or keys
    if not keys:
        raise _refusal(name, "has no array of rows x values. Save one row an item.", arrays)
    splits = {names.split_in(key) for key in keys}
    if len(keys) == 1 or (None not in splits and len(splits) == len(keys)):
        return keys
    deepest = max(len(arrays[key].shape) for key in keys)
    deep = [key for key in keys if len(arrays[key].shape) == deepest]
    if len(deep) == 1:
        return deep
    raise _refusal(name, "has several arrays of rows. Name one in data.values_key.", arrays)


def _refusal(name: str, message: str, arrays: Mapping[str, StoredArray]) -> InputError:
    listed = some([f"{key} {array.shape}".strip() for key, array in arrays.items()])
    return InputError(f"{name} {message} It holds: {listed or 'nothing'}.")


def class_names(arrays: Mapping[str, StoredArray], sides: Mapping[str, StoredArray]) -> list[str]:
    """What an array such as `classes` or `label_names` calls the numbered labels."""
    for key, array in arrays.items():
        listed = len(array.shape) == 1 and array.dtype.kind in "US" and array not in sides.values()
        if listed and _CLASS_NAMES.fullmatch(names.name_key(key)):
            return [str(name) for name in array.load().astype(str)]
    return []


def side_arrays(
    arrays: Mapping[str, StoredArray], key: str, request: Request, *, alone: bool
) -> dict[str, StoredArray]:
    """By role, the arrays of an .npz that go with the rows under `key`.

    When those are `alone` in the file, any array with one value a row goes with them.
    """
    count, own = arrays[key].shape[0], _parse(key)[1]
    others = {other: array for other, array in arrays.items() if other != key and array.shape}
    fitting = [other for other, array in others.items() if array.shape[0] == count]
    # "classes" and "label_names" more often list the classes than give one a row.
    lists = [other for other in others if re.search("(?i)classes|names", other)]
    paired = [other for other in others if _parse(other)[1] == own and other not in lists]
    sides: dict[str, StoredArray] = {}
    loose = sorted(fitting, key=lambda other: other in lists) if alone else []
    for other in [*paired, *loose]:
        role = "is_test" if other == "is_test" else _parse(other)[0]
        if role not in ("", "values", *sides):
            sides[role] = others[other]
    unnamed = [other for other in fitting if not _parse(other)[0] and other != "is_test"]
    if "label" not in sides and len(unnamed) == 1 and not request.options.labels_path:
        sides["label"] = others[unnamed[0]]

    for role in ("label", "id", "group", "split"):
        name = request.named(role)
        if name == "":
            sides = {r: a for r, a in sides.items() if r.replace("is_test", "split") != role}
        elif name:
            wanted = {*names.words(name)}
            found = [a for k, a in others.items() if {*names.words(k)} in (wanted, wanted | own)]
            if found:
                sides[role] = found[0]
            elif request.labeled and others and role != "id" and not request.options.labels_path:
                raise _refusal(arrays[key].name, f'has no "{name}" beside it.', arrays)
    return sides
