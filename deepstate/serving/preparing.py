"""Making a model's copy for serving: converting it, and choosing its cut."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from deepstate._files import atomic, read_json, sync
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import Schema
from deepstate.datasets.store import StoredRows
from deepstate.errors import DeepStateError
from deepstate.models import confidence
from deepstate.models.confidence import Array, Stored
from deepstate.models.errors import gist
from deepstate.models.exporting import export_model
from deepstate.models.exports import add_masking
from deepstate.models.model import Model
from deepstate.serving.about import ABOUT, About
from deepstate.serving.cut import Guessed, Promise, choose_cut
from deepstate.serving.guessing import Guesser, listed
from deepstate.serving.rows import Form
from deepstate.workspace.catalog import Catalog, has_catalog
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.traffic.measurement import readings

_CHECKED_ROWS = 256
# Rows that tell what each class is like, and rows that stand for the traffic to come.
_KNOWN_ROWS, _TRAFFIC_ROWS, _FEW_ROWS = 6_000, 2_000, 300
# Familiar words tell of errors about as well as the model's own doubt. A summary of numbers does
# not, and serves only to catch the rows that are unlike all traffic.
_FAMILIARITY = {"text": 0.7, "image": 0.0, "series": 0.0}


def prepare(workspace: WorkspaceFolder, number: int, folder: Path, inputs: str) -> None:
    """Bring the copy in `folder` up to date. `inputs` is the hash to store with its cut."""
    curated = Curated(workspace)
    if not (folder / ABOUT).is_file():
        _convert(curated, number, folder)
    promise = None
    if (precision := workspace.settings.serving.precision) is None:
        (folder / confidence.FILE).unlink(missing_ok=True)
    else:
        stored, promise = _cut(curated, number, Guesser(curated, number, folder), precision)
        with atomic(folder / confidence.FILE) as temporary, temporary.open("wb") as stream:
            np.savez_compressed(stream, allow_pickle=False, **stored)
    about = About.read(folder / ABOUT)
    about.model_copy(update={"inputs": inputs, "promise": promise}).write(folder / ABOUT)


def write_model(curated: Curated, model: Model, folder: Path, format: str | None) -> None:
    """The export is checked on labeled rows or, with none yet, on the first rows of the pool."""
    workspace, rows = curated.workspace, curated.given()
    rows = rows if len(rows) else concat(list(StoredRows(workspace.base.reference)))
    export_model(model, folder, format, _thinned(rows, _CHECKED_ROWS))
    if rows.kind == "text":
        add_masking(folder, workspace.settings.data.mask)


def _convert(curated: Curated, number: int, folder: Path) -> None:
    schema = Schema.from_json(read_json(curated.workspace.base.schema))
    form = Form(schema.kind, schema.shape, schema.dtype, schema.low, schema.high, schema.limits())
    model, failure = curated.model(number), None
    with TemporaryDirectory(dir=folder.parent) as scratch:
        built = Path(scratch, "copy")
        try:
            write_model(curated, model, built, "onnx")
        except OSError:
            raise
        except Exception as error:  # noqa: BLE001 - `predict` then runs the model's own framework
            cause = f"The model cannot be converted to ONNX ({gist(error)})."
            built = Path(scratch, "none")
            failure = str(error) if isinstance(error, DeepStateError) else cause
        About(model=number, rows=form, inputs="", failure=failure).write(built / ABOUT)
        for path in built.rglob("*"):
            sync(path)
        shutil.rmtree(folder, ignore_errors=True)
        built.replace(folder)


def _cut(curated: Curated, number: int, model: Guesser, precision: float) -> tuple[Stored, Promise]:
    given = concat([curated.split("validation"), curated.split("test")])
    sample = _random_sample(curated, number)
    unseen, seen = _pool(curated, number, sample)
    # Where the model has trained on nearly all the pool, the held-out rows must help out.
    traffic = unseen if len(unseen) >= _FEW_ROWS else concat([unseen, given])
    known = concat([_thinned(curated.split("train"), _KNOWN_ROWS // 2), seen])
    traffic, known = traffic if len(traffic) else known, known if len(known) else traffic
    profiles = confidence.profiles(listed(known), model.guess(known)[0], len(model.classes))

    def guessed(rows: Rows) -> Guessed:
        guesses, answers = model.guess(rows)
        chances = answers.chances
        familiar = confidence.familiarity(profiles, listed(rows), guesses) if len(rows) else chances
        table = rows.table.reindex(columns=["label", "weight"])
        right = answers.labels == table["label"].to_numpy(object)
        return Guessed(chances, familiar, table["weight"].fillna(1).to_numpy(float), right)

    parts = guessed(traffic), guessed(given), guessed(sample)
    stored, promise = choose_cut(precision, *parts, familiarity=_FAMILIARITY[known.kind])
    return profiles | stored, promise


def _random_sample(curated: Curated, number: int) -> Rows:
    """The labeled rows that were drawn at random and that the model has not trained on.

    A row of which a person "cannot tell" has no label, so any answer to it counts as wrong.
    """
    workspace, known, weights = curated.workspace, curated.known, {}
    if reading := next((x for x in readings(workspace, known, number) if x.round.closed), None):
        stored, sample = reading.stored, reading.sample
        counts = sample.traffic * sample.drawn
        for row, place in zip(stored.asked.tolist(), stored.places, strict=True):
            if counts[place] and known.outcome(row)[0] in ("labeled", "cannot_tell"):
                weights[row] = counts[place] / sample.inclusion[place]
    rows = curated.rows(list(weights))
    return rows.assign(weight=rows.table["id"].map(weights))


def _pool(curated: Curated, number: int, sample: Rows) -> tuple[Rows, Rows]:
    """Pool rows that the model has not trained on, and other pool rows. Each has its weight."""
    workspace, none = curated.workspace, sample.take([])
    rounds = list(filter(has_catalog, workspace.closed_rounds() or workspace.rounds()))
    if not rounds:
        return none, none
    catalog, trained = Catalog(rounds[-1]), pd.Series([], dtype="str")
    if number:
        trained = pd.read_parquet(RoundFolder(workspace.root, number).manifest)["origin"]
    order = np.random.default_rng(0).permutation(len(catalog.ids))
    ids = catalog.ids.iloc[order]
    counts = catalog.traffic().counts
    usable = ~ids.isin(curated.known.erased).to_numpy() & (counts[order] > 0)
    unseen = order[usable & ~ids.isin(trained).to_numpy()][: min(_TRAFFIC_ROWS, len(order) // 2)]
    apart = np.isin(order, unseen) | ids.isin(sample.table["id"]).to_numpy()

    def take(numbers: Array) -> Rows:
        rows = catalog.fetch(catalog.originals[numbers]) if len(numbers) else none
        return rows.assign(weight=counts[numbers])

    return take(unseen), take(order[usable & ~apart][:_KNOWN_ROWS])


def _thinned(rows: Rows, most: int) -> Rows:
    return rows.take(range(0, len(rows), len(rows) // most + 1))
