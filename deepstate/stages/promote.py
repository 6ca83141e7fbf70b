"""The gate: is the candidate better than the current model?"""

import pandas as pd

from deepstate.curation.gate.verdict import failure
from deepstate.curation.judge import judge
from deepstate.stages.job import Job
from deepstate.stages.teaching import data_of, study_of
from deepstate.workspace.layout import Round
from deepstate.workspace.records import Training, VerdictRecord


def judge_candidate(job: Job[Round]) -> None:
    round_, reason = job.where, Training.read(job.where.training).failure
    if round_.measures:
        verdict = {"promoted": False, "summary": reason, "checks": []}
    elif reason:
        verdict = failure(reason).to_json()
    else:
        bought = pd.read_parquet(round_.picks).merge(pd.read_parquet(round_.labels), on="id")
        verdict = judge(
            job.model(round_.parent_model),
            job.model(round_.model),
            data_of(job),
            job.settings,
            seed=job.seed,
            study=study_of(job) if job.settings.gate.evidence == "traffic" else None,
            answered=set(bought["label"]),
            predictions=pd.read_parquet(round_.predictions),
        ).to_json()
    VerdictRecord.model_validate(verdict).write(round_.verdict)
