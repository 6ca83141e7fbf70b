"""Workspaces that the first release stored open whole, and go on. make_format1.py made them."""

import json
import shlex

import pytest
import yaml

from deepstate import Workspace
from tests.compatibility import surface
from tests.support.workspaces import FORMAT1, program

NAMES = ["text-open", "text-rolled-back", "images-closed", "series-open"]


def recorded(name):
    return json.loads((FORMAT1 / f"{name}.json").read_text())


def labels(user):
    return {row["id"]: row["label"] for row in user.json("labels", "list")}


@pytest.mark.parametrize("name", NAMES)
def test_it_verifies_with_the_same_labels_and_predictions(released, name):
    user, then = released(name), recorded(name)
    assert "intact" in user("verify").out
    status = dict(surface.leaves(user.status()))
    assert dict(surface.leaves(then["status"])).items() <= status.items()
    assert labels(user) == then["labels"]
    now, then = Workspace(user.root).predict(*user.root.glob("input/new.*")), then["predictions"]
    assert (now["id"].tolist(), now["label"].tolist()) == (then["id"], then["label"])
    assert now["confidence"].tolist() == pytest.approx(then["confidence"], abs=1e-4)


@pytest.mark.parametrize(
    "name", [NAMES[0], *(pytest.param(name, marks=pytest.mark.slow) for name in NAMES[1:])]
)
def test_it_plays_one_more_round(released, name):
    user, then = released(name), recorded(name)
    was_open = then["status"]["state"] == "waiting_for_labels"
    batch = user.ids() if was_open else None
    assert "picked again" not in user("run").err
    assert batch in (None, user.ids())
    answers = {row: user.truth[row] for row in user.ids() if row not in then["labels"]}
    user.answer(answers)
    user("run")
    status = user.status()
    assert (status["state"], status["round"]) == ("done", then["status"]["round"] + (not was_open))
    assert labels(user) == then["labels"] | answers
    assert "intact" in user("verify").out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "number"), [("text-rolled-back", 1), ("text-rolled-back", 2), ("images-closed", 1)]
)
def test_a_closed_round_replays(released, name, number):
    if surface.arithmetic() != recorded("public")["arithmetic"]:
        pytest.skip("Keras rounds differently here than where the workspaces were made")
    assert "replays the same" in released(name)("verify", "--replay", number).out


@pytest.mark.slow
def test_the_commands_in_stored_pipelines_still_run(released, cli, monkeypatch):
    user = released("series-open")
    monkeypatch.chdir(user.root)
    batch, ran = user.ids(), []
    for file in ("dvc.yaml", "data/rounds/0001/dvc.yaml"):
        for name, stage in yaml.safe_load((user.root / file).read_text())["stages"].items():
            command, *arguments = shlex.split(stage["cmd"])
            result = cli(*arguments)
            assert (command, result.status) == ("deepstate", 0), result.err
            ran.append(name)
            if name == "select":
                break
    assert {"split", "trace", "select"} <= set(ran)
    user("run")
    assert len(user.ids()) == len(batch)
    user.answer()
    user("run", "--proceed")
    assert program("dvc", "status", "--json", cwd=user.root).stdout.strip() == "{}"
