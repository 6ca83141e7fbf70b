"""The ways in which a scenario is played: as it ships, with one part left out, or a rival's way."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepstate.benchmark.field.comparison import Scenario, curve, outcome, scores
from deepstate.benchmark.field.rounds import (
    Picker,
    Played,
    begin,
    finish,
    next_batch,
    one_labeler,
    play,
)
from deepstate.benchmark.summary import write_csv
from deepstate.curation.features.space import Featurizer
from deepstate.errors import InputError, did_you_mean
from deepstate.models.opening import load_classifier
from deepstate.workspace.params import parse_settings
from deepstate.workspace.settings import Settings
from perf.benchmark.field import rivals
from perf.benchmark.field.scenarios import TEAMS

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

    `vectors` come from the sentence encoder in the folder `encoder`, which only texts use.
    """

    out: Path
    data_dir: Path
    team: str
    seed: int
    vectors: Featurizer | None
    encoder: Path | None = None

    def path(self, arm: str) -> Path:
        return self.out / "field" / self.team / f"{arm}-seed-{self.seed}.csv"

    def run(self, arm: str) -> None:
        """Play an arm, and write a line for model 0 and for each candidate."""
        scenario, settings, start = self._scenario, self._settings(arm), self._start
        votes = one_labeler(scenario.truth)
        if arm == "no-download":
            start = replace(start, data=replace(start.data, vectors=lambda: None, encoder=None))
        lines: Iterable[dict[str, Any]]
        if arm == "whole-pool":
            batch = pd.DataFrame({"id": start.data.pool.ids, "purpose": "request"})
            model = (finish(start, batch, votes, settings).candidate or start.served).model
            lines = [{"round": ROUNDS, "labels": len(batch), **scores(model, scenario, settings)}]
        elif arm == "spoiled":
            lines = self._spoiled(next(play(start, votes, settings)), settings)
        else:
            rounds = play(start, votes, settings, picker=ARMS[arm].picker, gate=arm != "no-gate")
            lines = curve(start, rounds, scenario, settings, ROUNDS)
        write_csv(self.path(arm), pd.DataFrame(list(lines)).assign(seed=self.seed))

    def _spoiled(self, first: Played, settings: Settings) -> Iterator[dict[str, Any]]:
        """Round 2 several times, each with something gone wrong."""
        batch, rng = next_batch(first, settings), np.random.default_rng(self.seed)
        right = batch["id"].map(self._scenario.truth.get)
        careless = rng.random(len(right)) < _CARELESS_SHARE
        commonest = right.value_counts().index[:2]
        wild = settings.train.model_copy(update={"learning_rate": 1.0, "epochs": 1})
        faults: dict[str, tuple[Iterable[str], Settings]] = {
            "shuffled": (rng.permutation(right), settings),
            "careless": (
                right.mask(careless, rng.choice(first.data.classes, len(right))),
                settings,
            ),
            "swapped": (
                right.replace(dict(zip(commonest, commonest[::-1], strict=True))),
                settings,
            ),
            "diverged": (right, settings.model_copy(update={"train": wild})),
        }
        for fault, (labels, own) in faults.items():
            votes = one_labeler(dict(zip(batch["id"], labels, strict=True)))
            played = finish(first, batch, votes, own)
            yield {"fault": fault, "round": 2, **outcome(first, played, self._scenario, settings)}

    def _settings(self, arm: str) -> Settings:
        team = TEAMS[self.team]
        given = {"labeled": {"path": "."}, "pool": {"path": "."}, "select": {"budget": team.budget}}
        values: dict[str, Any] = given | {"seed": self.seed, "metric": team.metric}
        changed = {
            name: {**values.get(name, {}), **own} for name, own in ARMS[arm].settings.items()
        }
        return parse_settings(values | changed, "the benchmark")

    @property
    def _cache(self) -> Path:
        return self.out / "cache" / f"{self.team}-seed-{self.seed}"

    @cached_property
    def _scenario(self) -> Scenario:
        return TEAMS[self.team].scenario(self.data_dir, self.seed)

    @cached_property
    def _start(self) -> Played:
        scenario, folder = self._scenario, self._cache / "model-0"
        kept = load_classifier(folder) if (folder / "classifier.json").is_file() else None
        vectors = self.vectors if scenario.pool.kind == "text" else None
        start = begin(scenario.labeled, scenario.pool, self._settings("default"), vectors, kept)
        start.served.model.save(folder)
        return replace(start, data=replace(start.data, encoder=self.encoder))
