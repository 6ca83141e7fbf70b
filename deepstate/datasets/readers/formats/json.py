"""Records of JSON Lines and of a JSON list of objects."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from uuid import UUID

from deepstate.datasets.files import TABLE_FORMATS, ending_of
from deepstate.datasets.readers.formats.annotations import JsonObject, as_row
from deepstate.datasets.readers.formats.numbers import is_number
from deepstate.datasets.readers.formats.table_file import Records, TableFile
from deepstate.datasets.readers.names import TEXT
from deepstate.errors import InputError

_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_KEY_ROWS = 10_000
# Numbers stay as typed: an id of 1.10 is not 1.1.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def records(file: TableFile) -> Records | None:
    is_json = ending_of(file.name) in TABLE_FORMATS["json"] or _START.match(file.start)
    return _rows(file) if is_json else None


def _rows(file: TableFile) -> Records:
    """Nested keys are joined with a dot."""
    items = _items(file)
    top = list(islice(items, _KEY_ROWS))
    keys = list(dict.fromkeys(key for _, cells in top for key in cells))
    yield 0, keys
    for number, cells in chain(top, items):
        yield number, [cells.get(key, "") for key in keys]


def _items(file: TableFile) -> Iterator[tuple[int, dict[str, str]]]:
    lines = file.lines()
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    top = dict(islice(numbered, 2))
    first = next(iter(top.values()), "").strip()
    alone = len(top) == 1 and ".jsonl" not in file.name.lower()
    # Read line by line, a list below a comment would become one text.
    starts = top.values() if ending_of(file.name) == ".json" else [first]
    if alone or first == "{" or any(line.lstrip().startswith("[") for line in starts):
        rows = _document("".join([*top.values(), *lines]), file.name)
        yield from enumerate(map(_cells, rows), 1)
        return
    for number, line in chain(top.items(), numbered):
        try:
            yield number, _cells(_DECODER.decode(line))
        except (ValueError, RecursionError):
            file.set_aside(number, "the line is not valid JSON")


def _document(text: str, source: str) -> list[object]:
    try:
        items = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON ({error}). Export it again.") from None
    if isinstance(items, dict) and not _is_row(items):
        lists = [value for value in items.values() if isinstance(value, list)]
        if len(lists) != 1:
            raise InputError(
                f"{source} holds no one list of rows. Save it with one object a row, "
                'as pandas does with orient="records".'
            )
        items = lists[0]
    return items if isinstance(items, list) else [items]


def _is_row(item: JsonObject) -> bool:
    """Whether a file's only object is one row, and no wrapper around rows or columns."""
    row = as_row(item)
    texts = {*TEXT} - {"description", "title"}
    if "answer" in row or any(isinstance(row.get(name), str) for name in texts):
        return True
    firsts = [v[0] for k, v in row.items() if isinstance(v, list) and v and k != "label"]
    listed = any(isinstance(v, dict) or (isinstance(v, str) and not is_number(v)) for v in firsts)
    return not listed and not all(isinstance(value, dict) for value in item.values())


def _cells(item: object) -> dict[str, str]:
    return _flatten(as_row(item)) if isinstance(item, dict) else {"text": as_cell(item)}


def _flatten(item: JsonObject, prefix: str = "") -> dict[str, str]:
    cells = {}
    for key, value in item.items():
        # Label Studio's JSON-MIN has several choices so.
        if isinstance(value, dict) and "choices" not in value:
            cells.update(_flatten(value, f"{prefix}{key}."))
        else:
            cells[prefix + key] = as_cell(value)
    return cells


def as_cell(value: object) -> str:
    if isinstance(value, str):
        # JSON can hold half of a surrogate pair, which UTF-8 cannot.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None:
        return ""
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, bytes):
        # Bytes that are no text, such as a picture's, make an empty cell.
        return "" if b"\0" in value else value.decode(errors="replace")
    if isinstance(value, dict) and any(isinstance(part, bytes) for part in value.values()):
        return ""
    if isinstance(value, list) and len(value) == 1:
        return as_cell(value[0])
    return json.dumps(value, ensure_ascii=False, default=str)
