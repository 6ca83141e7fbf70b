"""Give a workspace its teacher: when it is made, or when `deepstate teacher` asks."""

import logging
import shutil
from pathlib import Path

from deepstate.curation.features.sentences import sentence_features
from deepstate.curation.options import TeacherOptions
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows
from deepstate.workspace import encoders
from deepstate.workspace.settings import AUTO, Settings

log = logging.getLogger(__name__)


def settle_encoder(root: Path, settings: Settings) -> TeacherOptions:
    """Fetch the encoder that the settings name, or that `auto` finds fit, and pin its revision."""
    options = settings.teacher
    if not options.enabled:
        return options
    rows, name, revision = _first_rows(root, settings), options.encoder, None
    if rows is None or rows.kind != "text" or options.features:
        name = None
    elif name is None:
        log.info("The teacher learns from character n-grams, since teacher.encoder is empty.")
    elif name == AUTO and not encoders.is_english(rows.table["text"].tolist()):
        name = None
        log.warning(
            "The texts do not look English, so the teacher learns from character n-grams. "
            "`deepstate teacher --encoder NAME` gives it a sentence encoder for your language."
        )
    elif name == AUTO:
        try:
            name, revision = encoders.ENGLISH, _fetch(root, encoders.ENGLISH, options, rows)
        except encoders.NoEncoderError as error:
            name = None
            log.warning(
                "%s\nThe teacher learns from character n-grams instead, which is usually some "
                "points worse. `deepstate teacher` tries again.",
                error,
            )
    else:
        revision = _fetch(root, name, options, rows)
    return options.model_copy(update={"encoder": name, "revision": revision})


def encoder_at_hand(options: TeacherOptions, rows: Rows, scratch: Path) -> Path | None:
    """For rounds in memory, which download nothing: an encoder that this machine already has."""
    name = options.encoder
    if not (options.enabled and name) or options.features or rows.kind != "text":
        return None
    if (stored := encoders.encoder_folder(Path.cwd(), options)) and stored.is_dir():
        return stored
    if name != AUTO or encoders.is_english(rows.table["text"][:2000].tolist()):
        name = encoders.ENGLISH if name == AUTO else name
        source = str(Path(name).resolve()) if Path(name).is_dir() else name
        try:
            revision = encoders.fetch_encoder(scratch, source, options.revision, download=False)
            log.info("The teacher uses the sentence encoder %s.", name)
            return encoders.encoder_folder(scratch, TeacherOptions(encoder=name, revision=revision))
        except encoders.NoEncoderError:
            if options.encoder != AUTO:
                raise
    log.warning(
        "The teacher learns from character n-grams, since this machine has no sentence encoder for "
        "these texts and this command downloads none. For English, `deepstate init` fetches one."
    )
    return None


def _fetch(root: Path, name: str, options: TeacherOptions, rows: Rows) -> str:
    revision = encoders.fetch_encoder(root, name, options.revision)
    folder = encoders.encoder_folder(root, TeacherOptions(encoder=name, revision=revision))
    assert folder is not None
    try:
        sentence_features(folder)(rows.take([0]))
    except Exception as error:
        shutil.rmtree(folder)
        raise encoders.NoEncoderError(
            f"{name} does not run as a sentence encoder: {error}"
        ) from error
    return revision


def _first_rows(root: Path, settings: Settings) -> Rows | None:
    from deepstate.datasets.store import StoredRows
    from deepstate.workspace.layout import Base

    base, labeled = Base(root), settings.labeled.path
    if (stored := base.splits / "train" if labeled else base.reference).is_dir():
        return StoredRows(stored).shard(0)
    path = root / Path(labeled or settings.pool.path).expanduser()
    # The check of the files has already said how they are read.
    readers = logging.getLogger("deepstate.datasets")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        chunks = read_rows(path, settings.data, labeled=bool(labeled), shard_rows=2000)
        return next((chunk.rows for chunk in chunks if len(chunk.rows)), None)
    finally:
        readers.setLevel(level)
