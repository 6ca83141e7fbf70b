"""The gate: is the candidate better than the current model?"""

from typing import Any

import pandas as pd

from deepstate._files import read_json, write_json
from deepstate.curation.options import GateOptions
from deepstate.errors import some
from deepstate.reports.statistics import Change, paired_change
from deepstate.stages.job import Job
from deepstate.workspace.layout import Round


def judge_candidate(job: Job[Round]) -> None:
    training = read_json(job.where.training)
    if failure := training.get("failure"):
        verdict = _verdict([{"passed": False, "reason": failure.rstrip(".")}])
    else:
        predictions = pd.read_parquet(job.where.predictions)
        bought = pd.read_parquet(job.where.picks).merge(pd.read_parquet(job.where.labels), on="id")
        untested = {*training["added_classes"], *bought["label"]} - set(predictions["label"])
        verdict = judge(predictions, job.settings.gate, sorted(untested))
    write_json(job.where.verdict, verdict)


def judge(predictions: pd.DataFrame, gate: GateOptions, untested: list[str]) -> dict[str, Any]:
    """`predictions` has `label`, `before`, `after`, `clean` and `parent` for each test row."""
    label = predictions["label"]
    gained = (predictions["after"] == label).astype(int) - (predictions["before"] == label)
    by_parent = gained.groupby([predictions["parent"], predictions["clean"]]).mean().unstack()
    gains = {"clean": by_parent[True], "mixed": by_parent.mean(axis=1)}
    if False in by_parent:
        gains["augmented"] = by_parent[False]
    changes = {
        name: paired_change(gain.to_numpy(), gate.confidence) for name, gain in gains.items()
    }
    mixed, clean = changes["mixed"], changes["clean"]

    gain = f"mixed accuracy changes by {mixed}"
    if untested:
        # The test rows cannot show what the candidate has gained on these.
        better = (True, f"it has new labels of {some(untested)}, which the test rows lack; {gain}")
    elif mixed.mean > 0 and mixed.low < gate.min_gain:
        better = (False, f"{gain}, which gate.min_gain finds too unsure")
    else:
        better = (mixed.mean > 0, gain)
    limit = f"the limit is -{100 * gate.max_clean_drop:g}"
    checks = [
        better,
        (clean.mean >= -gate.max_clean_drop, f"clean accuracy changes by {clean}; {limit}"),
        _class_check(gains["mixed"], label.groupby(predictions["parent"]).first(), gate),
    ]
    verdict = _verdict([{"passed": bool(passed), "reason": reason} for passed, reason in checks])
    return verdict | {"changes": {name: change._asdict() for name, change in changes.items()}}


def _class_check(
    gains: "pd.Series[float]", labels: "pd.Series[str]", gate: GateOptions
) -> tuple[bool, str]:
    # Among many classes some fall by chance, so the level is shared between them (Bonferroni).
    level = 1 - (1 - gate.confidence) / labels.nunique()
    falls: dict[Any, Change] = {
        name: change
        for name, own in gains.groupby(labels)
        if (change := paired_change(own.to_numpy(), level)).mean < -gate.max_class_drop
        and change.high < 0
    }
    if falls:
        return False, "; ".join(f'class "{name}" changes by {fall}' for name, fall in falls.items())
    return True, f"no class clearly falls by more than {100 * gate.max_class_drop:g} points"


def _verdict(checks: list[dict[str, Any]]) -> dict[str, Any]:
    failed = [check["reason"] for check in checks if not check["passed"]]
    summary = f"The new model is promoted: {checks[0]['reason']}."
    if failed:
        summary = f"The new model is not promoted: {'; '.join(failed)}. The labels are kept."
    return {"promoted": not failed, "summary": summary, "checks": checks}
