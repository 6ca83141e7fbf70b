"""A query's rows as a Parquet file, less those that were read before.

Rows are known by their id, so one that arrives late or out of order is not missed. Each read asks
for all the ids, and then for the rows of the new ones. Without an id column it asks for all rows.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from deepstate.datasets.masking import mask_texts
from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers import names
from deepstate.errors import DeepStateError, InputError, some

PASSWORD_VARIABLE = "DEEPSTATE_DATABASE_PASSWORD"
_PASSWORD_KEYS = ("password", "passwd", "pwd")
_BATCH_ROWS = 10_000
_CONNECT_SECONDS = 15

Row = Sequence[object]
# Gives the form in which a key is stored.
Disguise = Callable[[int], int]


def parse_url(address: str) -> sa.URL:
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # An "@" in the password would leave the rest of it in the host's name.
    if url is None or "@" in (url.host or ""):
        raise InputError(
            "The pool's address is no database URL, such as sqlite:///logs.db or "
            "postgresql://user@host/name. In a password, write @ as %40."
        )
    if "odbc_connect" in url.query:
        raise InputError("odbc_connect may hold a password. Name the user and host in the URL.")
    return url


def without_password(url: sa.URL) -> str:
    bare = url._replace(password=None)
    keys = [key for key in url.query if key.lower() in _PASSWORD_KEYS]
    return bare.difference_update_query(keys).render_as_string()


class Query:
    """The rows of one SELECT. A `key` is a number that stands for a row, or for an id's rows."""

    def __init__(
        self, connection: sa.Connection, query: str, options: DataOptions, disguise: Disguise
    ) -> None:
        self._connection, self._options, self._disguise = connection, options, disguise
        # As a subquery it can only read. To SQLAlchemy, a bare colon would mark a parameter.
        self._from = "FROM (\n{}\n) pool".format(query.strip().rstrip(";").replace(":", r"\:"))
        self._columns = [*connection.execute(sa.text(f"SELECT * {self._from} WHERE 1 = 0")).keys()]
        if len({*self._columns}) < len(self._columns):
            raise InputError(f"pool.query names a column twice: {some(self._columns)}.")
        self._id = self._id_column()
        self._quoted_id = connection.dialect.identifier_preparer.quote_identifier(self._id or "")

    def new_keys(self, seen: set[int]) -> list[int]:
        if self._id is None:
            return [key for key, _ in self._keyed_rows() if key not in seen]
        return [*self._new_ids(seen)]

    def write_new(self, path: Path, seen: set[int], most_rows: int | None = None) -> list[int]:
        """Returns the keys of the new rows, which with `most_rows` may not all be written."""
        keys: list[int] = []
        rows = islice(self._new_rows(seen, keys), most_rows)
        schema = pa.schema([(name, pa.large_string()) for name in self._columns])
        with pq.ParquetWriter(path, schema) as file:
            while batch := list(islice(rows, _BATCH_ROWS)):
                columns = [[*map(_cell, column)] for column in zip(*batch, strict=True)]
                file.write_table(pa.table(columns, schema=schema))
        return keys

    def _new_rows(self, seen: set[int], keys: list[int]) -> Iterator[Row]:
        if self._id is None:
            for key, row in self._keyed_rows():
                if key not in seen:
                    keys.append(key)
                    yield row
            return
        new = self._new_ids(seen)
        keys += new
        ids = [*new.values()]
        if not seen or None in ids:
            wanted, place = {*ids}, self._columns.index(self._id)
            yield from (row for row in self._rows(f"SELECT * {self._from}") if row[place] in wanted)
            return
        some_rows = sa.text(f"SELECT * {self._from} WHERE {self._quoted_id} IN :ids")
        some_rows = some_rows.bindparams(sa.bindparam("ids", expanding=True))
        for start in range(0, len(ids), _BATCH_ROWS):
            yield from self._connection.execute(
                some_rows, {"ids": ids[start : start + _BATCH_ROWS]}
            )

    def _new_ids(self, seen: set[int]) -> dict[int, object]:
        """By key. An id's count of rows is part of it, so a recording that grew is read again."""
        column = self._quoted_id
        counts = self._rows(f"SELECT {column}, COUNT(*) {self._from} GROUP BY {column}")
        keyed = ((_key(f"{self._from} {row_id} {count}"), row_id) for row_id, count in counts)
        stored = ((self._disguise(key), row_id) for key, row_id in keyed)
        return {key: row_id for key, row_id in stored if key not in seen}

    def _keyed_rows(self) -> Iterator[tuple[int, Row]]:
        """Equal rows are told apart by their count. Keys are stored, so they hash masked cells."""
        copies = Counter[int]()
        for row in self._rows(f"SELECT * {self._from}"):
            content = _key(str(mask_texts((_cell(c) or "" for c in row), self._options.mask)))
            copies[content] += 1
            yield self._disguise(_key(f"{content} {copies[content]}")), row

    def _rows(self, sql: str) -> Iterable[Row]:
        return self._connection.execute(sa.text(sql), execution_options={"yield_per": _BATCH_ROWS})

    def _id_column(self) -> str | None:
        options, by_key = self._options, {names.name_key(name): name for name in self._columns}
        usual = (*(names.RECORDING if options.window else ()), *names.SERIES_ID, *names.ID)
        wanted = usual if options.id_column is None else [options.id_column]
        found = next((by_key[key] for key in map(names.name_key, wanted) if key in by_key), None)
        if found is None and (options.id_column or options.window):
            raise InputError(
                f'pool.query has no column "{options.id_column or "recording"}". Select it, or '
                f"name another in data.id_column. Its columns: {some(self._columns)}."
            )
        return found


@contextmanager
def open_query(
    url: sa.URL, query: str, options: DataOptions, disguise: Disguise = int
) -> Iterator[Query]:
    """Nothing is committed. Whatever goes wrong in the database raises an error that names it."""
    shown = without_password(url)
    if url.get_backend_name() == "sqlite":
        # SQLite would make an empty one.
        if not Path(url.database or "").is_file():
            raise InputError(f"The database {url.database} does not exist. Check pool.path.")
    elif url.password is None and (password := os.environ.get(PASSWORD_VARIABLE)):
        url = url.set(password=password)
    if url.get_backend_name() == "postgresql" and url.get_driver_name().startswith("psycopg"):
        url = url.update_query_dict({"connect_timeout": str(_CONNECT_SECONDS), **url.query})
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool)
    except (ImportError, sa.exc.ArgumentError) as error:
        raise InputError(
            f"There is no driver for {shown} ({error}). Install one; for PostgreSQL, "
            '`pip install "deepstate-rnn[postgres]"`.'
        ) from None
    try:
        with engine.connect() as connection:
            reading = connection.execution_options(postgresql_readonly=True)
            yield Query(reading, query, options, disguise)
    except sa.exc.SQLAlchemyError as error:
        cause = " ".join(str(getattr(error, "orig", None) or error).split())
        hint = f" Set the password in {PASSWORD_VARIABLE}." if "password" in cause else ""
        raise DeepStateError(
            f"The database {shown} could not be read: {cause}.{hint} Nothing was taken in, and "
            "the next run reads the same rows. Check the server, pool.path and pool.query."
        ) from None


def _key(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest())


def _cell(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode(errors="replace")
    return json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)
