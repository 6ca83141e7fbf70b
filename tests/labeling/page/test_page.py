import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepstate.errors import DeepStateError, InputError
from deepstate.labeling.amending import add_class
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.page.assignments import HOLD_SECONDS, StaleError
from deepstate.labeling.page.queues import Visit
from deepstate.labeling.page.server import serving
from tests.support.office import CLASSES, Office, make_batch

ANA, BO, CY = Visit("ana"), Visit("bo"), Visit("cy")


def shown(view):
    return view["row"] and view["row"]["id"]


def label(desk, visit, name="PlayMusic"):
    return desk.answer(visit, shown(desk.view(visit)), "label", name)


def test_a_row_is_held_for_one_person_until_they_leave(office):
    office.hand_out(2)
    now = [0]
    desk = office.desk(clock=lambda: now[0])
    assert [shown(desk.view(visit)) for visit in (ANA, BO, CY, ANA)] == ["r0", "r1", None, "r0"]
    assert desk.view(CY)["busy"]
    now[0] = HOLD_SECONDS - 1
    desk.view(ANA)
    now[0] = HOLD_SECONDS + 1
    assert [shown(desk.view(visit)) for visit in (CY, BO)] == ["r1", None]


def test_a_row_goes_to_as_many_people_as_it_needs(office):
    office.set(answers_per_row=2)
    office.hand_out(2)
    desk = office.desk()
    assert [shown(desk.view(visit)) for visit in (ANA, BO, CY)] == ["r0", "r0", "r1"]
    assert shown(label(desk, ANA)) == "r1"
    assert shown(label(desk, Visit("ANA "))) is None
    assert shown(label(desk, BO)) is None
    assert office.known.labels == {"r0": "PlayMusic"}


def test_the_page_follows_the_settings(office):
    office.hand_out(1)
    desk = office.desk()
    label(desk, ANA)
    assert shown(desk.view(BO)) is None
    office.set(answers_per_row=2)
    assert shown(desk.view(BO)) == "r0"


def test_undo_walks_back_and_a_repeated_request_counts_once(office):
    office.hand_out(3)
    desk = office.desk()
    for row in ("r0", "r1", "r1"):
        desk.answer(ANA, row, "label", "PlayMusic")
    assert len(office.known.answers("r1")) == 1
    assert desk.undo(BO, "r1")["last"] is None and len(office.known.labels) == 2
    assert [shown(desk.undo(ANA, row)) for row in ("r1", "r1")] == ["r1", "r1"]
    assert office.known.labels == {"r0": "PlayMusic"}
    assert shown(desk.undo(ANA, "r0")) == "r0" and office.known.labels == {}


def test_skipped_rows_return_only_on_request(office):
    office.hand_out(2)
    desk = office.desk()
    for row in ("r0", "r1"):
        view = desk.answer(ANA, row, "skip", None)
    assert shown(view) is shown(desk.view(BO)) is None
    again = Visit("ana", "skipped", view["entries"])
    assert shown(desk.view(again)) == "r0"
    assert shown(desk.answer(again, "r0", "skip", None)) == "r1"
    assert shown(label(desk, again)) is None
    assert shown(desk.undo(again, "r1")) == "r1"


def test_the_review_queue_shows_the_votes_and_settles_the_tie(office):
    office.hand_out(1)
    office.say("ana", "r0", "PlayMusic")
    office.say("bo", "r0", "GetWeather")
    desk = office.desk()
    review = Visit("ana", "tied", desk.view(ANA)["entries"])
    assert [vote["label"] for vote in desk.view(review)["row"]["votes"]] == CLASSES[:2]
    assert shown(label(desk, review, "BookRestaurant")) is None
    assert office.known.labels == {"r0": "BookRestaurant"}
    assert shown(desk.undo(review, "r0")) == "r0" and office.known.ties == ["r0"]


@pytest.fixture
def tie(office):
    office.hand_out(1)
    office.say("ana", "r0", "PlayMusic")
    office.say("bo", "r0", "GetWeather")


@pytest.mark.parametrize("queue", ["tied", "audit"])
@pytest.mark.parametrize("seen", [None, 3])
def test_a_stale_review_does_not_reverse_a_colleagues(office, tie, queue, seen):
    office.ledger.change("review", by="bo", reason="audit", ids=["r0"], notes={})
    desk, visit = office.desk(), Visit("cy", queue)
    assert desk.view(visit)["row"]["version"] == 3
    office.say("bo", "r0", "GetWeather", review=True)
    with pytest.raises(StaleError, match='bo has answered row r0 meanwhile, with "GetWeather"'):
        desk.answer(visit, "r0", "label", "PlayMusic", seen)
    assert office.known.labels == {"r0": "GetWeather"}


def test_a_voter_who_skips_a_tie_and_corrects_it_has_still_only_voted(office, tie):
    desk, review = office.desk(), Visit("ana", "tied")
    view = desk.answer(review, "r0", "skip", None)
    assert (shown(view), view["passed"]) == (None, 1)
    assert shown(desk.view(review, anew=True)) == "r0"
    office.say("ana", "r0", "skip", review=True)
    desk.correct(ANA, "r0", "label", "BookRestaurant")
    assert office.known.reviewed == {} and office.known.ties == ["r0"]


def test_a_discarded_answer_does_not_stand_whenever_it_arrives(office):
    office.hand_out(2)
    desk = office.desk()
    desk.answer(ANA, "r0", "label", "PlayMusic", 0, "before")
    assert shown(desk.discard(ANA, "r0", 0, "before")) == "r0"
    seen = desk.discard(ANA, "r0", 0, "after")["row"]["version"]
    with pytest.raises(InputError, match="discarded"):
        desk.answer(ANA, "r0", "label", "PlayMusic", seen, "after")
    desk.answer(ANA, "r0", "label", "PlayMusic", seen, "then the server ends")
    office.desk().discard(ANA, "r0", seen, "then the server ends")
    assert office.known.labels == {}


def test_a_second_opinion_goes_to_another_person_who_can_undo_it(office):
    office.hand_out(1)
    office.say("ana", "r0", "PlayMusic")
    office.hand_out(["r0", "new"])
    desk = office.desk()
    assert [shown(desk.view(visit)) for visit in (ANA, BO)] == ["new", "r0"]
    assert "PlayMusic" not in json.dumps(desk.view(BO)["row"])
    assert label(desk, BO, "GetWeather")["queues"]["tied"] == 1
    assert shown(desk.undo(BO, "r0")) == "r0"
    assert office.known.votes == [("r0", "ana", "PlayMusic")]


def test_the_page_follows_imports_new_classes_and_new_rounds(office):
    office.hand_out(2)
    desk = office.desk()
    office.ledger = Ledger(office.ledger.folder)
    office.say("bo", "r0", "PlayMusic")
    add_class(office.ledger, CLASSES, "RateBook")
    office.hand_out(["new"])
    assert (shown(desk.view(ANA)), desk.view(ANA)["round"]) == ("new", 2)
    assert shown(label(desk, ANA, "RateBook")) == "r1"


@pytest.mark.parametrize("show", [False, True])
def test_the_guess_leaves_the_server_only_on_request(office, show):
    office.set(show_guess=show)
    office.hand_out(1)
    assert ("BookRestaurant" in json.dumps(office.desk().view(ANA)["row"])) == show


def close_round(office):
    office.ledger.close(1, 1)


@pytest.mark.parametrize(
    ("meanwhile", "reason"),
    [
        (close_round, "closed"),
        (lambda office: office.say("bo", "r0", "GetWeather", review=True), "bo has reviewed"),
        (lambda office: office.say("bo", "r0", "PlayMusic"), "others have answered"),
        (lambda office: office.ledger.withdraw("round-1"), "withdrawn"),
    ],
)
def test_undo_removes_nothing_that_it_cannot_bring_back(office, meanwhile, reason):
    office.hand_out(2)
    desk = office.desk()
    assert "fixed" not in label(desk, ANA)["last"]
    meanwhile(office)
    before = office.snapshot()
    assert reason in desk.undo(ANA, "r0")["last"]["fixed"]
    assert office.snapshot() == before


@pytest.mark.parametrize("needed", [1, 2])
def test_two_tabs_under_one_name_never_share_a_row(office, needed):
    office.set(answers_per_row=needed)
    office.hand_out(3)
    now = [0]
    desk = office.desk(clock=lambda: now[0])
    one, two = Visit("ana", tab="1"), Visit("Ana", tab="2")
    first = desk.view(one)
    assert (shown(first), shown(desk.view(two))) == ("r0", "r1")
    # The first tab sleeps, and the second gets to its row.
    now[0] = HOLD_SECONDS + 1
    assert shown(label(desk, two)) == "r0"
    label(desk, two)
    with pytest.raises(InputError, match=r'meanwhile, with "PlayMusic"'):
        desk.answer(one, "r0", "label", "GetWeather", seen=first["entries"])
    assert [answer.label for answer in office.known.answers("r0")] == ["PlayMusic"]


def test_a_new_name_frees_the_row_and_a_reload_keeps_it(office):
    office.hand_out(3)
    desk = office.desk()
    before = Visit("ana", tab="1")
    assert [shown(desk.view(visit)) for visit in (BO, before)] == ["r0", "r1"]
    assert shown(label(desk, before)) == "r2"
    desk.leave(BO)
    desk.leave(before)
    reloaded = desk.view(Visit("ana", tab="2"), "r2", replaces="1")
    assert (shown(reloaded), reloaded["last"]["id"]) == ("r2", "r1")
    renamed = desk.view(Visit("cy", tab="2"))
    assert (shown(renamed), renamed["last"], shown(desk.view(BO))) == ("r0", None, "r2")


def test_the_page_follows_renames_and_erasures(office):
    office.set(descriptions={"playmusic": "Wants a song", "Other": "No class"})
    office.hand_out(3)
    desk = office.desk()
    label(desk, ANA)
    office.ledger.change("rename", by="bo", reason="", names={"PlayMusic": "Music"})
    office.ledger.change("erase", by="bo", reason="", ids=["r1"], digests=[])
    view = desk.view(ANA)
    assert (view["classes"][0], view["descriptions"]) == ("Music", {"Music": "Wants a song"})
    assert (shown(view), view["total"]) == ("r2", 2)
    with pytest.raises(InputError, match="erased"):
        desk.answer(ANA, "r1", "label", "Music")


ACTS = st.tuples(
    st.sampled_from(["ana", "bo", "cy"]),
    st.sampled_from(["PlayMusic", "GetWeather", "skip", "cannot_tell", "undo", "reopen"]),
)


@settings(max_examples=15)
@given(needed=st.integers(1, 3), acts=st.lists(ACTS, min_size=4, max_size=16))
def test_the_queues_agree_with_a_fresh_reading_of_the_ledger(tmp_path_factory, needed, acts):
    office = Office(tmp_path_factory.mktemp("office"))
    office.set(answers_per_row=needed)
    office.batches.append(make_batch(4))
    office.ledger.ask(1, "round-1", office.batches[0].ids)
    desk = office.desk()
    for name, word in acts:
        visit = Visit(name)
        view = desk.view(visit)
        if word == "reopen":
            office.ledger.reopen(["r0"], name, keep_labels=False)
        elif word == "undo" and view["last"]:
            undone = desk.undo(visit, view["last"]["id"])
            assert "fixed" in view["last"] or shown(undone) == view["last"]["id"]
        elif word != "undo" and view["row"]:
            desk.answer(visit, shown(view), "label" if word in CLASSES else word, word)
        desk.leave(visit)
        known, view = office.known, desk.view(visit)
        desk.leave(visit)
        assert shown(view) == next((r for r in known.pending() if not known.current(r, name)), None)
        assert view["waiting"] == sum(bool(known.current(r, name)) for r in known.pending())
        assert +Counter(view["progress"]) == Counter(map(known.state, known.rows()))


@pytest.fixture
def http(office, serve):
    office.hand_out(30)
    server = serve()
    headers = {"Authorization": f"Bearer {server.token}"}
    base = server.address.partition("/?")[0]
    with httpx.Client(base_url=base, headers=headers, trust_env=False) as client:
        client.server = server
        yield client


ANSWER = {"labeler": "ana", "id": "r0", "label": "PlayMusic"}


def test_the_page_is_on_loopback_and_needs_its_token(http):
    assert http.base_url.host == "127.0.0.1"
    assert [http.get(path).status_code for path in ("/", "/?token=é")] == [403, 403]
    page = http.get(http.server.address)
    assert page.status_code == 200
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": ""},
        {"Authorization": "Bearer other"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "site.example"},
        {"Content-Type": "text/plain"},
    ],
)
def test_a_post_from_elsewhere_is_refused(office, http, headers):
    assert http.post("/answer", json=ANSWER, headers=headers).status_code == 403
    assert office.known.labels == {}
    assert http.post("/answer", json=ANSWER).status_code == 200


@pytest.mark.parametrize(
    "change", [{"labeler": " "}, {"id": "r99"}, {"label": "Other"}, {"verdict": "undo"}, {"id": []}]
)
def test_a_bad_answer_is_refused(office, http, change):
    assert http.post("/answer", json=ANSWER | change).status_code == 400
    assert office.ledger.head()[0] == 1


def test_a_series_comes_as_a_picture_unless_numbers_are_asked_for(office, http):
    office.hand_out(["wave"], "series")
    row = http.post("/view", json={"labeler": "ana"}).json()["row"]
    assert row["picture"].startswith("data:image/png")
    row = http.post("/view", json={"labeler": "ana", "plots": True}).json()["row"]
    assert [len(channel["heights"]) for channel in row["series"]["channels"]] == [12, 12]
    assert http.post("/other", json={"labeler": "ana"}).status_code == 404


def test_a_full_disk_is_reported_and_the_row_stays(office, http, monkeypatch):
    def full(path):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("deepstate._files.sync", full)
        assert "No space" in http.post("/answer", json=ANSWER).json()["error"]
    assert shown(http.post("/view", json=ANSWER).json()) == "r0"
    assert office.ledger.verify() == []


def test_people_at_work_at_once_never_double_up(office, http):
    def work(name):
        view = http.post("/view", json={"labeler": name}).json()
        while view["row"]:
            view = http.post("/answer", json=ANSWER | {"labeler": name, "id": shown(view)}).json()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, ["ana", "bo", "cy"]))
    known = office.known
    assert [len(known.answers(row)) for row in known.rows()] == [1] * 30


def test_a_second_server_and_a_taken_port_are_explained(office, http, tmp_path):
    with pytest.raises(DeepStateError, match="served already"), serving(office.desk(), 0):
        pass
    office.ledger = Ledger(tmp_path / "other")
    with pytest.raises(InputError, match="--port"), serving(office.desk(), http.base_url.port):
        pass
