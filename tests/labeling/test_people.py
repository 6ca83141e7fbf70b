import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepstate.errors import InputError
from deepstate.labeling.channels import touched
from deepstate.labeling.people import distrust, invite, invited, revoke, trust
from deepstate.workspace.history import labels_hash
from tests.support.office import CLASSES, Office, read_csv, write_csv


def test_distrust_sets_answers_aside_until_trust_brings_them_back(office, caplog):
    office.hand_out(3)
    for name, row, word in [("ana", "r0", 0), ("Bo", "r0", 1), ("Bo", "r1", 1)]:
        office.say(name, row, CLASSES[word])
    office.say("Bo", "labeled:a", "PlayMusic", review=True)
    before = office.known
    assert distrust(office.ledger, "bo", "guesses") == 3
    office.take(office.file("x.csv", "id,label\nr2,PlayMusic\n"), labeler="bo")
    known = office.known
    assert (known.labels, known.corrections) == ({"r0": "PlayMusic"}, {})
    assert known.votes == [("r0", "ana", "PlayMusic")] and known.curated > before.curated
    assert known.pending() == ["r1", "r2"] and "r1" not in known.asked
    assert known.distrusted["Bo"].body["reason"] == "guesses" and "do not count" in caplog.text

    assert trust(office.ledger, "BO", "") == 4
    known = office.known
    assert known.votes == [*before.votes, ("r2", "Bo", "PlayMusic")]
    assert (known.corrections, known.asked) == (before.corrections, before.asked)


def test_a_change_of_trust_that_makes_no_sense_is_refused(office):
    office.say("anna", "r0", "PlayMusic")
    for change, name, reason, message in [
        (distrust, "ana", "why", 'Did you mean "anna"'),
        (distrust, "anna", " ", "--reason"),
        (trust, "anna", "", "not set aside"),
    ]:
        with pytest.raises(InputError, match=message):
            change(office.ledger, name, reason)
    assert office.ledger.head()[0] == 1


def test_a_link_works_until_it_is_replaced_or_revoked_and_is_kept_nowhere(office):
    first, second = (invite(office.ledger, "Ana", reviewer=flag) for flag in (False, True))
    assert invited(office.known, first) is None
    assert invited(office.known, second)[:2] == ("Ana", True)
    assert second.encode() not in b"".join(office.snapshot().values())
    revoke(office.ledger, "ana")
    assert invited(office.known, second) is None
    with pytest.raises(InputError, match="has no link"):
        revoke(office.ledger, "ana")


@pytest.fixture
def asked_again(office):
    office.hand_out(1)
    office.say("ana", "r0", "PlayMusic")
    office.ledger.close(1, 1)
    return office.hand_out(["r0", "new"])


def test_a_second_opinion_is_pending_in_its_batch_alone(office, asked_again):
    known = office.known
    assert [row["not_for"] for row in read_csv(asked_again)] == ["ana", ""]
    assert (known.pending("round-1"), known.pending("round-2")) == ([], ["r0", "new"])
    assert known.labels == {"r0": "PlayMusic"} and known.batch_of["r0"] == "round-1"
    assert not touched("round-2", office.folder, office.ledger)
    office.ledger.withdraw("round-2")
    assert office.known.pending() == [] and "r0" in office.known.asked


def test_a_second_opinion_or_a_distrust_is_news_though_the_label_stays(office, asked_again):
    hashes = [labels_hash(office.known)]
    office.say("bo", "r0", "GetWeather")
    hashes.append(labels_hash(office.known))
    office.say("cy", "r0", "PlayMusic")
    hashes.append(labels_hash(office.known))
    distrust(office.ledger, "bo", "guesses")
    assert office.known.labels == {"r0": "PlayMusic"}
    assert len({*hashes, labels_hash(office.known)}) == 4


def test_a_tie_with_a_second_opinion_keeps_the_label_until_a_third(office, asked_again):
    rows = [row | {"label": "GetWeather"} for row in read_csv(asked_again)]
    done = office.take(write_csv(asked_again, rows), labeler="bo")
    known = office.known
    assert (done.new, done.unsettled, known.ties) == (2, [], ["r0"])
    assert known.labels["r0"] == "PlayMusic" and known.may_proceed("round-2", office.options)
    assert read_csv(office.hand_out(["r0"]))[0]["not_for"] == "ana, bo"
    assert not office.known.may_proceed("round-3", office.options)
    office.say("cy", "r0", "GetWeather")
    assert (office.known.labels["r0"], office.known.ties) == ("GetWeather", [])


@pytest.mark.parametrize("word", ["", "skip", "PlayMusic"])
def test_the_first_labeler_alone_finishes_the_round_with_one_vote(office, asked_again, word):
    office.take(office.file("x.csv", f"id,label\nr0,{word}\nnew,PlayMusic\n"), labeler="ana")
    known = office.known
    assert known.votes == [("r0", "ana", "PlayMusic"), ("new", "ana", "PlayMusic")]
    assert known.may_proceed("round-2", office.options)


def test_repeating_the_first_answer_does_not_hand_the_tie_to_the_second(office, asked_again):
    for name, word in [("bo", "GetWeather"), ("ana", "PlayMusic")]:
        office.take(office.file(f"{name}.csv", f"id,label\nr0,{word}\n"), labeler=name)
    assert (office.known.labels, office.known.ties) == ({"r0": "PlayMusic"}, ["r0"])


def test_the_first_labeler_keeps_their_vote_if_they_answer_and_then_skip(office, asked_again):
    for word in ("PlayMusic", "skip"):
        office.take(office.file("x.csv", f"id,label\nr0,{word}\n"), labeler="ana")
        assert office.known.labels == {"r0": "PlayMusic"}
        assert office.known.not_for("r0") == ["ana"]


@settings(max_examples=20)
@given(st.lists(st.sampled_from([*CLASSES, "skip", "cannot_tell"]), max_size=4))
def test_no_second_opinion_that_names_a_class_takes_the_label_away(tmp_path_factory, words):
    office = Office(tmp_path_factory.mktemp("office"))
    office.ledger.ask(1, "one", ["r0"])
    office.say("ana", "r0", "PlayMusic")
    office.ledger.ask(2, "two", ["r0"], again=["r0"])
    for number, word in enumerate(words):
        office.say(f"person {number}", "r0", word)
    known = office.known
    assert "r0" in known.labels or words.count("cannot_tell") > 1
    assert bool(known.may_proceed("two", office.options)) == bool(words)
