"""A subject's measurements, as the tables and plots look them up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perf.benchmark.paper.store import Store
from perf.benchmark.paper.subjects import RETRAINING_BUDGET, Subject


@dataclass(frozen=True)
class Results:
    subject: Subject
    facts: dict[Any, float]
    detection: pd.DataFrame
    guidance: pd.DataFrame

    def lines(
        self, strategy: str, protocol: str = "augmented", labels: str = "all"
    ) -> pd.DataFrame:
        table = self.detection
        chosen = (table["strategy"] == strategy) & (table["protocol"] == protocol)
        return table[chosen & table["labels"].isin([labels, "none"])]

    def rates(
        self, strategy: str, protocol: str = "augmented", labels: str = "all", budget: int = 10
    ) -> NDArray[np.float64]:
        """(sets,), bug detection rates."""
        lines = self.lines(strategy, protocol, labels)
        return lines.loc[lines["budget"] == budget, "rate"].to_numpy(np.float64)

    def leads(
        self, strategy: str, protocol: str = "augmented", labels: str = "all"
    ) -> NDArray[np.float64]:
        """(sets,), the rate at 10% less DeepGini's on the same set."""
        return self.rates(strategy, protocol, labels) - self.rates("gini", protocol)

    def closed(self) -> float:
        """The share of the distance from DeepGini to a perfect ranking that `calibrated` closes."""
        distance = self.leads("perfect").mean()
        return float(self.leads("calibrated").mean() / distance) if distance else np.nan

    def gains(
        self, strategy: str, on: str = "mixed", budget: int = RETRAINING_BUDGET
    ) -> NDArray[np.float64]:
        """(seeds,), in points of accuracy `on` the clean, augmented or mixed test set."""
        table = self.guidance
        chosen = (table["strategy"] == strategy) & table["budget"].isin([budget, 100])
        return table.loc[chosen, on].to_numpy(np.float64)


def load_results(store: Store, subject: Subject) -> Results:
    runs = [pd.read_csv(path) for path in store.guidance(subject)]
    return Results(
        subject,
        pd.read_csv(store.facts(subject)).iloc[0].to_dict(),
        pd.read_csv(store.detection(subject), dtype={"labels": str}),
        pd.concat(runs, ignore_index=True) if runs else pd.DataFrame(),
    )
