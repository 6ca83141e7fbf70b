import numpy as np
import pytest
from PIL import Image

from deepstate.datasets.content import make_rows
from deepstate.datasets.schema import describe
from deepstate.errors import InputError

GRAY = np.arange(0, 240, 2, dtype=np.uint8).reshape(10, 12)


@pytest.fixture
def save(tmp_path):
    def save_picture(name, picture=GRAY, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(
            path, **options
        )
        return path

    return save_picture


def test_class_folders_with_strays(save, write, read, tmp_path):
    for name in ("set/valid/a.png", "set/valid/more/b.PNG", "set/007/c.png", "preview.png"):
        save(name)
    for name in ("set/007/Thumbs.db", "set/007/._c.png", "set/valid/todo.txt", ".DS_Store"):
        write(name, "stray")
    table = read(tmp_path).table
    assert table["label"].tolist() == ["007", "valid", "valid"]
    assert table["source"][0] == "set/007/c.png"


def test_split_folders(save, read, tmp_path):
    for name in ("test/cat/a.png", "train/dog/b.png", "val/cat/c.png"):
        save(name)
    found = read(tmp_path).table[["split", "label"]].values.tolist()
    assert found == [["test", "cat"], ["train", "dog"], ["validation", "cat"]]


def test_modes_depths_and_turns_give_the_same_picture(save, read, tmp_path):
    picture = Image.fromarray(GRAY)
    for mode in ("L", "P", "RGB", "RGBA", "LA"):
        save(f"{mode}.png", picture.convert(mode))
    save("deep.png", GRAY.astype(np.uint16) * 257)
    exif = Image.Exif()
    exif[0x0112] = 6
    save("turned.png", np.rot90(GRAY), exif=exif)
    save("turned.jpg", np.rot90(GRAY), exif=exif, quality=100)
    save("large.png", picture.resize((36, 30), Image.Resampling.NEAREST))
    rows = read(tmp_path, labeled=False)
    assert rows.values.shape == (9, 10, 12)
    errors = np.abs(rows.values.astype(int) - GRAY).max(axis=(1, 2))
    inexact = {s: e for s, e in zip(rows.table["source"], errors, strict=True) if e}
    assert inexact.keys() <= {"turned.jpg", "large.png"}
    assert max(inexact.values()) < 8


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_nothing_stays_visible(save, read, ink):
    drawing = np.full((4, 4, 4), ink, np.uint8)
    drawing[..., 3] = np.eye(4) * 255
    values = read(save("a.png", drawing), labeled=False).values[0]
    assert (values[0, 0], values[0, 1]) == (ink, 255 - ink)


def test_colour_and_a_named_shape(save, read):
    path = save("a.png", np.full((600, 300, 3), (200, 10, 10), np.uint8))
    assert read(path, labeled=False).values.shape == (1, 256, 128, 3)
    assert read(path, labeled=False, image_shape=[5, 6]).values.shape == (1, 5, 6)


def test_pictures_take_the_scale_of_labeled_arrays(save, read):
    like = describe(make_rows("image", np.float32([np.eye(10, 12)])[..., None]))
    values = read(save("a.png"), labeled=False, like=like).values
    assert values.dtype == np.float32
    assert np.allclose(values[0, ..., 0], GRAY / 255)


def test_bad_pictures_are_named(save, write, read_with_problems, tmp_path):
    whole = save("good.png").read_bytes()
    write("cut.png", whole[:45])
    write("words.jpg", "no picture")
    save("huge.png", np.zeros((40, 40), np.uint8))
    rows, problems = read_with_problems(tmp_path, labeled=False, max_image_pixels=1000)
    assert rows.table["source"].tolist() == ["good.png"]
    assert [problem.partition(":")[0] for problem in problems] == [
        "cut.png",
        "huge.png",
        "words.jpg",
    ]
    assert "max_image_pixels" in problems[1]


@pytest.mark.parametrize("form", ["images/{}.png", "images\\{}.png", "{}.png", "{}"])
def test_a_table_of_labels(save, write, read, tmp_path, form):
    save("images/a.png")
    save("images/b.png", GRAY + 1)
    with pytest.raises(InputError, match="one folder a class"):
        read(tmp_path / "images")
    table = write("labels.csv", f"file,label\n{form.format('b')},dog\n{form.format('a')},cat\n")
    found = [read(tmp_path), read(tmp_path / "images", labels_path=str(table))]
    for rows in [*found, read(table)] if "." in form else found:
        assert rows.table["label"].tolist() == ["dog", "cat"]
        assert rows.values[:, 0, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    "deep",
    [GRAY / np.float32(255), GRAY * np.int32(70_000), GRAY * np.uint16(16), GRAY - np.float32(99)],
    ids=["float", "32 bits", "12 bits", "signed"],
)
def test_deep_pictures_keep_their_range(save, read, tmp_path, deep):
    save("labeled/a/1.tif", deep)
    rows = read(tmp_path / "labeled")
    assert np.array_equal(rows.values[0], deep)
    darker = (deep / 2).astype(deep.dtype)
    pool = read(save("pool.tif", darker), labeled=False, like=describe(rows))
    assert np.array_equal(pool.values[0], darker)


def test_a_deep_picture_among_plain_ones(save, read, read_with_problems):
    like = describe(read(save("a.png"), labeled=False))
    path = save("b.tif", GRAY / np.float32(255))
    assert np.array_equal(read(path, labeled=False, like=like).values[0], GRAY)
    path = save("c.tif", GRAY * np.float32(9))
    assert "from 0 to 2142" in read_with_problems(path, labeled=False, like=like)[1][0]


def test_a_plain_tiff_is_turned_upright(save, read):
    path = save("a.tif", np.rot90(GRAY), tiffinfo={0x0112: 6})
    assert np.array_equal(read(path, labeled=False).values[0], GRAY)


def test_label_studios_uploads_are_found_by_their_first_names(save, write, read, tmp_path):
    save("my cat.png")
    save("dog.png", GRAY + 1)
    rows = "1,1,dog,/data/upload/3/0a1b2c3d-dog.png\n2,1,cat,/data/upload/3/ffee0011-my_cat.png\n"
    write("export.csv", f"annotation_id,annotator,choice,image\n{rows}")
    found = read(tmp_path).table[["source", "label"]].values.tolist()
    assert found == [["dog.png", "dog"], ["my cat.png", "cat"]]


def test_pointers_and_texts_are_no_pictures(save, write, read):
    like = describe(read(save("a.png"), labeled=False))
    with pytest.raises(InputError, match="git lfs pull"):
        read(write("b.png", "version https://git-lfs.github.com/spec/v1\n"), labeled=False)
    with pytest.raises(InputError, match="holds texts, but the labeled data holds images"):
        read(write("p.csv", "id,text\n1,some words\n2,more words\n"), labeled=False, like=like)
