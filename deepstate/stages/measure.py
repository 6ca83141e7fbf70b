"""Note each model's guesses on the pool, with the risk that the teacher sees in them."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate._files import write_json
from deepstate.curation.data import stable_random
from deepstate.curation.gate.contest import predicted_classes
from deepstate.curation.insights import forecast
from deepstate.curation.measure import Guesses, draw_sample, joint_inclusion
from deepstate.curation.pick import Batch, drawn
from deepstate.curation.round import Round
from deepstate.models.confidence import Answers
from deepstate.stages.job import Job
from deepstate.stages.loading import load_round
from deepstate.workspace.catalog import Catalog
from deepstate.workspace.layout import RoundFolder, pipeline
from deepstate.workspace.records import Cutoff, Opening, Strategy, Training
from deepstate.workspace.tracefiles import VALIDATION, StoredTraces, read_array
from deepstate.workspace.traffic.measurement import (
    CURVE,
    INCLUSION,
    PEOPLE,
    TRAINED,
    Measurement,
    People,
    picker_folder,
)

Array = NDArray[Any]


def measuring_batch(job: Job[RoundFolder], free: Array, count: int) -> Batch:
    view = _View(job, load_round(job), _handed_out(job.where.previous))
    guesses, originals = view.guesses(*view.traced())[0], view.catalog.originals
    outright, free = view.loop.outright(free, count), free & view.loop.data.may_be_drawn
    free[view.catalog.parents[outright["candidate"]]] = False
    rows, inclusion = draw_sample(
        guesses,
        free,
        count - len(outright),
        job.rng(),
        by_class=job.settings.metric.is_by_class and not job.settings.data.multi_label,
        counts=view.loop.view.recent[: len(free)],
    )
    parts = [outright, drawn(originals[rows], "random", inclusion[rows])]
    why = "The batch is drawn to measure the model."
    return Batch(pd.concat(parts, ignore_index=True), "measure", why, inclusion)


def record_picker(job: Job[RoundFolder]) -> None:
    """The pool has just been traced, so this costs no prediction."""
    view = _View(job, load_round(job), _handed_out(job.where))
    number = Opening.read(job.where.opening).model
    view.measurement(number, *view.traced()).write(picker_folder(job.where), number)


def measure_models(job: Job[RoundFolder]) -> None:
    """Every model that may serve after the verdict."""
    round_ = job.where
    view = _View(job, load_round(job), _handed_out(round_))
    cutoff = Cutoff.read(round_.cutoff)
    numbers = [number for number in (cutoff.model, cutoff.waiting) if number is not None]
    if not Training.read(round_.training).failure:
        numbers.append(round_.number)
    for number in numbers:
        model = job.model(pipeline(job.root, number).model)
        measured = view.measurement(number, *view.loop.outputs(model))
        measured.write(round_.measurement, number)
    People(people=view.loop.view.reliability.people).write(round_.measurement / PEOPLE)
    write_json(round_.measurement / CURVE, view.curve(job.curated.known.labels))


def measure_now(job: Job[RoundFolder], loop: Round) -> Measurement:
    """For a served model that no round has measured."""
    model, view = loop.served.model, _View(job, loop, _handed_out(job.where))
    return view.measurement(loop.served.number, *loop.outputs(model))


def _handed_out(last: RoundFolder | None) -> pd.DataFrame:
    """The `id`, `round` and `sampled` of every pick up to this round, oldest first."""
    rounds = [*last.earlier, last] if last else []
    empty = pd.DataFrame({"id": pd.array([], "str"), "sampled": np.zeros(0, bool), "round": 0})
    picks = [
        pd.read_parquet(r.picks, columns=["id", "sampled"]).assign(round=r.number) for r in rounds
    ]
    return pd.concat([empty, *picks], ignore_index=True)


@dataclass
class _View:
    """The round's pool, with the validation rows after it."""

    job: Job[RoundFolder]
    loop: Round
    picks: pd.DataFrame

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.job.where)

    @cached_property
    def ids(self) -> "pd.Index[str]":
        return pd.Index(self.catalog.ids)

    def traced(self) -> Answers:
        """The picking model's answers."""
        traces, catalog = StoredTraces(self.job.where), self.catalog
        names, *outputs = traces.outputs()
        pool = Answers(names, *(catalog.spread(one)[catalog.originals] for one in outputs))
        places = pd.Index(self.job.split("validation").table["id"])
        checked = read_array(self.job.where.traces / VALIDATION, "probabilities")
        checked = checked[places.get_indexer(pd.Index(self.loop.view.validation.rows.table["id"]))]
        return Answers.joined([pool, traces.decide(checked)])

    def guesses(
        self, classes: list[str], guesses: Array, confidences: Array
    ) -> tuple[Guesses, Guesses]:
        return self.loop.measure(classes, guesses, confidences, self.ids.isin(self.picks["id"]))

    def measurement(
        self, number: int, classes: list[str], guesses: Array, confidences: Array
    ) -> Measurement:
        pool, checked = self.guesses(classes, guesses, confidences)
        classes, traffic = self._traffic(number, classes)
        picks = self.picks[self.picks["id"].isin(self.ids)]
        trained = picks["id"].isin(self._trained_on(number))
        # A sample is random only as a whole, so one that the model has learnt from is not used.
        random = picks["sampled"] & ~picks["round"].isin(picks["round"][trained & picks["sampled"]])
        draws = [
            self._inclusion(RoundFolder(self.job.root, n)) for n in picks["round"][random].unique()
        ]
        # A row that was handed out again keeps its place in the sample.
        picks = picks.assign(origin=(2 * picks["round"] + random).mask(trained, TRAINED))
        picks = picks.iloc[np.argsort(~random.to_numpy(), kind="stable")].drop_duplicates("id")
        return Measurement(
            classes=np.array(classes, str),
            guesses=pool.classes.astype(np.int32),
            risk=pool.risk,
            inclusion=joint_inclusion(draws, len(self.ids)).astype(np.float32),
            asked=picks["id"].to_numpy(str),
            places=self.ids.get_indexer(pd.Index(picks["id"])),
            origin=picks["origin"].to_numpy(np.int32),
            accuracy=self._accuracy(picks["id"]).astype(np.float16),
            checked=self.loop.view.validation.rows.table["id"].to_numpy(str),
            checked_guesses=checked.classes.astype(np.int32),
            checked_risk=checked.risk,
            **traffic,
        )

    def _traffic(self, number: int, classes: list[str]) -> tuple[list[str], dict[str, Array]]:
        """The classes, with any further label that the model gives, and the fields of traffic."""
        traffic, weights = self.loop.data.traffic, self.loop.view.recent.astype(np.float32)
        weights[: traffic.size] *= ~self.ids.isin(self.job.curated.known.erased)
        about: dict[str, Array] = {"counts": traffic.counts.astype(np.int64), "weights": weights}
        if given := traffic.labeled:
            model = self.job.model(pipeline(self.job.root, number).model)
            guesses = predicted_classes(model, given, self.job.settings.device)
            classes = list(dict.fromkeys([*classes, *guesses]))
            about["given"] = given.table["id"].to_numpy(str)
            about["given_labels"] = given.table["label"].to_numpy(str)
            about["given_guesses"] = pd.Index(classes).get_indexer(pd.Index(guesses))
        return classes, about

    def curve(self, labels: dict[str, str]) -> dict[str, Any]:
        if self.loop.data.task.separator:
            return {"curve": None, "saving": None}
        view, picks = self.loop.view, self.picks.drop_duplicates("id")
        table = view.labeled.rows.table
        rounds = table["id"].map(picks.set_index("id")["round"]).fillna(0).to_numpy()
        bought = np.flatnonzero(view.teacher.traffic)
        bought = bought[np.lexsort((stable_random(table["id"])[bought], rounds[bought]))]
        ids = self.ids[view.numbers]
        curve = forecast.learning_curve(
            view.teacher,
            bought,
            view.pool.features.take(~ids.isin(picks["id"])),
            view.class_weights,
        )
        plain = [
            n for n in picks["round"].unique() if not self._uneven(RoundFolder(self.job.root, n))
        ]
        random = picks["id"][picks["sampled"] & picks["round"].isin(plain)]
        held = pd.Index(view.classes).get_indexer(ids.map(lambda row: labels.get(row, "")))
        used = ids.isin(random) & (held >= 0)
        saving = forecast.labels_saved(
            (view.teacher.features, view.pool.features.take(used)),
            np.concatenate(
                [pd.Index(view.classes).get_indexer(pd.Index(table["label"])), held[used]]
            ),
            bought[table["id"].iloc[bought].isin(picks["id"][~picks["sampled"]])],
            np.flatnonzero([*(table["id"].isin(random) & view.teacher.traffic), *used[used]]),
        )
        return {"curve": curve and asdict(curve), "saving": saving and asdict(saving)}

    def _accuracy(self, ids: "pd.Series[str]") -> Array:
        """The chance that each row's label is right, going by who gave it."""
        table = pd.DataFrame({"id": ids, "label": ids.map(self.loop.data.labels.get)})
        return self.loop.view.reliability.trust(table, "accuracy")

    def _trained_on(self, number: int) -> "pd.Series[str]":
        if not isinstance(where := pipeline(self.job.root, number), RoundFolder):
            return pd.Series([], dtype="str")
        manifest = pd.read_parquet(where.manifest, columns=["origin", "role"])
        return manifest["origin"][manifest["role"].isin(["pool", "pool variant"])]

    def _uneven(self, round_: RoundFolder) -> bool:
        return (round_.selection / INCLUSION).is_file()

    def _inclusion(self, round_: RoundFolder) -> Array:
        if self._uneven(round_):
            return np.asarray(np.load(round_.selection / INCLUSION))
        about = Strategy.read(round_.strategy)
        return np.full(about.pool_rows, about.sampled / about.free_rows)
