"""Workspaces of earlier releases open whole, and go on. The two make_*.py scripts made them."""

import json
import os

import pytest

from deepstate import Workspace
from deepstate._files import read_json
from deepstate.workspace import migration
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.params import read_settings, read_values
from deepstate.workspace.records import Marker
from deepstate.workspace.versioning import lockfiles
from deepstate.workspace.versioning.dvc import versions
from tests.compatibility import surface
from tests.support.workspaces import FORMAT1, program

FIRST_RELEASE = ["text-open", "text-rolled-back", "images-closed", "series-open"]
NAMES = ["taught-open", "classes-closed", *FIRST_RELEASE]


def recorded(name):
    return json.loads((FORMAT1 / f"{name}.json").read_text())


def labels(user):
    return {row["id"]: row["label"] for row in user.json("labels", "list")}


def migrate(user):
    workspace = WorkspaceFolder(user.root)
    with workspace.locked(), versions(workspace):
        assert user.read("workspace.json")["format"] == 2


def history(user):
    """The files of the closed rounds, the ledger and the rollbacks."""
    closed = (round_.folder for round_ in WorkspaceFolder(user.root).closed_rounds())
    folders = [*closed, user.root / "data/base", user.root / "data/labels"]
    return [
        *map(lockfiles.list_folder, folders),
        lockfiles.md5_of(user.root / "data/rollbacks.json"),
    ]


@pytest.mark.parametrize("name", NAMES)
def test_it_verifies_with_the_same_labels_history_and_predictions(released, name):
    user, then = released(name), recorded(name)
    before, lineage = history(user), user.json("lineage")
    assert labels(user) == then["labels"]
    assert user.read("workspace.json")["format"] == 1, "reading changes nothing"
    migrate(user)
    assert "intact" in user("verify").out
    assert (history(user), user.json("lineage")) == (before, lineage)
    assert lineage["settings"]["teacher"]["enabled"] == (name not in FIRST_RELEASE)
    status = dict(surface.leaves(user.status()))
    assert dict(surface.leaves(then["status"])).items() <= status.items()
    assert labels(user) == then["labels"]
    workspace = Workspace(user.root)
    if "export" in then:
        assert (
            workspace.export_data()[["id", "label", "split"]].to_numpy().tolist() == then["export"]
        )
    now, then = workspace.predict(*user.root.glob("input/new.*")), then["predictions"]
    assert (now["id"].tolist(), now["label"].tolist()) == (then["id"], then["label"])
    assert now["confidence"].tolist() == pytest.approx(then["confidence"], abs=1e-4)


@pytest.mark.parametrize(
    "name", [NAMES[0], *(pytest.param(name, marks=pytest.mark.slow) for name in NAMES[1:])]
)
@pytest.mark.slow
def test_it_plays_one_more_round(released, name):
    user, then = released(name), recorded(name)
    was_open = then["status"]["state"] == "waiting_for_labels"
    batch = user.ids() if was_open else None
    assert "picked again" not in user("run").err
    assert batch in (None, user.ids())
    assert "intact" in user("verify").out
    answers = {row: user.truth[row] for row in user.ids() if row not in then["labels"]}
    user.answer(answers)
    user("run")
    status = user.status()
    assert (status["state"], status["round"]) == ("done", then["status"]["round"] + (not was_open))
    assert labels(user) == then["labels"] | answers
    assert "intact" in user("verify").out
    user("report")
    if name == "series-open":
        assert program("dvc", "status", "--json", cwd=user.root).stdout.strip() == "{}"


def test_a_replay_names_the_code_that_made_the_round(released):
    user = released("text-rolled-back")
    [then] = user.read("rounds/0001/provenance.json")["environments"].values()
    out = user("verify", "--replay", 1).out
    assert f"DeepState 0.1.0 (sha256 {then['source_sha256'][:12]})" in out
    assert "intact" in out and "was not replayed" in out


def test_a_kill_at_any_write_leaves_a_workspace_that_migrates(released, monkeypatch):
    user, replace, kills = released("series-open"), os.replace, 0
    settings = read_settings(user.root / "params.yaml")

    def replace_and_die(source, target):
        replace(source, target)
        raise KeyboardInterrupt

    while user.read("workspace.json")["format"] == 1:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", replace_and_die)
            migrate(user)
        kills += 1
        assert read_settings(user.root / "params.yaml") == settings
        assert Workspace(user.root).verify().damage == []
    assert kills > 2
    assert "replay:" not in (user.root / "params.yaml").read_text()


def test_the_ids_of_a_withdrawn_batch_keep_their_content(released):
    user = released("series-open")
    digests = read_json(user.root / "data/rounds/0001/handoff.json")["digests"]
    WorkspaceFolder(user.root).ledger.withdraw("round-0001")
    migrate(user)
    assert WorkspaceFolder(user.root).resolution().digests == digests


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "train:\n  # Mine\n  epochs: 3\n  # Ours\n  replay: 4.0\n",
            "train:\n  # Mine\n  epochs: 3\n",
        ),
        ("train:\r\n  replay: 4  # so\r\n  epochs: 3\r\n", "train:\r\n  epochs: 3\r\n"),
        ("train:\n  replay: 4.0\nseed: 1\n", "train:\n  {}\nseed: 1\n"),
        ("train: {replay: 4, epochs: 3}\n", "train: {epochs: 3}\n"),
        ("gate: {min_gain: -0.01, evidence: test}\n", "gate: {}\n"),
        ("gate: {confidence: 0.9, evidence: test}\n", "gate: {confidence: 0.9, }\n"),
        ("", "\nteacher:\n  encoder: null\n"),
        ("teacher:\nseed: 1\n", "seed: 1\n\nteacher:\n  encoder: null\n"),
        ("teacher:\n  enabled: true\n", "teacher:\n  encoder: null\n  enabled: true\n"),
        ("gate: {min_gain: 0.02}\n", "gate: {min_gain: 0.02}\n"),
    ],
)
def test_the_users_own_settings_and_comments_stay(tmp_path, before, after):
    start = "labeled: {path: a.csv}\npool: {path: b.csv}\n"
    start += "" if "teacher" in after else "teacher: {encoder: mine}\n"
    path, workspace = tmp_path / "params.yaml", WorkspaceFolder(tmp_path)
    path.write_bytes((start + before).encode())
    Marker(format=1).write(tmp_path / "data/workspace.json")
    settings = read_settings(path)
    migration.migrate(tmp_path, read_values(path), workspace.ledger)
    assert (path.read_bytes().decode(), read_settings(path)) == (start + after, settings)
