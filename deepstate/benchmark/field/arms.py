"""The ways in which a scenario is played: as it ships, with one part left out, or a rival's way."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepstate._files import read_json, write_json
from deepstate.benchmark.field import rivals
from deepstate.benchmark.field.comparison import Scenario, curve, outcome, scores
from deepstate.benchmark.field.rounds import Picker, answered, begin, finish, play
from deepstate.benchmark.field.scenarios import TEAMS
from deepstate.benchmark.store import write_csv
from deepstate.curation.data import Data
from deepstate.curation.features.space import Featurizer
from deepstate.errors import InputError, did_you_mean
from deepstate.models.opening import load_classifier
from deepstate.models.protocol import Model
from deepstate.workspace.params import parse_settings
from deepstate.workspace.settings import Settings, with_teacher

ROUNDS = 3
_CARELESS_SHARE = 0.4


@dataclass(frozen=True)
class Arm:
    """`settings` are laid over those of a new workspace."""

    title: str
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    picker: Picker | None = None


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
    "spoiled": Arm("Rounds made bad on purpose"),
}


def find_arms(names: list[str]) -> list[str]:
    for name in set(names) - set(ARMS):
        raise InputError(
            f'"{name}" is not an arm.{did_you_mean(name, ARMS)} Choose from {", ".join(ARMS)}.'
        )
    return list(dict.fromkeys(names or ARMS))


@dataclass
class Trial:
    """One scenario under one seed. All its arms start from the same model 0, which is kept.

    `vectors` is the sentence encoder, which only texts use.
    """

    out: Path
    data_dir: Path
    team: str
    seed: int
    vectors: Featurizer | None

    def path(self, arm: str) -> Path:
        return self.out / "field" / self.team / f"{arm}-seed-{self.seed}.csv"

    def run(self, arm: str) -> None:
        """Play an arm, and write a line for model 0 and for each candidate."""
        scenario, settings, (model, data) = self._scenario, self._settings(arm), self._start
        if arm == "no-download":
            data = replace(data, vectors=lambda: None)
        lines: Iterable[dict[str, Any]]
        if arm == "whole-pool":
            data = answered(data, {row: scenario.truth[row] for row in data.pool.ids}, [])
            candidate = finish(model, data, settings, settings.seed_of(1), set()).candidate
            line = scores(candidate or model, scenario, settings)
            lines = [{"round": ROUNDS, "labels": len(data.labels), **line}]
        elif arm == "spoiled":
            lines = self._spoiled(settings)
        else:
            rounds = play(
                *(model, data, scenario.truth, settings),
                picker=ARMS[arm].picker,
                gate=arm != "no-gate",
            )
            lines = curve(
                model,
                self._kept(rounds) if arm == "default" else rounds,
                scenario,
                settings,
                ROUNDS,
            )
        write_csv(self.path(arm), pd.DataFrame(list(lines)).assign(seed=self.seed))

    def _kept(self, rounds: Iterator[Any]) -> Iterator[Any]:
        """Pass the rounds on, and keep the start of round 2 for `_spoiled`."""
        first = next(rounds)
        first.model.save(self._cache / "round-1")
        yield first
        second = next(rounds)
        state = {"first": first.ids, "second": second.ids, "held": list(second.data.held)}
        write_json(self._cache / "round-2.json", state)
        yield second
        yield from rounds

    def _spoiled(self, settings: Settings) -> Iterator[dict[str, Any]]:
        """Round 2 of the default arm again, each time with something gone wrong."""
        if not (self._cache / "round-2.json").is_file():
            self.run("default")
        state, truth = read_json(self._cache / "round-2.json"), self._scenario.truth
        model, rng = load_classifier(self._cache / "round-1"), np.random.default_rng(self.seed)
        data = answered(self._start[1], {row: truth[row] for row in state["first"]}, state["held"])
        right = np.array([truth[row] for row in state["second"]])
        careless = rng.random(len(right)) < _CARELESS_SHARE
        wild = settings.train.model_copy(update={"learning_rate": 1.0, "epochs": 1})
        faults = {
            "shuffled": (rng.permutation(right), settings),
            "careless": (np.where(careless, rng.choice(data.classes, len(right)), right), settings),
            "diverged": (right, settings.model_copy(update={"train": wild})),
        }
        served = scores(model, self._scenario, settings)
        for fault, (labels, own) in faults.items():
            spoiled = answered(data, dict(zip(state["second"], labels.tolist(), strict=True)), [])
            played = finish(model, spoiled, own, settings.seed_of(2), set(labels.tolist()))
            yield {"fault": fault, "round": 2, **outcome(played, served, self._scenario, settings)}

    def _settings(self, arm: str) -> Settings:
        team = TEAMS[self.team]
        given = {"labeled": {"path": "."}, "pool": {"path": "."}, "select": {"budget": team.budget}}
        values = with_teacher(given | {"seed": self.seed, "metric": team.metric})
        changed = {name: values[name] | dict(own) for name, own in ARMS[arm].settings.items()}
        return parse_settings(values | changed, "the benchmark")

    @property
    def _cache(self) -> Path:
        return self.out / "cache" / f"{self.team}-seed-{self.seed}"

    @cached_property
    def _scenario(self) -> Scenario:
        return TEAMS[self.team].scenario(self.data_dir, self.seed)

    @cached_property
    def _start(self) -> tuple[Model, Data]:
        scenario, folder = self._scenario, self._cache / "model-0"
        kept = load_classifier(folder) if (folder / "classifier.json").is_file() else None
        vectors = self.vectors if scenario.pool.kind == "text" else None
        model, data = begin(
            scenario.labeled, scenario.pool, self._settings("default"), vectors, kept
        )
        model.save(folder)
        return model, data
