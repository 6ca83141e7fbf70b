"""Digests of content, the ids that derive from them, and rows made from bare content."""

import unicodedata
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.datasets.kinds import Kind
from deepstate.datasets.rows import Rows

_DIGEST_CHARACTERS = 32
_ID_CHARACTERS = 16


def text_digests(texts: Iterable[str]) -> list[str]:
    """Texts that differ only in white space or Unicode composition have the same digest."""
    plain = (unicodedata.normalize("NFC", " ".join(text.split())) for text in texts)
    return [sha256(text.encode()).hexdigest()[:_DIGEST_CHARACTERS] for text in plain]


def array_digests(values: NDArray[Any], lengths: Iterable[int] | None = None) -> list[str]:
    """A digest for each row of (rows, ...). Steps past a row's length play no part."""
    values = np.ascontiguousarray(values)
    rows = values if lengths is None else (v[:n] for v, n in zip(values, lengths, strict=True))
    return [sha256(row).hexdigest()[:_DIGEST_CHARACTERS] for row in rows]


def content_ids(digests: Iterable[str]) -> list[str]:
    """Ids that no spreadsheet takes for a number, a date or a formula."""
    return [f"row-{digest[:_ID_CHARACTERS]}" for digest in digests]


def make_rows(
    kind: Kind, content: Sequence[str] | NDArray[Any], *, source: Any = "", **columns: Any
) -> Rows:
    """Rows of texts or of an array, with their digests.

    `columns` are further columns of the table; one that is None is left out. `id` defaults to one
    from the content, `line` to the position and a series' `length` to all its steps.
    """
    columns = {name: column for name, column in columns.items() if column is not None}
    count = len(content)
    values = None
    if kind == "text":
        columns["text"] = content
        digests = text_digests(content)
    else:
        values = np.asarray(content)
        if kind == "series":
            columns.setdefault("length", np.full(count, values.shape[1]))
        digests = array_digests(values, columns.get("length"))
    table = {
        "id": columns.pop("id") if "id" in columns else content_ids(digests),
        "digest": digests,
        "source": [source] * count if isinstance(source, str) else source,
        "line": columns.pop("line", np.arange(1, count + 1)),
        **columns,
    }
    typed = {
        name: pd.array(column, dtype="str")
        if name not in ("line", "length", "step")
        else np.asarray(column, dtype=np.int64)
        for name, column in table.items()
    }
    return Rows(kind, pd.DataFrame(typed), values)
