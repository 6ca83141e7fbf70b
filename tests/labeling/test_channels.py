import io
import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from PIL import Image

from deepstate.datasets.content import make_rows
from deepstate.labeling.channels import hand_off, touched
from deepstate.labeling.pictures import Painter
from deepstate.labeling.resolve import resolve
from deepstate.labeling.studio.tasks import tasks
from tests.support.office import CLASSES, make_batch, read_csv

RISKY = ["=1+1", "+44 20", "-1 star", "@home", "\t=A1", "{=A1}", "<r>&</r>", 'é,"x"\n☔', "007"]


def test_the_csv_has_the_rows_in_order_and_nothing_that_could_sway_a_labeler(office):
    batch = make_batch(["b", "a"])
    secrets = batch.rows.assign(random=[True, False], score=[0.1, 0.9], label=CLASSES[:2])
    path = hand_off(
        replace(batch, rows=secrets),
        office.folder,
        office.ledger,
        office.options,
    )
    expected = [{"id": row, "text": f"text of {row}", "label": ""} for row in "ba"]
    assert read_csv(path) == expected
    sheet = openpyxl.load_workbook(path.with_suffix(".xlsx"))["labels"]
    assert list(sheet.values) == [
        ("id", "text", "label"),
        *((r, f"text of {r}", None) for r in "ba"),
    ]
    assert office.known.asked == {"a", "b"}


def test_the_guess_is_shown_on_request(office):
    office.set(show_guess=True)
    assert read_csv(office.hand_out(1))[0]["guess"] == "BookRestaurant"


def test_text_stays_text_in_both_forms(office):
    path = office.hand_out(len(RISKY), content=RISKY)
    assert [row["text"] for row in read_csv(path)] == [f"'{t}" for t in RISKY[:5]] + RISKY[5:]
    cells = openpyxl.load_workbook(path.with_suffix(".xlsx"))["labels"]["B"][1:]
    assert [(cell.data_type, cell.value.rstrip(" ")) for cell in cells] == [("s", t) for t in RISKY]


def test_the_drop_down_holds_any_number_of_classes(office):
    classes = [f"a long class, number {n}" for n in range(77)]
    book = openpyxl.load_workbook(office.hand_out(3, classes=classes).with_suffix(".xlsx"))
    (rule,) = book["labels"].data_validations.dataValidation
    assert (rule.type, str(rule.sqref), rule.formula1) == ("list", "C2:C4", "classes!$A$1:$A$79")
    assert [name for (name,) in book["classes"].values] == [*classes, "cannot tell", "skip"]


@pytest.mark.parametrize("kind", ["image", "series"])
def test_pictures_lie_beside_the_csv_and_inside_the_workbook(office, kind):
    path = office.hand_out(["../../up", "a/b:c", "x"], kind)
    pictures = [(path.parent / row["picture"]).read_bytes() for row in read_csv(path)]
    assert pictures == [Painter(office.batches[0].rows).png(n) for n in range(3)]
    with zipfile.ZipFile(path.with_suffix(".xlsx")) as book:
        assert [book.read(f"xl/media/image{n}.png") for n in (1, 2, 3)] == pictures
    embedded = openpyxl.load_workbook(path.with_suffix(".xlsx"))["labels"]._images
    assert [(p.anchor._from.row, p.anchor.to.row) for p in embedded] == [(1, 1), (2, 2), (3, 3)]


def pixels(rows, position=0):
    return np.asarray(Image.open(io.BytesIO(Painter(rows).png(position))))


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 255, "uint8"), (0, 1, "float32"), (0, 16, "int64"), (-1, 1, "f")]
)
def test_an_image_of_any_range_runs_from_black_to_white(low, high, dtype):
    picture = pixels(make_rows("image", np.array([[[low, high], [low, low]]], dtype)))
    assert picture.shape == (224, 224)
    assert (picture[0, 0], picture[0, -1], picture[-1, -1]) == (0, 255, 0)


@pytest.mark.parametrize(
    ("channels", "shape"), [(1, (224, 224)), (2, (112, 224)), (3, (224, 224, 3))]
)
def test_images_with_channels(channels, shape):
    assert pixels(make_rows("image", np.ones((1, 4, 4, channels)))).shape == shape


def test_a_series_is_plotted_without_its_padding():
    steps = np.array([[[5.0], [7.0], [6.0], [0.0], [0.0]]])
    padded = pixels(make_rows("series", steps, length=[3]))
    assert (padded == pixels(make_rows("series", steps[:, :3]))).all()
    assert (padded != pixels(make_rows("series", steps))).any()
    assert pixels(make_rows("series", np.zeros((1, 1, 1)))).shape == padded.shape


def test_each_channel_has_its_own_axis():
    wave = np.sin(np.arange(40))[None, :, None] * [1, 0.01] + [0, 1013]
    rows = make_rows("series", wave)
    series = Painter(rows).series(0)
    assert [series.ticks(0), series.ticks(1)] == [["1", "-1"], ["1013.01", "1012.99"]]
    lines = np.ptp(pixels(rows)[:, 70:].astype(int), axis=2) > 60
    assert lines.any(axis=1).mean() > 0.8


def test_a_long_series_keeps_its_spikes():
    values = np.zeros((1, 100_000, 1))
    values[0, [777, 54_321], 0] = 5, -3
    at, kept = Painter(make_rows("series", values)).series(0).thinned(200)
    assert (len(at), kept.max(), kept.min(), at[kept.argmax()]) == (200, 5, -3, 0)


def test_a_window_is_drawn_in_its_context_with_gaps_left_open():
    around = np.arange(12.0)[:, None]
    around[1] = np.nan
    rows = make_rows("series", around[None, 4:8]).assign(recording="walk", start="0.4", end="0.7")
    batch = replace(make_batch(1), rows=rows, surroundings=lambda position: (around, 4))
    series = batch.painter.series(0)
    assert (series.window, series.caption) == ((4, 7), "walk, 0.4 to 0.7")
    assert batch.painter.png(0) != Painter(rows).png(0)
    (task,) = tasks(batch, [0], resolve([]), show_guess=False)
    columns = task["data"]["ts"]
    assert [
        v for v, inside in zip(columns["channel_1"], columns["window"], strict=True) if inside
    ] == [4, 5, 6, 7]
    assert len(columns["step"]) == 11


def test_a_repeat_restores_what_is_missing_and_overwrites_nothing(office):
    path = office.hand_out(2, "image")
    lost = [path.with_suffix(".xlsx"), path.parent / "pictures" / "00002.png"]
    before = [file.read_bytes() for file in lost]
    for file in lost:
        file.unlink()
    path.write_text("half a day's work")
    office.hand_out_again()
    assert [file.read_bytes() for file in lost] == before
    assert path.read_text() == "half a day's work"
    assert office.ledger.head()[0] == 1


@pytest.mark.parametrize(
    "start",
    [
        lambda office, path: path.write_text(path.read_text() + "x"),
        lambda office, path: path.with_name(f"~${path.stem}.xlsx").write_text("Excel has it open"),
        lambda office, path: office.say("ana", "r1", "skip"),
        lambda office, path: office.ledger.push("round-1", "http://127.0.0.1", "key"),
    ],
)
def test_any_sign_of_work_marks_a_batch_as_touched(office, start):
    path = office.hand_out(2, "image")
    assert not touched("round-1", office.folder, office.ledger)
    start(office, path)
    assert touched("round-1", office.folder, office.ledger)


def test_a_series_is_plotted_with_the_names_of_its_channels():
    rows = make_batch(1, "series").rows
    assert Painter(rows).channels == ["channel 1", "channel 2"]
    assert (pixels(rows) != pixels(replace(rows, channels=("pitch", "roll")))).any()
