"""What every call runs under, so that it fails in one way and leaves the caller as it was."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deepstate.errors import DeepStateError, some
from deepstate.workspace.folder import WorkspaceFolder


def explain_os_error(error: OSError) -> str:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    mend = " Free some space and run the command again; nothing is lost." if full else ""
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}.{mend}"


@contextmanager
def guarded(root: Path | None = None) -> Iterator[None]:
    """Raise whatever the user can mend as `DeepStateError`, and keep the caller's logging."""
    try:
        with _keeping_logging():
            yield
    except (DeepStateError, BrokenPipeError):
        raise
    except OSError as error:
        raise DeepStateError(explain_os_error(error)) from error
    except (ValueError, LookupError, EOFError) as error:
        # Each library fails in its own way on a damaged file, and seldom names it.
        from deepstate.workspace.audit.verify import verify

        if root is None or not (damage := verify(WorkspaceFolder(root)).damage):
            raise
        raise DeepStateError(
            f"The workspace is damaged: {some(damage, 3, '; ')}. "
            "`deepstate verify` says how to mend it."
        ) from error


@contextmanager
def _keeping_logging() -> Iterator[None]:
    """As Prefect loads, it takes over the root logger and closes every handler that is listed."""
    top, listed = logging.getLogger(), vars(logging)["_handlerList"]
    handlers, level, hidden = top.handlers[:], top.level, listed[:]
    listed.clear()
    try:
        yield
    finally:
        listed[:0] = hidden
        top.handlers[:] = handlers
        top.setLevel(level)
