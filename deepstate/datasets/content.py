"""Digests of content, the ids that derive from them, and rows made from bare content."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.datasets.kinds import Kind
from deepstate.datasets.masking import Mask, mask_texts
from deepstate.datasets.rows import Rows

Column = Sequence[str | float | None] | NDArray[Any] | pd.Series | pd.api.extensions.ExtensionArray

_DIGEST_CHARACTERS = 32
_ID_CHARACTERS = 16
# Soft hyphens, zero-width and direction marks, and the dot that lower-casing "İ" leaves behind.
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]|(?<=i)\u0307")
_SPACE_BESIDE_MARK = re.compile(r" (?=\W)|(?<=\W) ")


def text_digests(texts: Iterable[str]) -> list[str]:
    """Texts that differ only in white space or Unicode composition have the same digest."""
    plain = (unicodedata.normalize("NFC", " ".join(text.split())) for text in texts)
    return [sha256(text.encode()).hexdigest()[:_DIGEST_CHARACTERS] for text in plain]


def text_keys(texts: Iterable[str]) -> list[str]:
    """A hash that texts share when they differ only in letter case, spacing or Unicode form."""
    return text_digests(map(folded, texts))


def folded(text: str) -> str:
    """The text in one letter case, one spacing and one Unicode form."""
    if not text.isascii():
        # By way of upper case, Turkish dotless and dotted i meet.
        text = unicodedata.normalize("NFKC", text).upper().casefold()
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return _SPACE_BESIDE_MARK.sub("", " ".join(text.lower().split()))


def content_keys(table: pd.DataFrame) -> "pd.Series[str]":
    """Which rows are the same row: a text's `text_keys`, and the digest of anything else.

    Compare these to keep a held-out or an erased row from coming back. Digests, and the ids that
    derive from them, tell spellings apart.
    """
    keys = table["digest"].astype("str")
    if "text" in table:
        worded = table["text"].notna() & (table["text"] != "")
        keys[worded] = np.array(text_keys(table["text"][worded].tolist()), object)
    return keys


def array_digests(values: NDArray[Any], lengths: Iterable[int] | None = None) -> list[str]:
    """A digest for each row of (rows, ...). Steps past a row's length play no part."""
    values = np.ascontiguousarray(values)
    rows = values if lengths is None else (v[:n] for v, n in zip(values, lengths, strict=True))
    return [sha256(row).hexdigest()[:_DIGEST_CHARACTERS] for row in rows]


def content_ids(digests: Iterable[str]) -> list[str]:
    """Ids that no spreadsheet takes for a number, a date or a formula."""
    return [f"row-{digest[:_ID_CHARACTERS]}" for digest in digests]


def make_rows(
    kind: Kind,
    content: Sequence[str] | NDArray[Any],
    *,
    source: str | Sequence[str] = "",
    **columns: Column | None,
) -> Rows:
    """Rows of texts or of an array, with their digests.

    `columns` are further columns of the table; one that is None is left out. `id` defaults to one
    from the content, `line` to the position and a series' `length` to all its steps.
    """
    given = {name: column for name, column in columns.items() if column is not None}
    count, values = len(content), None
    if kind == "text":
        given["text"] = content
        digests = text_digests(content)
    else:
        values = np.asarray(content)
        if kind == "series":
            given.setdefault("length", np.full(count, values.shape[1]))
        digests = array_digests(values, np.asarray(given["length"]) if "length" in given else None)
    table: dict[str, Column] = {
        "id": given.pop("id") if "id" in given else content_ids(digests),
        "digest": digests,
        "source": [source] * count if isinstance(source, str) else source,
        "line": given.pop("line", np.arange(1, count + 1)),
        **given,
    }
    typed = {
        name: np.asarray(column, dtype=np.int64)
        if name in ("line", "length", "step")
        else pd.Series(column, dtype="str").array
        for name, column in table.items()
    }
    return Rows(kind, pd.DataFrame(typed), values)


def mask_rows(rows: Rows, mask: Mask) -> Rows:
    """The rows with personal data replaced in their texts.

    A digest, and an id that derives from it, follow the masked text: from those of the original,
    a phone number could be worked out by trying them all.
    """
    if rows.kind != "text" or not mask:
        return rows
    texts = pd.Series(mask_texts(rows.table["text"].tolist(), mask), dtype="str")
    changed = texts != rows.table["text"]
    if not changed.any():
        return rows
    table, digests = rows.table.copy(), text_digests(texts[changed])
    ids = table["id"][changed]
    derived = ids == content_ids(table["digest"][changed])
    table.loc[changed, "id"] = np.where(derived, content_ids(digests), ids)
    table.loc[changed, "text"], table.loc[changed, "digest"] = texts[changed], digests
    return replace(rows, table=table)
