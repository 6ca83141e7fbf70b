"""What every part of `Workspace` stands on."""

import errno
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

from deepstate.errors import DeepStateError, some
from deepstate.workspace.folder import WorkspaceFolder


class WorkspaceBase:
    """`path` is the workspace's folder. Each public method of a subclass runs under `guarded`."""

    def __init__(self, path: str | Path = ".") -> None:
        with guarded():
            self.path = WorkspaceFolder.find(Path(path).expanduser()).root

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, _guard(member))

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    def _folder(self) -> WorkspaceFolder:
        """A fresh view for each call, since people edit the settings between calls."""
        return WorkspaceFolder.find(self.path)


def _guard(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: WorkspaceBase, /, *arguments: Any, **options: Any) -> Any:
        with guarded(self.path):
            return method(self, *arguments, **options)

    return call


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
