"""What a round takes in: by the stored dialects, masked, and from databases."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

from deepstate import Workspace
from deepstate.datasets.database import PASSWORD_VARIABLE
from deepstate.datasets.store import StoredRows
from deepstate.errors import DeepStateError, InputError
from deepstate.stages.steps import perform
from deepstate.workspace import intake, notices, plan
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.versioning.dvc import versions
from tests.support.postgres import PASSWORD, postgres
from tests.support.workspaces import Driver, text_data, texts, write_csv

CARD = "4111 1111 1111 1111"


def take_in(user, *, unattended=False):
    """Run up to the end of the next round's `ingest`. Gives its rows, and those left out."""
    user("status")
    workspace = WorkspaceFolder(user.root)
    with workspace.locked(), workspace.entered(), versions(workspace) as dvc:
        for step in plan.steps(workspace, dvc, proceed=False, unattended=unattended):
            perform(step, workspace, dvc)
            if isinstance(step.where, RoundFolder) and step.stage.name == "ingest":
                break
    pool = step.where.pool
    rows = dict(StoredRows(pool).table(["id", "text"]).to_numpy())
    return rows, pd.read_parquet(pool / "left-out.parquet")


def files_with(root, secret):
    return [p for p in root.rglob("*") if p.is_file() and secret.encode() in p.read_bytes()]


@pytest.fixture
def user(released):
    return released("text-rolled-back")


def add_file(user, *rows):
    write_csv(user.root / "input/pool/later.csv", ["id", "text"], rows)


@pytest.mark.slow
def test_new_rows_are_masked_and_held_out_ones_stay_out_in_any_case(user):
    held_out = StoredRows(user.root / "data/base/splits/test").table(["text"])["text"][0]
    add_file(user, ("n1", f"charge {CARD} again"), ("n2", held_out.upper()), ("n3", ""))
    with pytest.raises(InputError, match="line 4: the text is empty"):
        take_in(user)
    rows, left_out = take_in(user, unattended=True)
    assert rows == {"n1": "charge [CARD] again"}
    assert left_out["reason"].tolist() == ["the text is empty", "a copy of a held-out row"]
    stored = user.read("rounds/0003/pool/dialects.json")["sources"]["pool pool"][".csv"]
    assert stored["columns"] == {"id": ["id"], "text": ["text"]}


@pytest.mark.slow
def test_rows_stored_or_erased_before_masking_are_still_the_same_rows(cli, tmp_path):
    labeled, pool, truth = text_data(tmp_path, pool=40)
    personal = [("q1", f"play a song on {CARD}"), ("q2", "rain for anna@example.org")]
    write_csv(pool / "second.csv", ["id", "text"], personal)
    truth |= {"q1": "music", "q2": "weather"}
    user = Driver.init(cli, tmp_path / "w", (labeled, pool, truth), "data.mask=[]", budget=8)
    user.round()
    user("data", "erase", "q2", "--reason", "asked", "--yes")
    user.set("data.mask", ["email", "card"])

    write_csv(pool / "third.csv", ["id", "body"], [("q3", "book a trip")])
    assert 'no column "text"' in user("run", status=2).err
    again = [personal[0], ("q4", personal[1][1].upper()), ("q5", "snow for ben@example.org")]
    write_csv(pool / "third.csv", ["id", "text"], again)
    rows, left_out = take_in(user)
    assert rows == {"q5": "snow for [EMAIL]"}
    assert left_out["reason"].tolist() == ["erased on request"]

    added = write_csv(tmp_path / "add.csv", ["text", "label"], [(personal[1][1], "weather")])
    user("data", "add", added, "--reason", "found again")
    user("data", "export", tmp_path / "all.csv")
    assert not pd.read_csv(tmp_path / "all.csv")["text"].str.contains("EMAIL|anna").any()


@pytest.mark.slow
def test_a_sqlite_pool_over_two_rounds(cli, tmp_path, monkeypatch):
    def insert(rows):
        with closing(sqlite3.connect(tmp_path / "logs.db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS log (id text, body text)")
            database.executemany("INSERT INTO log VALUES (?, ?)", rows)

    labeled, _, truth = text_data(tmp_path, pool=40)
    insert([*(row[:2] for row in texts(40, 1, "p")), ("empty", ""), ("card", f"play {CARD}")])
    monkeypatch.chdir(tmp_path)
    data = labeled, "sqlite:///logs.db", truth | {"card": "music"}
    query = "pool.query=SELECT id, body AS text FROM log"
    user = Driver.init(cli, tmp_path / "w", data, query, budget=8)
    assert "1 rows were set aside" in user("run").err
    user.answer()
    user("run")
    assert "[CARD]" in "".join(
        StoredRows(user.root / "data/rounds/0001/pool").table(["text"])["text"]
    )

    insert([("a-late", "book a train")])
    (tmp_path / "logs.db").rename(tmp_path / "away.db")
    assert "does not exist" in user("run", status=2).err
    user("verify", "--replay", "1")
    (tmp_path / "away.db").rename(tmp_path / "logs.db")
    rows, left_out = take_in(user)
    assert (rows, len(left_out)) == ({"a-late": "book a train"}, 0)


@pytest.mark.slow
def test_a_round_with_collected_rows_replays_whatever_the_pools_layout(user):
    write_csv(user.root / "logs/first.csv", ["body"], [["book a trip"]])
    user.set("pool.path", "logs"), user.set("data.text_column", "body")
    write_csv(user.root / "logs/collected/1.csv", ["id", "text"], [("s1", "a new song")])
    user("run")
    user.answer({user.ids()[0]: "music"})
    user("run", "--proceed")
    assert "logs/collected/1.csv" in user.read("rounds/0003/sources.json")["files"]
    found = Workspace(user.root).verify(replay=3)
    assert found and "ingest" in found.replayed


@pytest.mark.slow
def test_an_erasure_leaves_no_hash_of_a_databases_row_and_no_notice_that_quotes_it(user):
    with closing(sqlite3.connect(user.root / "logs.db")) as database, database:
        database.execute("CREATE TABLE log (text text)")
        database.execute("INSERT INTO log VALUES ('ask Zorvanek'), ('book a train')")
    user.set("pool", {"path": "sqlite:///logs.db", "query": "SELECT text FROM log"})
    user("run")
    plain = np.load(user.root / "data/rounds/0003/pool/database-keys.npy")
    user.set("notify.webhook", "$UNSET")
    notices.post(WorkspaceFolder(user.root), "drift", 'such as "ask Zorvanek"')

    user("data", "erase", "--matching", "zorvanek", "--yes")
    files = [path.read_bytes() for path in user.root.rglob("*") if path.is_file()]
    assert not any(key.tobytes() in content for key in plain for content in files)
    assert files_with(user.root, "Zorvanek") == [user.root / "logs.db"]
    workspace = WorkspaceFolder(user.root)
    with intake.open_database(user.root, workspace.settings) as query:
        assert query.new_keys(intake.keys_read(workspace.rounds())) == []
    user("verify")


@pytest.mark.slow
def test_a_postgresql_password_reaches_no_file(cli, tmp_path, monkeypatch, released):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    labeled, _, truth = text_data(tmp_path)
    query = "SELECT id, body AS text FROM log"
    with postgres() as server:
        with sa.create_engine(server.url, poolclass=sa.NullPool).begin() as connection:
            connection.execute(sa.text("CREATE TABLE log (id serial, body text)"))
            connection.execute(sa.text("INSERT INTO log (body) VALUES ('play it'), (NULL)"))
        Driver.init(cli, tmp_path / "w", (labeled, server.url, truth), f"pool.query={query}")
        address = WorkspaceFolder(tmp_path / "w").settings.pool.path
        assert address == server.url.replace(f":{PASSWORD}", "")

        user = released("text-rolled-back")
        user.set("pool.path", address)
        user.set("pool.query", query)
        with pytest.raises(DeepStateError, match=PASSWORD_VARIABLE):
            take_in(user)
        monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
        rows, left_out = take_in(user)
    assert (rows, left_out["reason"].tolist()) == ({"1": "play it"}, ["the text is empty"])
    assert not files_with(tmp_path, PASSWORD)
