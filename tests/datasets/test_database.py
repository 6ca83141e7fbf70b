import pandas as pd
import pytest
import sqlalchemy as sa

from deepstate.datasets.database import PASSWORD_VARIABLE, open_query, parse_url, without_password
from deepstate.datasets.options import DataOptions
from deepstate.errors import DeepStateError, InputError
from tests.support.postgres import PASSWORD, postgres


@pytest.fixture(scope="module")
def server():
    with postgres() as running:
        yield running


class Log:
    def __init__(self, address, file):
        self.url, self.file, self.seen = parse_url(address), file, set()
        self.execute("DROP TABLE IF EXISTS log")
        self.execute('CREATE TABLE log ("ID" bigint, body text)')

    def execute(self, sql, *rows):
        with sa.create_engine(self.url, poolclass=sa.NullPool).begin() as connection:
            connection.execute(sa.text(sql), list(rows) or None)

    def add(self, *rows):
        self.execute("INSERT INTO log VALUES (:n, :body)", *({"n": n, "body": b} for n, b in rows))

    def read(self, query='SELECT "ID", body FROM log;', url=None):
        with open_query(url or self.url, query, DataOptions()) as rows:
            announced = rows.new_keys(self.seen)
            keys = rows.write_new(self.file, self.seen)
        assert sorted(keys) == sorted(announced)
        self.seen.update(keys)
        return sorted(pd.read_parquet(self.file)["body"].fillna(""))


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def log(request, tmp_path):
    sqlite = f"sqlite:///{tmp_path}/logs.db"
    address = sqlite if request.param == "sqlite" else request.getfixturevalue("server").url
    return Log(address, tmp_path / "rows.parquet")


def test_only_new_rows_are_read_however_late_they_come(log):
    log.add((5, "a"), (7, "b"))
    assert log.read() == ["a", "b"]
    assert log.read() == []
    log.add((6, "late"), (2**40, "a"), (9, None))
    assert log.read() == ["", "a", "late"]
    log.add((None, "no id"))
    assert log.read() == ["no id"]


def test_without_ids_a_repeat_is_a_new_row(log):
    log.add((1, "a"), (2, "a"), (3, "b"))
    assert log.read("SELECT body FROM log") == ["a", "a", "b"]
    log.add((4, "a"))
    assert log.read("SELECT body FROM log") == ["a"]


def test_an_id_that_gained_lines_is_read_whole_again(log):
    log.add((1, "a"), (2, "b"))
    log.read()
    log.add((1, "c"))
    assert log.read() == ["a", "c"]


def test_a_query_may_hold_colons_percents_and_comments(log):
    query = """SELECT "ID", body FROM log WHERE body LIKE '%at :noon%' -- not at 10:30"""
    for number in range(2):
        log.add((number, "see you at :noon"), (number + 5, "no"))
        assert log.read(query) == ["see you at :noon"]


@pytest.mark.parametrize("query", ["SELECT body FROM lost", "DELETE FROM log RETURNING body"])
def test_a_wrong_query_fails_and_changes_nothing(log, query):
    log.add((1, "a"))
    with pytest.raises(DeepStateError, match=r"could not be read.*pool\.query") as caught:
        log.read(query)
    assert PASSWORD not in str(caught.value)
    assert log.read() == ["a"]


def test_a_missing_sqlite_file_is_not_made(tmp_path):
    url = parse_url(f"sqlite:///{tmp_path}/none.db")
    with pytest.raises(InputError, match="does not exist"), open_query(url, "", DataOptions()):
        pass
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("address", ["://me:p%40ss@host/db", "://me@host/db?password=p%40ss"])
def test_an_address_without_its_password(address):
    assert without_password(parse_url(f"postgresql{address}")) == "postgresql://me@host/db"


@pytest.mark.slow
def test_postgresql_takes_its_password_from_the_environment(server, tmp_path, monkeypatch):
    log = Log(server.url, tmp_path / "rows.parquet")
    log.add((1, "a"))
    bare, query = parse_url(without_password(log.url)), 'SELECT "ID"::text, body FROM log'
    with pytest.raises(DeepStateError, match=PASSWORD_VARIABLE):
        log.read(query, bare)
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    assert log.read(query, bare) == ["a"]
    log.add((2, "b"))
    server.stop()
    with pytest.raises(DeepStateError, match="could not be read"):
        log.read(query, bare)
    server.start()
    assert log.read(query, bare) == ["b"]
