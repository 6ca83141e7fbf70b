"""What each column of a table is for: named in the settings, or detected where that is plain."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from deepstate.datasets.dialects import Layout
from deepstate.datasets.files import PICTURE_SUFFIXES
from deepstate.datasets.kinds import Kind
from deepstate.datasets.readers import clocks, names
from deepstate.datasets.readers.formats.annotations import QUESTION, answer_column
from deepstate.datasets.readers.formats.numbers import Numbers, holds_numbers
from deepstate.datasets.readers.formats.tables import TableStream
from deepstate.datasets.readers.request import Request
from deepstate.errors import InputError, did_you_mean, some

_USUAL = {"id": (*names.ID, "sample_id"), "group": names.GROUP, "split": names.SPLIT}
# A column named "y" is likelier a channel.
_SURE_LABEL = [name for name in names.LABEL if name != "y"]
# A list as JSON writes it, or fractions with spaces, commas or semicolons between them.
_LIST = re.compile(
    r'\[[\s\["]*-?[\d.][^a-df-zA-DF-Z]{0,30}(,|\]$)'
    r"|\[?\s*(-?\d*\.\d*(e[-+]?\d+)?[\s,;]+){2}[-+\d.e\s,;]+\]?$"
)
_SERIES_WORDS = ("id", "recording", "sequence", "sample", "window", "segment", "instance", "trial")
_TIME_WORDS = frozenset(("time", "timestamp", "datetime", "date", "step", "seconds", "ms", "frame"))
# A column whose name ends so holds numbers that are no measurements.
_COUNTERS = frozenset(
    ("id", "index", "subject", "user", "device", "customer", "participant", "patient", "writer")
)
_SETTINGS = {"series": "id_column", "channels": "channel_columns"}
# What labeling tools note beside a label, and what models guessed, is neither text nor label.
_NOTED = re.compile(
    r"(?i)annotat(or|ion_id|ions\..*)|(cre|upd)ated_at|lead_time|(.*[._])?(predict|suggest)\w*(\..*)?"
)
_NESTED = re.compile(r"^(data|fields)\.(.*\.)?")


class NoLabelsError(InputError):
    """What was given as labeled data has no labels."""


class ColumnRoles:
    """The roles of a table's columns: as in earlier files, or judged from its first rows."""

    def __init__(self, table: TableStream, request: Request) -> None:
        self.top, self.dialect, self._request = table.top, table.file.dialect, request
        self.numbers = Numbers(request.name, request.options, self.dialect)

    def decided(self, role: str, detect: Callable[[], list[int]]) -> list[int]:
        """The columns that have a role in the source's earlier files, or else the detected ones."""
        setting = f"data.{_SETTINGS.get(role, f'{role}_column')}"
        if earlier := self.dialect.columns.get(role):
            if missing := [name for name in earlier if self.top.find(name) is None]:
                raise self.refusal(
                    f'has no column "{missing[0]}", which the files before it have',
                    f"Write it like them, or set {setting}.",
                )
            return [self.require(name, role) for name in earlier]
        found = detect()
        titles = [self.top.columns[column] for column in found]
        if found and all(name and self.top.columns.count(name) == 1 for name in titles):
            self.dialect.columns[role] = titles
        if not {*map(names.name_key, titles)} <= names.KNOWN and not self._request.named(role):
            self._request.tell(f"{role} from {self.title(found)}. {setting} says otherwise.")
        return found

    def _decided_one(self, role: str, detect: Callable[[], int | None]) -> int | None:
        found = self.decided(role, lambda: [] if (column := detect()) is None else [column])
        return found[0] if found else None

    def cells(self, column: int) -> list[str]:
        return [row[column].strip() for row in self.top.rows]

    def title(self, columns: Sequence[int]) -> str:
        return some([f'"{self.top.columns[column][:60]}"' for column in columns])

    def refusal(self, cause: str, mend: str, error: type[InputError] = InputError) -> InputError:
        listed = self.title(range(len(self.top.columns)))
        found = "Its columns" if self.top.header else "It has no header, so its columns are"
        return error(f"{self._request.name} {cause}. {mend} {found}: {listed}.")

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
        return [c for name in candidates for c in self._keys.get(names.name_key(name), ())]

    @cached_property
    def _keys(self) -> dict[str, list[int]]:
        keys: dict[str, list[int]] = {}
        for column, name in enumerate(self.top.columns):
            keys.setdefault(names.name_key(_NESTED.sub("", name)), []).append(column)
        return keys

    def role(self, role: str, candidates: Sequence[str]) -> int | None:
        """The column that the settings name for a role, or else the first with a usual name."""
        name = self._request.named(role)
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
        needed = ("time", "label", "group", "split") if self._request.labeled else ("time", "id")
        if role in needed:
            return self.require(name, f"{role}_column")
        return self.lookup(name) if role == "id" else self.top.find(name)

    @cached_property
    def meta(self) -> dict[str, int]:
        """The columns of id, group, split and a labeling tool's answer, where there are any."""
        found = {role: self.role(role, candidates) for role, candidates in _USUAL.items()}
        for role, column in found.items():
            # A file may do without these. If it has the earlier files' column, that one counts.
            earlier = self.dialect.columns.get(role)
            if earlier and (same := self.top.find(earlier[0])) is not None:
                found[role] = same
            elif column is not None:
                self.dialect.columns.setdefault(role, [self.top.columns[column]])
        found["answer"] = answer_column(self.top.columns, self.top.rows)
        return {role: column for role, column in found.items() if column is not None}

    @cached_property
    def row_meta(self) -> dict[str, int]:
        """For a table with a line a row: `meta`, and in a pool the column of the rows' times."""
        named = self._request.named("time")
        found = self.usual(names.WHEN) if named is None else [self.lookup(named) if named else None]
        time = next(iter(found), None)
        return self.meta if time is None or self._request.labeled else self.meta | {"time": time}

    @cached_property
    def free(self) -> list[int]:
        """The columns that have no known role."""
        taken = {*self.meta.values(), self.role("label", ()), self.role("time", ())}
        taken.update(self.usual((*_SURE_LABEL, *names.TIME, *names.SERIES_ID, *names.ID)))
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
        named = self._request.options.channel_columns or self.dialect.columns.get("channels")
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
        return self._decided_one("series", self._likely_series)

    def _likely_series(self) -> int | None:
        if (named := self._request.named("id")) is not None:
            return self.require(named, "id_column") if named else None
        if found := self.usual((*names.SERIES_ID, *names.ID)):
            return next((column for column in found if self.repeats(column)), found[0])
        found = self.usual(names.RECORDING) if self._request.options.window else []
        found = found or [c for c in self._ending_in(_SERIES_WORDS) if c in self.free]
        found = [column for column in found if column != self._named_time]
        return found[0] if len(found) == 1 else None

    def time(self) -> int | None:
        """The column that orders the steps of a long table."""
        return self._decided_one("time", self._likely_time)

    def _likely_time(self) -> int | None:
        if self._named_time is not None or self._request.named("time") == "" or self.numbered:
            return self._named_time
        return max(self.sure_clocks, key=lambda column: len({*self.cells(column)}), default=None)

    @cached_property
    def _named_time(self) -> int | None:
        time = self.role("time", names.TIME)
        if time is None and self._request.named("time") is None:
            found = [c for c in self.free if _TIME_WORDS & {*names.words(self.top.columns[c])}]
            return found[0] if len(found) == 1 else None
        return time

    @cached_property
    def numbered(self) -> bool:
        """Whether most columns of numbers have a name such as "t17", as steps and pixels do."""
        digits = sum(any(map(str.isdecimal, self.top.columns[column])) for column in self.numeric)
        return self.top.header and digits > max(len(self.numeric) / 2, 2)

    @cached_property
    def _by_series(self) -> dict[int, list[clocks.Values]]:
        """For each column of numbers, its first values: series by series, in the order of time."""
        rows, series, time = self.top.rows, self._likely_series(), self._named_time
        if time is not None and len(times := clocks.as_values(self.cells(time))) == len(rows):
            rows = [rows[row] for row in times.argsort(kind="stable")]
        series = series if series is not None and self.repeats(series) else None
        groups: dict[str, list[list[str]]] = {}
        for row in rows:
            groups.setdefault("" if series is None else row[series], []).append(row)
        return {
            column: [clocks.as_values([row[column].strip() for row in g]) for g in groups.values()]
            for column in self.numeric
        }

    @cached_property
    def sure_clocks(self) -> list[int]:
        found = self._by_series.items()
        return [c for c, values in found if clocks.is_clock(self.top.columns[c], values)]

    @cached_property
    def maybe_clocks(self) -> list[int]:
        """Columns that rise steadily beside others that do not."""
        found = {c: values for c, values in self._by_series.items() if c not in self.sure_clocks}
        rising = [c for c in found if clocks.rises_steadily(self.top.columns[c], found[c])]
        varied = any(len({*self.cells(column)}) > 10 for column in found if column not in rising)
        return rising if varied else []

    def channels(self, taken: Collection[int]) -> list[int]:
        """The measurements of a long table, which are none of the `taken` columns."""
        like, named = self._request.like, self._request.options.channel_columns
        if wanted := named or (like.channels if like and self.top.header else ()):
            return [self.require(name, "channel_columns") for name in wanted]
        return self.decided("channels", lambda: self._likely_channels(taken))

    def _likely_channels(self, taken: Collection[int]) -> list[int]:
        found = [column for column in self.numeric if column not in (*taken, *self.sure_clocks)]
        if not found:
            raise self.refusal("has no column of measurements", "Check data.channel_columns.")
        unsure = {*self.maybe_clocks}
        if not self.top.header and (self.sure_clocks or unsure):
            unsure |= {column for column in found if clocks.is_code(self._by_series[column])}
        if doubted := sorted(unsure & {*found}):
            raise self.refusal(
                f"may have a clock or a code, and no measurement, under {self.title(doubted)}",
                "List the measurements in data.channel_columns, and name a clock in "
                "data.time_column.",
            )
        stacked = self.usual(("channel", "variable", "signal", "metric"))
        if len(found) == 1 and set(stacked) & set(self.worded):
            raise self.refusal(
                f"seems to have a line for each {self.title(stacked)}",
                "Give each channel a column, or if there is only one, set data.channel_columns.",
            )
        return found

    def layout(self, kind: Kind | None) -> Layout:
        """How the table holds rows of this kind, or of the kind that it seems to hold."""
        named = self._request.options.text_column or self.usual(["text"])
        if kind == "text" or (kind is None and named):
            return "text"
        if self.list_columns():
            return "lists"
        prose = any(self._is_prose(c) and not self.repeats(c) for c in self.worded[:50])
        if (kind == "image" or (kind is None and not prose)) and self.picture_column() is not None:
            return "pictures"
        series = self._likely_series()
        stepwise = series is not None and self.repeats(series)
        # A log of messages may have ids, times and a rating too, but measurements have fractions.
        measured = any("." in c or "," in c for n in self.numeric[:9] for c in self.cells(n))
        if kind is None and not (stepwise and measured) and (prose or not self.numeric):
            return "text"
        if kind != "image" and (stepwise or self._is_timed(kind)):
            return "long"
        return "text" if kind is None and self.worded and len(self.numeric) < 4 else "wide"

    def _is_timed(self, kind: Kind | None) -> bool:
        if kind is None and self.usual(names.TEXT):
            return False
        return self._likely_time() is not None or bool(not self.top.header and self.maybe_clocks)

    def text_columns(self) -> list[int]:
        if len(self.top.columns) == 1 and not self.top.header:
            return [0]
        earlier, plain = self.dialect.columns.get("text", ()), self.top.find("text")
        if plain is not None and any(self.top.find(name) is None for name in earlier):
            return [plain]
        return self.decided("text", self._likely_texts)

    def _likely_texts(self) -> list[int]:
        if named := self._request.options.text_column:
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
                return found
            if found:
                raise self.refusal(
                    f"may have its text in any of {self.title(found)}",
                    "Name one, or a list of them to join, in data.text_column.",
                )
        raise self.refusal("has no column of texts", "Name it in data.text_column.")

    def label_column(self, content: Sequence[int]) -> int:
        """The column of labels, which is none of the `content` columns."""
        return self.decided("label", lambda: [self._likely_label(content)])[0]

    def _likely_label(self, content: Sequence[int]) -> int:
        if named := self._request.named("label"):
            return self.require(named, "label_column")
        taken = set(content)
        usual = [c for c in self.usual(names.LABEL) if c not in taken and any(self.cells(c))]
        others = [column for column in self.free if column not in taken]
        few = [column for column in others if self.repeats(column)]
        # The first rows of a file that is sorted by class have one label.
        mixed = [column for column in few if len(set(self.cells(column))) > 1]
        varied = len(self.top.rows) < 20 or not self.top.header or self._request.options.multi_label
        lone = others if len(others) == 1 and varied else []
        plainly = [column for column in self.usual(["label"]) if column in usual]
        asked = [c for c, name in enumerate(self.top.columns) if name.startswith(QUESTION)]
        if asked:
            plainly = [c for c in asked if self.top.columns[c] == f"{QUESTION}label"] or asked
        for found in (plainly, usual, mixed, few, lone):
            if len(found) == 1:
                self._point_to_names(found[0])
                return found[0]
            if found:
                raise self.refusal(
                    f"may have its labels in any of {self.title(found)}",
                    "Name one in data.label_column.",
                )
        mend = "Add one, name it in data.label_column, or name a file in data.labels_path."
        raise self.refusal("has no column of labels", mend, NoLabelsError)

    def _point_to_names(self, label: int) -> None:
        worded = self.usual(("label_text", "label_name", "class_name"))
        if worded and label not in worded and holds_numbers(self.cells(label)):
            listed = some(sorted({*self.cells(worded[0])}), 5)
            names_there = f"{self.title(worded[:1])} has their names ({listed})"
            hint = f"the classes are numbers, and {names_there}. data.label_column takes those."
            self._request.warn(hint)

    def has_labels(self) -> bool:
        """Whether a column is named as the labels."""
        named = self._request.named("label")
        return (self.lookup(named) if named else self.role("label", _SURE_LABEL)) is not None
