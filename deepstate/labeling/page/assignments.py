"""Who gets which row on the page, and what becomes of their answer."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from deepstate.errors import DeepStateError, InputError
from deepstate.labeling.batch import Batch
from deepstate.labeling.entries import Answer, Verdict
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.pictures import Painter
from deepstate.labeling.resolve import Resolution, State

# An open page renews its hold far more often; a closed one frees its row after this long.
HOLD_SECONDS = 150

Queue = Literal["pending", "tied", "skipped"]
Json = dict[str, Any]


@dataclass(frozen=True)
class Visit:
    """A person at work on one queue, which they entered when the ledger had `since` entries."""

    labeler: str
    queue: Queue = "pending"
    since: int = 0


class _Hold(NamedTuple):
    row: str
    queue: Queue
    until: float


class _Place(NamedTuple):
    batch: Batch
    position: int


class Assignments:
    """Hands each person a row that is theirs alone. Any thread may call it."""

    def __init__(
        self,
        ledger: Ledger,
        load_options: Callable[[], LabelingOptions],
        classes: Sequence[str],
        load_batches: Callable[[], Sequence[Batch]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ledger = ledger
        self._load_options, self._options, self._classes = load_options, load_options(), classes
        self._load_batches, self._clock = load_batches, clock
        self._lock = threading.Lock()
        self._known, self._head = Resolution(self._options), ""
        # The newest batch's rows come first, since its round is the one that waits.
        self._places: dict[str, _Place] = {}
        self._painters: dict[str, Painter] = {}
        self._states: dict[State, set[str]] = {}
        self._holds: dict[str, _Hold] = {}
        self._given: dict[str, list[Answer]] = {}
        self._catch_up()

    def view(self, visit: Visit) -> Json:
        """What this person sees now. Asking again renews their hold on the same row."""
        with self._lock:
            self._catch_up()
            return self._view(visit)

    def answer(self, visit: Visit, row: str, verdict: Verdict, label: str | None) -> Json:
        """Put an answer on disk, and only then return the next view."""
        with self._lock, self.ledger.locked():
            self._catch_up()
            if row not in self._known.batch_of:
                raise InputError(f'"{row}" is not the id of a row that was handed out.')
            if verdict == "label" and label not in self.classes:
                raise InputError(f'"{label}" is not a class.')
            name = self._known.labeler(visit.labeler)
            label = label if verdict == "label" else None
            answer = Answer(row, name, verdict, label, review=visit.queue == "tied")
            current = self._known.current(row, name)
            # A request is sent again when its reply was lost.
            if not (current and answer.says(current) and (current.entry or 0) > visit.since):
                self._record(answer)
                self._given.setdefault(name, []).append(answer)
            return self._view(visit)

    def undo(self, visit: Visit, row: str) -> Json:
        """Take back this person's last answer, if it was to `row`, and show that row again."""
        with self._lock, self.ledger.locked():
            self._catch_up()
            name = self._known.labeler(visit.labeler)
            last = self._last(name, visit)
            if last and last.id == row:
                self._record(Answer(row, name, "undo", review=last.review))
                self._given[name].pop()
                self._holds[name] = _Hold(row, visit.queue, self._clock() + HOLD_SECONDS)
            return self._view(visit)

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys([*self._classes, *self._known.added_classes]))

    def _record(self, answer: Answer) -> None:
        self.ledger.record([answer], "page")
        self._catch_up()

    def _catch_up(self) -> None:
        """Take in what was written since, by us or by an import, a pull or a new round."""
        entries, count = self.ledger.entries(), self._known.count
        options = self._options
        with suppress(DeepStateError, OSError):  # Half-saved settings must not stop the labeling.
            self._options = self._load_options()
        # Another version of the ledger may have been checked out.
        replaced = count and (len(entries) < count or entries[count - 1].hash != self._head)
        if replaced or options != self._options:
            self._known, count = Resolution(self._options), 0
        news = entries[count:]
        if not news:
            return
        reload = not count or any(entry.kind in ("ask", "withdraw", "close") for entry in news)
        batches = self._load_batches() if reload else None
        for entry in news:
            self._known.add(entry)
        self._head = entries[-1].hash
        changed = {answer["id"] for entry in news for answer in entry.body.get("answers", ())}
        changed.update(row for entry in news for row in entry.body.get("ids", ()))
        if batches is not None:
            self._place(batches)
            self._states, changed = {}, set(self._places)
        for rows in self._states.values():
            rows -= changed
        for row in changed & self._places.keys():
            self._states.setdefault(self._known.state(row), set()).add(row)

    def _place(self, batches: Sequence[Batch]) -> None:
        self._places = {}
        for batch in reversed(batches):
            if batch.name in self._known.batches and batch.name not in self._known.withdrawn:
                for position, row in enumerate(batch.ids):
                    self._places.setdefault(row, _Place(batch, position))

    def _open_to(self, name: str, visit: Visit) -> Iterator[str]:
        """The rows of the queue that this person could answer, held by others or not."""
        rows = self._states.get(visit.queue, set())
        held = self._holds.get(name)
        # Undoing the answer to a skipped row leaves it pending, and it must still come back.
        states = (visit.queue, "pending") if held and held.queue == visit.queue else ()
        if (
            held
            and self._known.state(held.row) in states
            and self._may_answer(name, visit, held.row)
        ):
            yield from {held.row} & self._places.keys()
        if rows:
            yield from (r for r in self._places if r in rows and self._may_answer(name, visit, r))

    def _may_answer(self, name: str, visit: Visit, row: str) -> bool:
        mine = self._known.current(row, name)
        if mine is None:
            return True
        if visit.queue == "pending" or (mine.entry or 0) > visit.since:
            return False
        return visit.queue == "tied" or mine.verdict == "skip"

    def _view(self, visit: Visit) -> Json:
        name, now = self._known.labeler(visit.labeler), self._clock()
        others = Counter(h.row for who, h in self._holds.items() if who != name and h.until > now)
        chosen, busy = None, False
        for row in self._open_to(name, visit):
            if others[row] < self._wanted(row):
                chosen = row
                break
            busy = True
        self._holds.pop(name, None)
        if chosen is not None:
            self._holds[name] = _Hold(chosen, visit.queue, now + HOLD_SECONDS)
        last = self._last(name, visit)
        return {
            "labeler": name,
            "entries": self._known.count,
            "classes": self.classes,
            "row": None if chosen is None else self._show(chosen, visit),
            "busy": busy and chosen is None,
            "last": last and {"id": last.id, "verdict": last.verdict, "label": last.label},
            "queues": {state: len(rows) for state, rows in self._states.items()},
            **self._progress(chosen),
        }

    def _wanted(self, row: str) -> int:
        """How many people may work on the row at once."""
        return max(1, self._known.needed(row) - len(self._known.standing(row)))

    def _last(self, name: str, visit: Visit) -> Answer | None:
        """The answer that undo would take back."""
        given = self._given.get(name, [])
        while given and not given[-1].says(self._known.current(given[-1].id, name)):
            given.pop()
        return given[-1] if given and given[-1].review == (visit.queue == "tied") else None

    def _progress(self, row: str | None) -> Json:
        name = self._known.newest_batch if row is None else self._places[row].batch.name
        if name is None:
            return {"round": None, "total": 0, "progress": {}}
        ask = self._known.batches[name]
        counts = {state: len(rows.intersection(ask.ids)) for state, rows in self._states.items()}
        return {"round": ask.round, "total": len(ask.ids), "progress": counts}

    def _show(self, row: str, visit: Visit) -> Json:
        batch, position = self._places[row]
        shown: Json = {"id": row, "kind": batch.rows.kind}
        if batch.rows.values is None:
            shown["text"] = batch.rows.table["text"].iloc[position]
        else:
            if batch.name not in self._painters:
                self._painters[batch.name] = Painter(batch.rows)
            shown["picture"] = self._painters[batch.name].data_uri(position)
        if self._options.show_guess and batch.guesses is not None:
            shown["guess"] = batch.guesses[position]
        if visit.queue == "tied":
            votes = (a for a in self._known.standing(row) if a.verdict != "skip")
            shown["votes"] = [{"labeler": a.labeler, "label": a.label} for a in votes]
        return shown
