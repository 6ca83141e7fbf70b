import numpy as np
import pytest
from PIL import Image

from deepstate.errors import InputError
from deepstate.stages import preflight as module
from deepstate.workspace.params import parse_settings

LABELED = "text,label\n" + "".join(f"some text {n},{'aab'[n % 3]}\n" for n in range(9))
POOL = "text\n" + "".join(f"new text {n}\n" for n in range(4))


@pytest.fixture
def check(tmp_path):
    def run(labeled=LABELED, pool=POOL, **settings):
        paths = {}
        for name, given in (("labeled", labeled), ("pool", pool)):
            if isinstance(given, str):
                (tmp_path / f"{name}.csv").write_text(given)
            paths[name] = {
                "path": str(tmp_path / f"{name}.csv" if isinstance(given, str) else given)
            }
        return module.preflight(tmp_path / "new", parse_settings(paths | settings, "test"))[0]

    return run


def test_the_preview_shows_rows_shape_and_classes(check):
    shown = check(LABELED.replace("some text 0", "red \x1b[31m"))
    for part in (
        "Labeled: 9 texts of 9 to 11 characters",
        "a (6), b (3)",
        "some text 8",
        "Pool: 4",
        '.csv read as: commas; a header; text: "text"; label: "label"',
    ):
        assert part in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pool": "text\n"}, "has no rows"),
        ({"pool": LABELED}, "in the labeled data too"),
        ({"pool": "id,text\n1,fine\n2,\n"}, "line 3: the text is empty"),
        ({"labeled": POOL, "pool": LABELED}, "swapped"),
        ({"model": {"classes": ["yes", "no"]}}, "a, b, which --classes does not list"),
        ({"labeled": POOL}, "no column of labels"),
        ({"labeled": LABELED.replace(",b", ",a")}, 'Every labeled row has the class "a"'),
    ],
)
def test_what_would_fail_after_training_is_refused(check, tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        check(**files)
    assert not (tmp_path / "new").exists()


def test_the_preview_counts_personal_data_and_shows_none(check):
    shown = check(pool=POOL + "mail a@example.org or b@example.org\ncard 4111111111111111\n")
    assert "2 [EMAIL], 1 [CARD]" in shown
    assert "4111" not in shown


def test_a_budget_beyond_the_pool_gets_a_warning(check, caplog):
    check(select={"budget": 4})
    assert "budget" not in caplog.text
    check(select={"budget": 5})
    assert "only 4 rows" in caplog.text


def test_a_pool_folder_may_fill_later(check, tmp_path, caplog):
    (tmp_path / "pool").mkdir()
    assert "Pool: empty" in check(pool=tmp_path / "pool")
    assert "is empty" in caplog.text
    (tmp_path / "pool/a.wav").touch()
    with pytest.raises(InputError, match=r"only 1 \.wav file"):
        check(pool=tmp_path / "pool")


def test_a_huge_picture_is_found_beyond_what_is_read(check, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_POOL_ROWS", 1)
    monkeypatch.setattr("deepstate.datasets.readers.request.CHUNK_VALUES", 64)
    monkeypatch.setattr("deepstate.datasets.readers.layouts.shapes.CHUNK_VALUES", 64)
    np.savez(tmp_path / "l.npz", x=np.arange(256, dtype=np.uint8).reshape(4, 8, 8), y=[0, 1, 0, 1])
    (tmp_path / "pool").mkdir()
    for name, side in (*((n, 8) for n in "abcde"), ("z", 40)):
        Image.new("L", (side, side)).save(tmp_path / f"pool/{name}.png")
    with pytest.raises(InputError, match=r"z\.png: the picture has over 100 pixels"):
        check(tmp_path / "l.npz", tmp_path / "pool", data={"max_image_pixels": 100})


def test_a_pool_of_another_fixed_length_gets_a_warning(check, tmp_path, caplog):
    np.savez(tmp_path / "l.npz", x=np.arange(40.0).reshape(8, 5), y=[0, 1] * 4)
    np.save(tmp_path / "p.npy", np.arange(18.0).reshape(3, 6))
    check(tmp_path / "l.npz", tmp_path / "p.npy")
    assert "has 5 steps, and the pool's have 6" in caplog.text


def test_init_says_once_how_it_read_a_file(cli, tmp_path):
    (tmp_path / "labeled.csv").write_text(LABELED + "one more,-1\n" * 2)
    (tmp_path / "pool.csv").write_text(POOL)
    files = "--labeled", tmp_path / "labeled.csv", "--pool", tmp_path / "pool.csv"
    said = cli("init", tmp_path / "w", *files, "--set", "teacher.encoder=").err
    assert said.count("-1 often means unlabeled") == 1
