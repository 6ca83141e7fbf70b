"""The sentence encoder: when it is fetched, and that nothing else downloads it."""

import shutil

import pytest

from deepstate.workspace import encoders
from deepstate.workspace.params import read_settings
from tests.conftest import run_cli
from tests.support.workspaces import Driver, program, text_data, write_csv


def init(tmp_path, *settings, data=None):
    data = data or text_data(tmp_path / "input")
    return Driver.init(run_cli, tmp_path / "w", data, "teacher.enabled=true", *settings)


def teacher_of(user):
    return read_settings(user.root / "params.yaml").teacher


@pytest.fixture
def offline(monkeypatch, tmp_path):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "no cache"))
    return monkeypatch


@pytest.mark.parametrize(
    ("text", "english"),
    [
        ("why was my card declined at the shop", True),
        ("warum wurde meine Karte in dem Laden abgelehnt", False),
        ("por qué rechazaron mi tarjeta en la tienda", False),
        ("为什么我的卡被拒绝了", False),
    ],
)
def test_english_is_told_from_other_languages(text, english):
    assert encoders.is_english([text]) == english


def test_with_no_network_the_ngrams_serve_and_the_user_is_told(tmp_path, offline):
    user = init(tmp_path)
    assert teacher_of(user).enabled and teacher_of(user).encoder is None
    assert "character n-grams instead" in user("teacher").err
    assert "could not be downloaded" in user("teacher", "--encoder", "no/such", status=2).err


def test_other_languages_get_ngrams_without_a_download(tmp_path, offline):
    rows = [(f"eine Frage Nummer {n}", "ab"[n % 2]) for n in range(40)]
    labeled = write_csv(tmp_path / "labeled.csv", ["text", "label"], rows)
    pool = write_csv(tmp_path / "pool.csv", ["text"], [["noch eine Frage"]])
    said = run_cli("init", tmp_path / "w", "--labeled", labeled, "--pool", pool).err
    assert "do not look English" in said and "Downloading" not in said


@pytest.mark.slow
def test_the_encoder_is_fetched_once_and_dvc_keeps_it(tmp_path, request):
    user = init(tmp_path, "select.strategy=auto")
    teacher = teacher_of(user)
    assert teacher.encoder == encoders.ENGLISH and len(teacher.revision) == 40

    request.getfixturevalue("offline")
    folder = shutil.move(user.root / "data/encoders" / teacher.revision[:12], tmp_path / "own")
    assert "dvc checkout" in user("run", status=2).err
    program("dvc", "checkout", "data/encoders.dvc", cwd=user.root)
    assert "new rows" in user("run").err
    user.answer(), user("run"), user("verify", "--replay", "1")

    user("teacher", "--encoder", folder)
    assert teacher_of(user).encoder == str(folder)
    user("run"), user("verify")
