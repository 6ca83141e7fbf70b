"""What reading a source carries over from earlier rounds: dialects, masks and a database's keys.

`init` stores the first dialects with the base. Each round stores its own state beside its rows.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from deepstate._files import atomic, read_json, write_json
from deepstate.datasets.content import mask_rows
from deepstate.datasets.dialects import Dialect, Dialects
from deepstate.datasets.masking import Mask
from deepstate.datasets.options import DataOptions
from deepstate.datasets.rows import Rows
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.resolve import resolve
from deepstate.workspace import secrets
from deepstate.workspace.fingerprints import disguise
from deepstate.workspace.layout import LEDGER, Base, RoundFolder
from deepstate.workspace.params import read_settings
from deepstate.workspace.settings import Settings

if TYPE_CHECKING:
    from deepstate.datasets.database import Query

# What rows record as their source, and the name of a database among a round's sources.
DATABASE = "database"
_DIALECTS, _MASKS, KEYS = "dialects.json", "masks.json", "database-keys.npy"


def stored_dialects(root: Path, settings: Settings, last: RoundFolder | None = None) -> Dialects:
    """Those that the round `last` passed on, or else those of `init`, or else none."""
    rounds = [last.pool / _DIALECTS] if last else []
    return Dialects.under(settings.data, *rounds, Base(root).folder / _DIALECTS)


def of_labeled(dialects: Dialects, path: str) -> dict[str, Dialect]:
    return dialects.of(f"labeled {path}")


def of_pool(dialects: Dialects, settings: Settings) -> dict[str, Dialect]:
    """Another file, folder or query is another source."""
    return dialects.of(f"pool {settings.pool.query or Path(settings.pool.path).name}")


def store_first_dialects(root: Path, dialects: Dialects) -> None:
    dialects.write(Base(root).folder / _DIALECTS)


def former_masks(root: Path, last: RoundFolder | None = None) -> list[Mask]:
    """Each `data.mask` that stored rows may have come in under. The earliest came under none."""
    masks: list[Mask] = [[]]
    if (base := Base(root).params).is_file():
        masks.append(read_settings(base).data.mask)
    if last and (last.pool / _MASKS).is_file():
        masks += read_json(last.pool / _MASKS)
    return _distinct(masks)


def pass_on(
    round_: RoundFolder, dialects: Dialects, masks: Sequence[Mask], keys: Sequence[int]
) -> None:
    dialects.write(round_.pool / _DIALECTS)
    write_json(round_.pool / _MASKS, _distinct(masks))
    if keys:
        write_keys(round_.pool / KEYS, keys)


def write_keys(path: Path, keys: Sequence[int]) -> None:
    with atomic(path) as temporary, temporary.open("wb") as stream:
        np.save(stream, np.sort(np.array(keys, np.uint64)), allow_pickle=False)


def unmasked(options: DataOptions) -> DataOptions:
    """To read rows for `mask_new_rows`."""
    return options.model_copy(update={"mask": []})


def for_collected(options: DataOptions) -> DataOptions:
    """To read the files of `serve --collect`, whose layout is ours."""
    limits = options.model_dump(include={"max_text_length", "max_steps"})
    return DataOptions(text_column="text", values_key="x", channels_first=False, mask=[], **limits)


def mask_new_rows(
    raw: Rows, mask: Mask, former: Sequence[Mask], known: Callable[[pd.DataFrame], ArrayLike]
) -> Rows:
    """Mask the rows. One that is `known` as a `former` mask leaves it takes that form instead.

    So a row that was stored, labeled or erased under another mask is still the same row.
    """
    rows = mask_rows(raw, mask)
    for other in (other for other in former if other != mask):
        earlier = mask_rows(raw, other).table
        if len(differing := earlier[earlier["digest"] != rows.table["digest"]]):
            kept, table = differing[np.asarray(known(differing))], rows.table.copy()
            table.loc[kept.index] = kept
            rows = replace(rows, table=table)
    return rows


def open_database(root: Path, settings: Settings) -> AbstractContextManager["Query"]:
    from deepstate.datasets.database import open_query, parse_url

    url = parse_url(secrets.reveal(settings.pool.path))
    if url.get_backend_name() == "sqlite":
        url = url.set(database=str(root / Path(url.database or "").expanduser()))
    known = resolve(Ledger(root / LEDGER).entries())
    return open_query(url, settings.pool.query or "", settings.data, disguise(known))


def keys_read(rounds: Iterable[RoundFolder]) -> set[int]:
    """Those of the database's rows that these rounds have read."""
    files = (round_.pool / KEYS for round_ in rounds)
    return {key for file in files if file.is_file() for key in np.load(file).tolist()}


@contextmanager
def pool_on_disk(
    root: Path, settings: Settings, after: Iterable[RoundFolder] = (), most_rows: int | None = None
) -> Iterator[tuple[Path, list[int]]]:
    """The pool's file or folder. A database's new rows come as a file, with their keys.

    That file has the rows unmasked, so it lies outside the workspace, and only for now.
    """
    if settings.pool.query is None:
        yield root / Path(settings.pool.path).expanduser(), []
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, DATABASE)
        with open_database(root, settings) as query:
            keys = query.write_new(path, keys_read(after), most_rows)
        yield path, keys


def _distinct(masks: Sequence[Mask]) -> list[Mask]:
    return [mask for place, mask in enumerate(masks) if mask not in masks[:place]]
