"""Groups of pool rows on which the model is much worse than on the rest.

Candidates are traits, pairs of traits, and clusters. A candidate's error is its rows' risk,
corrected by the labels that fall in it. So a slice shows either because the teacher disagrees
with the model there, or because labels show what both have missed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import rel_entr
from scipy.stats import binom
from sklearn.cluster import KMeans

from deepstate.curation.insights.neighbours import nearest
from deepstate.curation.insights.traits import Traits
from deepstate.curation.measure import Floats, Interval, Mask, Numbers, Z, logit, sigmoid

MOST_SLICES = 5
# "Much worse" is both of these against the rest of the pool.
LEAST_GAP, LEAST_ODDS = 0.2, 4.0
# The chance, over all candidates together, that labels confirm a slice by luck.
_FALSE_ALARM, _LEAST_LABELS = 0.05, 5
# How far labels may move a slice's log-odds: where they confirm or refute it, and elsewhere.
_SPREAD_CONFIRMED, _SPREAD = 2.5, 0.7
# A teacher has small blind spots of its own, so a smaller share of the pool needs labels to show.
_LEAST_GUESSED = 0.015
_CLUSTERS, _BALLS, _ANCHORS, _REFINED = (8, 20, 50), (0.015, 0.04, 0.1), 60, 12
_PURITY = 1.5
_GRID = np.linspace(-9, 9, 37)


@dataclass(frozen=True)
class Evidence:
    """One entry a row: pool rows, and labeled rows from elsewhere that the model never trained on.

    `origin` is negative where there is no such label. Otherwise it numbers the way in which the
    row came by its label, since picked rows are wrong more often than random ones. `counts` is
    how much traffic each row is, with a mean of 1 over the pool.
    """

    in_pool: Mask
    risk: Floats
    origin: Numbers
    wrong: Mask
    counts: Floats | float = 1.0


@dataclass(frozen=True)
class Slice:
    """`rows` are places in the pool, known errors first and then by risk.

    `confirmed` says that labels alone show the slice to be worse, without any guess.
    """

    rows: Numbers
    description: str
    error: Interval
    rest: float
    confirmed: bool


@dataclass(frozen=True)
class _Rating:
    """One entry a candidate."""

    error: Floats
    low: Floats
    high: Floats
    rest: Floats
    labels: Floats
    confirmed: Mask
    score: Floats
    stands: Mask


def least_size(rows: int) -> int:
    return max(12, rows // 200)


def find_slices(evidence: Evidence, traits: Traits, places: Floats) -> list[Slice]:
    """The worst slices first. `places` are the rows' features, as `directions` gives them."""
    least = least_size(int(evidence.in_pool.sum()))
    if evidence.in_pool.sum() < 3 * least:
        return []
    described, traits = traits, traits.of_data()
    table = sparse.hstack([traits.table, *_clusters(evidence, places)], "csc", dtype=np.float32)
    names: list[str | None] = [*traits.names, *[None] * (table.shape[1] - len(traits.names))]
    everyone = np.ones(len(places), bool)
    plain = table.shape[1]
    for best in np.argsort(-_rate(table, plain, evidence, everyone).score)[:_REFINED]:
        both = sparse.csc_array(traits.table.multiply(table[:, [best]]))
        sizes = both.T @ evidence.in_pool.astype(float)
        kept = np.flatnonzero((sizes >= least) & (sizes < 0.8 * table[:, [best]].sum()))
        table = sparse.hstack([table, both[:, kept]], "csc")
        names += [names[best] and f"{names[best]} and {traits.names[n]}" for n in kept]
    # One trait is easier to act on than two, or than a cluster, so those must do clearly better.
    handicap = np.where(np.arange(len(names)) < len(traits.names), 1, 0.85)

    whole, left = _rate(table, plain, evidence, everyone), everyone.copy()
    found: list[Slice] = []
    while len(found) < MOST_SLICES:
        rating = _rate(table, plain, evidence, left) if found else whole
        fresh = table.T @ left.astype(float) >= 0.5 * table.sum(axis=0)
        scores = rating.score * handicap * (rating.stands & whole.stands & fresh)
        if not scores.any():
            break
        best = scores.argmax()
        members = table[:, [best]].toarray().ravel() > 0
        left &= ~members
        found.append(_slice(evidence, described, members, names[best], whole, int(best)))
    return found


def _slice(
    evidence: Evidence, traits: Traits, members: Mask, name: str | None, rating: _Rating, n: int
) -> Slice:
    rows = np.flatnonzero(members & evidence.in_pool)
    suspicion = np.where(evidence.origin >= 0, 2.0 * evidence.wrong, evidence.risk)
    suspicion = (suspicion * evidence.counts)[rows]
    error, low, high = (float(values[n]) for values in (rating.error, rating.low, rating.high))
    return Slice(
        rows[np.argsort(-suspicion, kind="stable")],
        f"Rows that {name}" if name else traits.describe(members),
        Interval(error, low, high, int(rating.labels[n])),
        float(rating.rest[n]),
        bool(rating.confirmed[n]),
    )


def _clusters(evidence: Evidence, places: Floats) -> list[Any]:
    """Partitions of several grains, and balls around rows that are known or likely to be wrong."""
    rows, parts = len(places), []
    distinct = len(np.unique(places[:, 0]))
    for count in (count for count in _CLUSTERS if 10 * count <= distinct):
        cluster = KMeans(count, n_init=1, max_iter=25, random_state=0).fit_predict(places)
        parts.append(sparse.csc_array((np.ones(rows), (np.arange(rows), cluster))))
    suspicion = np.where(evidence.origin >= 0, 5.0 * evidence.wrong, evidence.risk) + 1e-9
    anchors = np.argsort(np.random.default_rng(0).exponential(size=rows) / suspicion)[:_ANCHORS]
    # One step towards the middle of its neighbours takes an anchor off a slice's edge.
    around = nearest(places, max(rows // 50, 5), places[anchors])[1]
    centres = np.einsum("an,anf->af", suspicion[around], places[around])
    centres /= suspicion[around].sum(axis=1, keepdims=True)
    ranked = nearest(places, int(max(_BALLS) * rows), centres.astype(places.dtype))[1]
    for size in (max(int(share * rows), 1) for share in _BALLS):
        columns = np.repeat(np.arange(len(anchors)), size)
        cells = (ranked[:, :size].ravel(), columns)
        parts.append(sparse.csc_array((np.ones(len(columns)), cells), (rows, len(anchors))))
    return parts


def _rate(table: Any, plain: int, evidence: Evidence, counted: Mask) -> _Rating:
    """Every candidate's error against that of the rest, on the counted rows.

    The first `plain` are no pairs.
    """
    pool = (evidence.in_pool & counted) * evidence.counts
    known = (evidence.origin >= 0) & counted
    # Rows are binned by their log-odds, so that a shift costs the same for any size of slice.
    bins = np.abs(logit(evidence.risk)[:, None] - _GRID).argmin(axis=1)
    binned = sparse.csr_array((np.ones(len(bins)), (np.arange(len(bins)), bins)), (len(bins), 37))
    in_pool, labeled = ((table.T @ (binned * m[:, None])).toarray() for m in (pool, known))
    size, labels = in_pool.sum(axis=1), labeled.sum(axis=1)
    errors = table.T @ (known & evidence.wrong).astype(float)

    usual = np.zeros(len(bins))
    for origin in np.unique(evidence.origin[known]):
        alike = known & (evidence.origin == origin)
        usual[alike] = (evidence.wrong[alike].sum() + 0.5) / (alike.sum() + 1)
    luck = binom.sf(errors - 1, labels.round().astype(int), table.T @ usual / labels.clip(1))
    # Pairs are many, and would use up the allowance for luck if they had an equal part in it.
    tested, is_plain = labels >= _LEAST_LABELS, np.arange(len(size)) < plain
    tests = np.where(is_plain, 1.25 * (tested & is_plain).sum(), 5 * tested.sum())
    confirmed = tested & (luck * tests < _FALSE_ALARM)
    expected = labeled @ sigmoid(_GRID) / labels.clip(1)
    refuted = binom.cdf(errors, labels.round().astype(int), expected) < _FALSE_ALARM

    spread, shift = np.where(confirmed | refuted, _SPREAD_CONFIRMED, _SPREAD), np.zeros(len(size))
    for _ in range(10):
        chance = sigmoid(_GRID + shift[:, None])
        precision = (labeled * chance * (1 - chance)).sum(axis=1) + spread**-2
        slope = errors - (labeled * chance).sum(axis=1) - shift / spread**2
        shift += (slope / precision).clip(-1, 1)
    margin = Z / np.sqrt(precision)
    error, low, high, guessed = (
        (in_pool * sigmoid(_GRID + moved[:, None])).sum(axis=1) / size.clip(1)
        for moved in (shift, shift - margin, shift + margin, 0 * shift)
    )
    total = sigmoid(_GRID)[bins] @ pool
    rest = ((total - guessed * size) / (pool.sum() - size).clip(1)).clip(1e-3, 1 - 1e-3)
    surprise, foreseen = (
        size * (rel_entr(own, rest) + rel_entr(1 - own, 1 - rest)) * (own > rest)
        for own in (error, guessed)
    )
    # Surprise alone would prefer a wide slice that merely holds the bad one.
    score = surprise * (error - rest).clip(0) ** _PURITY
    # Errors that fall at random also crowd into some of so many candidates.
    plausible = foreseen > np.log(len(size) / _FALSE_ALARM)
    stands = (
        (size >= least_size(int(evidence.in_pool.sum())))
        & (size <= 0.6 * evidence.in_pool.sum())
        & (error - rest >= LEAST_GAP)
        & (logit(error) - logit(rest) >= np.log(LEAST_ODDS))
        & (low > rest)
        & (confirmed | (plausible & (size >= _LEAST_GUESSED * evidence.in_pool.sum())))
    )
    return _Rating(error, low, high, rest, labels, confirmed, score, stands)
