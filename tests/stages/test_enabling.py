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


def test_with_no_network_the_ngrams_serve_and_the_user_is_told(tmp_path, offline):
    user = init(tmp_path)
    assert teacher_of(user).enabled and teacher_of(user).encoder is None
    assert "character n-grams instead" in user("teacher").err
    assert "could not be downloaded" in user("teacher", "--encoder", "no/such", status=2).err


@pytest.mark.parametrize("german", ["labeled", "pool"])
def test_another_language_in_either_file_asks_for_the_multilingual_encoder(
    tmp_path, offline, german
):
    texts = dict.fromkeys(["labeled", "pool"], "why was my card declined in shop")
    texts[german] = "warum wurde meine Karte abgelehnt im Laden"
    rows = [(f"{texts['labeled']} {n}", "ab"[n % 2]) for n in range(40)]
    labeled = write_csv(tmp_path / "labeled.csv", ["text", "label"], rows)
    pool = write_csv(tmp_path / "pool.csv", ["text"], [[f"{texts['pool']} {n}?"] for n in range(9)])
    said = run_cli("init", tmp_path / "w", "--labeled", labeled, "--pool", pool).err
    assert encoders.MULTILINGUAL in said


@pytest.mark.slow
def test_the_encoder_is_fetched_once_and_dvc_keeps_it(tmp_path, request):
    user = init(tmp_path, "teacher.encoder=auto")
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
