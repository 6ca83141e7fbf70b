"""Who gets which row on the page, and what becomes of their answer."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from deepstate.errors import InputError
from deepstate.labeling.batch import Batch
from deepstate.labeling.entries import Answer, Verdict
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.page.content import Json
from deepstate.labeling.page.queues import OtherRows, Queue, Queues
from deepstate.labeling.voting import decide, deciding_review

# An open page renews its hold far more often; one that was cut off frees its row after this long.
HOLD_SECONDS = 150
_FORGET_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Visit:
    """A person at work on one queue, which they entered when the ledger had `since` entries.

    `tab` tells apart the places where one person has the page open. With `plots`, they draw series
    themselves. While `idle`, they look at something else and hold no row.
    """

    labeler: str
    queue: Queue = "pending"
    since: int = 0
    tab: str = ""
    plots: bool = False
    idle: bool = False

    @property
    def reviews(self) -> bool:
        return self.queue in ("tied", "audit")


class _Given(NamedTuple):
    answer: Answer
    queue: Queue
    replaced: bool = False


@dataclass
class _Tab:
    """`row` is held `until` then. `passed` are the rows of an audit that were skipped."""

    name: str
    queue: Queue
    row: str | None = None
    until: float = 0
    given: list[_Given] = field(default_factory=list)
    passed: set[str] = field(default_factory=set)


class Assignments:
    """Hands each tab a row that is its alone. Any thread may call it."""

    def __init__(
        self,
        ledger: Ledger,
        load_options: Callable[[], LabelingOptions],
        classes: Sequence[str],
        load_batches: Callable[[], Sequence[Batch]],
        load_others: OtherRows = lambda known: [],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ledger, self._clock = ledger, clock
        self._queues = Queues(ledger, load_options, classes, load_batches, load_others)
        self._lock = threading.RLock()
        self._tabs: dict[tuple[str, str], _Tab] = {}

    @contextmanager
    def current(self, *, writing: bool = False) -> Iterator[Queues]:
        """The queues as the ledger has them now, with other threads and any writer kept out."""
        with self._lock, ExitStack() as stack:
            if writing:
                stack.enter_context(self.ledger.locked())
            self._queues.catch_up()
            yield self._queues

    def view(self, visit: Visit, row: str = "", replaces: str = "") -> Json:
        """What this tab sees now: `row`, if it can still have that. Asking again renews its hold.

        A reloaded page `replaces` the tab that it was.
        """
        with self.current():
            if replaces and (before := self._tabs.pop((replaces, ""), None)):
                self._tabs[visit.tab, ""] = before
            return self._view(visit, row)

    def leave(self, visit: Visit) -> Json:
        """Free the row that this tab holds."""
        with self._lock:
            self._tab(visit).row = None
            return {}

    def answer(
        self, visit: Visit, row: str, verdict: Verdict, label: str | None, seen: int | None = None
    ) -> Json:
        """Put an answer on disk, and only then return the next view.

        `seen` is how many entries the ledger had when the tab last heard of it.
        """
        with self.current(writing=True) as queues:
            known, tab = queues.known, self._tab(visit)
            if row not in (known.listed if visit.queue == "audit" else known.batch_of):
                raise InputError(f'"{row}" is not the id of a row that was handed out.')
            answer = checked(queues, Answer(row, tab.name, verdict, label, visit.reviews))
            mine = known.current(row, tab.name)
            if visit.queue == "audit" and verdict == "skip":
                # On record, it would take the place of this person's earlier review.
                if row not in tab.passed:
                    tab.passed.add(row)
                    tab.given.append(_Given(answer, visit.queue))
            # A request is sent again when its reply was lost.
            elif not (mine and answer.says(mine) and self._is_recent(mine, visit)):
                if mine and seen is not None and (mine.entry or 0) > seen:
                    said = mine.label or mine.verdict.replace("_", " ")
                    raise InputError(
                        f'You have answered this row meanwhile, with "{said}". '
                        "You can correct that under Answers."
                    )
                queues.record(answer)
                replaced = mine and mine.verdict != "skip" and mine.review == answer.review
                tab.given.append(_Given(answer, visit.queue, bool(replaced)))
            return self._view(visit)

    def undo(self, visit: Visit, row: str) -> Json:
        """Take back this tab's last answer, if it was to `row`, and show that row again."""
        with self.current(writing=True) as queues:
            tab = self._tab(visit)
            last = self._last(tab)
            if last and last.answer.id == row and not self._why_fixed(last, tab):
                if row in tab.passed:
                    tab.passed.remove(row)
                else:
                    queues.record(Answer(row, tab.name, "undo", review=last.answer.review))
                tab.given.pop()
                tab.row, tab.until = row, self._clock() + HOLD_SECONDS
            return self._view(visit)

    def _tab(self, visit: Visit) -> _Tab:
        name = self._queues.known.labeler(visit.labeler)
        key = (visit.tab, "" if visit.tab else name)
        if key not in self._tabs or self._tabs[key].name != name:
            forgotten = self._clock() - _FORGET_SECONDS
            self._tabs = {k: tab for k, tab in self._tabs.items() if tab.until > forgotten}
            self._tabs[key] = _Tab(name, visit.queue, until=self._clock())
        tab = self._tabs[key]
        if tab.queue != visit.queue:
            tab.queue, tab.row, tab.passed = visit.queue, None, set()
        return tab

    def _is_recent(self, answer: Answer, visit: Visit) -> bool:
        """Whether it was given in this visit, and in an audit, since the row was put up."""
        listed = self._queues.known.listed[answer.id].number if visit.queue == "audit" else 0
        return (answer.entry or 0) > max(visit.since, listed)

    def _may_answer(self, tab: _Tab, visit: Visit, row: str) -> bool:
        if visit.queue == "audit":
            return row not in tab.passed and self._queues.find(row) is not None
        mine = self._queues.known.current(row, tab.name)
        if mine is None:
            return True
        if visit.queue == "pending" or self._is_recent(mine, visit):
            return False
        return visit.queue == "tied" or mine.verdict == "skip"

    def _choose(self, tab: _Tab, visit: Visit, wish: str) -> tuple[str | None, bool]:
        """The row for this tab, or whether there is none only because others hold them."""
        queues, now, own = self._queues, self._clock(), tab.row or wish
        held = [t for t in self._tabs.values() if t is not tab and t.row and t.until > now]
        holders = Counter(other.row for other in held)
        elsewhere = {other.row for other in held if other.name == tab.name}

        def is_free(row: str) -> bool:
            wanted = queues.known.needed(row) - len(queues.known.standing(row))
            return row not in elsewhere and holders[row] < (1 if visit.reviews else max(1, wanted))

        # Undoing the answer to a skipped row leaves it pending, and it must still come back.
        back = visit.queue == "skipped" and own == tab.row and queues.has("pending", own)
        is_open = (back or queues.has(visit.queue, own)) and self._may_answer(tab, visit, own)
        if is_open and ((own == tab.row and tab.until > now) or is_free(own)):
            return own, False
        busy = False
        for row in queues.rows(visit.queue, tab.name):
            if self._may_answer(tab, visit, row):
                if is_free(row):
                    return row, False
                busy = True
        return None, busy

    def _view(self, visit: Visit, wish: str = "") -> Json:
        queues, tab = self._queues, self._tab(visit)
        tab.row, busy = (None, False) if visit.idle else self._choose(tab, visit, wish)
        tab.until = self._clock() + HOLD_SECONDS
        shown = None
        if last := self._last(tab):
            shown = {"id": last.answer.id, **said(last.answer)}
            shown |= {"fixed": reason} if (reason := self._why_fixed(last, tab)) else {}
        return {
            "labeler": tab.name,
            "entries": queues.known.count,
            "classes": queues.classes,
            "descriptions": queues.options.described(queues.classes, queues.known.former),
            "row": None if tab.row is None else self._show(tab.row, visit),
            "busy": busy,
            "last": shown,
            "queues": queues.counts(),
            **queues.progress(tab.row),
        }

    def _last(self, tab: _Tab) -> _Given | None:
        """The answer that undo would take back."""
        known = self._queues.known
        while tab.given:
            answer, queue, _ = last = tab.given[-1]
            if answer.id in tab.passed or known.renamed(answer).says(
                known.current(answer.id, tab.name)
            ):
                same = queue == tab.queue or {queue, tab.queue} == {"pending", "skipped"}
                return last if same else None
            tab.given.pop()
        return None

    def _why_fixed(self, last: _Given, tab: _Tab) -> str | None:
        """Why undo would change a label without bringing its row back, or one that has trained."""
        queues, known, row = self._queues, self._queues.known, last.answer.id
        mine = known.current(row, tab.name)
        if mine is None or row in tab.passed:
            return None
        review = deciding_review(known.standing(row))
        if (mine.entry or 0) < queues.closed_at:
            return "a round has closed since you gave that answer"
        if review and review != mine:
            return f"{review.labeler} has reviewed that row"
        if last.replaced:
            return "that answer replaced an earlier one of yours"
        if tab.queue == "audit":
            return None
        if row not in queues.in_batches:
            return "that row's batch was withdrawn"
        rest = [answer for answer in known.standing(row) if answer != mine]
        if row in known.covered or decide(rest, known.needed(row))[0] not in (tab.queue, "pending"):
            return "others have answered that row too"
        return None

    def _show(self, row: str, visit: Visit) -> Json:
        queues, known = self._queues, self._queues.known
        place = queues.in_batches.get(row) or queues.others[row]
        shown, guesses = place.content(plots=visit.plots), place.batch.guesses
        if visit.queue == "audit":
            note = known.review_note(row)
            named = (
                c for c in known.accepted(queues.classes) if note.startswith(f"suggested {c}:")
            )
            suggested = max(named, key=len, default=None)
            shown |= {"label": queues.label(row), "reason": note}
            shown |= {"suggested": known.former.get(suggested, suggested)} if suggested else {}
        elif queues.options.show_guess and guesses is not None:
            shown["guess"] = known.former.get(guesses[place.position], guesses[place.position])
        if visit.reviews:
            votes = (a for a in known.standing(row) if a.verdict != "skip")
            shown["votes"] = [{"labeler": a.labeler, "review": a.review, **said(a)} for a in votes]
        return shown


def said(answer: Answer) -> Json:
    return {"verdict": answer.verdict, "label": answer.label}


def checked(queues: Queues, answer: Answer) -> Answer:
    """The answer as it goes on record."""
    if answer.id in queues.known.erased:
        raise InputError("This row has been erased.")
    if answer.verdict != "label":
        return answer._replace(label=None)
    answer = queues.known.renamed(answer)
    if answer.label not in queues.classes:
        raise InputError(f'"{answer.label}" is not a class.')
    return answer
