"""Rounds in a workspace that has a teacher."""

import shutil
from itertools import islice

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

from deepstate import Workspace
from deepstate.benchmark.field.comparison import read_scenario
from deepstate.benchmark.field.rounds import begin, one_labeler, play
from deepstate.stages.promote import verdict_record
from deepstate.workspace.params import read_settings
from tests.conftest import run_cli
from tests.support.workspaces import Driver, image_data, text_data, write_csv

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("teaching")]


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    root = tmp_path_factory.mktemp("taught") / "workspace"
    data = text_data(root / "input", pool=400)
    user = Driver.init(run_cli, root, data, "model.epochs=1", "train.epochs=6")
    user.round(), user.round()
    return user


@pytest.fixture
def taught(played, tmp_path):
    return Driver(run_cli, shutil.copytree(played.root, tmp_path / "copy"), played.truth)


def table(user, name):
    return pd.read_parquet(user.root / "data/rounds" / name)


def test_rounds_in_memory_pick_and_judge_as_the_workspace_does(played, tmp_path):
    settings, inputs = read_settings(played.root / "params.yaml"), played.root / "input"
    truth = write_csv(tmp_path / "truth.csv", ["id", "label"], played.truth.items())
    labeled = inputs / "labeled.csv"
    scenario = read_scenario(labeled, inputs / "pool", truth, labeled, settings)
    start = begin(scenario.labeled, scenario.pool, settings)
    for number, round_ in enumerate(
        islice(play(start, one_labeler(scenario.truth), settings), 2), 1
    ):
        assert round_.ids == table(played, f"000{number}/selection/picks.parquet")["id"].tolist()
        assert verdict_record(round_.verdict).to_json() == played.read(
            f"rounds/000{number}/verdict.json"
        )
    assert played.read("rounds/0001/verdict.json")["promoted"]


def test_a_guess_is_never_a_label_and_held_out_rows_never_train(played):
    manifest = table(played, "0002/manifest.parquet")
    picks = pd.concat(table(played, f"000{n}/selection/picks.parquet") for n in (1, 2))
    guessed = manifest[manifest["role"].str.startswith("guess")]
    assert guessed["label"].isna().all() and guessed["guess"].notna().all()
    assert 280 < guessed["origin"].nunique() < 350  # All but the labeled rows and the probe.
    assert picks["held"].sum() == 4
    assert set(picks["id"]) & set(manifest["origin"]) == set(
        picks["id"][picks["purpose"] == "strategy"]
    )
    assert set(Workspace(played.root).labels()["id"]) == set(picks["id"])


def test_a_taught_round_replays(played):
    assert "differs" not in played("verify", "--replay", "2").out


def test_a_measuring_round_trains_nothing_and_its_labels_never_train(taught):
    taught("run")
    taught("run", "--measure", "30")  # It replaces the batch that nobody has begun.
    measured = set(taught.ids())
    assert len(measured) == 30
    taught.answer({row: taught.truth[row] for row in sorted(measured)[:1]})
    assert "have begun" in taught("run", "--measure", "5", status=2).err
    taught.answer()
    taught("run")
    status = taught.status()
    assert status["state"] == "done" and status["model"] < 3
    assert status["field_error"]["labels"] >= 30
    taught.round()
    assert measured.isdisjoint(table(taught, "0004/manifest.parquet")["origin"])
    taught("verify"), taught("lineage"), taught("report")


def test_a_workspace_starts_with_no_labels(tmp_path):
    _, pool, truth = text_data(tmp_path / "input", pool=200)
    assert "--classes" in run_cli("init", tmp_path / "w", "--pool", pool).err
    settings = {"teacher.encoder": None, "model.units": 16, "train.epochs": 15}
    classes = ["music", "travel", "weather"]
    workspace = Workspace.create(
        tmp_path / "w", pool=pool, classes=classes, budget=30, settings=settings
    )
    workspace.run()
    answers = {row: truth[row] for row in workspace.batch()["id"]}
    assert set(answers.values()) == set(classes)
    workspace.label(answers)
    status = workspace.run()
    assert status.model == 1 and "is promoted: on traffic" in status.message
    guesses = workspace.predict(pool / "first.csv")
    assert np.mean(guesses["label"].to_numpy() == list(truth.values())) > 0.7
    user = Driver(run_cli, workspace.path, truth)
    user("verify"), user("lineage"), user("report"), user("insights"), user("run")


def test_a_model_of_ones_own_starts_with_no_labels(tmp_path):
    _, pool, _ = image_data(tmp_path)
    own = keras.Sequential([keras.Input((8, 8)), layers.GRU(4), layers.Dense(10, "softmax")])
    own.save(tmp_path / "own.keras")
    workspace = Workspace.create(
        tmp_path / "w",
        pool=pool,
        classes=list("0123456789"),
        model=tmp_path / "own.keras",
        budget=20,
    )
    workspace.run()
    assert len(workspace.batch()) == 20
    served = keras.saving.load_model(workspace.path / "data/base/model/model.keras")
    np.testing.assert_array_equal(served.get_weights()[0], own.get_weights()[0])


def test_a_stored_workspace_gets_a_teacher_when_asked(released):
    user = released("text-rolled-back")
    path = user.root / "params.yaml"
    user.set("teacher.enabled", False), user.set("gate.min_gain", 0)
    path.write_text(f"# Mine.\n{path.read_text()}")
    user("teacher", "--no-download")
    settings = read_settings(path)
    assert path.read_text().startswith("# Mine.")
    assert settings.teacher.enabled and settings.gate.min_gain == 0


def test_the_vocabulary_learns_words_that_are_new_in_traffic(taught):
    def words(number):
        return set(taught.read(f"rounds/000{number}/model/preprocessing.json")["ids"])

    rows = [(f"n{n}", f"play the zither {n}") for n in range(20)]
    write_csv(taught.root / "input/pool/later.csv", ["id", "text"], rows)
    taught.truth = taught.truth | {row: "music" for row, _ in rows}
    taught.round()
    assert "zither" in words(3) - words(2)
    assert taught.read("rounds/0003/training.json")["unknown_words"] == 0


def test_a_vocabulary_that_cannot_grow_is_reported(tmp_path):
    data = text_data(tmp_path / "input")
    user = Driver.init(run_cli, tmp_path, data, "model.epochs=1", "model.vocabulary_size=5")
    assert "of the words in traffic" in user.round().out


def test_a_stored_model_of_words_is_succeeded_by_one_of_subwords(released):
    user = released("taught-open")
    user.answer(), user("run")
    *earlier, last = sorted(user.root.glob("data/rounds/*/model/preprocessing.json"))
    splits = [user.read(path)["split"] for path in ("base/model/preprocessing.json", *earlier)]
    assert (set(splits), user.read(last)["split"]) == ({"words"}, "subwords")
    assert (last.parent.parent / "verdict.json").is_file()
