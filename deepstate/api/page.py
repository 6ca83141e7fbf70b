"""The labeling page, and personal links to it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from urllib.parse import urlsplit

from deepstate._files import write_text
from deepstate.datasets.classes import match_label
from deepstate.errors import InputError, some
from deepstate.labeling import people
from deepstate.labeling.page.assignments import Assignments
from deepstate.labeling.page.server import LOOPBACK, serving
from deepstate.workspace.batches import open_batches
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.recovery import keep_settings, version_labels
from deepstate.workspace.labeled.unbatched import unbatched_rows
from deepstate.workspace.layout import LOCAL, PARAMS
from deepstate.workspace.params import read_settings

log = logging.getLogger(__name__)

# Where links lead until the page has been served.
_FIRST_ADDRESS = f"http://{LOOPBACK}:8700/"


def invite(workspace: WorkspaceFolder, name: str, *, reviewer: bool, url: str | None) -> str:
    base = urlsplit(url or _last_address(workspace))
    if base.scheme not in ("http", "https") or not base.hostname or base.query or base.fragment:
        raise InputError(f'"{url}" is not an address such as https://labels.example.org.')
    token = people.invite(workspace.ledger, name, reviewer=reviewer)
    return f"{base.geturl().rstrip('/')}/?token={token}"


def _address_file(workspace: WorkspaceFolder) -> Path:
    return workspace.root / LOCAL / "page-address"


def _last_address(workspace: WorkspaceFolder) -> str:
    path = _address_file(workspace)
    return path.read_text("utf-8") if path.is_file() else _FIRST_ADDRESS


@contextmanager
def serving_page(workspace: WorkspaceFolder, port: int, host: str) -> Iterator[str]:
    """Gives the address. At the end, DVC versions the answers."""
    known = workspace.resolution()
    if not (known.batches or known.listed):
        raise InputError("No rows have been handed out yet. `deepstate run` hands out a batch.")
    # Now, and not at the first answer, if the ledger takes none.
    with workspace.ledger.locked():
        keep_settings(workspace)
    names = known.accepted(workspace.classes())
    if unknown := [
        c for c in workspace.settings.labeling.descriptions if not match_label(c, names)
    ]:
        log.warning("labeling.descriptions names what is no class: %s.", some(unknown))
    path = workspace.root / PARAMS
    options = lru_cache(1)(lambda _content: read_settings(path).labeling)
    assignments = Assignments(
        workspace.ledger,
        lambda: options(path.read_bytes()),
        workspace.first_classes(),
        partial(open_batches, workspace),
        partial(unbatched_rows, workspace),
    )
    if known.invitations and not port:
        port = urlsplit(_last_address(workspace)).port or 0
    with serving(assignments, port, host) as server:
        write_text(_address_file(workspace), server.base)
        if server.token is None:
            log.warning(
                "Off loopback, only the links of `deepstate labels invite NAME` work. The page "
                "speaks plain HTTP: let people reach it through a TLS proxy alone."
            )
        yield server.address
    version_labels(workspace)
