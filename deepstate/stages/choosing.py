"""A round's stored traces, in the form that the strategies take."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.curation.pick import rank
from deepstate.datasets.rows import Rows
from deepstate.selection.choose import Candidates, Labeled, Selection
from deepstate.selection.request import Hidden
from deepstate.stages.job import Job
from deepstate.workspace.catalog import Catalog
from deepstate.workspace.layout import Round
from deepstate.workspace.tracefiles import VALIDATION, StoredTraces, read_traces


class Chooser:
    def __init__(self, job: Job[Round]) -> None:
        self._job = job
        self.traces = StoredTraces(job.where)
        self.validation = job.split("validation", variants=True)
        numbers = {name: number for number, name in enumerate(self.traces.classes)}
        self.labeled = None
        if len(self.validation):
            self.labeled = Labeled(
                read_traces(job.where.traces / VALIDATION),
                np.array([numbers.get(label, -1) for label in self.validation.table["label"]]),
                np.arange(len(self.validation)) % len(job.split("validation")),
            )

    def pool(self, catalog: Catalog, free: NDArray[np.bool_]) -> Candidates:
        """Pool rows and their variants. `free` marks the pool rows that may be asked for."""
        hidden = self._hidden(lambda: (piece.load(catalog.root) for piece in catalog.pieces))
        eligible = free[catalog.parents]
        return Candidates(self.traces, catalog.parents, eligible, hidden, self._training_hidden())

    def held_out(self, labeled: Labeled, rows: NDArray[Any]) -> Candidates:
        """Some of the validation rows and variants, as if their labels were unknown."""
        part = labeled.take(rows)
        hidden = self._hidden(lambda: [self.validation.take(rows)])
        return Candidates([part.traces], part.parents, None, hidden, self._training_hidden())

    def choose(
        self, candidates: Candidates, budget: int, strategy: str, labeled: Labeled | None
    ) -> Selection:
        return rank(
            candidates,
            budget,
            self._job.settings.select,
            strategy=strategy,
            labeled=labeled,
            seed=self._job.seed,
            classes=self.traces.classes,
            traced=self.traces.traced,
        )

    def _training_hidden(self) -> Hidden:
        return self._hidden(lambda: [self._job.split("train")])

    def _hidden(self, shards: Callable[[], Iterable[Rows]]) -> Hidden:
        def states() -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
            classifier = self._job.model(self._job.where.picking_model)
            for rows in shards():
                yield from classifier.hidden_states(rows, device=self._job.settings.device)

        return states
