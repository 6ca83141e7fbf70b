"""What a person may see of rows: in a queue, among earlier answers, and as a class's examples."""

import re
import unicodedata
from heapq import nsmallest
from itertools import chain

from deepstate.errors import InputError
from deepstate.labeling.entries import Answer
from deepstate.labeling.page.content import Json, Place, said
from deepstate.labeling.page.queues import Queues, Visit

EXAMPLES = 3
# Accents, the vowel signs of Hebrew and Arabic, and what has no width.
_IGNORED = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u200b-\u200f\ufeff]")
# From Thai to Burmese, Khmer, and from kana to Chinese.
_UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]"
_INNER_SPACE = re.compile(rf"(?<={_UNSPACED})\s+(?={_UNSPACED})")


def in_queue(queues: Queues, visit: Visit, row: str) -> Json:
    known = queues.known
    place = queues.in_batches.get(row) or queues.others[row]
    shown = place.content(plots=visit.plots) | {"version": queues.version(row)}
    if visit.queue == "audit":
        shown |= {"label": queues.label(row), **_doubt(queues, row)}
    elif queues.options.show_guess and (guesses := place.batch.guesses) is not None:
        shown["guess"] = known.task.renamed(guesses[place.position], known.former)
    if visit.reviews:
        shown["votes"] = [_vote(a) for a in known.standing(row) if a.verdict != "skip"]
    return shown


def answers(queues: Queues, visit: Visit, query: str, offset: int, limit: int) -> Json:
    """This person's answers, the latest first, or for `everyone` all rows that have a label."""
    name, words = queues.known.labeler(visit.labeler), _folded(query).split()
    found = []
    own = reversed(queues.answered.get(name, {}))
    for row in chain(queues.in_batches, queues.others) if visit.everyone else own:
        if visit.everyone:
            answer = Answer(row, "", "label", label) if (label := queues.label(row)) else None
        else:
            answer = queues.own(row, name)
        place = queues.find(row) if answer else None
        if answer and place:
            about = f"{row} {answer.label or answer.verdict} {place.cell('text') or ''}"
            about = _INNER_SPACE.sub("", _folded(about)) if words else ""
            if all(word in about for word in words):
                found.append((answer, place))
    rows = [
        place.content(plots=visit.plots, small=True)
        | _to_correct(queues, visit, answer.id)
        | {"answer": said(answer), "origin": _origin(place)}
        | {"note": overruled(queues, visit, answer)}
        for answer, place in found[offset : offset + limit]
    ]
    return {"total": len(found), "rows": rows}


def opened(queues: Queues, visit: Visit, row: str) -> Json:
    """A row to correct."""
    state = _to_correct(queues, visit, row)
    place = queues.in_batches.get(row) or queues.others[row]
    if state["review"]:
        _require_reviewer(visit)
    return {"row": place.content(plots=visit.plots) | state}


def correction_is_review(queues: Queues, visit: Visit, row: str) -> bool:
    """Whether this person's choice would set the label, and not just replace their vote."""
    if review := _to_correct(queues, visit, row)["review"]:
        _require_reviewer(visit)
    return bool(review)


def overruled(queues: Queues, visit: Visit, answer: Answer) -> str | None:
    """A note if the row's label is not what this answer says."""
    if not visit.reviewer:
        return None
    if queues.has("tied", answer.id):
        return "The row is tied."
    label, review = queues.label(answer.id), queues.known.review(answer.id)
    by = f"a review of {review.labeler}" if review else "other people's votes"
    return None if label in (None, answer.label) else f"Its label is {label}, by {by}."


def examples(queues: Queues, visit: Visit, label: str, row: str) -> Json:
    """A few rows with this label, while `row` is on show.

    None is a validation or test row, in doubt, in a batch at work, or a copy of a row there. Only
    a reviewer sees those that other people answered.
    """
    known, shown = queues.known, queues.find(row) if row else None
    name = known.labeler(visit.labeler)
    batches = {place.batch.name: place.batch for place in queues.in_batches.values()}
    at_work = {known.newest_batch, known.batch_of.get(row)}
    hidden = {d for batch in at_work if batch in batches for d in batches[batch].column("digest")}
    hidden |= {shown.cell("digest")} if shown else set()

    def may_see(key: str) -> bool:
        mine = known.current(key, name)
        return (
            visit.reviewer or known.is_given(key) or bool(mine and mine.label == queues.label(key))
        )

    fitting = (
        place
        for key, place in chain(queues.others.items(), queues.in_batches.items())
        if (own := queues.label(key))
        and label in (own, *known.task.classes_of(own))
        and place.cell("split") not in ("validation", "test")
        and place.cell("digest") not in hidden
        and not (known.awaits_review(key) or queues.has("pending", key) or queues.has("tied", key))
        and may_see(key)
    )
    # By their hash, since a file's first rows tend to be alike.
    chosen = nsmallest(EXAMPLES, fitting, key=lambda place: place.cell("digest"))
    return {"rows": [place.content(plots=visit.plots, small=True) for place in chosen]}


def _to_correct(queues: Queues, visit: Visit, row: str) -> Json:
    """Other people's votes stay hidden, as they were when the row was labeled."""
    mine = queues.own(row, queues.known.labeler(visit.labeler))
    label = queues.label(row) if visit.reviewer else None
    if queues.find(row) is None or not (mine or label):
        raise InputError(f'"{row}" has neither a label nor an answer of yours.')
    shown = [mine, queues.known.review(row) if visit.reviewer else None]
    return {
        "label": label,
        "votes": [_vote(answer) for answer in dict.fromkeys(shown) if answer],
        "version": queues.version(row),
        "review": visit.everyone or mine is None or mine.review,
    }


def _require_reviewer(visit: Visit) -> None:
    if not visit.reviewer:
        raise InputError("That answer was a review, which only a reviewer can change.")


def _doubt(queues: Queues, row: str) -> Json:
    """Why the row is under audit. A model's chances stay out: people take them for proof."""
    known = queues.known
    note = known.review_note(row)
    accepted = {*known.accepted(queues.classes)}
    ends = re.finditer(":", note) if note.startswith("suggested ") else ()
    starts = (note[len("suggested ") : end.start()] for end in ends)
    named = (label for label in starts if accepted >= {*known.task.classes_of(label)})
    if (name := max(named, key=len, default=None)) is None:
        return {"reason": note}
    suggested = known.task.renamed(name, known.former)
    parts = note.removeprefix(f"suggested {name}:").strip().split("; ")
    facts = [part for part in parts if "%" not in part]
    reason = "; ".join([f"A model suggests {suggested}, and may be wrong", *facts])
    return {"reason": reason, "suggested": suggested}


def _vote(answer: Answer) -> Json:
    return {"labeler": answer.labeler, "review": answer.review, **said(answer)}


def _origin(place: Place) -> str:
    return f"round {place.batch.round}" if place.batch.round else place.cell("source")


def _folded(text: str) -> str:
    plain = _IGNORED.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", plain).casefold().replace("_", " ")
