"""`deepstate`: exactly as Liu, Feng, Yin and Chen published it (ICSE 2022)."""

import numpy as np

from deepstate.selection.request import Picks, Request
from deepstate.selection.sequences import label_sequences
from deepstate.selection.ties import concat_trends, order_by_rate


def pick(request: Request) -> Picks:
    """The score is the changing rate, less 1 for a deferred row so that scores follow the order."""
    candidates = request.candidates
    rate_parts, trend_parts = [], []
    for shard in candidates:
        sequences = label_sequences(shard, request.confidence)
        rate_parts.append(sequences.changing_rates(request.weighted))
        trend_parts.append(sequences.trends(shard.probabilities.shape[1]))
    rates, trends = np.concatenate(rate_parts), concat_trends(trend_parts)
    rows = np.arange(len(rates))
    if candidates.eligible is not None:
        # A row that cannot be picked must not defer one that can.
        rows = rows[candidates.eligible]
        rates, trends = rates[rows], trends.take(rows)

    order, kept = order_by_rate(
        rates,
        trends,
        request.similarity,
        wanted=request.budget,
        usable=lambda head: len(candidates.allowed(rows[head])),
    )
    places = candidates.allowed(rows[order])[: request.budget]
    picked, deferred = order[places], places >= kept
    phrases = [
        f"changing rate {rate:.2f}" + (", deferred as like an earlier row" if late else "")
        for rate, late in zip(rates[picked].tolist(), deferred.tolist(), strict=True)
    ]
    how = "Rows are ranked by how much the predicted label changes from step to step (DeepState)."
    return Picks(rows[picked], rates[picked] - deferred, "deepstate", how, phrases)
