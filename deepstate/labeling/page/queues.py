"""The ledger as the page needs it, kept up to date at a cost that does not grow with it."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from deepstate.errors import DeepStateError
from deepstate.labeling.batch import Batch
from deepstate.labeling.entries import ORIGIN, Answer, Entry
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.page.content import Json, Place
from deepstate.labeling.resolve import Resolution
from deepstate.labeling.voting import State

Queue = Literal["pending", "tied", "skipped", "audit"]
# Loads the labeled rows that are in no batch, each with its key in the ledger as its id.
OtherRows = Callable[[Resolution], Sequence[Batch]]


@dataclass(frozen=True)
class Visit:
    """A person at work on one queue, which they entered when the ledger had `since` entries.

    `tab` tells apart the places where one person has the page open. With `plots`, they draw series
    themselves. While `idle`, they look at earlier answers, their own or those of `everyone`, and
    hold no row. Whoever is no `reviewer` sees only their own work.
    """

    labeler: str
    queue: Queue = "pending"
    since: int = 0
    tab: str = ""
    plots: bool = False
    idle: bool = False
    everyone: bool = False
    reviewer: bool = True

    @property
    def reviews(self) -> bool:
        return self.queue in ("tied", "audit")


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
        # For each person, the rows that they ever answered. A correction moves none.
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
                name = self.known.labeler(answer["labeler"])
                self.answered.setdefault(name, {})[answer["id"]] = None
                changed.append(answer["id"])
                takes_back = answer.get("verdict") in ("undo", "revert")
                if takes_back and self.known.is_given(answer["id"]):
                    self._others = None  # They were loaded with the label that is now undone.
        if batches is not None:
            self._place(batches)
        else:
            for row in changed:
                self._sort_in(row)

    def record(self, answer: Answer) -> int:
        """Returns the number of its entry."""
        entry = self.ledger.record([answer], "page")
        self.catch_up()
        return entry.number

    @property
    def classes(self) -> list[str]:
        return self.known.classes(self._classes)

    def rows(self, queue: Queue, name: str) -> Iterator[str]:
        """The queue, without the pending rows at its head that this person has answered."""
        if queue == "audit":
            yield from self._audit
            return
        ranks = self._ranks.get(queue, [])
        done = self._done.get(name, []) if queue == "pending" else []
        # Those done are among the ranks, so the two lists agree up to the first that is not.
        start = bisect_left(range(len(done)), True, key=lambda index: ranks[index] != done[index])
        for index in range(start, len(ranks)):
            yield self._order[ranks[index]]

    def has(self, queue: Queue, row: str) -> bool:
        return row in self._audit if queue == "audit" else self._states.get(row) == queue

    def counts(self, name: str) -> dict[str, int]:
        """The pending rows are those that this person can answer."""
        counts = {state: len(ranks) for state, ranks in self._ranks.items()}
        counts["pending"] = counts.get("pending", 0) - len(self._done.get(name, ()))
        return counts | {"audit": len(self._audit)}

    def progress(self, row: str | None, name: str) -> Json:
        """Of the row's batch, or else of the newest. `waiting` rows lack only others' answers."""
        place = self.in_batches.get(row or "")
        batch = place.batch.name if place else self.known.newest_batch
        if batch is None or batch not in self._spans:
            return {"round": None, "total": 0, "progress": {}, "waiting": 0}
        first, end = self._spans[batch]

        def within(ranks: list[int]) -> int:
            return bisect_left(ranks, end) - bisect_left(ranks, first)

        return {
            "round": self.known.batches[batch].round,
            "total": end - first,
            "progress": {state: within(ranks) for state, ranks in self._ranks.items()},
            "waiting": within(self._done.get(name, [])),
        }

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

    def own(self, row: str, name: str) -> Answer | None:
        """This person's answer to the row. A tie that they skipped leaves it their vote."""
        mine = self.known.current(row, name)
        if mine and mine.review and mine.verdict == "skip":
            return next(
                (a for a in self.known.standing(row) if a.labeler == name and not a.review), None
            )
        return mine

    def version(self, row: str) -> int:
        """The number of the last entry that answered the row."""
        return max((answer.entry or 0 for answer in self.known.answers(row)), default=0)

    def label(self, row: str) -> str | None:
        if not self.known.is_given(row):
            return self.known.outcome(row).label
        if review := self.known.review(row):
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
        # For each person, the ranks of the pending rows that have their answer.
        self._done: dict[str, list[int]] = {}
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
            for ranks in (self._ranks[self._states[row]], *self._done.values()):
                at = bisect_left(ranks, rank)
                if ranks[at : at + 1] == [rank]:
                    del ranks[at]
        self._states[row] = state = self.known.state(row)
        insort(self._ranks.setdefault(state, []), rank)
        if state == "pending":
            for name in {answer.labeler for answer in self.known.answers(row)}:
                if self.known.current(row, name):
                    insort(self._done.setdefault(name, []), rank)


def _changes_rows(entry: Entry) -> bool:
    harmless = entry.kind in ("answers", "push", "add_class", "invite", "revoke")
    return not harmless or "aliases" in entry.body
