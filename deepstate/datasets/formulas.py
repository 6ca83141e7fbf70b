"""Keeping the cells of an exported CSV from running as formulas, in a way that can be undone."""

import re
from collections.abc import Collection

# A cell that has apostrophes before such a start gets one more, so that reading can take one off.
_FORMULA = re.compile(r"'*\s*[=+@-]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")
_EXPORT_COLUMNS = {"id", "label", "split", "origin"}


def escaped(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def is_export(columns: Collection[str]) -> bool:
    """Whether a table with these columns is one that `data export` wrote."""
    return _EXPORT_COLUMNS.issubset(columns)
