import openpyxl
import pytest

from deepstate.errors import InputError
from deepstate.labeling.filled import Stored
from tests.support.office import read_csv, write_csv

TEXTS = {
    "r0": "Play “Déjà vu”,  please",
    "r1": "Какая завтра погода?",
    "r2": "-book a table for two",
    "r3": "007",
    "r4": "7",
}


def returned(office, texts):
    office.hand_out(TEXTS, content=list(TEXTS.values()))
    rows = [{"id": r, "text": t, "label": "PlayMusic"} for r, t in zip(TEXTS, texts, strict=True)]
    return write_csv(office.root / "back.csv", rows)


def as_excel_shows_it(text):
    return text.encode().decode("cp1252", "replace")


@pytest.mark.parametrize(
    "change",
    [
        str.upper,
        as_excel_shows_it,
        lambda text: text.encode("ascii", "replace").decode(),
        lambda text: f"'{' '.join(text.split())} ",
        lambda text: {"007": "7", "-book a table for two": "#NAME?"}.get(text, text),
        lambda text: text.replace("table", "tabel")[:18],
        lambda text: "",
    ],
)
def test_what_spreadsheets_and_people_do_to_a_text_passes(office, change):
    path = returned(office, map(change, TEXTS.values()))
    assert office.take(path, stored=Stored(texts=TEXTS)).new == len(TEXTS)


@pytest.mark.parametrize("change", [str, as_excel_shows_it])
def test_ids_that_slipped_against_their_texts_are_refused_by_line(office, change):
    first, second, *rest = map(change, TEXTS.values())
    path = returned(office, [second, first, *rest])
    with pytest.raises(InputError) as error:
        office.take(path, stored=Stored(texts=TEXTS))
    *lines, mend = str(error.value).splitlines()
    assert lines == [
        f'{path}, line 2: the id is "r0", but the text is that of "r1".',
        f'{path}, line 3: the id is "r1", but the text is that of "r0".',
    ]
    assert "slipped" in mend and office.known.labels == {}


def test_a_question_mark_hides_no_slip_in_a_script_other_than_latin(office):
    texts = {"r0": "Какая завтра погода?", "r1": "Где мой заказ?"}
    office.hand_out(texts, content=list(texts.values()))
    path = office.file("back.csv", f"id,text,label\nr0,{texts['r1']},PlayMusic\n")
    with pytest.raises(InputError, match='line 2: the id is "r0", but the text is that of "r1"'):
        office.take(path, stored=Stored(texts=texts))


def test_ids_that_slipped_in_label_studios_csv_are_refused(office):
    office.hand_out(2)
    stored = Stored(texts={"r0": "text of r0", "r1": "text of r1"})
    header = "annotation_id,annotator,created_at,label,sample_id,text\n"
    line = "1,1,2025-03-04T09:30:00Z,PlayMusic,r0,text of "
    with pytest.raises(InputError, match='line 2: the id is "r0", but the text is that of "r1"'):
        office.take(office.file("back.csv", f"{header}{line}r1"), stored=stored)
    assert office.take(office.file("back.csv", f"{header}{line}r0"), stored=stored).new == 1


def test_a_text_from_elsewhere_is_refused(office):
    path = returned(office, [*list(TEXTS.values())[:2], "will it rain today", "007", "7"])
    with pytest.raises(InputError, match='line 4: the text is not that of row "r2"'):
        office.take(path, stored=Stored(texts=TEXTS))


def test_ids_that_slipped_against_their_pictures_are_refused(office):
    path = office.hand_out(3, "image")
    rows = [row | {"label": "PlayMusic"} for row in read_csv(path)]
    book = openpyxl.load_workbook(path.with_suffix(".xlsx"))
    sheet = book["labels"]
    sheet["A2"], sheet["A3"], sheet["C2"] = "r1", "r0", "PlayMusic"
    book.save(office.root / "back.xlsx")
    with pytest.raises(InputError, match=r'line 2: pictures/00001.png is not .* row "r1"'):
        office.take(office.root / "back.xlsx")
    assert office.take(write_csv(path, rows[::-1])).new == 3


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("明日の天気を教えてください", "音楽を再生する時間です"),
        ("พรุ่งนี้อากาศเป็นอย่างไร", "เปิดเพลงให้หน่อยสิครับ"),
    ],
)
def test_a_text_from_elsewhere_is_refused_in_a_script_without_spaces(office, text, other):
    office.hand_out(1, content=[text])

    def take(cell):
        path = write_csv(office.root / "x.csv", [{"id": "r0", "text": cell, "label": "PlayMusic"}])
        return office.take(path, stored=Stored(texts={"r0": text}))

    with pytest.raises(InputError, match='the text is not that of row "r0"'):
        take(other)
    garbled = [text.encode().decode(name, "replace") for name in ("cp932", "cp874", "gbk")]
    for cell in (text[:-3], text.replace(text[4], ""), *garbled):
        assert take(cell).labelers
