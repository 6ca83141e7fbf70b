"""Each model's copy for serving: an ONNX export with the model's cut, kept in `.deepstate`.

A copy follows from the workspace's files, and is made again when it is missing or out of date. A
server runs this module as a program, which prints the folder of model N's copy:

    python -m deepstate.serving.copies WORKSPACE N
"""

import errno
import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from deepstate.errors import DeepStateError
from deepstate.serving.about import ABOUT, About
from deepstate.serving.cut import Promise
from deepstate.stages.shards import fingerprint
from deepstate.workspace import history, layout
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import Cutoff
from deepstate.workspace.stamps import json_hash

log = logging.getLogger(__name__)

_KEPT_COPIES = 6
# Our own files that a copy takes along.
_CODE = [
    f"deepstate.models.{name}" for name in ("preprocessing", "confidence", "serve", "onnx.serving")
]


def copy_of(
    workspace: WorkspaceFolder, number: int, home: Path | None = None, *, retry: bool = False
) -> Path:
    """The folder of the model's copy, which has no graph if the model does not convert.

    `retry` tries such a model again, since the cause may have been mended. The caller has
    entered the workspace, so that the user's own code can be imported.
    """
    graph, inputs = _keys(workspace, history.check_model(workspace, number))
    home = home or workspace.local / "served"
    folder = home / f"model-{number}-{graph[:16]}"
    if retry and not (folder / "model.onnx").is_file():
        shutil.rmtree(folder, ignore_errors=True)
    if not _is_current(folder, inputs):
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            if not _is_current(folder, inputs):
                from deepstate.serving.preparing import prepare

                prepare(workspace, number, folder, inputs)
                _forget_older(folder, number)
    return folder


@contextmanager
def borrowed(workspace: WorkspaceFolder, number: int) -> Iterator[Path]:
    """As `copy_of`. Whoever may only read the workspace gets a copy of their own for a while."""
    try:
        folder = copy_of(workspace, number)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise
        with TemporaryDirectory() as scratch:
            yield copy_of(workspace, number, Path(scratch))
    else:
        yield folder


def graph_of(workspace: WorkspaceFolder, number: int) -> Path:
    """The copy of a model that must convert."""
    folder = copy_of(workspace, number, retry=True)
    if failure := About.read(folder / ABOUT).failure:
        raise DeepStateError(failure)
    return folder


def promise_of(workspace: WorkspaceFolder) -> Promise | None:
    """That of the current model, if there is one and `serving.precision` is set."""
    if workspace.settings.serving.precision is None or not workspace.base.training.is_file():
        return None
    try:
        with workspace.entered(), borrowed(workspace, history.current_model(workspace)) as folder:
            return About.read(folder / ABOUT).promise
    except DeepStateError as error:
        log.warning("The model's cut cannot be chosen. %s", error)
        return None


def keep_ready(workspace: WorkspaceFolder) -> None:
    """After a run, which has the model's framework loaded: spare `predict` and servers the wait.

    The newest model is made ready too, since someone may promote it by hand.
    """
    if not workspace.base.training.is_file():
        return
    numbers = [history.current_model(workspace), history.trained_models(workspace)[-1]]
    try:
        for number in dict.fromkeys(numbers):
            copy_of(workspace, number)
    except (DeepStateError, OSError) as error:
        log.warning("The model is not ready to serve yet: %s", error)


def _keys(workspace: WorkspaceFolder, number: int) -> tuple[str, str]:
    """Hashes of what the graph follows from, and of what the cut follows from besides."""
    settings, known = workspace.settings, workspace.resolution()
    where, model = layout.pipeline(workspace.root, number), settings.model
    since = Cutoff.read(where.cutoff).entries if isinstance(where, layout.RoundFolder) else 0
    code = [model.function, model.preprocess, model.custom_objects, *_CODE]
    graph = json_hash([fingerprint([where.model], code), known.renames(since), settings.data.mask])
    if settings.serving.precision is None:
        return graph, ""
    rounds, closed = len(workspace.rounds()), len(workspace.closed_rounds())
    # Answers that are still coming in are no random sample yet.
    ended = {name for name, ask in known.batches.items() if ask.round <= closed}
    labels = {row: label for row, label in known.labels.items() if known.batch_of[row] in ended}
    changes = [known.corrections, len(known.additions), len(known.erased)]
    return graph, json_hash([settings.serving.precision, min(rounds, 1), closed, labels, changes])


def _is_current(folder: Path, inputs: str) -> bool:
    about = About.find(folder / ABOUT)
    return about is not None and about.inputs == inputs


def _forget_older(folder: Path, number: int) -> None:
    others = sorted(set(folder.parent.glob("model-*")) - {folder}, key=lambda x: -x.stat().st_mtime)
    for other in {*others[_KEPT_COPIES - 1 :], *folder.parent.glob(f"model-{number}-*")} - {folder}:
        shutil.rmtree(other)


def _main(root: str, number: str) -> None:
    workspace = WorkspaceFolder(Path(root))
    try:
        with workspace.entered():
            print(graph_of(workspace, int(number)))
    except (DeepStateError, OSError) as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    _main(*sys.argv[1:])
