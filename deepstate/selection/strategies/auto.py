"""`auto`: the ranking that does best on the labeled rows, used for the user's aim."""

from dataclasses import replace

import numpy as np

from deepstate.selection.calibration.logistic import Array
from deepstate.selection.calibration.ranker import Ranker, calibrate
from deepstate.selection.request import Picks, Request, Strategy
from deepstate.selection.sequences import label_sequences
from deepstate.selection.strategies import calibrated, diverse, published, teacher, uncertainty

_RESAMPLES = 60
_FEWEST_ERRORS = 10
# The lead over gini that each needs, in standard errors. `calibrated` is built on gini and seldom
# falls below it; a lead of one of the others is more often chance.
_LEADS = {"calibrated": 1.0, "margin": 3.0, "entropy": 3.0, "deepstate": 3.0}
_SIMPLE: dict[str, Strategy] = {
    "gini": uncertainty.pick_by_gini,
    "margin": uncertainty.pick_by_margin,
    "entropy": uncertainty.pick_by_entropy,
    "deepstate": published.pick,
}


def _average_precision(scores: Array, wrong: Array, weights: Array) -> Array:
    """(resamples,), for weights of (resamples, rows). Rows with equal scores share a precision."""
    order = np.argsort(-scores, kind="stable")
    scores, wrong, weights = scores[order], wrong[order], weights[:, order]
    ends = np.searchsorted(-scores, -scores[wrong], side="right") - 1
    found, seen = np.cumsum(weights * wrong, axis=1), np.cumsum(weights, axis=1)
    precision = found[:, ends] / (seen[:, ends] + 1e-9)
    return np.asarray((precision * weights[:, wrong]).sum(axis=1) / (found[:, -1] + 1e-9))


def _best_ranking(request: Request, ranker: Ranker) -> tuple[str, str]:
    """The ranking that best finds the errors among the labeled rows, and why."""
    labeled = ranker.evidence.labeled
    traces, wrong = labeled.traces, labeled.wrong
    if wrong.sum() < _FEWEST_ERRORS:
        return "gini", f"the labeled rows hold only {wrong.sum()} errors, too few to learn from"
    rankings = {
        "calibrated": ranker.cross_validated,
        "gini": uncertainty.gini(traces),
        "margin": uncertainty.margin(traces),
        "entropy": uncertainty.entropy(traces),
        "deepstate": label_sequences(traces, request.confidence).changing_rates(request.weighted),
    }
    # The first line is the rows as they are; the others resample whole parents.
    draws = np.random.default_rng(request.seed).poisson(
        size=(_RESAMPLES, labeled.parents.max() + 1)
    )
    draws[0] = 1
    weights = (draws[:, labeled.parents] * ranker.weights).astype(np.float32)
    results = {name: _average_precision(s, wrong, weights) for name, s in rankings.items()}
    leads = {name: results[name] - results["gini"] for name in _LEADS}
    clear = [name for name, lead in leads.items() if lead[0] > _LEADS[name] * lead.std() + 1e-4]
    winner = max(["gini", *clear], key=lambda name: results[name][0])
    table = ", ".join(f"{name} {result[0]:.2f}" for name, result in results.items())
    verdict = f"{winner} finds errors best" if clear else "no lead over gini is beyond chance"
    if clear and (leader := max(results, key=lambda name: results[name][0])) != winner:
        verdict = f"{winner} clearly beats gini, while the lead of {leader} could be chance"
    return winner, f"in cross-validation {verdict} (average precision: {table})"


def _explained(picks: Picks, why: str) -> Picks:
    return replace(picks, explanation=f"auto chose {picks.strategy}: {why}. {picks.explanation}")


def pick(request: Request) -> Picks:
    improve = request.aim == "improve_model"
    aim = "the aim is to improve the model, and " if improve else ""
    if request.multi_label and not (improve and request.advice):
        return _explained(uncertainty.pick_by_gini(request), "a row has any number of classes")
    if request.advice:
        picks = teacher.pick(request) if improve else calibrated.pick(request)
        return _explained(picks, f"{aim}there is a teacher to ask")
    if request.labeled is None:
        picks = diverse.by_ranker(request, None) if improve else uncertainty.pick_by_gini(request)
        return _explained(picks, f"{aim}there are no labeled rows to learn from")
    ranker = calibrate(request.labeled, request.candidates, request.seed)
    winner, why = _best_ranking(request, ranker)
    if improve:
        picks = diverse.by_ranker(request, ranker if winner == "calibrated" else None)
    elif winner == "calibrated":
        picks = calibrated.by_ranker(request, ranker)
    else:
        picks = _SIMPLE[winner](request)
    return _explained(picks, aim + why)
