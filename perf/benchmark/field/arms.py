"""The ways in which a scenario is played: as it ships, with one part left out, or a rival's way."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepstate.benchmark.field.comparison import Scenario, outcome, scores
from deepstate.benchmark.field.rounds import (
    Picker,
    Played,
    Votes,
    begin,
    finish,
    next_batch,
    one_labeler,
    play,
)
from deepstate.benchmark.summary import write_csv
from deepstate.curation.features.space import Featurizer
from deepstate.curation.traffic import Traffic, ages_of
from deepstate.datasets.rows import concat
from deepstate.datasets.splits import SPLITS
from deepstate.errors import InputError, did_you_mean
from deepstate.models.opening import load_classifier
from deepstate.workspace.params import parse_settings
from deepstate.workspace.settings import Settings
from perf.benchmark.field import rivals
from perf.benchmark.field.scenarios import TEAMS

log = logging.getLogger("deepstate.benchmark")

ROUNDS, POINT = 3, 0.01
_CARELESS_SHARE = 0.4


@dataclass(frozen=True)
class Arm:
    """`settings` are laid over those of a new workspace. `spoils` names the arm that it spoils."""

    title: str
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    picker: Picker | None = None
    pool_rows: int | None = None
    spoils: str | None = None


ARMS = {
    "default": Arm("DeepState"),
    "no-download": Arm("With no download"),
    "whole-pool": Arm("Whole pool labeled"),
    "no-teacher": Arm("Without the teacher", {"teacher": {"enabled": False}}),
    "no-gate": Arm("Without the gate"),
    "random": Arm("Random picks", {"select": {"strategy": "random"}}),
    "margin": Arm("Margin sampling", {"select": {"strategy": "margin"}}),
    "deepstate": Arm("The paper's DeepState", {"select": {"strategy": "deepstate"}}),
    "deepvec": Arm("DeepVec's score", picker=rivals.deepvec),
    "activeml-clue": Arm("scikit-activeml, CLUE", picker=rivals.from_activeml("Clue")),
    "activeml-falcun": Arm("scikit-activeml, FALCUN", picker=rivals.from_activeml("Falcun")),
    "spoiled": Arm("Rounds made bad on purpose", spoils="default"),
    "small-pool": Arm("A pool of 300 rows", pool_rows=300),
    "spoiled-small-pool": Arm("Bad rounds on a pool of 300 rows", spoils="small-pool"),
}


def find_arms(names: list[str]) -> list[str]:
    if name := next((name for name in names if name not in ARMS), None):
        raise InputError(
            f'"{name}" is not an arm.{did_you_mean(name, ARMS)} Choose from {", ".join(ARMS)}.'
        )
    return list(dict.fromkeys(names or ARMS))


@dataclass
class Trial:
    """One scenario under one seed. All its arms start from the same model 0, which is kept.

    `vectors` come from the sentence encoder in the folder `encoder`, which only texts use.
    """

    out: Path
    data_dir: Path
    team: str
    seed: int
    vectors: Featurizer | None
    encoder: Path | None = None
    _first_rounds: dict[str, Played] = field(default_factory=dict)

    def path(self, arm: str) -> Path:
        return self.out / "field" / self.team / f"{arm}-seed-{self.seed}.csv"

    def run(self, arm: str) -> None:
        """Play an arm, and write a line for model 0 and for each candidate."""
        lines: Iterable[dict[str, Any]]
        if arm == "whole-pool":
            lines = [self._whole_pool()]
        else:
            lines = self._spoiled(spoils) if (spoils := ARMS[arm].spoils) else self._rounds(arm)
        write_csv(self.path(arm), pd.DataFrame(list(lines)).assign(seed=self.seed))

    @property
    def scenario(self) -> Scenario:
        return self._drawn[0]

    @property
    def votes(self) -> Votes:
        return self._drawn[1]

    def settings(self, arm: str = "default") -> Settings:
        team = TEAMS[self.team]
        given = {"labeled": {"path": "."}, "pool": {"path": "."}, "select": {"budget": team.budget}}
        values: dict[str, Any] = given | {"seed": self.seed, "metric": team.metric}
        values["data"] = {"multi_label": team.metric == "micro_f1"}
        changed = {
            name: {**values.get(name, {}), **own} for name, own in ARMS[arm].settings.items()
        }
        return parse_settings(values | changed, "the benchmark")

    def start(self, arm: str = "default", pool_rows: int | None = None) -> Played:
        folder = self.out / "cache" / f"{self.team}-seed-{self.seed}" / "model-0"
        kept = load_classifier(folder) if (folder / "classifier.json").is_file() else None
        pool = self.scenario.pool.take(
            np.arange(len(self.scenario.pool))[: pool_rows or ARMS[arm].pool_rows]
        )
        vectors, encoder = (None, None) if arm == "no-download" else (self.vectors, self.encoder)
        start = begin(self.scenario.labeled, pool, self.settings(), vectors, kept, encoder)
        start.served.model.save(folder)
        return start

    @cached_property
    def _drawn(self) -> tuple[Scenario, Votes]:
        return TEAMS[self.team].scenario(self.data_dir, self.seed, self.settings().data.mask)

    def _rounds(self, arm: str) -> Iterator[dict[str, Any]]:
        """The last line has the scenario's `figure`."""
        last, settings, future = self.start(arm), self.settings(arm), self.scenario.future
        count, figures = int(future.table["period"].max()) if self._is_timed else ROUNDS, []
        yield {"round": 0, "labels": 0, **scores(last.served.model, self._after(1), settings)}
        for number in range(1, count + 1):
            if not (played := self._play(last, arm)):
                return
            line, last = outcome(last, played, self._after(number), settings), played
            self._first_rounds.setdefault(arm, played)
            figures.append(line["score"])
            if number == count:
                line["figure"] = np.mean(figures) if self._is_timed else figures[-1]
                line |= rivals.on_the_same_labels(played, self._after(number), settings)
            log.info("  round %d: %s %.3f", number, settings.metric, line["score"])
            yield {"round": number, **line}
        # A better model that waits gets the one more round in which it may reach service.
        is_held_back = last.waiting and line.get("gain", 0) >= POINT and not self._is_timed
        if is_held_back and (played := self._play(last, arm)):
            yield {"round": count + 1, **outcome(last, played, self.scenario, settings)}

    def _play(self, last: Played, arm: str) -> Played | None:
        picker, gate = ARMS[arm].picker, arm != "no-gate"
        rounds = play(self._arrived(last), self.votes, self.settings(arm), picker=picker, gate=gate)
        return next(rounds, None)

    def _whole_pool(self) -> dict[str, Any]:
        start, settings = self.start(), self.settings()
        batch = pd.DataFrame({"id": start.data.pool.ids, "purpose": "request"})
        model = (finish(start, batch, self.votes, settings).candidate or start.served).model
        found = scores(model, self.scenario, settings)
        return {"round": ROUNDS, "labels": len(batch), "figure": found["score"], **found}

    def _spoiled(self, arm: str) -> Iterator[dict[str, Any]]:
        """Round 2 of that arm several times, each with something gone wrong.

        If its model waits, a round with right answers follows.
        """
        first, settings = self._first_rounds.get(arm), self.settings()
        first = first or self._play(self.start(arm), arm)
        assert first
        first, rng = self._arrived(first), np.random.default_rng(self.seed)
        batch = next_batch(first, settings)
        right = batch["id"].map(self.scenario.truth.get)
        careless = rng.random(len(right)) < _CARELESS_SHARE
        commonest = right.value_counts().index[:2]
        train = settings.train.model_copy(update={"learning_rate": 1.0, "epochs": 1})
        wild = settings.model_copy(update={"train": train})
        faults: dict[str, Iterable[str]] = {
            "shuffled": rng.permutation(right),
            "careless": right.mask(careless, rng.choice(first.data.classes, len(right))),
            "swapped": right.replace(dict(zip(commonest, commonest[::-1], strict=True))),
            "confused": right.mask(right == commonest[0], commonest[-1]),
            "diverged": right,
        }
        for fault, labels in faults.items():
            votes = one_labeler(dict(zip(batch["id"], labels, strict=True)))
            played = finish(first, batch, votes, wild if fault == "diverged" else settings)
            line = outcome(first, played, self._after(2), settings)
            yield {"fault": fault, "round": 2, **line}
            if played.waiting is played.candidate and abs(line.get("gain", 0)) >= POINT:
                # A worse model gets its best chance: the next round's training fails.
                rounds = play(
                    self._arrived(played), self.votes, settings if line["gain"] > 0 else wild
                )
                if later := next(rounds, None):
                    yield {"fault": fault, "round": 3, "model": later.served.number}

    @property
    def _is_timed(self) -> bool:
        return "period" in self.scenario.pool.table

    def _after(self, number: int) -> Scenario:
        """With the future that this round is scored on."""
        future = self.scenario.future
        if not self._is_timed:
            return self.scenario
        return replace(self.scenario, future=future.take(future.table["period"] == number))

    def _arrived(self, last: Played) -> Played:
        """With the traffic of the next round's period, and none that comes later."""
        if not self._is_timed:
            return last
        data, table = last.data, self.scenario.pool.table
        table = table[table["period"] <= last.number + 1]
        labeled = concat([data.split(name) for name in SPLITS])
        labeled = labeled.take(labeled.table["digest"].isin(table["digest"]))
        known = [*data.pool.take(data.pool.originals).table["digest"], *labeled.table["digest"]]
        rows, periods = pd.Index(known).get_indexer(table["digest"]), table["period"].to_numpy()
        rows, periods = rows[rows >= 0], periods[rows >= 0]
        ages, is_live = ages_of(periods, periods), np.ones(len(rows), bool)
        traffic = Traffic(len(data.pool.ids), rows, ages, is_live, labeled or None)
        return replace(last, data=replace(data, occurrences=traffic))
