"""The Prefect server that we start."""

import sqlite3
from contextlib import closing

import httpx
import pytest

from deepstate.errors import DeepStateError
from deepstate.flows import database
from deepstate.flows.server import LocalServer


def make(home, *statements):
    with closing(sqlite3.connect(home / "prefect.db")) as connection:
        connection.executescript(";".join(statements))


def test_it_wants_a_password_and_lets_no_other_site_in(prefect_server):
    assert httpx.post(f"{prefect_server}/flows/filter", json={}).status_code == 401
    asking = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
    answer = httpx.options(f"{prefect_server}/flows/filter", headers=asking)
    assert "access-control-allow-origin" not in answer.headers


def test_only_a_corrupt_or_half_made_database_counts_as_damaged(tmp_path):
    make(tmp_path, "CREATE TABLE block_document (name)")
    assert database.is_damaged(tmp_path)
    make(tmp_path, "INSERT INTO block_document VALUES ('team')")
    assert not database.is_damaged(tmp_path)
    (tmp_path / "prefect.db").write_bytes(b"torn" * 2000)
    assert database.is_damaged(tmp_path)


@pytest.mark.slow
def test_a_failed_start_leaves_a_healthy_database_and_replaces_a_torn_one(tmp_path):
    # As from a later Prefect, whose database this one cannot open.
    make(
        tmp_path,
        "CREATE TABLE alembic_version (version_num)",
        "INSERT INTO alembic_version VALUES ('later')",
        "CREATE TABLE block_document (name)",
        "INSERT INTO block_document VALUES ('team')",
    )
    with LocalServer(tmp_path) as server, pytest.raises(DeepStateError, match="later"):
        server.wait()
    assert not list(tmp_path.glob("damaged*"))
    for file in tmp_path.glob("prefect.db*"):
        file.write_bytes(b"torn" * 2000)
    with LocalServer(tmp_path) as server:
        server.wait()
    assert [file.read_bytes()[:4] for file in tmp_path.glob("damaged*.db")] == [b"torn"]
