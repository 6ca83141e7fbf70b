import getpass
import tempfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepstate.errors import InputError
from deepstate.labeling.amending import add_class, reopen_rows
from deepstate.labeling.filled import Stored
from tests.support.office import CLASSES, Office, read_csv, write_csv

BOTH = {"r0": "PlayMusic", "r1": "GetWeather"}


def table(office, name="labels.csv", **labels):
    return office.file(name, "id,label\n" + "".join(f"{r},{v}\n" for r, v in labels.items()))


@pytest.fixture
def asked(office):
    return office.hand_out(4)


def test_an_answer_is_kept_with_who_when_and_its_raw_file(office, asked):
    path = table(office, r0="PlayMusic", r1="", r2="Cannot Tell", r3="skip")
    assert office.take(path).new == 3
    (answer,) = office.known.answers("r0")
    entry = office.ledger.entries()[answer.entry - 1]
    assert (answer.labeler, answer.source, answer.line) == (getpass.getuser(), "labels.csv", 2)
    assert answer.time == entry.time
    assert office.ledger.source_path(entry).read_bytes() == path.read_bytes()
    assert office.known.progress("round-1") == (4, 1, 1, 0, 1, 1)


def test_a_second_import_changes_nothing_under_any_name_or_login(office, asked, monkeypatch):
    office.take(table(office, **BOTH))
    before = office.snapshot()
    monkeypatch.setenv("LOGNAME", "someone-else")
    assert office.take(table(office, "copy.csv", **BOTH)).unchanged == 2
    assert office.snapshot() == before


def test_an_edit_is_a_correction_and_the_older_file_does_not_undo_it(office, asked):
    office.take(table(office, **BOTH))
    done = office.take(table(office, r0="BookRestaurant", r1="GetWeather", r2="PlayMusic"))
    assert (done.new, done.corrected, done.unchanged) == (1, 1, 1)
    before = office.snapshot()
    assert office.take(table(office, **BOTH)).outdated == 1
    assert office.snapshot() == before and office.known.labels["r0"] == "BookRestaurant"
    office.take(table(office, **BOTH), again=True)
    assert office.known.labels["r0"] == "PlayMusic"


def test_a_file_that_grew_does_not_undo_a_correction_made_elsewhere(office, asked):
    office.take(table(office, r0="PlayMusic"))
    office.take(table(office, "fix.csv", r0="BookRestaurant"))
    office.take(table(office, **BOTH))
    assert office.known.labels == {"r0": "BookRestaurant", "r1": "GetWeather"}


def test_an_old_file_does_not_answer_a_reopened_row(office, asked):
    office.take(table(office, r0="skip"))
    reopen_rows(office.ledger, office.options, [], ["skipped"])
    office.take(table(office, r0="skip", r1="PlayMusic"))
    assert office.known.state("r0") == "pending"


def test_two_people_may_return_the_same_bytes(office, asked):
    office.set(answers_per_row=2)
    path = table(office, **BOTH)
    with pytest.raises(InputError, match="--labeler"):
        office.take(path)
    for name in ("Ana", " ana"):
        office.take(path, labeler=name)
    assert office.known.labels == {}
    office.take(path, labeler="Bo")
    assert office.known.labels == BOTH


def test_naming_a_file_that_came_without_a_name_adds_no_vote(office, asked):
    path = table(office, **BOTH)
    office.take(path)
    office.set(answers_per_row=2)
    before = office.snapshot()
    done = office.take(path, labeler="Ana")
    assert (done.unchanged, done.counted_as) == (2, getpass.getuser())
    assert office.snapshot() == before and office.known.labels == {}
    assert office.take(path, labeler="Ana", again=True).new == 2
    assert office.known.labels == BOTH
    assert office.take(path, labeler="Ana").counted_as is None


def test_a_login_that_was_given_as_a_name_is_a_person_like_any_other(office, asked):
    office.set(answers_per_row=2)
    for name in (getpass.getuser(), "Ana"):
        office.take(table(office, **BOTH), labeler=name)
    assert office.known.labels == BOTH


def test_a_correction_may_make_a_file_equal_to_a_colleagues(office, asked):
    office.set(answers_per_row=2)
    office.take(table(office, "ana.csv", **BOTH), labeler="ana")
    slip = BOTH | {"r1": "PlayMusic"}
    office.take(table(office, "bo.csv", **slip), labeler="bo")
    assert office.take(table(office, "bo.csv", **BOTH), labeler="bo").corrected == 1
    assert office.take(table(office, "bo.csv", **slip), labeler="bo").outdated == 1
    assert office.known.labels == BOTH


def test_a_reviewer_can_insist_but_not_by_an_old_file(office, asked):
    first = table(office, "first.csv", r0="PlayMusic")
    office.take(first, labeler="ana", review=True)
    office.take(table(office, "bo.csv", r0="GetWeather"), labeler="bo", review=True)
    assert office.take(first, labeler="ana", review=True).outdated == 1
    assert office.known.labels == {"r0": "GetWeather"}
    second = table(office, "second.csv", r0="PlayMusic", r1="")
    assert office.take(second, labeler="ana", review=True).corrected == 1
    assert office.known.labels == {"r0": "PlayMusic"}


def test_a_labeler_column_gives_votes_and_a_review_settles_them(office, asked):
    office.take(office.file("x.csv", "id,label,Annotator\nr0,PlayMusic,ana\nr0,GetWeather,bo\n"))
    assert office.known.ties == ["r0"]
    office.take(table(office, r0="GetWeather"), review=True)
    assert office.known.labels == {"r0": "GetWeather"}
    for name in ("labels.csv", "later.csv"):
        office.take(table(office, name, r0="GetWeather", r1=""))
        assert office.known.standing("r0")[-1].review


def test_a_bad_file_changes_nothing_and_names_its_lines(office, asked):
    lines = ["id,label", "r0,PlayMusic", "r1,PlayMusik", "r9,PlayMusic", ",PlayMusic"]
    path = office.file("x.csv", "\n".join([*lines, "r2,PlayMusic", "r2,GetWeather"]))
    before = office.snapshot()
    with pytest.raises(InputError) as error:
        office.take(path)
    assert str(error.value).splitlines()[:4] == [
        f'{path}, line 3: "PlayMusik" is not a class. Did you mean "PlayMusic"?',
        f'{path}, line 4: "r9" is not the id of a row that was handed out.',
        f"{path}, line 5: there is a label but no id.",
        f'{path}, line 7: row "r2" has another label on line 6.',
    ]
    assert office.snapshot() == before
    assert len(office.take(path, skip_invalid=True).invalid) == 4
    assert office.known.labels == {"r0": "PlayMusic"}


def test_rows_left_out_come_in_once_their_class_is_added(office, asked):
    path = table(office, r0="PlayMusic", r1="RateBook")
    office.take(path, skip_invalid=True)
    add_class(office.ledger, CLASSES, "RateBook")
    assert office.take(path).new == 1
    assert office.known.labels["r1"] == "RateBook"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", "id,class\nr0,PlayMusic\n", '"label"'),
        ("x.csv", "id,label,Label\nr0,,PlayMusic\n", "(?i)label"),
        ("x.csv", "", "x.csv is empty"),
        ("x.csv", "id,text,label\nr0,x,,PlayMusic\nr1,y,\n", "line 2: .* past the last column"),
        ("x.xlsx", b"PK\x03\x04 cut short", "x.xlsx"),
        ("x.json", '[{"id": "r0", "lab', "not whole JSON"),
        ("x.json", "[1, 2]", "no list of tasks"),
        ("x.json", '[{"data": {}, "annotations": 2}]', "not laid out"),
    ],
)
def test_a_file_that_is_no_table_of_labels(office, asked, name, content, message):
    with pytest.raises(InputError, match=message):
        office.take(office.file(name, content))


def test_an_unfilled_file_is_not_recorded(office, asked):
    assert office.take(asked).labelers == office.take(asked.with_suffix(".xlsx")).labelers == []
    assert office.ledger.head()[0] == 1


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfid,label\r\nr1,GetWeather\r\nr0,PlayMusic\r\n",
        "note;Label ;ID\ncafé, noir;playmusic ; r0\n;GETWEATHER;R1\n;;\n".encode("cp1252"),
        "id\ttext\tlabel\r\nr0\t☔\tPlayMusic\r\nr1\tx\tGetWeather\r\n".encode("utf-16"),
        b"sep=;\nid;label\nr0;PlayMusic\nr1;GetWeather",
        b"Our labels,\n\nid,label\nr0,PlayMusic\n\nr1,GetWeather\nr1,GetWeather\n",
        b'[{"id": "r0", "label": "PlayMusic"}, {"id": "r1", "label": "GetWeather"}]',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(office, asked, content):
    office.take(office.file("x.csv", content))
    assert office.known.labels == BOTH


def test_the_workbook_comes_back_filtered_and_with_numbers_for_labels(office):
    path = office.hand_out(["007", "12345678901234567890", "1-2"], "image", classes=list("012"))
    book = openpyxl.load_workbook(path.with_suffix(".xlsx"))
    sheet = book["labels"]
    sheet["C2"], sheet["C3"], sheet["C4"], sheet["E1"] = 0, 1.0, "2", "notes"
    sheet.row_dimensions[3].hidden = True
    book.active = book["classes"]
    book.save(office.root / "back.xlsx")
    office.take(office.root / "back.xlsx")
    assert office.known.labels == {"007": "0", "12345678901234567890": "1", "1-2": "2"}


def test_ids_that_a_spreadsheet_changed_are_found_or_refused(office):
    office.hand_out(["007", "true", "1.50", "01", "001", "2", "02", "1234570000000000"])
    office.take(office.file("x.csv", "id;label\n7;PlayMusic\nTRUE;PlayMusic\n1,5;PlayMusic\n"))
    assert list(office.known.labels) == ["007", "true", "1.50"]
    for rows in ("1,PlayMusic", "2,\n2,PlayMusic", "1.23457E+15,PlayMusic"):
        with pytest.raises(InputError, match="Use the xlsx file"):
            office.take(office.file("y.csv", f"id,label\n{rows}\n"))


def test_a_class_beats_our_own_words(office):
    office.hand_out(2, classes=["skip", "-1"])
    office.take(table(office, r0="Skip", r1="'-1"))
    assert office.known.labels == {"r0": "skip", "r1": "-1"}


@settings(max_examples=25)
@given(
    st.dictionaries(
        st.text("ab07=-@,;'\"é ", min_size=1, max_size=4).filter(lambda row: row == row.strip()),
        st.tuples(st.text("a=,;\t\n\"'é☔ ", max_size=8), st.sampled_from(CLASSES)),
        min_size=1,
        max_size=6,
    )
)
def test_every_label_returns_to_its_row(rows):
    with tempfile.TemporaryDirectory() as folder:
        office = Office(Path(folder))
        path = office.hand_out(rows, content=[text for text, _ in rows.values()])
        labels = {row: label for row, (_, label) in rows.items()}
        filled = [r | {"label": v} for r, v in zip(read_csv(path), labels.values(), strict=True)]
        office.take(write_csv(path, filled[::-1]))
        assert office.known.labels == labels


def test_an_unnamed_correction_does_not_become_a_second_vote(office, asked):
    office.say("ana", "r0", "PlayMusic")
    path = table(office, r0="GetWeather", r1="GetWeather")
    with pytest.raises(InputError, match=r'(?s)line 2: row "r0" .*--review, or --labeler ana'):
        office.take(path)
    assert office.known.labels == {"r0": "PlayMusic"}
    assert len(office.take(path, skip_invalid=True).invalid) == 1 and office.known.labels == BOTH
    assert office.take(table(office, r0="GetWeather"), labeler="bo").unsettled == ["r0"]


def test_an_id_that_a_pool_row_and_a_given_row_share_is_told_apart(office, asked):
    texts = {"r0": "play some jazz", "labeled:r0": "is it cold outside"}
    stored = Stored({"labeled:r0": "PlayMusic"}, texts)
    path = office.file("x.csv", "id,text,label\nr0,is it cold outside,GetWeather\n")
    office.take(path, review=True, stored=stored)
    assert (office.known.labels, office.known.corrections) == ({}, {"labeled:r0": "GetWeather"})
    path = table(office, **{"r0": "PlayMusic", "labeled:r0": "BookRestaurant"})
    assert office.take(path, review=True, stored=stored).shared == ["r0"]
    assert office.known.labels == {"r0": "PlayMusic"}
    assert office.known.corrections == {"labeled:r0": "BookRestaurant"}


def test_a_file_with_an_erased_row_is_taken_without_it_and_is_not_kept(office, asked):
    office.ledger.change("erase", by="ana", reason="", ids=["r0"], digests=[])
    assert office.take(table(office, **BOTH)).erased == 1
    assert office.known.labels == {"r1": "GetWeather"}
    assert not (office.ledger.folder / "sources").exists() and office.ledger.verify() == []
