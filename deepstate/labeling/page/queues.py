"""The ledger as the page needs it, kept up to date at a cost that does not grow with it."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from deepstate.errors import DeepStateError
from deepstate.labeling.batch import Batch
from deepstate.labeling.entries import ORIGIN, Answer, Entry
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.page.content import Json, Place
from deepstate.labeling.resolve import Resolution
from deepstate.labeling.voting import State, deciding_review

Queue = Literal["pending", "tied", "skipped", "audit"]
# Loads the labeled rows that are in no batch, each with its key in the ledger as its id.
OtherRows = Callable[[Resolution], Sequence[Batch]]


class Queues:
    """The rows by their state, newest batch first, since its round is the one that waits."""

    def __init__(
        self,
        ledger: Ledger,
        load_options: Callable[[], LabelingOptions],
        classes: Sequence[str],
        load_batches: Callable[[], Sequence[Batch]],
        load_others: OtherRows,
    ) -> None:
        self.ledger, self.options, self._classes = ledger, load_options(), classes
        self._load_options, self._load_batches = load_options, load_batches
        self._load_others = load_others
        self._others: dict[str, Place] | None = None
        self._start()
        self.catch_up()

    def _start(self) -> None:
        self.known, self._head = Resolution(self.options), ORIGIN
        # The entry that closed the latest round.
        self.closed_at = 0
        # For each person, the rows that they ever answered, the latest last.
        self.answered: dict[str, dict[str, None]] = {}
        self._place([])

    def catch_up(self) -> None:
        """Take in what was written since, by us or by an import, a pull or a new round."""
        before = self.options
        with suppress(DeepStateError, OSError):  # Half-saved settings must not stop the labeling.
            self.options = self._load_options()
        news = self.ledger.since(self.known.count, self._head)
        # Another version of the ledger may have been checked out.
        if news is None or before.answers_per_row != self.options.answers_per_row:
            self._start()
            news = self.ledger.entries()
        # First, so that a failure leaves the news for the next call.
        batches = self._load_batches() if any(map(_changes_rows, news)) else None
        changed = []
        for entry in news:
            self.known.add(entry)
            self._head = entry.hash
            self.closed_at = entry.number if entry.kind == "close" else self.closed_at
            for answer in entry.body.get("answers", ()):
                own = self.answered.setdefault(answer["labeler"], {})
                own[answer["id"]] = own.pop(answer["id"], None)
                changed.append(answer["id"])
                if answer.get("verdict") == "undo" and self.known.is_given(answer["id"]):
                    self._others = None  # They were loaded with the label that is now undone.
        if batches is not None:
            self._place(batches)
        else:
            for row in changed:
                self._sort_in(row)

    def record(self, answer: Answer) -> None:
        self.ledger.record([answer], "page")
        self.catch_up()

    @property
    def classes(self) -> list[str]:
        return self.known.classes(self._classes)

    def rows(self, queue: Queue, name: str) -> Iterator[str]:
        """The queue, without the pending rows at its head that this person has answered."""
        if queue == "audit":
            yield from self._audit
            return
        ranks = self._ranks.get(queue, [])
        start = bisect_left(ranks, self._done_upto.get(name, 0)) if queue == "pending" else 0
        at_head = queue == "pending"
        for index in range(start, len(ranks)):
            row = self._order[ranks[index]]
            at_head = at_head and self.known.current(row, name) is not None
            if at_head:
                self._done_upto[name] = ranks[index] + 1
            else:
                yield row

    def has(self, queue: Queue, row: str) -> bool:
        return row in self._audit if queue == "audit" else self._states.get(row) == queue

    def counts(self) -> dict[str, int]:
        audit = {"audit": len(self._audit)} if self._audit else {}
        return {state: len(ranks) for state, ranks in self._ranks.items()} | audit

    def progress(self, row: str | None) -> Json:
        """Of the row's batch, or else of the newest."""
        place = self.in_batches.get(row or "")
        name = place.batch.name if place else self.known.newest_batch
        if name not in self._spans:
            return {"round": None, "total": 0, "progress": {}}
        first, end = self._spans[name]
        counts = {s: bisect_left(r, end) - bisect_left(r, first) for s, r in self._ranks.items()}
        return {"round": self.known.batches[name].round, "total": end - first, "progress": counts}

    @property
    def others(self) -> dict[str, Place]:
        """Loaded when first needed, since plain labeling does without."""
        if self._others is None:
            self._others = {
                row: Place(batch, position)
                for batch in self._load_others(self.known)
                for position, row in enumerate(batch.ids)
                if row not in self.in_batches
            }
        return self._others

    def find(self, row: str) -> Place | None:
        return self.in_batches.get(row) or self.others.get(row)

    def label(self, row: str) -> str | None:
        if not self.known.is_given(row):
            return self.known.outcome(row)[1]
        if review := deciding_review(self.known.standing(row)):
            return review.label
        label = self.others[row].cell("label") if row in self.others else None
        return label if isinstance(label, str) else None

    def _place(self, batches: Sequence[Batch]) -> None:
        known = self.known
        self.in_batches: dict[str, Place] = {}
        self._others = None
        self._spans: dict[str, tuple[int, int]] = {}
        for batch in reversed(batches):
            if batch.name in known.batches and batch.name not in known.withdrawn:
                first = len(self.in_batches)
                for position, row in enumerate(batch.ids):
                    if row not in known.erased:
                        self.in_batches.setdefault(row, Place(batch, position))
                self._spans[batch.name] = first, len(self.in_batches)
        self._order = list(self.in_batches)
        self._rank = {row: rank for rank, row in enumerate(self._order)}
        self._states: dict[str, State] = {}
        self._ranks: dict[str, list[int]] = {}
        self._done_upto: dict[str, int] = {}
        # The newest list first, and each in its own order.
        lists = {entry.number: entry.body["ids"] for entry in known.listed.values()}
        listed = (row for number in sorted(lists, reverse=True) for row in lists[number])
        self._audit = dict.fromkeys(filter(known.awaits_review, listed))
        for row in self._order:
            self._sort_in(row)

    def _sort_in(self, row: str) -> None:
        if self.known.awaits_review(row):
            self._audit[row] = None
        else:
            self._audit.pop(row, None)
        if (rank := self._rank.get(row)) is None:
            return
        if row in self._states:
            ranks = self._ranks[self._states[row]]
            del ranks[bisect_left(ranks, rank)]
        self._states[row] = state = self.known.state(row)
        insort(self._ranks.setdefault(state, []), rank)
        for name, upto in self._done_upto.items():
            if state == "pending" and rank < upto and self.known.current(row, name) is None:
                self._done_upto[name] = rank


def _changes_rows(entry: Entry) -> bool:
    return entry.kind not in ("answers", "push", "add_class")
