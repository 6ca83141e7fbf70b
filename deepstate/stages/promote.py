"""The gate: is the candidate, or one that waited, better than the model in service?"""

from dataclasses import asdict, replace

import pandas as pd

from deepstate.curation.data import Trained
from deepstate.curation.gate.verdict import Verdict
from deepstate.datasets.problems import stop_on
from deepstate.datasets.rows import Rows
from deepstate.datasets.store import write_table
from deepstate.errors import InputError, some
from deepstate.stages.job import Job
from deepstate.stages.loading import load_round, position_of, trained
from deepstate.workspace.labeled.adding import read_must_pass
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Training, VerdictRecord


def judge_candidate(job: Job[RoundFolder]) -> None:
    position, failure = position_of(job), Training.read(job.where.training).failure
    candidate: Trained | str | None = None
    if not job.where.measures:
        candidate = failure or trained(job, job.where.number)
    verdict = load_round(job).judge(
        candidate,
        waiting=None if position.waiting is None else trained(job, position.waiting),
        replaced=None if position.replaced is None else trained(job, position.replaced),
        must_pass=_must_pass(job),
    )
    if job.where.measures:
        verdict = replace(verdict, remarks=[str(failure)])
    verdict_record(verdict).write(job.where.verdict)
    judged = verdict.candidate or verdict.waiting
    if verdict.waiting and verdict.waiting.model == verdict.better:
        judged = verdict.waiting
    write_table(job.where.changed, judged.changed if judged else pd.DataFrame())


def verdict_record(verdict: Verdict) -> VerdictRecord:
    fields = {
        "promoted": verdict.promoted,
        "summary": verdict.summary,
        "better": verdict.better,
        "needs_approval": verdict.needs_approval and verdict.better is not None,
        "undecided": verdict.undecided,
        "regression": verdict.regression,
    }
    if own := verdict.candidate:
        fields |= {
            "outcome": own.outcome,
            "checks": [asdict(check) for check in own.checks],
            "changes": {name: change._asdict() for name, change in own.changes.items()},
            "mends": own.mended,
            "breaks": own.broken,
        }
    return VerdictRecord.model_validate(fields)


def _must_pass(job: Job[RoundFolder]) -> Rows | None:
    if (name := job.settings.gate.must_pass) is None:
        return None
    known, classes = job.curated.known, job.curated.classes
    rows, problems = read_must_pass(job.curated, name, job.settings.data)
    stop_on(problems)
    if unknown := sorted(set(known.task.counts(rows.table["label"])) - set(classes)):
        raise InputError(f"gate.must_pass ({name}) has labels that are no class: {some(unknown)}.")
    return rows
