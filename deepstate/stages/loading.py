"""A round's files as a `Round`. A stage loads it, calls one method, and stores the result."""

from dataclasses import replace
from functools import cache

import pandas as pd

from deepstate.curation.data import ANSWER_COLUMNS, Data, Trained
from deepstate.curation.multi_label.round import round_of
from deepstate.curation.pick import PoolTraces
from deepstate.curation.plugged import GuessCache
from deepstate.curation.round import Round
from deepstate.datasets.rows import concat
from deepstate.datasets.store import StoredRows
from deepstate.errors import InputError
from deepstate.labeling.entries import GIVEN
from deepstate.labeling.resolve import Resolution
from deepstate.stages.classifiers import model_key
from deepstate.stages.features import FeatureCache
from deepstate.stages.job import Job, settings_for
from deepstate.stages.shards import fingerprint
from deepstate.workspace import history
from deepstate.workspace.batches import picked_rounds
from deepstate.workspace.catalog import Catalog, held_out_rows
from deepstate.workspace.encoders import encoder_folder
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import SPLITS, RoundFolder, pipeline
from deepstate.workspace.records import Position
from deepstate.workspace.stamps import json_hash
from deepstate.workspace.tracefiles import VALIDATION, StoredTraces, read_traces

# Several stages in a row work on the same round, and its teacher takes time to fit.
_last: dict[str, Round] = {}


def position_of(job: Job[RoundFolder]) -> Position:
    return Position.read(job.position or job.where.opening)


def load_round(job: Job[RoundFolder]) -> Round:
    """Around the model that picks or, after the handoff, that is retrained."""
    position, teacher = position_of(job), job.settings.teacher
    folders = [job.where.pool, job.base.splits]
    if job.position == job.where.cutoff:
        folders.append(job.where.selection)
    key = json_hash(
        [
            str(job.position),
            position.to_json(),
            job.settings.model_dump(mode="json"),
            model_key(pipeline(job.root, position.model).model),
            fingerprint(folders, [teacher.features, teacher.function]),
        ]
    )
    if key not in _last:
        _last.clear()
        _last[key] = round_of(
            job.where.number, trained(job, position.model), data_of(job), job.settings
        )
    return _last[key]


def round_now(
    workspace: WorkspaceFolder, model: int | None = None
) -> tuple[Job[RoundFolder], Round]:
    """The latest round with today's labels, around a model: by default the one in service."""
    if not (rounds := picked_rounds(workspace)):
        raise InputError("No round has taken in the pool yet. Run `deepstate run` first.")
    settings = settings_for(rounds[-1])
    # The user's own teacher may be paid for, so only a run asks it.
    ours = settings.teacher.model_copy(update={"function": None})
    settings = settings.model_copy(update={"teacher": ours})
    job = Job(workspace, rounds[-1], settings, known=workspace.resolution())
    served = trained(job, history.current_model(workspace) if model is None else model)
    return job, round_of(job.where.number, served, data_of(job), settings)


def trained(job: Job[RoundFolder], number: int) -> Trained:
    """A stored model, with its classes and labels as they are named at the stage's position."""
    where = pipeline(job.root, number)
    if isinstance(where, RoundFolder):
        table = pd.read_parquet(where.manifest, columns=["digest", "label"])
    else:
        table = StoredRows(where.splits / "train").table(["digest", "label"])
    labels = job.curated.known.task.relabeled(table["label"], job.curated.renames(where.model))
    return Trained.on(number, job.model(where.model), table.assign(label=labels))


def stored_traces(round_: RoundFolder) -> PoolTraces:
    shards = StoredTraces(round_)
    return PoolTraces(shards, read_traces(round_.traces / VALIDATION), shards.traced)


def data_of(job: Job[RoundFolder]) -> Data:
    """What the stage may see: before the handoff, nothing of the round's own batch."""
    round_, known = job.where, job.curated.known
    rounds = [*round_.earlier, round_]
    if job.position == round_.opening:
        held_out = held_out_rows(round_.earlier)
    else:
        # Rows that were drawn to judge a waiting model train from the next round on.
        picks = pd.read_parquet(round_.picks)
        judging = picks["id"][picks.get("purpose", picks["id"].str[:0]) == "judging"]
        held_out = held_out_rows(rounds) | dict.fromkeys(judging, 1.0)
    catalog, first = Catalog(round_), job.workspace.first_classes()
    earlier = [ask for name, ask in known.batches.items() if name not in known.withdrawn]
    data = Data(
        split=job.split,
        pool=catalog,
        classes=job.curated.classes,
        labels=known.labels,
        answers=_answers(known),
        reviewed=known.reviewed.keys(),
        held_out={row: weight for row, weight in held_out.items() if row not in known.erased},
        handed_out={row for ask in earlier if ask.round < round_.number for row in ask.ids},
        # A row that arrived labeled trains as an added row, so it is neither guessed nor probed.
        erased=known.erased | known.covered.keys(),
        vectors=cache(lambda: FeatureCache(job.workspace, job.settings, rounds).vectors()),
        occurrences=catalog.traffic(lambda: concat([job.split(name) for name in SPLITS])),
        encoder=encoder_folder(job.root, job.settings.teacher),
        task=known.task,
        unknown=lambda row, is_traffic: known.unknown(row if is_traffic else GIVEN + row, first),
    )
    if function := job.settings.teacher.function:
        name = json_hash([function, fingerprint([], [function])])[:16]
        return replace(data, cache=GuessCache(job.workspace.local / "scratch" / f"{name}.npz"))
    return data


def _answers(known: Resolution) -> pd.DataFrame:
    votes = [vote for vote in known.votes if vote.row in known.batch_of]
    lines = [(*vote, known.batches[known.batch_of[vote.row]].round) for vote in votes]
    return pd.DataFrame(lines, columns=ANSWER_COLUMNS)
