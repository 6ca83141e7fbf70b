"""The `labels` commands, in a workspace that has a batch out but needs no model."""

import json
from pathlib import Path

import pytest

from deepstate._files import write_json
from deepstate.labeling.ledger import Ledger
from deepstate.workspace import layout
from tests.support.office import CLASSES, Office


@pytest.fixture
def office(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_json(tmp_path / layout.MARKER, {"format": layout.FORMAT})
    write_json(layout.Base(tmp_path).training, {"classes": CLASSES, "rows": 0})
    (tmp_path / layout.PARAMS).write_text("labeled: {path: a.csv}\npool: {path: b.csv}\n")
    office = Office(tmp_path)
    office.ledger = Ledger(tmp_path / layout.LEDGER)
    return office


@pytest.fixture
def asked(office):
    office.hand_out(["007", "=b", "é"])


def test_import_then_list(cli, office, asked):
    office.file("x.csv", "id,label\n007,playmusic\n'=b,GetWeather\n")
    done = cli("labels", "import", "x.csv", "--labeler", "ana")
    assert (done.status, done.err) == (0, "")
    assert "from ana: 2 new" in done.out and "2 of 3 rows labeled, 1 pending" in done.out
    assert "--proceed" in done.out
    assert json.loads(cli("labels", "list", "--json").out) == [
        {"id": "007", "label": "PlayMusic"},
        {"id": "=b", "label": "GetWeather"},
    ]
    assert cli("labels", "list").out == "id,label\n007,PlayMusic\n'=b,GetWeather\n"
    assert Path("data/labels.dvc").is_file()


def test_a_path_may_be_relative_to_the_named_workspace(cli, office, asked, monkeypatch):
    office.file("x.csv", "id,label\né,PlayMusic\n")
    monkeypatch.chdir(office.root.parent)
    assert cli("labels", "import", "x.csv", "-C", office.root).status == 0
    assert office.known.labels == {"é": "PlayMusic"}


def test_an_unknown_label_is_an_error_until_it_is_added(cli, office, asked):
    office.file("x.csv", "id,label\n007,PlayMusic\né,PlayMovie\n")
    refused = cli("labels", "import", "x.csv")
    assert (refused.status, refused.out) == (2, "")
    assert refused.err.startswith(
        'error: x.csv, line 3: "PlayMovie" is not a class. Did you mean "PlayMusic"?\nNothing was'
    )
    assert "line 3" in cli("labels", "import", "x.csv", "--skip-invalid").err
    assert cli("labels", "add-class", "PlayMovie").status == 0
    assert "1 new, 0 corrected, 1 already there" in cli("labels", "import", "x.csv").out


def test_an_outdated_file_says_how_to_insist(cli, office, asked):
    for name, label in (("old.csv", "PlayMusic"), ("new.csv", "GetWeather")):
        cli("labels", "import", office.file(name, f"id,label\n007,{label}\n"))
    assert "--again" in cli("labels", "import", "old.csv").err
    assert "1 corrected" in cli("labels", "import", "old.csv", "--again").out


def test_progress_shows_ties_and_agreement(cli, office, asked):
    for row, second in (("007", "PlayMusic"), ("é", "GetWeather")):
        office.say("ana", row, "PlayMusic")
        office.say("bo", row, second)
    assert "50% (Krippendorff's alpha 0.00)" in cli("labels", "progress").out
    report = json.loads(cli("labels", "progress", "--json").out)
    assert report["ties"] == ["é"] and report["agreement"]["by_labeler"] == {"ana": 0.5, "bo": 0.5}
    assert [report["batches"][0][key] for key in ("labeled", "pending", "tied")] == [1, 1, 1]


def test_people_and_progress_name_who_is_distrusted(cli, office, asked):
    office.say("ana", "007", "PlayMusic")
    cli("labels", "distrust", "ana", "--reason", "guesses")
    line = "ana: distrusted (guesses), until `deepstate labels trust`\n"
    assert cli("labels", "people").out == line
    assert cli("labels", "progress").out.endswith(line)
    assert json.loads(cli("labels", "people", "--json").out) == []
    assert json.loads(cli("labels", "progress", "--json").out)["distrusted"] == {"ana": "guesses"}


def test_an_id_with_a_line_break_is_quoted(cli, office):
    office.hand_out(ids := ["a\rb", 'c"\r\nd'])
    for row in ids:
        office.say("ana", row, "PlayMusic")
    assert cli("labels", "list").out == 'id,label\n"a\rb",PlayMusic\n"c""\r\nd",PlayMusic\n'


def test_reopen(cli, office, asked):
    office.say("ana", "007", "PlayMusic")
    office.say("ana", "é", "cannot_tell")
    assert "reopened: 2" in cli("labels", "reopen", "007", "--cannot-tell").out
    assert (office.known.asked, office.known.labels) == ({"=b"}, {})


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        (["import", "params.yaml"], "deepstate run"),
        (["import", "absent.csv"], "is not a file"),
        (["serve"], "deepstate run"),
        (["pull"], "labeling.channel"),
        (["reopen"], "--skipped"),
        (["reopen", "r0"], "not the id"),
        (["add-class", "playmusic"], "a class already"),
    ],
)
def test_a_mistake_gets_one_message(cli, office, arguments, mend):
    done = cli("labels", *arguments)
    assert (done.status, done.out) == (2, "")
    assert done.err.startswith("error: ") and mend in done.err


def test_a_class_named_like_one_of_our_words_gets_a_warning(cli, office, asked):
    assert "no longer passes over" in cli("labels", "add-class", "Skip").err
    assert cli("labels", "add-class", "Shop").err == ""
