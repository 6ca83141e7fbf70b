"""Progress and warnings, on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    log, handler = logging.getLogger("deepstate"), _Lines()
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def progress_unless_logged() -> AbstractContextManager[None]:
    """For calls that take minutes. A caller who has set up logging gets the lines there."""
    return nullcontext() if logging.getLogger("deepstate").hasHandlers() else showing_progress()
