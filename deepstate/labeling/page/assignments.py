"""Who gets which row on the page, and what becomes of their answer.

An answer is saved only for the state of a row that the person saw, and undo takes back the last
thing that they did, or nothing.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from deepstate.datasets.task import NO_CLASS
from deepstate.errors import InputError
from deepstate.labeling.batch import Batch
from deepstate.labeling.entries import Answer, Verdict
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.page import browsing
from deepstate.labeling.page.content import Json, said
from deepstate.labeling.page.queues import OtherRows, Queue, Queues, Visit

# An open page renews its hold far more often; one that was cut off frees its row after this long.
HOLD_SECONDS = 150
_FORGET_SECONDS = 7 * 24 * 3600


class StaleError(InputError):
    """The row is no longer as the person saw it."""


class _Act(NamedTuple):
    """What someone did in a `queue`, or in none if it was a correction.

    `entry` is None where it left the ledger as it was. `taking_back` is the verdict that undoes it.
    """

    answer: Answer
    queue: Queue | None
    key: str
    entry: int | None = None
    taking_back: Verdict = "revert"


@dataclass
class _Tab:
    """`row` is held `until` then. `passed` are the rows that were skipped in a review.

    `spent` are the keys of acts that must not be carried out if they arrive now.
    """

    name: str
    queue: Queue
    row: str | None = None
    until: float = 0
    acts: list[_Act] = field(default_factory=list)
    passed: set[str] = field(default_factory=set)
    spent: set[str] = field(default_factory=set)


class Assignments:
    """Hands each tab a row that is its alone. Any thread may call it.

    Where a method takes them, `seen` is the `version` of the row that was on show, and `key` is
    the page's name for the act, by which it is known when it comes again or is discarded.
    """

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
        self._entries_at_start = self._queues.known.count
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

    def view(self, visit: Visit, row: str = "", replaces: str = "", *, anew: bool = False) -> Json:
        """What this tab sees now: `row`, if it can still have that. Asking again renews its hold.

        A reloaded page `replaces` the tab that it was. `anew` brings back the rows that it passed.
        """
        with self.current():
            if replaces and (before := self._tabs.pop((replaces, ""), None)):
                self._tabs[visit.tab, ""] = before
            if anew:
                self._tab(visit).passed.clear()
            return self._view(visit, row)

    def leave(self, visit: Visit) -> Json:
        """Free the row that this tab holds."""
        with self._lock:
            self._tab(visit).row = None
            return {}

    def answer(
        self,
        visit: Visit,
        row: str,
        verdict: Verdict,
        label: str | None,
        seen: int | None = None,
        key: str = "",
    ) -> Json:
        """Put an answer on disk, and only then return the next view."""
        with self.current(writing=True) as queues:
            known, tab = queues.known, self._tab(visit)
            if row not in (known.listed if visit.queue == "audit" else known.batch_of):
                raise InputError(f'"{row}" is not the id of a row that was handed out.')
            answer = self._checked(Answer(row, tab.name, verdict, label, visit.reviews))
            mine = known.current(row, tab.name)
            if visit.reviews and verdict == "skip":
                # On record, it would pass for this person's review.
                if row not in tab.passed:
                    tab.passed.add(row)
                    tab.acts.append(_Act(answer, visit.queue, key))
            # A request is sent again when its reply was lost.
            elif not (mine and answer.says(mine) and self._is_recent(mine, visit)):
                if visit.reviews and not queues.has(visit.queue, row):
                    raise self._stale(row, visit)
                if visit.reviews or (mine and seen is not None and (mine.entry or 0) > seen):
                    self._require_unchanged(row, seen, visit)
                self._record(tab, _Act(answer, visit.queue, key))
            return self._view(visit)

    def correct(
        self,
        visit: Visit,
        row: str,
        verdict: Verdict,
        label: str | None,
        seen: int | None = None,
        key: str = "",
    ) -> Json:
        """Replace this person's answer or, where `browsing` says so, set the label by a review."""
        with self.current(writing=True) as queues:
            tab = self._tab(visit)
            if verdict == "skip":
                raise InputError('A correction is a class, or "cannot tell".')
            review = browsing.correction_is_review(queues, visit, row)
            answer = self._checked(Answer(row, tab.name, verdict, label, review))
            mine = queues.known.review(row) if review else queues.own(row, tab.name)
            if not (mine and mine.labeler == tab.name and answer.says(mine)):
                self._require_unchanged(row, seen, visit)
                self._record(tab, _Act(answer, None, key))
            elif not (key and tab.acts and tab.acts[-1].key == key):
                # It changes nothing, and is still the last thing that they did.
                tab.acts.append(_Act(answer, None, key))
            return self._view(visit) | {"note": browsing.overruled(queues, visit, answer)}

    def undo(self, visit: Visit, row: str, key: str = "") -> Json:
        """Take back this tab's last act, if it was about `row`. The view says what was `undone`."""
        with self.current(writing=True):
            tab = self._tab(visit)
            last = self._last(tab, visit)
            if key and key in tab.spent:
                return self._view(visit) | {"undone": True}
            if not last or last.answer.id != row or self._why_fixed(last, visit):
                return self._view(visit) | {"undone": False}
            self._take_back(tab, tab.acts.pop())
            tab.spent.add(key)
            return self._view(visit) | {"undone": True}

    def discard(self, visit: Visit, row: str, seen: int | None, key: str) -> Json:
        """See that an answer without a reply does not stand, whether or not it has arrived."""
        with self.current(writing=True) as queues:
            tab = self._tab(visit)
            tab.spent.add(key)
            mine = queues.known.current(row, tab.name)
            latest = mine.entry if mine and mine.channel == "page" else None
            if tab.acts and tab.acts[-1].key == key:
                act = tab.acts.pop()
                if act.entry in (None, latest):
                    self._take_back(tab, act)
            elif mine and latest and seen is not None and seen < latest <= self._entries_at_start:
                # The server that saved it ended before it could reply.
                self._take_back(tab, _Act(mine, visit.queue, key, latest))
            return self._view(visit)

    def _checked(self, answer: Answer) -> Answer:
        """The answer as it goes on record."""
        if answer.id in self._queues.known.erased:
            raise StaleError("This row has been erased.")
        if answer.verdict != "label":
            return answer._replace(label=None)
        known = self._queues.known
        names = [known.former.get(name, name) for name in known.task.classes_of(answer.label or "")]
        if unknown := [name for name in names if name not in self._queues.classes]:
            raise InputError(f'"{unknown[0]}" is not a class.')
        return answer._replace(label=known.task.label_of(names))

    def _require_unchanged(self, row: str, seen: int | None, visit: Visit) -> None:
        if seen is not None and self._queues.version(row) > seen:
            raise self._stale(row, visit)

    def _stale(self, row: str, visit: Visit) -> StaleError:
        known = self._queues.known
        name = known.labeler(visit.labeler)
        shown = [a for a in known.standing(row) if visit.reviewer or a.labeler == name]
        if not shown:
            return StaleError(f"Row {row} has changed meanwhile.")
        who = "You have" if shown[-1].labeler == name else f"{shown[-1].labeler} has"
        word = shown[-1].label or shown[-1].verdict.replace("_", " ")
        return StaleError(f'{who} answered row {row} meanwhile, with "{word}".')

    def _record(self, tab: _Tab, act: _Act) -> None:
        if act.key and act.key in tab.spent:
            raise InputError("That answer was discarded.")
        first = self._queues.known.current(act.answer.id, tab.name) is None
        entry = self._queues.record(act.answer)
        tab.acts.append(act._replace(entry=entry, taking_back="undo" if first else "revert"))

    def _take_back(self, tab: _Tab, act: _Act) -> None:
        row = act.answer.id
        if act.entry is not None:
            self._queues.record(Answer(row, tab.name, act.taking_back, review=act.answer.review))
        if act.queue:
            tab.passed.discard(row)
            tab.row, tab.until = row, self._clock() + HOLD_SECONDS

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
        mine = self._queues.known.current(row, tab.name)
        if visit.reviews:
            done = mine and mine.review and mine.verdict != "skip" and self._is_recent(mine, visit)
            return not done and row not in tab.passed and self._queues.find(row) is not None
        if mine and visit.queue == "skipped":
            return mine.verdict == "skip" and not self._is_recent(mine, visit)
        return mine is None

    def _choose(self, tab: _Tab, visit: Visit, wish: str) -> tuple[str | None, bool]:
        """The row for this tab, or whether there is none only because others hold them."""
        queues, now, own = self._queues, self._clock(), tab.row or wish
        held = [t for t in self._tabs.values() if t is not tab and t.row and t.until > now]
        holders = Counter(other.row for other in held)
        elsewhere = {other.row for other in held if other.name == tab.name}

        def is_free(row: str) -> bool:
            wanted = queues.known.needed(row) - len(queues.known.standing(row))
            return row not in elsewhere and holders[row] < (1 if visit.reviews else max(1, wanted))

        is_open = queues.has(visit.queue, own) and self._may_answer(tab, visit, own)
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
        if last := self._last(tab, visit):
            shown = {"id": last.answer.id, **said(queues.known.renamed(last.answer))}
            shown |= {} if last.queue else {"correction": True}
            shown |= {"fixed": reason} if (reason := self._why_fixed(last, visit)) else {}
        counts, separator = queues.counts(tab.name), queues.known.task.separator
        if not visit.reviewer:
            counts = {queue: counts.get(queue, 0) for queue in ("pending", "skipped")}
        return {
            "labeler": tab.name,
            "reviewer": visit.reviewer,
            "entries": queues.known.count,
            "classes": [*queues.classes, *([NO_CLASS] if separator else [])],
            "separator": separator,
            "descriptions": queues.options.described(queues.classes, queues.known.former),
            "row": None if tab.row is None else browsing.in_queue(queues, visit, tab.row),
            "busy": busy,
            "passed": sum(queues.has(visit.queue, row) for row in tab.passed),
            "last": shown,
            "queues": counts,
            **queues.progress(tab.row, tab.name),
        }

    def _last(self, tab: _Tab, visit: Visit) -> _Act | None:
        """What undo would take back. An answer in a queue is undone there, where its row shows."""
        if not tab.acts:
            return None
        last = tab.acts[-1]
        mine = self._queues.known.current(last.answer.id, tab.name)
        if last.entry is not None and (mine is None or mine.entry != last.entry):
            return None
        return last if last.queue is None or (last.queue == tab.queue and not visit.idle) else None

    def _why_fixed(self, last: _Act, visit: Visit) -> str | None:
        """Why undo would change a label without bringing its row back, or one that has trained."""
        queues, known, row = self._queues, self._queues.known, last.answer.id
        if last.entry is None:
            return None
        if last.entry < queues.closed_at:
            return "a round has closed since you gave that answer"
        if (review := known.review(row)) and (review.entry or 0) > last.entry:
            return f"{review.labeler if visit.reviewer else 'someone'} has reviewed that row"
        if last.queue in (None, "audit"):
            return None
        if row not in queues.in_batches:
            return "that row's batch was withdrawn"
        others = {answer.labeler for answer in known.standing(row)} - {last.answer.labeler}
        if last.queue == "pending" and others and others <= set(known.not_for(row)):
            return None
        after = known.outcome_after(row, [last.answer._replace(verdict="revert")])
        if row in known.covered or after.state != last.queue:
            return "others have answered that row too"
        return None
