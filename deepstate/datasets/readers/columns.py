"""What each column of a table is for: named in the settings, or detected where that is plain."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal

from deepstate.datasets.files import PICTURE_SUFFIXES
from deepstate.datasets.kinds import Kind
from deepstate.datasets.readers import names
from deepstate.datasets.readers.formats.annotations import QUESTION, answer_column
from deepstate.datasets.readers.formats.numbers import holds_numbers
from deepstate.datasets.readers.formats.tables import Table
from deepstate.datasets.readers.reading import Reading
from deepstate.errors import InputError, did_you_mean, some

Layout = Literal["text", "long", "wide", "lists", "pictures"]

_USUAL = {"id": (*names.ID, "sample_id"), "group": names.GROUP, "split": names.SPLIT}
_LIST = re.compile(r'\[[\s\["]*-?[\d.][^a-df-zA-DF-Z]{0,30}(,|\]$)')
_SERIES_WORDS = ("id", "recording", "sequence", "sample", "window", "segment", "instance", "trial")
_TIME_WORDS = frozenset(("time", "timestamp", "datetime", "date", "step", "seconds", "ms", "frame"))
# A column whose name ends so holds numbers that are no measurements.
_COUNTERS = frozenset(
    ("id", "index", "subject", "user", "device", "customer", "participant", "patient", "writer")
)
# What labeling tools note beside a label, and what models guessed, is neither text nor label.
_NOTED = re.compile(
    r"(?i)annotat(or|ion_id|ions\..*)|(cre|upd)ated_at|lead_time|(.*[._])?(predict|suggest)\w*(\..*)?"
)
_NESTED = re.compile(r"^(data|fields)\.(.*\.)?")


class NoLabelsError(InputError):
    """What was given as labeled data has no labels."""


def expected_names(reading: Reading) -> list[str]:
    """The column names of the settings, which mark a table's header."""
    options = reading.options
    texts = [options.text_column] if isinstance(options.text_column, str) else options.text_column
    named = [reading.named(role) for role in ("id", "label", "group", "split", "time")]
    known = (*named, *(texts or ()), *(options.channel_columns or ()))
    return [name for name in known if name and not name.isdecimal()]


class ColumnRoles:
    """The roles of a table's columns, judged from its header and first rows."""

    def __init__(self, top: Table, source: str, reading: Reading) -> None:
        self.top, self.source, self._reading = top, source, reading

    def cells(self, column: int) -> list[str]:
        return [row[column].strip() for row in self.top.rows]

    def title(self, columns: Sequence[int]) -> str:
        return some([f'"{self.top.columns[column][:60]}"' for column in columns])

    def refusal(self, cause: str, mend: str, error: type[InputError] = InputError) -> InputError:
        listed = self.title(range(len(self.top.columns)))
        found = "Its columns" if self.top.header else "It has no header, so its columns are"
        return error(f"{self.source} {cause}. {mend} {found}: {listed}.")

    def lookup(self, name: str) -> int | None:
        found = (self.top.find(prefix + name) for prefix in ("", QUESTION, "data.", "fields."))
        column = next((column for column in found if column is not None), None)
        if column is None and name.isdecimal() and 0 < int(name) <= len(self.top.columns):
            return int(name) - 1
        return column

    def require(self, name: str, setting: str) -> int:
        column = self.lookup(name)
        if column is None:
            hint = did_you_mean(name, self.top.columns).strip()
            raise self.refusal(f'has no column "{name}"', hint or f"Check data.{setting}.")
        return column

    def usual(self, candidates: Sequence[str]) -> list[int]:
        """The columns with one of these names, in the order of the names."""
        keys = self._keys
        return [c for name in candidates for c in keys.get(names.name_key(name), ())]

    @cached_property
    def _keys(self) -> dict[str, list[int]]:
        keys: dict[str, list[int]] = {}
        for column, name in enumerate(self.top.columns):
            keys.setdefault(names.name_key(_NESTED.sub("", name)), []).append(column)
        return keys

    def role(self, role: str, candidates: Sequence[str]) -> int | None:
        """The column that the settings name for a role, or else the first with a usual name."""
        name = self._reading.named(role)
        if name is None:
            found = self.usual(candidates)
            if role == "split":
                found = [
                    c for c in found if any(v.casefold() in names.SPLIT_OF for v in self.cells(c))
                ]
            return next((column for column in found if any(self.cells(column))), None)
        if not name:
            return None
        # Ids matter in the pool, from which rows are handed out; labeled data may do without.
        needed = ("time", "label", "group", "split") if self._reading.labeled else ("time", "id")
        if role in needed:
            return self.require(name, f"{role}_column")
        return self.lookup(name) if role == "id" else self.top.find(name)

    @cached_property
    def meta(self) -> dict[str, int]:
        """The columns of id, group, split and a labeling tool's answer, where there are any."""
        found = {role: self.role(role, candidates) for role, candidates in _USUAL.items()}
        found["answer"] = answer_column(self.top.columns, self.top.rows)
        return {role: column for role, column in found.items() if column is not None}

    @cached_property
    def free(self) -> list[int]:
        """The columns that have no known role."""
        labels = [name for name in names.LABEL if name != "y"]
        taken = {*self.meta.values(), self.role("label", ()), *self.usual((*labels, *names.TIME))}
        taken |= {self.role("time", ()), *self.usual(names.SERIES_ID), *self.usual(names.ID)}
        noted = [c for c, name in enumerate(self.top.columns) if _NOTED.fullmatch(name)]
        taken |= {c for c in noted if self.top.columns[c].count(".") or not self._is_prose(c)}
        return [
            column
            for column, name in enumerate(self.top.columns)
            if column not in taken and name and not name.startswith("Unnamed: ")
        ]

    @cached_property
    def numeric(self) -> list[int]:
        counters = self._ending_in(_COUNTERS)
        # In a table with a column a pixel, fewer rows are enough to tell.
        rows = 50 if len(self.free) > 50 else None
        return [c for c in self.free if c not in counters and holds_numbers(self.cells(c)[:rows])]

    @cached_property
    def worded(self) -> list[int]:
        numeric = set(self.numeric)
        others = (column for column in self.free if column not in numeric)
        return [c for c in others if any(self.cells(c)) and not holds_numbers(self.cells(c))]

    def repeats(self, column: int, share: float = 0.7) -> bool:
        """Whether a column has few distinct values, as labels do."""
        cells = [cell for cell in self.cells(column) if cell]
        return 0 < len(set(cells)) <= share * len(cells)

    def _is_prose(self, column: int) -> bool:
        cells = [cell for cell in self.cells(column) if cell]
        # Chinese, Japanese and Thai have no spaces between words.
        wordy = sum(" " in cell or (len(cell) > 4 and max(cell) > "\u0e00") for cell in cells)
        letters = sum(sum(map(str.isalpha, cell[:50])) > len(cell[:50]) / 3 for cell in cells)
        return min(wordy, letters) > len(cells) / 2

    def picture_column(self) -> int | None:
        for column in range(len(self.top.columns)):
            cells = self.cells(column)
            if sum(cell.lower().endswith(PICTURE_SUFFIXES) for cell in cells) > len(cells) / 2:
                return column
        return None

    def list_columns(self) -> list[int]:
        """The columns whose cells are lists of numbers, as JSON Lines and Parquet can hold."""
        named = self._reading.options.channel_columns
        columns = [c for c in map(self.lookup, named) if c is not None] if named else self.free
        return [
            c
            for c in columns
            if sum(map(bool, map(_LIST.match, self.cells(c)))) > len(self.top.rows) / 2
        ]

    def _ending_in(self, words: Collection[str]) -> list[int]:
        ends = [(names.words(name) or [""])[-1] for name in self.top.columns]
        return [column for column, end in enumerate(ends) if end in words]

    def series_id(self) -> int | None:
        """The column that says which series a line of a long table belongs to."""
        if (named := self._reading.named("id")) is not None:
            return self.require(named, "id_column") if named else None
        if found := self.usual((*names.SERIES_ID, *names.ID)):
            return next((column for column in found if self.repeats(column)), found[0])
        found = self.usual(names.RECORDING) if self._reading.options.window else []
        found = found or [c for c in self._ending_in(_SERIES_WORDS) if c in self.free]
        found = [column for column in found if column != self.time]
        return found[0] if len(found) == 1 else None

    @cached_property
    def time(self) -> int | None:
        """The column that orders the steps of a long table."""
        time = self.role("time", names.TIME)
        if time is None and self._reading.named("time") is None:
            found = [c for c in self.free if _TIME_WORDS & {*names.words(self.top.columns[c])}]
            return found[0] if len(found) == 1 else None
        return time

    def layout(self, kind: Kind | None) -> Layout:
        """How the table holds rows of this kind, or of the kind that it seems to hold."""
        named = self._reading.options.text_column or self.usual(["text"])
        if kind == "text" or (kind is None and named):
            return "text"
        if self.list_columns():
            return "lists"
        prose = any(self._is_prose(c) and not self.repeats(c) for c in self.worded[:50])
        if (kind == "image" or (kind is None and not prose)) and self.picture_column() is not None:
            return "pictures"
        series = self.series_id()
        stepwise = series is not None and self.repeats(series)
        # A log of messages may have ids, times and a rating too, but measurements have fractions.
        measured = any("." in c or "," in c for n in self.numeric[:9] for c in self.cells(n))
        if kind is None and not (stepwise and measured) and (prose or not self.numeric):
            return "text"
        timed = self.time is not None and (kind is not None or not self.usual(names.TEXT))
        if kind != "image" and (stepwise or timed):
            return "long"
        return "text" if kind is None and self.worded and len(self.numeric) < 4 else "wide"

    def text_columns(self) -> list[int]:
        named = self._reading.options.text_column
        if len(self.top.columns) == 1 and not self.top.header:
            return [0]
        if named:
            wanted = [named] if isinstance(named, str) else named
            return [self.require(name, "text_column") for name in wanted]
        usual = [column for column in self.usual(names.TEXT) if column in self.free]
        prose = [column for column in self.worded if self._is_prose(column)]
        varied = [column for column in prose if not self.repeats(column)] or prose
        distinct = [column for column in self.worded if not self.repeats(column)]
        if len(varied) > 1 and not self.top.header:
            # Unnamed prose is joined, as a title and a lead are, once the labels are elsewhere.
            varied = [column for column in varied if not self.repeats(column, 0.9)] or varied
        joined = not self.top.header and any(map(self.repeats, self.free))
        # A title is only the text when no other column is.
        sure = [c for c in usual if c in varied or not varied]
        sure = [] if sure == self.usual(["title", "headline"]) and len(varied) > 1 else sure
        for found in (self.usual(["text"]), sure, varied, distinct, self.worded):
            if len(found) == 1 or (found and found is varied and joined):
                if found[0] not in usual:
                    guess = f"the text is under {self.title(found)}"
                    self._reading.tell(self.source, f"{guess}. data.text_column names another.")
                return found
            if found:
                raise self.refusal(
                    f"may have its text in any of {self.title(found)}",
                    "Name one, or a list of them to join, in data.text_column.",
                )
        raise self.refusal("has no column of texts", "Name it in data.text_column.")

    def label_column(self, content: Sequence[int]) -> int:
        """The column of labels, which is none of the `content` columns."""
        if self._reading.named("label"):
            return self.require(self._reading.named("label") or "", "label_column")
        taken = set(content)
        usual = [c for c in self.usual(names.LABEL) if c not in taken and any(self.cells(c))]
        others = [column for column in self.free if column not in taken]
        few = [column for column in others if self.repeats(column)]
        # The first rows of a file that is sorted by class have one label.
        mixed = [column for column in few if len(set(self.cells(column))) > 1]
        lone = (
            others if len(others) == 1 and (len(self.top.rows) < 20 or not self.top.header) else []
        )
        plainly = [column for column in self.usual(["label"]) if column in usual]
        asked = [c for c, name in enumerate(self.top.columns) if name.startswith(QUESTION)]
        if asked:
            plainly = [c for c in asked if self.top.columns[c] == f"{QUESTION}label"] or asked
        for found in (plainly, usual, mixed, few, lone):
            if len(found) == 1:
                if not usual and not asked:
                    guess = f"the labels are under {self.title(found)}"
                    self._reading.tell(self.source, f"{guess}. data.label_column names another.")
                return found[0]
            if found:
                raise self.refusal(
                    f"may have its labels in any of {self.title(found)}",
                    "Name one in data.label_column.",
                )
        mend = "Add one, name it in data.label_column, or name a file in data.labels_path."
        raise self.refusal("has no column of labels", mend, NoLabelsError)

    def has_labels(self) -> bool:
        """Whether a column is named as the labels. One named "y" is likelier a channel."""
        usual = [name for name in names.LABEL if name != "y"]
        named = self._reading.named("label")
        return (self.lookup(named) if named else self.role("label", usual)) is not None
