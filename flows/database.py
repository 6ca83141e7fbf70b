"""The SQLite file in which our local Prefect server keeps runs and blocks."""

import asyncio
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from deepstate._files import atomic
from deepstate.datasets.download import cache_folder
from deepstate.workspace.stamps import now

_NAME = "prefect.db"


def default_file() -> Path | None:
    """The database in `PREFECT_HOME`, unless Prefect's settings name another."""
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    file, address = settings.home / _NAME, settings.server.database.connection_url
    return file if address and address.get_secret_value().endswith(str(file)) else None


def prepare(file: Path) -> None:
    """Bring the database up to this version of Prefect.

    Its migrations take seconds even when none is due, and longer on a new database. So the file
    is stamped with the version, and a new one is a copy of the first empty one that was made.
    """
    stamp = zlib.crc32(version("prefect").encode()) // 2
    empty = cache_folder() / f"prefect-{version('prefect')}.db"
    is_new = not file.exists()
    if is_new and empty.is_file():
        with atomic(file) as temporary:
            shutil.copyfile(empty, temporary)
    if _value(file, "PRAGMA user_version") == stamp:
        return
    from prefect.server.database import provide_database_interface

    asyncio.run(provide_database_interface().create_db())
    _value(file, f"PRAGMA user_version = {stamp}")
    if is_new:
        with suppress(OSError, sqlite3.Error), atomic(empty) as temporary:
            _value(file, "VACUUM INTO ?", str(temporary))


def is_damaged(home: Path) -> bool:
    """Whether SQLite finds it corrupt, or a crash cut its first migration short."""
    if not (file := home / _NAME).is_file():
        return False
    try:
        if _value(file, "PRAGMA quick_check") != "ok":
            return True
        return not _value(file, "PRAGMA user_version") and not _holds_anything(file)
    except sqlite3.Error as error:
        return error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def set_aside(home: Path) -> None:
    prefix = f"damaged-{now().replace(':', '')}"
    for file in home.glob(f"{_NAME}*"):
        file.replace(file.with_name(f"{prefix}-{file.name}"))


def _holds_anything(file: Path) -> bool:
    return any(
        _value(file, "SELECT 1 FROM sqlite_master WHERE name = ?", table)
        and _value(file, f"SELECT 1 FROM {table}")
        for table in ("flow", "block_document", "variable")
    )


def _value(file: Path, statement: str, *parameters: str) -> object:
    """The first value that the statement gives, if any."""
    with closing(sqlite3.connect(file)) as connection:
        row = connection.execute(statement, parameters).fetchone()
    return row and row[0]
