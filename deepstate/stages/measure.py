"""Note each model's guesses on the pool, with the risk that the teacher sees in them."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate._files import atomic, write_json
from deepstate.curation.insights import forecast
from deepstate.curation.measure import UNKNOWN, Guesses, draw_sample, joint_inclusion, risks
from deepstate.curation.study import Study, luck
from deepstate.datasets.rows import concat
from deepstate.models.protocol import Model
from deepstate.stages.job import Job
from deepstate.stages.teaching import study_of
from deepstate.workspace.catalog import Catalog, group_pieces
from deepstate.workspace.layout import Round, pipeline
from deepstate.workspace.records import Cutoff, Opening, Strategy, Training
from deepstate.workspace.tracefiles import VALIDATION, StoredTraces, read_array
from deepstate.workspace.traffic.measurement import (
    CURVE,
    INCLUSION,
    TRAINED,
    Measurement,
    picker_folder,
)

Array = NDArray[Any]


def draw_measuring_sample(job: Job[Round], free: Array, count: int) -> tuple[Array, Array]:
    """The numbers of `count` free pool rows, and the chance that each had."""
    view = _View(job, study_of(job), _handed_out(job.where.previous))
    guesses = view.guesses(*view.traced())[0]
    by_class = job.settings.metric.name != "accuracy"
    rows, inclusion = draw_sample(guesses, free, count, job.rng(), by_class=by_class)
    with atomic(job.where.selection / INCLUSION) as temporary, temporary.open("wb") as stream:
        np.save(stream, inclusion.astype(np.float32), allow_pickle=False)
    return rows, inclusion[rows]


def record_picker(job: Job[Round]) -> None:
    """The pool has just been traced, so this costs no prediction."""
    view = _View(job, study_of(job), _handed_out(job.where))
    number = Opening.read(job.where.opening).model
    view.measurement(number, *view.traced()).write(picker_folder(job.where), number)


def measure_models(job: Job[Round]) -> None:
    """Both the model in service and the candidate, since either may serve after the verdict."""
    round_ = job.where
    view = _View(job, study_of(job), _handed_out(round_))
    numbers = [Cutoff.read(round_.cutoff).model]
    if not Training.read(round_.training).failure:
        numbers.append(round_.number)
    for number in numbers:
        predicted = view.predicted(job.model(pipeline(job.root, number).model))
        view.measurement(number, *predicted).write(round_.measurement, number)
    write_json(round_.measurement / CURVE, view.curve(job.curated.known.labels))


def measure_now(job: Job[Round], number: int) -> Measurement:
    """For a model that no round has measured, as in a workspace from an earlier DeepState."""
    view = _View(job, study_of(job), _handed_out(job.where))
    model = job.model(pipeline(job.root, number).model)
    return view.measurement(number, *view.predicted(model))


def _handed_out(last: Round | None) -> pd.DataFrame:
    """The `id`, `round` and `sampled` of every pick up to this round, oldest first."""
    rounds = [Round(last.root, n) for n in range(1, last.number + 1)] if last else []
    empty = pd.DataFrame({"id": pd.array([], "str"), "sampled": np.zeros(0, bool), "round": 0})
    picks = [
        pd.read_parquet(r.picks, columns=["id", "sampled"]).assign(round=r.number) for r in rounds
    ]
    return pd.concat([empty, *picks], ignore_index=True)


@dataclass
class _View:
    """The round's pool, with the validation rows after it."""

    job: Job[Round]
    study: Study
    picks: pd.DataFrame

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.job.where)

    @cached_property
    def ids(self) -> "pd.Index[str]":
        return pd.Index(self.catalog.ids)

    def traced(self) -> tuple[list[str], Array, Array]:
        """The picking model's classes, and each row's guess and confidence."""
        traces, originals = StoredTraces(self.job.where), self.catalog.originals
        guesses, confidences = (values[originals] for values in traces.outputs())
        places = pd.Index(self.job.split("validation").table["id"])
        checked = read_array(self.job.where.traces / VALIDATION, "probabilities")
        checked = checked[places.get_indexer(pd.Index(self.study.validation.table["id"]))]
        return (
            traces.classes,
            np.concatenate([guesses, checked.argmax(axis=1)]),
            np.concatenate([confidences, checked.max(axis=1)]),
        )

    def predicted(self, model: Model) -> tuple[list[str], Array, Array]:
        """The same for any model."""
        settings, pieces = self.job.settings, [p for p in self.catalog.pieces if not p.is_variant]
        guesses, confidences = [np.zeros(0, int)], [np.zeros(0)]
        for group in [*group_pieces(pieces, settings.pool.shard_rows), None]:
            rows = (
                concat([p.load(self.job.root) for p in group]) if group else self.study.validation
            )
            if len(rows):
                probabilities = model.predict(rows, device=settings.device)
                guesses.append(probabilities.argmax(axis=1))
                confidences.append(probabilities.max(axis=1))
        return model.classes, np.concatenate(guesses), np.concatenate(confidences)

    def guesses(
        self, classes: list[str], guesses: Array, confidences: Array
    ) -> tuple[Guesses, Guesses]:
        """On the pool, and on the validation rows."""
        study, size = self.study, len(self.ids)
        own = pd.Index(study.classes).get_indexer(pd.Index(classes))[guesses]
        traffic = study.teacher.traffic
        bought = self.ids.get_indexer(pd.Index(study.labeled.table["id"][traffic]))
        checked = size + np.arange(len(study.validation))
        support = confidences.astype(float)
        for rows, chances in (
            (study.rows, study.alone),
            (bought, study.teacher.out_of_fold()[traffic]),
            (checked, study.checked),
        ):
            support[rows] = chances[np.arange(len(rows)), own[rows]] * (own[rows] >= 0)
        # Of a large pool the teacher sees a part, and every row with a label. To use more of the
        # sample's rows than of the rest would bias the estimate.
        lots, unasked = luck(self.catalog.ids), ~self.ids[study.rows].isin(self.picks["id"])
        if unasked.sum() >= self.job.settings.teacher.pool_rows // 2:
            unseen = np.flatnonzero(lots > lots[study.rows[unasked]].max(initial=0))
            support[unseen] = confidences[unseen]
        labels = np.full(len(guesses), UNKNOWN)
        # A class that the model lacks gets a number that is no guess.
        labels[checked] = (
            pd.Index(classes).get_indexer(pd.Index(study.validation.table["label"])) % 2**15
        )
        risk = risks(guesses, confidences, support, labels).risk.astype(np.float16)
        return Guesses(guesses[:size], risk[:size]), Guesses(guesses[size:], risk[size:])

    def measurement(
        self, number: int, classes: list[str], guesses: Array, confidences: Array
    ) -> Measurement:
        pool, checked = self.guesses(classes, guesses, confidences)
        picks = self.picks[self.picks["id"].isin(self.ids)]
        trained = picks["id"].isin(self._trained_on(number))
        # A sample is random only as a whole, so one that the model has learnt from is not used.
        drawn = picks["sampled"] & ~picks["round"].isin(picks["round"][trained & picks["sampled"]])
        draws = [self._inclusion(Round(self.job.root, n)) for n in picks["round"][drawn].unique()]
        # A row that was handed out again keeps its place in the sample.
        picks = picks.assign(origin=(2 * picks["round"] + drawn).mask(trained, TRAINED))
        picks = picks.iloc[np.argsort(~drawn.to_numpy(), kind="stable")].drop_duplicates("id")
        return Measurement(
            classes=np.array(classes, str),
            guesses=pool.classes.astype(np.int16),
            risk=pool.risk,
            inclusion=joint_inclusion(draws, len(self.ids)).astype(np.float32),
            asked=picks["id"].to_numpy(str),
            places=self.ids.get_indexer(pd.Index(picks["id"])),
            origin=picks["origin"].to_numpy(np.int32),
            checked=self.study.validation.table["id"].to_numpy(str),
            checked_guesses=checked.classes.astype(np.int16),
            checked_risk=checked.risk,
        )

    def curve(self, labels: dict[str, str]) -> dict[str, Any]:
        study, picks = self.study, self.picks.drop_duplicates("id")
        table = study.labeled.table
        rounds = table["id"].map(picks.set_index("id")["round"]).fillna(0).to_numpy()
        bought = np.flatnonzero(study.teacher.traffic)
        bought = bought[np.lexsort((luck(table["id"])[bought], rounds[bought]))]
        ids = self.ids[study.rows]
        curve = forecast.learning_curve(
            study.teacher, bought, study.features.take(~ids.isin(picks["id"])), study.emphasis
        )
        plain = [n for n in picks["round"].unique() if not self._uneven(Round(self.job.root, n))]
        random = picks["id"][picks["sampled"] & picks["round"].isin(plain)]
        held = pd.Index(study.classes).get_indexer(ids.map(lambda row: labels.get(row, "")))
        used = ids.isin(random) & (held >= 0)
        saving = forecast.labels_saved(
            (study.teacher.features, study.features.take(used)),
            np.concatenate(
                [pd.Index(study.classes).get_indexer(pd.Index(table["label"])), held[used]]
            ),
            bought[table["id"].iloc[bought].isin(picks["id"][~picks["sampled"]])],
            np.flatnonzero([*(table["id"].isin(random) & study.teacher.traffic), *used[used]]),
        )
        return {"curve": curve and asdict(curve), "saving": saving and asdict(saving)}

    def _trained_on(self, number: int) -> "pd.Series[str]":
        if not isinstance(where := pipeline(self.job.root, number), Round):
            return pd.Series([], dtype="str")
        manifest = pd.read_parquet(where.manifest, columns=["origin", "role"])
        return manifest["origin"][manifest["role"].isin(["pool", "pool variant"])]

    def _uneven(self, round_: Round) -> bool:
        return (round_.selection / INCLUSION).is_file()

    def _inclusion(self, round_: Round) -> Array:
        if self._uneven(round_):
            return np.asarray(np.load(round_.selection / INCLUSION))
        about = Strategy.read(round_.strategy)
        return np.full(about.pool_rows, about.sampled / about.free_rows)
