"""Looking through earlier answers and labeled rows, correcting one, and a class's examples."""

from heapq import nsmallest
from itertools import chain

from deepstate.errors import InputError
from deepstate.labeling.entries import Answer, Verdict
from deepstate.labeling.page.assignments import Visit, checked, said
from deepstate.labeling.page.content import Json, Place
from deepstate.labeling.page.queues import Queues
from deepstate.labeling.resolve import deciding_review

EXAMPLES = 3


def answers(
    queues: Queues, visit: Visit, *, everyone: bool, query: str, offset: int, limit: int
) -> Json:
    """This person's answers, the latest first, or with `everyone` all rows that have a label."""
    known = queues.known
    name, words = known.labeler(visit.labeler), _folded(query).split()
    found = []
    own = reversed(queues.answered.get(name, {}))
    for row in chain(queues.in_batches, queues.others) if everyone else own:
        if everyone:
            answer = Answer(row, "", "label", label) if (label := queues.label(row)) else None
        else:
            answer = known.current(row, name)
        place = queues.find(row) if answer else None
        if answer and place:
            about = _folded(f"{row} {answer.label or answer.verdict} {place.cell('text') or ''}")
            if all(word in about for word in words):
                found.append((answer, place))
    rows = [
        place.content(plots=visit.plots, small=True)
        | {"answer": said(answer), "origin": _origin(place), "note": _overruled(queues, answer)}
        for answer, place in found[offset : offset + limit]
    ]
    return {"total": len(found), "rows": rows}


def opened(queues: Queues, visit: Visit, row: str) -> Json:
    """A row to correct. Other people's votes stay hidden, as they were when it was labeled."""
    known = queues.known
    mine = known.current(row, known.labeler(visit.labeler))
    shown = dict.fromkeys(filter(None, (mine, deciding_review(known.standing(row)))))
    votes = [{"labeler": a.labeler, "review": a.review, **said(a)} for a in shown]
    content = _correctable(queues, row, mine).content(plots=visit.plots)
    return {"row": content | {"label": queues.label(row), "votes": votes}}


def correct(
    queues: Queues, visit: Visit, row: str, verdict: Verdict, label: str | None, *, everyone: bool
) -> str | None:
    """Replace this person's answer or, with `everyone`, set the label by a review.

    Returns a note if the row's label is then not what they said.
    """
    known = queues.known
    name = known.labeler(visit.labeler)
    mine = known.current(row, name)
    _correctable(queues, row, mine)
    if verdict == "skip":
        raise InputError('A correction is a class, or "cannot tell".')
    review = everyone or mine is None or mine.review
    answer = checked(queues, Answer(row, name, verdict, label, review))
    if not answer.says(mine) or (review and mine != deciding_review(known.standing(row))):
        queues.record(answer)
    return _overruled(queues, answer)


def examples(queues: Queues, visit: Visit, label: str, row: str) -> Json:
    """A few rows with this label, the same for everybody, while `row` is on show.

    None is a validation or test row, in doubt, in a batch at work, or a copy of a row there.
    """
    known, shown = queues.known, queues.find(row) if row else None
    batches = {place.batch.name: place.batch for place in queues.in_batches.values()}
    at_work = {known.newest_batch, known.batch_of.get(row)}
    hidden = {d for name in at_work if name in batches for d in batches[name].column("digest")}
    hidden |= {shown.cell("digest")} if shown else set()
    fitting = (
        place
        for key, place in chain(queues.others.items(), queues.in_batches.items())
        if queues.label(key) == label
        and place.cell("split") not in ("validation", "test")
        and place.cell("digest") not in hidden
        and not known.awaits_review(key)
    )
    # By their hash, since a file's first rows tend to be alike.
    chosen = nsmallest(EXAMPLES, fitting, key=lambda place: place.cell("digest"))
    return {"rows": [place.content(plots=visit.plots, small=True) for place in chosen]}


def _correctable(queues: Queues, row: str, mine: Answer | None) -> Place:
    place = queues.find(row)
    if place is None or not (mine or queues.label(row)):
        raise InputError(f'"{row}" has neither a label nor an answer of yours.')
    return place


def _overruled(queues: Queues, answer: Answer) -> str | None:
    label = queues.label(answer.id)
    if label is None:
        return "The row is tied." if queues.has("tied", answer.id) else None
    review = deciding_review(queues.known.standing(answer.id))
    by = f"a review of {review.labeler}" if review else "other people's votes"
    return None if label == answer.label else f"Its label is {label}, by {by}."


def _origin(place: Place) -> str:
    return f"round {place.batch.round}" if place.batch.round else place.cell("source")


def _folded(text: str) -> str:
    return text.casefold().replace("_", " ")
