import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from deepstate.errors import DeepStateError, InputError
from deepstate.labeling.amending import add_class
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.page.assignments import HOLD_SECONDS, Visit
from deepstate.labeling.page.server import serving
from tests.support.office import CLASSES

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
    assert http.server.server_address[0] == "127.0.0.1"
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
