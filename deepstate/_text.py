"""Figures, tables and users' text, as the terminal and the reports show them."""

from collections.abc import Sequence


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}%"


def columns(lines: Sequence[Sequence[str]]) -> str:
    """A plain table, with its first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in lines
    )


def printable(line: str) -> str:
    """A user's text must neither break the layout nor steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in line)
