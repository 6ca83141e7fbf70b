"""What was read, in a few lines: a wrong reading is then seen before any training."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from deepstate.datasets.dialects import Dialect
from deepstate.datasets.masking import Mask, placeholders
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import describe
from deepstate.errors import some

_CLASSES = 100
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def preview(title: str, rows: Rows, count: str) -> str:
    """The shape of the rows, the first, the middle and the last of them, and each class's count."""
    lines = [f"{title}: {count} {_form(rows)}"]
    for at in sorted({0, (len(rows) - 1) // 2, len(rows) - 1}):
        row = rows.table.iloc[at]
        label = [f"{_shown(row['label'], 24):<12}"] if "label" in row else []
        lines.append("  ".join(["", _shown(row["id"], 24), *label, _content(rows, at)]))
    if "label" in rows.table:
        counts, classes = rows.task.counts(rows.table["label"]), describe(rows).classes
        # A space that does not break keeps each count beside its class.
        listed = [f"{_shown(name, 40)} ({counts[name]:,})".replace(" ", "\xa0") for name in classes]
        text = _wrapped(f"{len(classes):,} classes: {some(listed, _CLASSES)}")
        lines.append(text.replace("\xa0", " "))
    return "\n".join(lines)


def how_read(dialects: Mapping[str, Dialect]) -> Iterator[str]:
    """A line for each type of file, with what was decided about it."""
    for ending, dialect in dialects.items():
        if facts := [*_facts(dialect)]:
            yield _wrapped(f"{ending or 'rows'} read as: {'; '.join(facts)}")


def _facts(dialect: Dialect) -> Iterator[str]:
    if dialect.encoding:
        yield dialect.encoding
    if dialect.delimiter in _DELIMITERS:
        yield _DELIMITERS[dialect.delimiter]
    if dialect.header is not None:
        yield "a header" if dialect.header else "no header"
    if dialect.layout in ("long", "wide") or dialect.ragged:
        yield "a step a line" if dialect.layout == "long" else "a row a line"
    if dialect.decimal == ",":
        yield "decimal commas"
    if dialect.day_first is not None:
        yield "day first" if dialect.day_first else "month first"
    for role, names in dialect.columns.items():
        yield f"{role}: " + some([f'"{_shown(name, 24)}"' for name in names], 12)
    if dialect.class_names:
        yield "class names from the file"


def masked(parts: list[Rows], mask: Mask) -> Iterator[str]:
    """A line with the count of each placeholder in these rows, if there are any."""
    texts = [rows.table["text"] for rows in parts if rows.kind == "text"]
    counts = {
        name: sum(int(own.str.count(re.escape(name)).sum()) for own in texts)
        for name in placeholders(mask)
    }
    if found := [f"{count:,} {name}" for name, count in counts.items() if count]:
        yield _wrapped(f"personal data replaced (data.mask): {', '.join(found)}")


def _wrapped(line: str) -> str:
    return textwrap.fill(
        line, 100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )


def _form(rows: Rows) -> str:
    schema, table = describe(rows), rows.table
    if rows.kind == "text":
        return f"texts of {_span(table['text'].str.len().to_numpy())} characters"
    values = f"{schema.dtype} from {schema.low:.4g} to {schema.high:.4g}"
    if rows.kind == "image":
        return f"images of {' x '.join(map(str, schema.shape))}, {values}"
    names = f" ({some([_shown(name, 20) for name in rows.channels])})" if rows.channels else ""
    shape = f"{_span(table['length'].to_numpy())} steps x {schema.shape[1]} channels{names}"
    if "recording" in table:
        return f"windows of {shape} from {table['recording'].nunique():,} recordings, {values}"
    return f"series of {shape}, {values}"


def _span(sizes: NDArray[Any]) -> str:
    return " to ".join(f"{size:,}" for size in sorted({int(sizes.min()), int(sizes.max())}))


def _content(rows: Rows, at: int) -> str:
    row = rows.table.iloc[at]
    if rows.values is None:
        return _shown(row["text"], 60)
    if rows.kind == "image":
        return f"{_shown(row['source'], 40)}, mean {rows.values[at].mean():.4g}"
    steps = rows.values[at, : min(row["length"], 2 if rows.values.shape[2] > 1 else 5)]
    return " | ".join(some([f"{value:.4g}" for value in step], 3, " ") for step in steps) + " ..."


def _shown(text: str, width: int) -> str:
    """On one line, and with no control codes for the terminal."""
    text = " ".join(text[: 4 * width].split())
    text = "".join(sign if sign.isprintable() else "\N{REPLACEMENT CHARACTER}" for sign in text)
    return text if len(text) <= width else f"{text[: width - 3]}..."
