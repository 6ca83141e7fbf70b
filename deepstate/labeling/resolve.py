"""From the ledger's entries to labels, and to whether a round may go on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import NamedTuple

from deepstate.labeling.entries import GIVEN, Answer, Entry, answers_in
from deepstate.labeling.options import LabelingOptions, parse_duration
from deepstate.labeling.voting import (
    Agreement,
    Outcome,
    State,
    Vote,
    decide,
    decide_keeping_label,
    deciding_review,
    measure_agreement,
    standing_after,
)


class Ask(NamedTuple):
    """A batch as it was handed out. Of its `ids`, the `second_opinions` had an answer before."""

    round: int
    ids: list[str]
    time: str
    entry: int
    second_opinions: frozenset[str]


class Invitation(NamedTuple):
    """A personal link to the page. `key` is the SHA-256 of its token."""

    labeler: str
    reviewer: bool
    key: str


class Progress(NamedTuple):
    """How many of a batch's rows are in each state."""

    total: int
    labeled: int
    pending: int
    tied: int
    skipped: int
    cannot_tell: int

    def describe(self) -> str:
        rest = zip(self[2:], ("pending", "tied", "skipped", '"cannot tell"'), strict=True)
        counts = "".join(f", {count:,} {state}" for count, state in rest if count)
        return f"{self.labeled:,} of {self.total:,} rows labeled{counts}"


class Resolution:
    """What the entries so far amount to. `add` takes in a further one.

    A row goes by its key: a pool row's id, or `GIVEN` and the id of a row that came labeled.
    Every label is under the name that its class has now.
    """

    def __init__(self, options: LabelingOptions) -> None:
        self.count, self.task = 0, options.task
        self.batches: dict[str, Ask] = {}
        self.withdrawn: set[str] = set()
        self.added_classes: list[str] = []
        # Every row ever handed out, with the latest batch that asked for its label.
        self.batch_of: dict[str, str] = {}
        # The latest batch that asked for a second opinion on a row.
        self.asked_again: dict[str, str] = {}
        # The class that each name from before a rename stands for.
        self.former: dict[str, str] = {}
        self.additions: list[Entry] = []
        # For each pool row that arrived labeled, the key of the added row with its content.
        self.covered: dict[str, str] = {}
        self.erased: set[str] = set()
        # What is known of the erased rows' content, and the names of the keys that it takes.
        self.erased_digests: set[str] = set()
        self.erasure_keys: list[str] = []
        # The content behind each id that was ever handed out, which it must go on meaning.
        self.digests: dict[str, str] = {}
        # The latest entry that put each row up for review.
        self.listed: dict[str, Entry] = {}
        # The number of the last entry that changed the labeled rows or the classes, or 0.
        self.curated = 0
        # The people whose answers are set aside, each with the entry that says why.
        self.distrusted: dict[str, Entry] = {}
        # The links that work, by the person's name in lower case.
        self.invitations: dict[str, Invitation] = {}
        # The person whom each further name stands for.
        self.aliases: dict[str, str] = {}
        self._renames: list[Entry] = []
        # The number of the entry that brought each added class, and each added row.
        self._class_came: dict[str, int] = {}
        self._row_came: dict[str, int] = {}
        self._needed = options.answers_per_row
        # For each closed round, the fewest answers that it or a later one was content with.
        self._enough: dict[int, int] = {}
        self._history: dict[str, list[Answer]] = {}
        # Each person's latest answers to a row, trusted or not.
        self._latest: dict[str, list[Answer]] = {}
        # What an answer on the page replaced, by the number of its entry.
        self._replaced: dict[int | None, list[Answer]] = {}
        # The answers that a row had when a second opinion was last asked for.
        self._first_opinions: dict[str, list[Answer]] = {}
        self._reopened: set[str] = set()
        self._labelers: dict[str, str] = {}

    def add(self, entry: Entry) -> None:
        body = entry.body
        self.count = entry.number
        match entry.kind:
            case "answers":
                self.merge_names(body.get("aliases", {}))
                for answer in answers_in(entry):
                    self._take(answer, joined="joined" in body)
            case "ask":
                self._ask(entry)
            case "close":
                count, rounds = body["answers_per_row"], range(1, body["round"] + 1)
                self._enough = {n: min(self._enough.get(n, count), count) for n in rounds}
            case "withdraw":
                self.withdrawn.add(body["batch"])
                self.digests |= body.get("digests", {})
            case "reopen":
                self._reopen(body["ids"], keep_labels=body["keep_labels"])
            case "add_class":
                self.former.pop(body["name"], None)
                self._class_came.setdefault(body["name"], entry.number)
                self.added_classes = list(dict.fromkeys([*self.added_classes, body["name"]]))
            case "review":
                self.listed.update(dict.fromkeys(body["ids"], entry))
            case "add_rows":
                self.curated = entry.number
                self.additions.append(entry)
                self.covered |= body["covers"]
                self._row_came |= {GIVEN + row: entry.number for row in body.get("ids", ())}
            case "erase":
                self.curated = entry.number
                self.erased.update(body["ids"])
                self.erased_digests.update(body["digests"])
                if (key := body.get("key")) and key not in self.erasure_keys:
                    self.erasure_keys.append(key)
                for row in body["ids"]:
                    self._latest.pop(row, None)
            case "rename":
                self._rename(entry)
            case "distrust" | "trust":
                self._change_trust(entry)
            case "invite":
                invitation = Invitation(body["labeler"], body["reviewer"], body["key"])
                self.invitations[body["labeler"].casefold()] = invitation
            case "revoke":
                self.invitations.pop(body["labeler"].casefold(), None)

    def catch_up(self, entries: Sequence[Entry]) -> None:
        """Take in those of the ledger's entries that have come since."""
        for entry in entries[self.count :]:
            self.add(entry)

    def _ask(self, entry: Entry) -> None:
        body, name = entry.body, entry.body["batch"]
        again = frozenset(body.get("second_opinions", ()))
        self.batches[name] = Ask(body["round"], body["ids"], entry.time, entry.number, again)
        self.withdrawn.discard(name)
        self.digests |= body.get("digests", {})
        self._reopened.difference_update(body["ids"])
        for row in body["ids"]:
            if row in again:
                self.asked_again[row] = name
                self._first_opinions[row] = list(self._latest.get(row, ()))
                self.batch_of.setdefault(row, name)
            else:
                self.asked_again.pop(row, None)
                self._first_opinions.pop(row, None)
                self.batch_of[row] = name

    def _reopen(self, rows: Sequence[str], *, keep_labels: bool) -> None:
        self._reopened.update(rows)
        for row in rows:
            kept = self._latest.get(row, []) if keep_labels else []
            self._latest[row] = [answer for answer in kept if answer.verdict == "label"]
            if first := self._first_opinions.get(row):
                first[:] = [answer for answer in first if answer in self._latest[row]]

    def _all_answers(self) -> list[list[Answer]]:
        stores = self._history, self._latest, self._replaced, self._first_opinions
        return [said for store in stores for said in store.values()]

    def _rename(self, entry: Entry) -> None:
        names, self.curated = entry.body["names"], entry.number
        self._renames.append(entry)
        self.former = _followed_by(self.former, names)
        for name in names.values():
            self.former.pop(name, None)
        self.added_classes = list(dict.fromkeys(names.get(c, c) for c in self.added_classes))
        for said in self._all_answers():
            said[:] = [self._under(names, answer) for answer in said]
        came = sorted(self._class_came.items(), key=lambda pair: -pair[1])
        self._class_came = {names.get(name, name): number for name, number in came}

    def _under(self, names: Mapping[str, str], answer: Answer) -> Answer:
        if not names or answer.label is None:
            return answer
        return answer._replace(label=self.task.renamed(answer.label, names))

    def _change_trust(self, entry: Entry) -> None:
        name = self.labeler(entry.body["labeler"])
        rows = self.answered_by(name)
        if any(map(self.is_given, rows)):
            self.curated = entry.number
        if entry.kind == "distrust":
            self.distrusted[name] = entry
            self._reopened.update(rows)
        else:
            self.distrusted.pop(name, None)

    def merge_names(self, aliases: Mapping[str, str]) -> None:
        """Count what was said under each of these names, now and later, as the other's."""
        for alias, name in aliases.items():
            before = self.labeler(alias)
            if before == name:
                continue
            self.aliases[before] = self._labelers[alias.casefold()] = name
            if before in self.distrusted:
                self.distrusted[name] = self.distrusted.pop(before)
            rows = self.answered_by(before)
            for said in self._all_answers():
                said[:] = [a._replace(labeler=name) if a.labeler == before else a for a in said]
            for row in rows:
                in_order = sorted(self._latest[row], key=lambda answer: str(answer.time))
                self._latest[row] = reduce(standing_after, in_order, [])

    def _take(self, answer: Answer, *, joined: bool) -> None:
        answer = self.renamed(answer)
        if (name := self.labeler(answer.labeler)) != answer.labeler:
            answer = answer._replace(labeler=name)
        self._history.setdefault(answer.id, []).append(answer)
        if answer.id in self.erased:
            return
        if self.is_given(answer.id):
            self.curated = answer.entry or 0
        before = self._latest.get(answer.id, [])
        # An answer from another clone may be older than some here, and must not undo them.
        later = [a for a in before if str(a.time) > str(answer.time)] if joined else []
        earlier = [a for a in before if a not in later]
        self._latest[answer.id] = after = reduce(self._after, [answer, *later], earlier)
        if answer.channel == "page" and (replaced := [a for a in before if a not in after]):
            self._replaced[answer.entry] = replaced

    def _after(self, latest: list[Answer], answer: Answer) -> list[Answer]:
        if answer.verdict == "revert":
            own = [a for a in latest if a.labeler == answer.labeler]
            kept = [a for a in latest if a not in own[-1:]]
            restored = self._replaced.get(own[-1].entry, []) if own else []
            return sorted(kept + restored, key=lambda a: a.entry or 0)
        if self.leaves_to_others(answer):
            return latest
        own = [a for a in latest if a.labeler == answer.labeler]
        is_vote = not any(a.review for a in (answer, *own))
        if answer.id in self.asked_again and own and is_vote and answer.says(own[0]):
            # A tie goes to the earlier vote, so one that is only repeated keeps its place.
            return [answer if a in own else a for a in latest]
        return standing_after(latest, answer)

    def leaves_to_others(self, answer: Answer) -> bool:
        """Whether someone skips a second opinion on their own answer, which then stays."""
        return answer.verdict == "skip" and answer.labeler in self.not_for(answer.id)

    def is_given(self, row: str) -> bool:
        """Whether this is the key of a row from the first labeled file or from `data add`."""
        return row.startswith(GIVEN) and row not in self.batch_of

    def renames(self, since: int = 0) -> dict[str, str]:
        """The name that each class has now, by its name when the ledger had `since` entries."""
        names: dict[str, str] = {}
        for entry in self._renames:
            if entry.number > since:
                names = _followed_by(names, entry.body["names"])
        return {old: new for old, new in names.items() if old != new}

    def classes(self, first: Sequence[str]) -> list[str]:
        """Today's classes, from those of the first model."""
        names = self.renames()
        return list(dict.fromkeys([*(names.get(c, c) for c in first), *self.added_classes]))

    def accepted(self, classes: Sequence[str]) -> list[str]:
        """What an answer may name: a class, also as files from before a rename call it."""
        return list(dict.fromkeys([*classes, *self.added_classes, *self.former]))

    def renamed(self, answer: Answer) -> Answer:
        """The answer with today's name for its class."""
        return self._under(self.former, answer)

    def unknown(self, row: str, first: Sequence[str]) -> list[str]:
        """The classes that a row's label is silent on, since they were added after it was given.

        `first` are the first model's. Where a row has one class, its label rules out all others.
        """
        if not self._class_came or self.task.separator is None:
            return []
        review = self.review(row)
        said = [review] if review else [a for a in self.standing(row) if a.label is not None]
        given = min((a.entry or 0 for a in said), default=self._row_came.get(row, 0))
        names = self.renames()
        old = {names.get(name, name) for name in first}
        return [name for name, came in self._class_came.items() if came > given and name not in old]

    def labeler(self, name: str) -> str:
        """The name as this person first spelled it, so that "Ana" and "ana " are one vote."""
        name = " ".join(name.split())
        return self._labelers.setdefault(name.casefold(), name)

    @property
    def labelers(self) -> list[str]:
        """Everybody who has ever answered, trusted or not."""
        return sorted({answer.labeler for said in self._history.values() for answer in said})

    def answered_by(self, labeler: str) -> list[str]:
        return [row for row in self._latest if self.current(row, labeler)]

    def needed(self, row: str) -> int:
        """How many answers the row needs. Raising the setting unsettles no closed round."""
        ask = self.batches.get(self.batch_of.get(row, ""))
        return min(self._needed, self._enough.get(ask.round if ask else 0, self._needed))

    def outcome(self, row: str) -> Outcome:
        """A row that arrived labeled waits for nobody. Its label is stored with the added rows."""
        outcome = self._decide(row, self._latest.get(row, []))
        return Outcome("labeled") if outcome.label is None and row in self.covered else outcome

    def outcome_after(self, row: str, answers: Iterable[Answer]) -> Outcome:
        """What these further answers to the row would make of it."""
        return self._decide(row, reduce(self._after, answers, self._latest.get(row, [])))

    def _decide(self, row: str, latest: list[Answer]) -> Outcome:
        if not latest:
            return Outcome("pending")
        rule = decide_keeping_label if row in self.asked_again else decide
        return rule(self._trusted(latest), self.needed(row), self.task)

    def _trusted(self, answers: list[Answer]) -> list[Answer]:
        return [answer for answer in answers if answer.labeler not in self.distrusted]

    def state(self, row: str, batch: str | None = None) -> State:
        """As `outcome` has it, but pending in the batch that waits for its second opinion."""
        if self.awaits_second_opinion(row) and batch in (None, self.asked_again[row]):
            return "pending"
        return self.outcome(row).state

    def awaits_second_opinion(self, row: str) -> bool:
        batch = self.asked_again.get(row)
        if batch is None or batch in self.withdrawn or row in self.erased:
            return False
        return all((a.entry or 0) < self.batches[batch].entry for a in self.standing(row))

    def second_opinions(self, batch: str) -> frozenset[str]:
        return self.batches[batch].second_opinions if batch in self.batches else frozenset()

    def not_for(self, row: str) -> list[str]:
        """The people whose answers the row had when a second opinion was asked for."""
        names = {answer.labeler for answer in self._first_opinions.get(row, ())}
        return sorted(name for name in names if self.current(row, name))

    def first_opinion(self, row: str, labeler: str, batch: str) -> Answer | None:
        """What this person had said of the row when `batch` asked for a second opinion on it."""
        first = self._first_opinions[row] if self.asked_again.get(row) == batch else []
        return next((a for a in first if a.labeler == labeler and not a.review), None)

    def answers(self, row: str) -> list[Answer]:
        """Every answer that the row ever got, oldest first, with those since replaced."""
        return list(self._history.get(row, ()))

    def standing(self, row: str) -> list[Answer]:
        """The answers to the row that count now."""
        return self._trusted(self._latest.get(row, []))

    def current(self, row: str, labeler: str) -> Answer | None:
        """This person's latest answer to the row, unless it was taken back or reopened."""
        return next((a for a in reversed(self._latest.get(row, ())) if a.labeler == labeler), None)

    def review(self, row: str) -> Answer | None:
        """The review that decides the row, if there is one."""
        return deciding_review(self.standing(row))

    @property
    def votes(self) -> list[Vote]:
        """Every class that a trusted person now gives a pool row, outside of a review."""
        return [
            Vote(row, answer.labeler, answer.label)
            for row in self._latest
            for answer in self.standing(row)
            if answer.label is not None and not answer.review
        ]

    @property
    def reviewed(self) -> dict[str, str | None]:
        """The label of each row that a review decides, by its key. None is "cannot tell"."""
        return {row: review.label for row in self._latest if (review := self.review(row))}

    @property
    def labels(self) -> dict[str, str]:
        """The label of each resolved pool row, by id. It is worked out anew each time."""
        rows = (row for row in self._latest if not self.is_given(row))
        return {row: label for row in rows if (label := self.outcome(row).label) is not None}

    @property
    def corrections(self) -> dict[str, str | None]:
        """The part of `reviewed` that is about rows that came labeled."""
        return {row: label for row, label in self.reviewed.items() if self.is_given(row)}

    @property
    def taught(self) -> dict[str, str]:
        """Differs whenever there is something new to train on. Without curation it is `labels`."""
        return self.labels | ({"": str(self.curated)} if self.curated else {})

    def awaits_review(self, row: str) -> bool:
        """Whether the row was put up for review, and has had none since."""
        if row not in self.listed or row in self.erased:
            return False
        review = self.review(row)
        return review is None or (review.entry or 0) < self.listed[row].number

    def review_note(self, row: str) -> str:
        """Why the row was put up for review."""
        body = self.listed[row].body
        return str(body["notes"].get(row) or body["reason"])

    @property
    def under_review(self) -> list[str]:
        return [row for row in self.listed if self.awaits_review(row)]

    @property
    def asked(self) -> set[str]:
        """The rows that must not be picked again, except for a second opinion."""
        out = {row for row, batch in self.batch_of.items() if batch not in self.withdrawn}
        out.update(row for row in self._latest if self.standing(row))
        out -= {row for row in self._reopened if self.outcome(row).state == "pending"}
        return {row for row in (*out, *self.covered, *self.erased) if not self.is_given(row)}

    @property
    def newest_batch(self) -> str | None:
        live = [name for name in self.batches if name not in self.withdrawn]
        return max(reversed(live), key=lambda name: self.batches[name].round, default=None)

    @property
    def ties(self) -> list[str]:
        """The rows that wait for a review."""
        several = (row for row, said in self._latest.items() if len(said) > 1)
        return [row for row in several if self.state(row) == "tied"]

    @property
    def agreement(self) -> Agreement | None:
        return measure_agreement(self.votes)

    def rows(self, batch: str | None = None) -> list[str]:
        """The ids of a batch, or of every batch that was not withdrawn and every row answered."""
        if batch is not None:
            ids = self.batches[batch].ids if batch in self.batches else []
            return [row for row in ids if row not in self.erased]
        return [
            row
            for row, name in self.batch_of.items()
            if row not in self.erased and (name not in self.withdrawn or self._latest.get(row))
        ]

    def pending(self, batch: str | None = None) -> list[str]:
        """The rows that still lack answers."""
        return [row for row in self.rows(batch) if self.state(row, batch) == "pending"]

    def has_answers(self, batch: str) -> bool:
        """Whether anyone has answered the batch. What a second opinion is about is no answer."""
        again = self.second_opinions(batch)
        return any(
            row not in again or (answer.entry or 0) > self.batches[batch].entry
            for row in self.rows(batch)
            for answer in self._latest.get(row, ())
        )

    def progress(self, batch: str | None = None) -> Progress:
        counts: Counter[str] = Counter(self.state(row, batch) for row in self.rows(batch))
        return Progress(counts.total(), *(counts[state] for state in Progress._fields[1:]))

    def may_proceed(
        self, batch: str, options: LabelingOptions, now: datetime | None = None
    ) -> str | None:
        """Why the batch's round may go on, or None while it must wait.

        Beside new rows, it waits for no second opinion: there may be no second person at work.
        """
        if batch not in self.batches:
            return None
        ask, rows = self.batches[batch], self.rows(batch)
        rows = [row for row in rows if row not in ask.second_opinions] or rows
        counts = Counter(self.state(row, batch) for row in rows)
        share = f"{counts['labeled']:,} of {len(rows):,} rows are labeled"
        if counts["labeled"] >= options.proceed_share * len(rows) - 1e-9:
            return share
        if not counts["pending"]:
            return f"every row has its answers, and {share}"
        # With no label at all, going on would only pile up batches that nobody works on.
        if options.deadline and counts["labeled"]:
            waited = (now or datetime.now(UTC)).astimezone(UTC) - datetime.fromisoformat(ask.time)
            if waited >= parse_duration(options.deadline):
                return f"the deadline of {options.deadline} has passed, and {share}"
        return None


def _followed_by(first: Mapping[str, str], then: Mapping[str, str]) -> dict[str, str]:
    return {**then, **{old: then.get(new, new) for old, new in first.items()}}


def resolve(entries: Iterable[Entry], options: LabelingOptions | None = None) -> Resolution:
    resolution = Resolution(options or LabelingOptions())
    for entry in entries:
        resolution.add(entry)
    return resolution
