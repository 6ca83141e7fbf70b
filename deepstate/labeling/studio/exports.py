"""What Label Studio's annotations mean, in its JSON, JSON-MIN and CSV exports and in its API."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from deepstate.datasets.classes import match_label
from deepstate.datasets.readers.formats.tables import Table
from deepstate.datasets.task import NO_CLASS
from deepstate.errors import InputError, some
from deepstate.labeling.cells import CANNOT_TELL, CellError, IdMatcher, read_label
from deepstate.labeling.entries import Answer, timestamp
from deepstate.labeling.filled import Answerable, Reading
from deepstate.labeling.resolve import Resolution

log = logging.getLogger(__name__)

# The key of a task's data that holds the row's id, and the name of the control with the classes.
ID_KEY = "sample_id"
CONTROL = "label"
# Before a user's number, in their name as a labeler.
PREFIX = "label-studio:"
# The flat exports mix controls with Label Studio's own fields and with the data that we hand out.
_NO_CONTROLS = {
    *("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"),
    *(ID_KEY, "text", "image", "picture", "ts", "guess", "note"),
}


class Annotation(NamedTuple):
    """One person's response to one task. `controls` holds what they gave in each control.

    `user` is their number or, in some flat exports, their address. Few exports give both, and so
    an `email` beside the number.
    """

    row: str | None
    user: str
    controls: dict[str, list[str]]
    time: str
    number: int
    place: str
    line: int | None = None
    note: str | None = None
    email: str | None = None

    @property
    def labeler(self) -> str:
        return PREFIX + self.user


def from_tasks(tasks: Iterable[Mapping[str, Any]]) -> Iterator[Annotation]:
    """From the JSON export or the API. Drafts and predictions are nobody's answer."""
    for task in tasks:
        row = task["data"].get(ID_KEY, task["data"].get("id"))
        for item in task.get("annotations") or ():
            controls: dict[str, list[str]] = {}
            for result in () if item.get("was_cancelled") else item.get("result") or ():
                # A relation between two regions has neither a control nor a value.
                given = controls.setdefault(result.get("from_name", ""), [])
                given += _choices(result.get("value"))
            user, editor = _user(item.get("completed_by")), _user(item.get("updated_by"))
            yield Annotation(
                row=None if row is None else str(row),
                user=user or "unknown",
                controls=controls,
                time=item.get("updated_at") or item.get("created_at") or "",
                number=int(item.get("id") or 0),
                place=f"task {task.get('id', '?')}",
                note=f"edited by {PREFIX}{editor}" if editor not in ("", user) else None,
                email=_email(item),
            )


def from_flat(records: Iterable[tuple[Mapping[str, Any], int | None]]) -> Iterator[Annotation]:
    """From the records of JSON-MIN, or of the CSV with their lines: one an annotation."""
    log.info("This kind of export leaves out skipped tasks. The JSON export has them.")
    keyed = (({"_".join(k.split()): v for k, v in r.items()}, line) for r, line in records)
    numbered = [(r, line, str(r.get("annotation_id") or "").strip()) for r, line in keyed]
    # What a task holds before anyone has annotated it is data.
    data = {key for r, _, number in numbered if not number for key in r if _choices(r[key])}
    passed_over = data | _NO_CONTROLS
    for record, line, number in numbered:
        if number:
            yield Annotation(
                row=None if record.get(ID_KEY) in (None, "") else str(record[ID_KEY]),
                user=_user(record.get("annotator")) or "unknown",
                controls={k: _choices(v) for k, v in record.items() if k not in passed_over},
                time=record.get("updated_at") or record.get("created_at") or "",
                number=int(float(number)),
                place=f"line {line}" if line else f"task {record.get('id', '?')}",
                line=line,
            )


def class_control(
    values: Mapping[str, Mapping[str, int]], classes: Sequence[str], named: str | None = None
) -> str:
    """The control that holds the classes, given how often each control has each value."""
    values = {name: counts for name, counts in values.items() if counts}
    known = [*classes, CANNOT_TELL, NO_CLASS]

    def share(name: str) -> float:
        counts = values.get(name, {})
        hits = sum(count for value, count in counts.items() if match_label(value, known))
        return hits / (sum(counts.values()) or 1)

    fitting = [name for name in values if share(name) > 0.5]
    if named:
        fitting = [name for name in values if name.casefold() == named.casefold()]
    elif share(CONTROL) or (CONTROL in values and not fitting):
        return CONTROL
    if len(fitting) == 1 or not values:
        return next(iter(fitting), CONTROL)
    found = some([f'"{name}" ({some(list(values[name]), 3)[:80]})' for name in fitting or values])
    which = "Several controls hold classes" if fitting else "No control holds the classes"
    if named and not fitting:
        which = f'No control "{named}" has an answer'
    raise InputError(
        f"{which} in this Label Studio project. Found: {found}. Nothing was imported. "
        "Set labeling.label_studio.control to the name of the one with the classes."
    )


def read_export(
    path: Path,
    export: Table | list[dict[str, Any]],
    rows: Answerable,
    classes: Sequence[str],
    control: str | None,
) -> Reading:
    """The answers in a CSV export's table, or in the objects of a JSON or JSON-MIN export."""
    texts: dict[int | None, str] = {}
    try:
        if isinstance(export, Table):
            names = [name.strip().casefold() for name in export.columns]
            cells = [dict(zip(names, row, strict=False)) for row in export.rows]
            lines = list(zip(cells, export.lines, strict=True))
            found = list(from_flat(lines))
            texts = {line: record.get("text", "") for record, line in lines}
        elif any("annotation_id" in record for record in export):
            found = list(from_flat((record, None) for record in export))
        else:
            found = list(from_tasks(export))
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} looks like an export of Label Studio, but is not laid out like one "
            f"({error!r}). Export it again as JSON, JSON-MIN or CSV."
        ) from None
    # An export has no config to show which control holds the classes.
    values: dict[str, Counter[str]] = {}
    for item in found:
        for name, choices in item.controls.items():
            values.setdefault(name, Counter()).update(choices)
    if (control := class_control(values, rows.known.accepted(classes), control)) != CONTROL:
        log.info('The classes are taken from the control "%s".', control)
    reading = read_annotations(found, rows.known.batch_of, classes, control, rows.known)
    # A project of people's own making may show another text, such as a translation.
    slips = {a: rows.content.swap(a.id, texts.get(a.line, "")) for a in reading.answers}
    reading.answers = [answer for answer, slip in slips.items() if not slip]
    reading.problems += [f"line {answer.line}: {slip}" for answer, slip in slips.items() if slip]
    reading.slipped = len(slips) - len(reading.answers)
    return reading


def read_annotations(
    annotations: Sequence[Annotation],
    ids: Collection[str],
    classes: Sequence[str],
    control: str,
    known: Resolution,
    *,
    invalid_as_skip: bool = False,
) -> Reading:
    """One answer for each row and person: their latest annotation, and a skip only if alone.

    An annotation that leaves the class `control` empty is a skip, whatever else it holds.
    """
    reading, matcher, accepted = Reading(), IdMatcher(ids), known.accepted(classes)
    dated = []
    for item in annotations:
        choices = item.controls.get(control, [])
        try:
            if item.row is not None and (choices or item.row in ids):
                row, time = matcher.find(item.row), ledger_time(item.time)
                dated.append((item._replace(row=row, time=time), choices))
        except CellError as error:
            reading.problems.append(f"{item.place}: {error}")
    dated.sort(key=lambda pair: (bool(pair[1]), pair[0].time, pair[0].number))
    reading.aliases = _new_aliases([item for item, _ in dated], known)
    latest = {}
    for item, choices in dated:
        labeler = reading.aliases.get(item.labeler) or known.labeler(item.labeler)
        latest[str(item.row), labeler] = item, choices
    for (row, labeler), (item, choices) in latest.items():
        answer = Answer(
            row,
            labeler,
            "skip",
            time=item.time,
            line=item.line,
            note=item.note,
            annotation=item.number,
        )
        try:
            if len(choices) > 1 and not known.task.separator:
                raise CellError(f"several classes were chosen ({some(choices)}), not one.")
            if choices:
                cell = (known.task.separator or "").join(choices)
                verdict, label = read_label(cell, accepted, task=known.task)
                answer = answer._replace(verdict=verdict, label=label)
        except CellError as error:
            reading.problems.append(f'{item.place} (row "{row}"): {error}')
            if not invalid_as_skip:
                continue
            answer = answer._replace(note=f"invalid: {some(choices)}")
        reading.answers.append(answer)
    if foreign := [item.place for item in annotations if item.row is None]:
        log.warning("Left out for having no %s, and so no row: %s.", ID_KEY, some(foreign))
    return reading


def _new_aliases(annotations: Iterable[Annotation], known: Resolution) -> dict[str, str]:
    """Users' names by number, by their names by e-mail, as far as the ledger does not have them.

    Two names are one person's if an annotation has both, or has come under the other before.
    """
    pairs = set()
    for item in annotations:
        if item.email:
            pairs.add((item.labeler, PREFIX + item.email))
        for earlier in known.answers(str(item.row)):
            same = (
                earlier.annotation == item.number
                if earlier.annotation
                else earlier.time == item.time
            )
            if same and earlier.channel == "label_studio":
                pairs |= {(item.labeler, earlier.labeler), (earlier.labeler, item.labeler)}
    return {
        email: number
        for number, email in sorted(pairs)
        if number.removeprefix(PREFIX).isdecimal() and "@" in known.labeler(email)
    }


def _email(annotation: Mapping[str, Any]) -> str | None:
    if isinstance(user := annotation.get("completed_by"), Mapping):
        return user.get("email")
    # The API has "First Last name@example.com, 7".
    found = re.search(r"(\S+@\S+), \d+$", annotation.get("created_username") or "")
    return found[1] if found else None


def _user(value: object) -> str:
    if isinstance(value, Mapping):
        value = value.get("id", value.get("email"))
    return "" if value is None else str(value).strip().removesuffix(".0")


def _choices(value: object) -> list[str]:
    """What a control holds. A rating, a region or the like becomes text that is no class."""
    if isinstance(value, str) and value.startswith(('{"choices"', '[{"taxonomy"')):
        value = json.loads(value)
    if isinstance(value, Mapping) and "taxonomy" in value:
        return [str(path[-1]) for path in value["taxonomy"]]
    if isinstance(value, Mapping) and "choices" in value:
        value = value["choices"]
    if isinstance(value, list):
        return [choice for item in value for choice in _choices(item)]
    if isinstance(value, Mapping):
        return [json.dumps(value, ensure_ascii=False)]
    return [] if value is None or not str(value).strip() else [str(value)]


def ledger_time(text: str) -> str:
    """One of Label Studio's times, as the ledger writes it."""
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise CellError(
            f'"{text}" is not a time as Label Studio writes it. Import the export unedited.'
        ) from None
    return timestamp(time if time.tzinfo else time.replace(tzinfo=UTC))
