"""Answers of language models, kept on disk because each costs a large part of a second."""

import json
import logging
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from deepstate.datasets.download import cache_folder
from deepstate.errors import DeepStateError

logger = logging.getLogger(__name__)

FORMAT = 2


def cached_answers(
    task: str,
    models: Sequence[str],
    texts: Sequence[str],
    answer: Callable[[list[str]], Sequence[str]],
    batch_size: int,
) -> list[str]:
    """`answer` of each text. It is asked only about new texts, in batches of similar length.

    Each batch is stored as it is done, so a run that is cut off loses little.
    """
    prefix = json.dumps([task, *map(_version, models)])
    keys = {text: sha256((prefix + text).encode()).hexdigest() for text in texts}
    with _open() as store:
        answers = {text: found for text in keys if (found := store.get(keys[text])) is not None}
        new = sorted(keys.keys() - answers.keys(), key=lambda text: (len(text), text))
        for number, start in enumerate(range(0, len(new), batch_size)):
            if number % 20 == 0:
                logger.info("Augmenting by %s: %d of %d texts", task, start, len(new))
            batch = new[start : start + batch_size]
            answers.update(zip(batch, answer(batch), strict=True))
            for text in batch:
                store[keys[text]] = answers[text]
    return [answers[text] for text in texts]


def forget() -> None:
    """Empty the cache, which holds rewordings of users' texts. It keeps no row ids to pick by."""
    (cache_folder() / "answers-1.sqlite").unlink(missing_ok=True)
    if _folder().exists():
        shutil.rmtree(_folder())


def _folder() -> Path:
    return cache_folder() / f"answers-{FORMAT}"


def _open() -> Any:
    from diskcache import Cache

    try:
        return Cache(_folder())
    except (OSError, sqlite3.Error) as error:
        raise DeepStateError(
            f"The cache {_folder()} cannot be used ({error}). "
            "Delete it, or name another place in XDG_CACHE_HOME."
        ) from error


def _version(model: str) -> object:
    """A folder may be given new weights under the same name."""
    folder = Path(model)
    if not folder.is_dir():
        return model
    stats = {file.name: file.stat() for file in sorted(folder.iterdir())}
    return [str(folder.resolve()), *((n, s.st_size, s.st_mtime_ns) for n, s in stats.items())]
