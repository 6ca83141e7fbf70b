"""Give a workspace its teacher: when it is made, or when `deepstate teacher` asks."""

import logging
from contextlib import suppress
from pathlib import Path

from deepstate.curation.options import AUTO, TeacherOptions
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows
from deepstate.datasets.store import StoredRows
from deepstate.errors import InputError
from deepstate.stages.start import first_pool_rows
from deepstate.workspace import encoders
from deepstate.workspace.layout import Base
from deepstate.workspace.settings import Settings

log = logging.getLogger(__name__)


def settle_encoder(root: Path, settings: Settings) -> TeacherOptions:
    """Fetch the encoder that the settings name, or that `auto` finds fit, and pin its revision."""
    options = settings.teacher
    if not options.enabled:
        return options
    name, revision = options.encoder, None
    texts = [] if options.features else _texts(root, settings)
    if not texts:
        name = None
    elif name is None:
        log.info("The teacher learns from character n-grams, since teacher.encoder is empty.")
    elif name == AUTO:
        try:
            name = encoders.default_encoder(texts)
            revision = encoders.fetch_encoder(root, name, options.revision)
        except encoders.NoEncoderError as error:
            name = None
            log.warning(
                "%s\nThe teacher learns from character n-grams instead, which is usually some "
                "points worse. `deepstate teacher` tries again.",
                error,
            )
    else:
        revision = encoders.fetch_encoder(root, name, options.revision)
    return options.model_copy(update={"encoder": name, "revision": revision})


def encoder_at_hand(options: TeacherOptions, rows: Rows, scratch: Path) -> Path | None:
    """For rounds in memory, which download nothing: an encoder that this machine already has."""
    name = options.encoder
    if not (options.enabled and name) or options.features or rows.kind != "text":
        return None
    if (stored := encoders.encoder_folder(Path.cwd(), options)) and stored.is_dir():
        return stored
    if name == AUTO:
        name = encoders.default_encoder(rows.table["text"].tolist())
    source = str(Path(name).resolve()) if Path(name).is_dir() else name
    try:
        revision = encoders.fetch_encoder(scratch, source, options.revision, download=False)
    except encoders.NoEncoderError:
        if options.encoder != AUTO:
            raise
        log.warning(
            "The teacher learns from character n-grams, since this machine has no sentence encoder "
            "for these texts and this command downloads none. `deepstate init` fetches one."
        )
        return None
    log.info("The teacher uses the sentence encoder %s.", name)
    return encoders.encoder_folder(scratch, TeacherOptions(encoder=name, revision=revision))


def _texts(root: Path, settings: Settings) -> list[str]:
    """The first labeled texts, and the first of the pool, whose language may be another."""
    # The check of the files has already said how they are read, and what is wrong with them.
    readers = logging.getLogger("deepstate.datasets")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        base, labeled = Base(root), settings.labeled.path
        stored = base.splits / "train" if labeled else base.reference
        if stored.is_dir():
            rows = StoredRows(stored).load()
        elif labeled:
            path = root / Path(labeled).expanduser()
            rows = next(read_rows(path, settings.data, labeled=True)).rows
        else:
            rows = first_pool_rows(root, settings)
        texts = list(rows.table["text"]) if rows.kind == "text" else []
        if texts and labeled:
            with suppress(InputError):  # The pool may be empty as yet.
                texts += list(first_pool_rows(root, settings).table.get("text", ()))
        return texts
    finally:
        readers.setLevel(level)
