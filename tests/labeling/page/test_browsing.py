import httpx
import pytest

from deepstate import Workspace
from deepstate.errors import InputError
from deepstate.labeling.page import browsing
from deepstate.labeling.page.assignments import StaleError
from deepstate.labeling.page.queues import Visit
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from tests.support.office import make_batch

ANA = Visit("ana")


@pytest.fixture
def desk(office):
    """Three rows in a batch, and four that came labeled, of which one is a copy of r0."""
    office.hand_out(3)
    texts = ["text of r0", "held out", "play jazz", "is it wet"]
    first = make_batch([f"labeled:{n}" for n in range(4)], round=0, content=texts)
    first.rows.table["label"] = ["PlayMusic"] * 3 + ["GetWeather"]
    first.rows.table["split"] = ["train", "test", "train", "train"]
    return office.desk(load_others=lambda known: [first])


def listed(desk, query="", everyone=False):
    with desk.current() as queues:
        found = browsing.answers(queues, Visit("ana", everyone=everyone), query, 0, 9)
    return [(row["id"], row["answer"]["label"]) for row in found["rows"]]


def correct(desk, row, label, everyone=False, seen=None):
    return desk.correct(Visit("ana", everyone=everyone), row, "label", label, seen)["note"]


def test_a_person_finds_their_own_answers_latest_first(office, desk):
    for name, row, word in [("ana", "r1", "skip"), ("bo", "r2", "GetWeather")]:
        office.say(name, row, word)
    office.say("ana", "r0", "PlayMusic")
    assert listed(desk) == [("r0", "PlayMusic"), ("r1", None)]
    assert listed(desk, "playm TEXT") == [("r0", "PlayMusic")]
    assert listed(desk, "getweather", True) == [("r2", "GetWeather"), ("labeled:3", "GetWeather")]


def test_a_correction_changes_one_vote_and_says_when_it_is_overruled(office, desk):
    office.say("ana", "r0", "PlayMusic")
    office.ledger.close(1, 1)
    assert [correct(desk, "r0", "GetWeather") for _ in range(2)] == [None, None]
    assert office.known.labels == {"r0": "GetWeather"} and len(office.known.answers("r0")) == 2
    office.say("bo", "r0", "PlayMusic", review=True)
    assert correct(desk, "r0", "BookRestaurant") == "Its label is PlayMusic, by a review of bo."
    with pytest.raises(InputError, match="neither a label nor"):
        correct(desk, "r1", "PlayMusic")


def test_any_labeled_row_is_corrected_by_a_review(office, desk):
    office.say("bo", "r0", "PlayMusic")
    for row in ("r0", "labeled:1"):
        correct(desk, row, "GetWeather", everyone=True)
    known = office.known
    assert (known.labels, known.corrections) == ({"r0": "GetWeather"}, {"labeled:1": "GetWeather"})
    assert listed(desk) == [("labeled:1", "GetWeather"), ("r0", "GetWeather")]


def test_examples_come_from_neither_the_batch_nor_held_out_rows(office, desk):
    def examples(row):
        with desk.current() as queues:
            return [
                shown["id"] for shown in browsing.examples(queues, ANA, "PlayMusic", row)["rows"]
            ]

    office.say("bo", "r1", "PlayMusic")
    assert (examples("r2"), examples("labeled:2")) == (["labeled:2"], [])
    office.hand_out(["new"])
    assert sorted(examples("new")) == ["labeled:0", "labeled:2", "r1"]
    assert examples("r2") == ["labeled:2"]


def test_an_audit_is_reviewed_in_its_order_and_a_skip_loses_no_review(office, desk):
    office.say("bo", "r0", "PlayMusic")
    correct(desk, "labeled:2", "GetWeather", everyone=True)
    ids = ["labeled:2", "r0"]
    office.ledger.change("review", by="bo", reason="audit", ids=ids, notes={"r0": "odd"})
    audit = Visit("ana", "audit")
    assert desk.view(audit)["row"]["label"] == "GetWeather"
    assert desk.answer(audit, "labeled:2", "skip", None)["row"]["reason"] == "odd"
    assert office.known.corrections == {"labeled:2": "GetWeather"}
    assert desk.answer(audit, "r0", "label", "GetWeather")["row"] is None
    assert [desk.undo(audit, row)["row"]["id"] for row in reversed(ids)] == ids[::-1]
    assert office.known.labels == {"r0": "PlayMusic"}
    desk.answer(audit, "labeled:2", "label", "PlayMusic")
    assert office.known.under_review == ["r0"]
    assert desk.undo(audit, "labeled:2")["row"]["label"] == "GetWeather"
    assert office.known.under_review == ids


def test_undo_takes_back_corrections_one_by_one_and_no_other_answer(office, desk):
    for row in ("r0", "r1"):
        desk.answer(ANA, row, "label", "PlayMusic")
    office.say("bo", "r0", "PlayMusic", review=True)
    states = []
    for label, everyone in [("GetWeather", False)] * 2 + [
        ("GetWeather", True),
        ("PlayMusic", False),
    ]:
        states.append(office.known.standing("r0"))
        correct(desk, "r0", label, everyone)
    assert not desk.undo(ANA, "r1")["undone"]
    for state in reversed(states):
        assert desk.undo(ANA, "r0")["undone"] and office.known.standing("r0") == state
    assert desk.view(ANA)["last"]["id"] == "r1"


def test_a_stale_correction_is_refused(office, desk):
    office.say("bo", "r0", "PlayMusic")
    office.say("cy", "r0", "GetWeather", review=True)
    with pytest.raises(StaleError, match="cy has answered"):
        correct(desk, "r0", "PlayMusic", everyone=True, seen=2)
    assert office.known.labels == {"r0": "GetWeather"}


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("明日の天気を教えて", "天気"),
        ("明日 の 天気", "明日の天気"),
        ("カードをなくした", "ｶｰﾄﾞ"),
        ("พรุ่งนี้\u200bอากาศดี", "นี้อากาศ"),
        ("أَيْنَ بِطَاقَتِي", "بطاقتي"),
    ],
)
def test_the_search_works_in_any_script(office, text, query):
    office.hand_out(2, content=[text, "another text"])
    for row in ("r0", "r1"):
        office.say("ana", row, "PlayMusic")
    assert listed(office.desk(), query) == [("r0", "PlayMusic")]


def test_a_workspace_serves_its_page_and_takes_a_correction_of_its_first_file(released):
    root = released("series-open").root
    with Workspace(root).serve() as page:
        base, _, token = page.address.partition("/?token=")
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=60) as http:

            def post(action, **fields):
                return (
                    http.post(action, json={"labeler": "ana", **fields}).raise_for_status().json()
                )

            (row,) = post("/answers", everyone=True, query="labeled:", limit=1)["rows"]
            other = next(c for c in post("/view")["classes"] if c != row["answer"]["label"])
            assert len(post("/examples", label=other, plots=True)["rows"]) == 3
            post("/correct", id=row["id"], label=other, everyone=True)
    labels = Curated(WorkspaceFolder(root)).labeled().table.set_index("key")["label"]
    assert labels[row["id"]] == other
    with pytest.raises(httpx.ConnectError):
        httpx.get(page.address, trust_env=False)
