import json

import pandas as pd
import pytest

from deepstate.errors import InputError
from deepstate.labeling.entries import Answer
from tests.support.studio import result

FORMS = ["json", "all.json", "min.json", "csv", "all.csv"]
TEXT_IDS = ["007", "NA", "s12", *(f"s{n}" for n in range(2, 11))]
TEXT_TRUTH = {
    "007": "PlayMusic",
    "s5": "BookRestaurant",
    "s6": "GetWeather",
    "s8": "GetWeather",
    "NA": "GetWeather",
}


@pytest.fixture
def exports(shared):
    return shared / "label-studio-exports"


@pytest.mark.parametrize("form", [*FORMS, "api-tasks.json"])
def test_the_text_exports(office, exports, form):
    office.hand_out(TEXT_IDS)
    with pytest.raises(InputError, match=r'(?s)"s10".*NotAClass.*"s12".*several.*--skip-invalid'):
        office.take(exports / f"text.{form}")
    assert office.ledger.head()[0] == 1
    assert len(office.take(exports / f"text.{form}", skip_invalid=True).invalid) == 2
    known = office.known
    assert (known.labels, known.ties) == (TEXT_TRUTH, ["s2"])
    assert [len(known.standing(row)) for row in ("007", "NA")] == [2, 1]


@pytest.mark.parametrize("form", FORMS)
def test_the_image_exports(office, exports, form, caplog):
    office.hand_out([f"i{n}" for n in range(6)], "image", classes=list("012"))
    office.take(exports / f"image.{form}")
    assert (office.known.labels, office.known.ties) == ({"i3": "2", "i4": "0"}, ["i0"])
    assert "no sample_id" in caplog.text


@pytest.mark.parametrize("form", FORMS)
def test_the_series_exports(office, exports, form):
    office.hand_out(["w0", "w1"], "series", classes=["sit", "walk"])
    office.take(exports / f"timeseries.{form}")
    assert office.known.labels == {"w0": "sit"}


def test_one_project_in_every_form_is_still_one_vote_a_person(office, exports):
    office.hand_out(TEXT_IDS)
    done = [office.take(exports / f"text.{form}", skip_invalid=True) for form in FORMS]
    assert [(each.new, each.corrected) for each in done[1:]] == [(0, 0)] * 4
    assert office.known.labels == TEXT_TRUTH and len(office.known.answers("007")) == 2


def annotation(number, user, *choices, day=1, **fields):
    made = {"id": number, "completed_by": user, "updated_at": f"2025-01-0{day}T10:00:00Z"}
    return made | {"result": result(*choices) if choices else [], **fields}


def export(office, name, **rows):
    tasks = [
        {"id": number, "data": {"sample_id": row}, "annotations": annotations}
        for number, (row, annotations) in enumerate(rows.items(), 1)
    ]
    return office.file(name, json.dumps(tasks))


def test_what_counts_as_an_answer(office):
    office.hand_out(4)
    cancelled = annotation(2, 1, "PlayMusic", day=2, was_cancelled=True)
    path = export(
        office,
        "x.json",
        r0=[annotation(1, 1, "GetWeather"), cancelled],
        r1=[cancelled],
        r2=[annotation(3, {"id": 1, "email": "a@example.com"}, "PlayMusic", updated_by=2)],
        r3=[annotation(5, 1, "cannot tell", day=2), annotation(4, 1, "NotAClass")],
    )
    office.take(path)
    known = office.known
    assert known.labels == {"r0": "GetWeather", "r2": "PlayMusic"}
    assert (known.state("r1"), known.state("r3")) == ("skipped", "cannot_tell")
    (edited,) = known.answers("r2")
    assert (edited.labeler, edited.note) == ("label-studio:1", "edited by label-studio:2")
    assert edited.time == "2025-01-01T10:00:00.000000Z"


def test_the_newer_annotation_wins_in_whichever_order_the_exports_come(office):
    office.hand_out(1)
    office.take(export(office, "new.json", r0=[annotation(1, 1, "GetWeather", day=2)]))
    assert office.take(export(office, "old.json", r0=[annotation(1, 1, "PlayMusic")])).outdated == 1
    assert office.known.labels == {"r0": "GetWeather"}


def test_the_flat_forms(office):
    office.hand_out(["007", "b", "c"])
    record = {"annotator": 1, "annotation_id": 1, "updated_at": "2025-01-01T10:00:00Z", "id": 1}
    office.take(office.file("x.json", json.dumps([record | {"sample_id": "b", "label": "skip"}])))
    path = office.file(
        "x.csv",
        "annotation_id,annotator,id,label,sample_id,updated_at\n"
        "2,1,2,PlayMusic,007,2025-01-01T10:00:00Z\n"
        '3,1,3,"{""choices"":[""PlayMusic"",""GetWeather""]}",c,2025-01-01T10:00:00Z\n'
        "4,2,3,PlayMusic,c,1/1/25 10:00\n",
    )
    invalid = sorted(office.take(path, skip_invalid=True).invalid)
    assert "several classes" in invalid[0] and "line 4" in invalid[1]
    assert office.known.labels == {"007": "PlayMusic"} and office.known.state("b") == "skipped"


def given(**controls):
    results = [result(value, control=name)[0] for name, value in controls.items()]
    return [annotation(1, 1) | {"result": results}]


def flat(office, name, **rows):
    record = {"annotator": 1, "annotation_id": 1, "updated_at": "2025-01-01T10:00:00Z"}
    records = [
        record
        | {"sample_id": row}
        | {r["from_name"]: r["value"]["choices"][0] for r in a["result"]}
        for row, (a,) in rows.items()
    ]
    if name.endswith(".json"):
        return office.file(name, json.dumps(records))
    return office.file(name, pd.DataFrame(records).to_csv(index=False))


EVERY_FORM = pytest.mark.parametrize(
    ("write", "name"), [(export, "x.json"), (flat, "x.json"), (flat, "x.csv")]
)


@EVERY_FORM
@pytest.mark.parametrize(
    ("ours", "other", "value"),
    [("label", "sure", "yes"), ("intent", "urgency", "low"), ("intent", "label", "low")],
)
def test_the_class_control_is_found_by_its_choices(office, write, name, ours, other, value):
    office.hand_out(2, classes=["yes", "no"])
    both = given(**{other: value, ours: "no"})
    office.take(write(office, name, r0=both, r1=given(**{other: value})))
    assert (office.known.labels, office.known.state("r1")) == ({"r0": "no"}, "skipped")


@EVERY_FORM
def test_no_control_or_two_with_the_classes_is_a_question(office, write, name):
    office.hand_out(1, classes=["yes", "no"])
    with pytest.raises(InputError, match=r'No control holds.*"urgency" \(low\)'):
        office.take(write(office, name, r0=given(urgency="low")))
    path = write(office, name, r0=given(sure="yes", Spam="no"))
    with pytest.raises(InputError, match=r"Several controls.*labeling\.label_studio\.control"):
        office.take(path)
    assert office.ledger.head()[0] == 1
    office.set(label_studio={"control": "Spam"})
    office.take(path)
    assert office.known.labels == {"r0": "no"}


def test_data_that_holds_classes_is_no_control(office):
    office.hand_out(2)
    path = office.file(
        "x.csv",
        "Annotation Id,annotator,guess,model,intent,Sample Id,updated_at\n"
        "1,1,PlayMusic,PlayMusic,GetWeather,r0,2025-01-01T10:00:00Z\n"
        ",,PlayMusic,PlayMusic,,r1,\n",
    )
    office.take(path)
    assert office.known.labels == {"r0": "GetWeather"}


@pytest.mark.parametrize(
    ("name", "count"),
    [("export.json", 12), ("export-min.json", 12), ("export-label-and-rating.json", 10)],
)
def test_exports_of_projects_with_controls_of_their_own(office, shared, name, count):
    classes = ["billing", "delivery", "repair"]
    office.hand_out([f"p{n:02d}" for n in range(1, 13)], classes=classes)
    office.take(shared / "inputs" / "studio_other_control" / name)
    assert office.known.labels == {f"p{n + 1:02d}": classes[n % 3] for n in range(count)}
    assert office.known.pending() == []


def by_email(office, *lines):
    header = "annotation_id,annotator,label,sample_id,updated_at\n"
    return office.file("x.csv", header + "".join(f"{line}T10:00:00Z\n" for line in lines))


@pytest.mark.parametrize("email_first", [False, True])
def test_a_person_counts_once_by_number_and_by_email(office, email_first):
    office.hand_out(3)
    numbers = export(
        office,
        "x.json",
        r0=[annotation(1, 7, "PlayMusic"), annotation(2, 8, "PlayMusic")],
        r1=[annotation(3, 7, "PlayMusic")],
    )
    emails = by_email(
        office,
        "1,a@example.com,GetWeather,r0,2025-01-02",
        "4,a@example.com,GetWeather,r1,2025-01-02",
        "5,a@example.com,GetWeather,r2,2025-01-02",
    )
    for path in [emails, numbers] if email_first else [numbers, emails]:
        office.take(path)
    assert sorted(office.known.votes) == [
        ("r0", "label-studio:7", "GetWeather"),
        ("r0", "label-studio:8", "PlayMusic"),
        ("r1", "label-studio:7", "GetWeather"),
        ("r2", "label-studio:7", "GetWeather"),
    ]
    before = office.snapshot()
    for path in (emails, numbers):
        office.take(path)
    assert office.snapshot() == before


def test_an_answer_on_record_without_its_number_is_known_by_its_time(office):
    office.hand_out(1)
    answer = Answer(
        "r0", "label-studio:7", "label", "PlayMusic", time="2025-01-01T10:00:00.000000Z"
    )
    office.ledger.record([answer], "label_studio")
    assert office.take(by_email(office, "1,a@example.com,PlayMusic,r0,2025-01-01")).unchanged == 1
    assert office.known.labelers == ["label-studio:7"]
