"""Both models on the test rows of the first labeled file: the whole gate, or its guard."""

from typing import Any

import numpy as np
import pandas as pd

from deepstate.curation.data import Splits
from deepstate.curation.gate.verdict import Change, Check, Verdict, paired_change
from deepstate.curation.options import GateOptions
from deepstate.datasets.rows import Rows
from deepstate.errors import some
from deepstate.models.protocol import Model


def guesses_of(model: Model, rows: Rows, device: str = "auto") -> "pd.Series[str]":
    numbers = model.predict(rows, device=device).argmax(axis=1)
    return pd.Series(np.array(model.classes)[numbers], dtype="str")


def predictions_of(split: Splits, device: str, **models: Model) -> pd.DataFrame:
    """For each test row and variant: `id`, `label`, `parent`, `clean`, and each model's guess."""
    rows, clean = split("test", variants=True), len(split("test"))
    places = np.arange(len(rows))
    table = rows.table[["id", "label"]].assign(parent=places % max(clean, 1), clean=places < clean)
    return table.assign(**{name: guesses_of(model, rows, device) for name, model in models.items()})


def judge_on_test_rows(
    predictions: pd.DataFrame, gate: GateOptions, untested: list[str]
) -> Verdict:
    """`untested` are classes with new labels that the test rows lack."""
    gains, changes = _changes(predictions, gate)
    mixed, clean = changes["mixed"], changes["clean"]
    gain = f"mixed accuracy changes by {mixed}"
    if untested:
        # The test rows cannot show what the candidate has gained on these.
        better = (True, f"it has new labels of {some(untested)}, which the test rows lack; {gain}")
    elif mixed.mean > 0 and mixed.low < gate.min_gain:
        better = (False, f"{gain}, which gate.min_gain finds too unsure")
    else:
        better = (mixed.mean > 0, gain)
    limit = f"{100 * gate.max_clean_drop:g}"
    checks = [
        Check("Accuracy rises on the test rows and their variants", *better),
        Check(
            f"Accuracy on the test rows falls by at most {limit} points (gate.max_clean_drop)",
            clean.mean >= -gate.max_clean_drop,
            f"clean accuracy changes by {clean}; the limit is -{limit}",
        ),
        _class_check(gains["mixed"], predictions, gate, gate.max_class_drop),
    ]
    return Verdict(checks, changes)


def guard(predictions: pd.DataFrame, gate: GateOptions, gain: float) -> Verdict:
    """Checks against forgetting. A model that gains on traffic may lose as much more here."""
    gains, changes = _changes(predictions, gate)
    clean, room = changes["clean"], max(gain, 0)
    limit = gate.max_clean_drop + room
    kept = clean.high >= -limit
    check = Check(
        "Accuracy on the test rows does not clearly fall by more than gate.max_clean_drop and the "
        "gain on traffic",
        kept,
        f"accuracy on the test rows changes by {clean}, which is "
        f"{'no' if kept else 'a'} clear fall of more than {100 * limit:.1f} points",
    )
    drop = gate.max_class_drop + room
    return Verdict([check, _class_check(gains["clean"], predictions, gate, drop, drop)], changes)


def _changes(
    predictions: pd.DataFrame, gate: GateOptions
) -> tuple[dict[str, Any], dict[str, Change]]:
    """Each test row's gain, and their mean: on the row, on its variants, and on an even mix."""
    label = predictions["label"]
    gained = (predictions["after"] == label).astype(int) - (predictions["before"] == label)
    by_parent = gained.groupby([predictions["parent"], predictions["clean"]]).mean().unstack()
    gains = {"clean": by_parent[True], "mixed": by_parent.mean(axis=1)}
    if False in by_parent:
        gains["augmented"] = by_parent[False]
    return gains, {
        name: paired_change(gain.to_numpy(), gate.confidence) for name, gain in gains.items()
    }


def _class_check(
    gains: "pd.Series[float]",
    predictions: pd.DataFrame,
    gate: GateOptions,
    drop: float,
    sure_drop: float = 0.0,
) -> Check:
    """Fails where a class falls by more than `drop`, and beyond chance by more than `sure_drop`."""
    labels = predictions["label"].groupby(predictions["parent"]).first()
    # Among many classes some fall by chance, so the level is shared between them (Bonferroni).
    level = 1 - (1 - gate.confidence) / labels.nunique()
    falls = [
        f'class "{name}" changes by {change}'
        for name, own in gains.groupby(labels)
        if (change := paired_change(own.to_numpy(), level)).mean < -drop
        and change.high < -sure_drop
    ]
    fine = f"no class clearly falls by more than {round(100 * drop, 1):g} points"
    rule = "No class clearly falls on the test rows (gate.max_class_drop)"
    return Check(rule, not falls, "; ".join(falls) or fine)
