from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from deepstate.errors import InputError
from deepstate.labeling.amending import add_class, reopen_rows
from deepstate.labeling.entries import Answer
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.voting import decide, measure_agreement


def votes(words):
    """One person for each letter, with ? for "cannot tell" and - for a skip."""
    verdicts = {"?": "cannot_tell", "-": "skip"}
    return [
        Answer("r", f"p{n}", verdicts.get(word, "label"), None if word in verdicts else word)
        for n, word in enumerate(words)
    ]


@pytest.mark.parametrize(
    ("needed", "words", "outcome"),
    [
        (1, "A", "A"),
        (1, "AB", "tied"),
        (1, "ABA", "A"),
        (1, "?", "cannot_tell"),
        (1, "?A", "A"),
        (1, "-", "skipped"),
        (1, "-A", "A"),
        (2, "A", "pending"),
        (2, "-", "pending"),
        (2, "A-", "skipped"),
        (2, "A-A", "A"),
        (2, "A?", "tied"),
        (2, "??", "cannot_tell"),
        (3, "AA", "pending"),
        (3, "AAB", "A"),
        (3, "AA?", "A"),
        (3, "A??", "cannot_tell"),
        (3, "ABC", "tied"),
        (4, "AABC", "tied"),
    ],
)
def test_the_rules_of_voting(needed, words, outcome):
    state, label = decide(votes(words), needed)
    assert (label or state) == outcome


@given(st.lists(st.sampled_from("AB?-"), max_size=7), st.integers(1, 5), st.randoms())
def test_a_label_has_a_majority_whatever_the_order(words, needed, random):
    state, label = decide(votes(words), needed)
    assert decide(votes(random.sample(words, len(words))), needed) == (state, label)
    if label:
        assert words.count(label) > words.count("B" if label == "A" else "A")
        assert len(words) - words.count("-") >= needed


def test_a_correction_replaces_and_an_undo_takes_back(office):
    office.ledger.ask(1, "one", ["a"])
    for word in ("cat", "dog"):
        office.say("ana", "a", word)
    assert office.known.labels == {"a": "dog"}
    office.say("ana", "a", "undo")
    known = office.known
    assert (known.labels, known.pending("one")) == ({}, ["a"])
    assert [answer.label for answer in known.answers("a")] == ["cat", "dog", None]


def test_a_review_settles_a_tie_and_leaves_the_votes(office):
    office.ledger.ask(1, "one", ["a"])
    office.say("ana", "a", "cat")
    office.say("bo", "a", "dog")
    assert (office.known.labels, office.known.ties) == ({}, ["a"])
    office.say("ana", "a", "dog", review=True)
    office.say("cy", "a", "cat")
    assert (office.known.labels, office.known.ties) == ({"a": "dog"}, [])
    assert office.known.agreement.observed == pytest.approx(1 / 3)
    office.say("ana", "a", "undo", review=True)
    assert office.known.labels == {"a": "cat"}


def test_rows_are_not_asked_again_until_they_are_reopened(office):
    office.ledger.ask(1, "one", ["done", "skipped", "unsure", "pending"])
    office.say("ana", "done", "cat")
    office.say("ana", "skipped", "skip")
    office.say("ana", "unsure", "cannot_tell")
    assert office.known.asked == {"done", "skipped", "unsure", "pending"}
    assert reopen_rows(office.ledger, office.options, [], ["skipped", "pending"]) == 2
    assert office.known.asked == {"done", "unsure"}

    office.say("bo", "skipped", "dog")
    office.ledger.ask(2, "two", ["pending"])
    assert len(office.known.asked) == 4
    reopen_rows(office.ledger, office.options, ["done"], [])
    assert office.known.labels == {"skipped": "dog"} and "done" not in office.known.asked
    with pytest.raises(InputError, match="Nothing was reopened"):
        reopen_rows(office.ledger, office.options, ["skipped", "other"], [])
    assert office.known.labels == {"skipped": "dog"}


def test_reopening_by_state_keeps_the_labels_that_were_paid_for(office):
    office.set(answers_per_row=2)
    office.ledger.ask(1, "one", ["a"])
    office.say("ana", "a", "cat")
    office.say("bo", "a", "skip")
    reopen_rows(office.ledger, office.options, [], ["skipped"])
    office.say("bo", "a", "cat")
    assert office.known.labels == {"a": "cat"}


def test_a_withdrawn_batch_frees_its_rows_but_keeps_late_answers(office):
    office.ledger.ask(1, "one", ["a", "b"])
    office.ledger.withdraw("one")
    office.say("ana", "b", "cat")
    assert (office.known.asked, office.known.labels) == ({"b"}, {"b": "cat"})


def test_asking_for_more_answers_unsettles_no_closed_round(office):
    office.ledger.ask(1, "one", ["a"])
    office.say("ana", "a", "cat")
    office.ledger.close(1, answers_per_row=1)
    office.set(answers_per_row=2)
    assert office.known.labels == {"a": "cat"}

    office.ledger.ask(2, "two", ["b"])
    office.say("ana", "b", "dog")
    office.ledger.close(2, answers_per_row=2)
    office.ledger.ask(3, "three", ["c"])
    assert office.known.labels == {"a": "cat"}

    # Round 3 trains on every single answer, so these stay labels.
    office.ledger.close(3, answers_per_row=1)
    assert office.known.labels == {"a": "cat", "b": "dog"}


def test_when_a_round_goes_on(office):
    def reason(hours=0, **settings):
        now = datetime.now(UTC) + timedelta(hours=hours)
        return office.known.may_proceed("one", LabelingOptions(**settings), now)

    office.ledger.ask(1, "one", list("abcd"))
    assert reason(100, deadline="3d") is None
    office.say("ana", "a", "cat")
    office.say("ana", "b", "skip")
    assert reason() is reason(proceed_share=0.5) is reason(71, deadline="3d") is None
    assert reason(proceed_share=0.25) == "1 of 4 rows are labeled"
    assert "deadline of 3d" in reason(73, deadline="3d")
    office.say("ana", "c", "cannot_tell")
    office.say("ana", "d", "cat")
    office.say("bo", "d", "dog")
    assert "every row has its answers" in reason()
    assert office.known.progress("one") == (4, 1, 0, 1, 1, 1)


def test_a_class_is_added_once(office):
    assert add_class(office.ledger, ["cat"], " guinea  pig ") == "guinea pig"
    for name in ("CAT", "Guinea Pig", " "):
        with pytest.raises(InputError):
            add_class(office.ledger, ["cat"], name)
    assert office.known.added_classes == ["guinea pig"]


def test_agreement_on_krippendorffs_example():
    # Four observers, twelve units and missing values, from "Computing Krippendorff's
    # Alpha-Reliability" (2011), which gives 0.743 for nominal data.
    given_by = {"A": "123321412...", "B": "1233224125.3", "C": ".3332342251.", "D": "12332441251."}
    agreement = measure_agreement(
        (n, who, word)
        for who, said in given_by.items()
        for n, word in enumerate(said)
        if word != "."
    )
    assert agreement.rows == 11
    assert agreement.alpha == pytest.approx(0.743, abs=5e-4)
    assert min(agreement.by_labeler, key=agreement.by_labeler.get) == "C"


def test_agreement_where_it_is_undefined():
    assert measure_agreement([("r", "ana", "cat")]) is None
    assert measure_agreement([("r", "ana", "cat"), ("r", "bo", "cat")])[:3] == (1, 1.0, None)


@pytest.mark.parametrize(
    "settings",
    [
        {"deadline": "soon"},
        {"deadline": 3},
        {"proceed_share": 0},
        {"label_studio": {"url": "localhost:8080"}},
        {"label_studio": {"url": "http://me:secret@127.0.0.1"}},
    ],
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValidationError):
        LabelingOptions(**settings)
