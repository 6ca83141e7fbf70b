"""The coverage baselines on many candidate sets, with each row's coverage worked out once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.models.opening import adopt
from deepstate.selection import coverage
from deepstate.selection.covering import first_cover, greedy_cover
from deepstate.selection.request import Indices, Picks, Request
from deepstate.selection.strategies.coverage import by_added_coverage, by_own_coverage

# DeepStellar's abstraction is built from this many training rows.
TRAINING_ROWS = 5000


class Baselines:
    def __init__(self, model: Any, inputs: NDArray[Any], training_inputs: NDArray[Any]) -> None:
        batches = list(adopt(model).hidden_states(inputs))
        known = list(adopt(model).hidden_states(training_inputs[:TRAINING_ROWS]))
        steps = inputs.shape[1]

        def padded() -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
            for states, lengths in batches:
                yield np.pad(states, ((0, 0), (0, steps - states.shape[1]), (0, 0))), lengths

        self._masks = {
            name: np.concatenate([criterion(*batch) for batch in padded()])
            for name, criterion in (("nc", coverage.neurons), ("sc", coverage.jumps))
        }
        self._peaks = np.concatenate([coverage.peaks(*batch) for batch in padded()])
        self._counts = {name: mask.sum(axis=1) for name, mask in self._masks.items()}
        for name in ("bscov", "btcov"):
            self._counts[name] = coverage.shared_with_training(
                batches.__iter__, known.__iter__, transitions=name == "btcov"
            )

    def pick(self, strategy: str, request: Request, rows: Indices) -> Picks:
        """What `strategy` picks when the request's candidates are these rows of the inputs."""
        criterion, method = strategy.split("-")
        if method == "ctm":
            return by_own_coverage(request, strategy, self._counts[criterion][rows])
        if criterion == "hscov":
            gains = first_cover(self._peaks[rows], request.candidates)
        else:
            gains = greedy_cover([self._masks[criterion][rows]], request.candidates, request.budget)
        return by_added_coverage(request, strategy, gains)
