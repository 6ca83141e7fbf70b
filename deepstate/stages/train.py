"""Make the first model, and each round's candidate."""

import logging
from dataclasses import asdict
from typing import Any

from deepstate.errors import some
from deepstate.models.errors import Diverged, NotTrainableError
from deepstate.models.opening import open_checked, placement, train_first
from deepstate.stages.job import Job
from deepstate.stages.loading import load_round
from deepstate.stages.merge import stored_training_set
from deepstate.workspace.layout import Base, RoundFolder
from deepstate.workspace.records import Opening, Training

log = logging.getLogger(__name__)


def first_model(job: Job[Base]) -> None:
    options, schema, train = job.settings.model, job.schema(), job.split("train")
    device = job.settings.device
    if options.path:
        model = open_checked(options, schema, train)
    else:
        model = train_first(train, job.split("validation"), schema, options, job.seed, device)
    model = model.calibrated(job.split("validation"), device=device)
    tested = set(schema.task.counts(job.split("test").table["label"]))
    if tested and (untested := sorted(set(model.classes) - tested)):
        log.warning("No test row is of class %s, so the gate cannot protect it.", some(untested))
    model.save(job.where.model)
    about = {"classes": model.classes, "rows": 0 if options.path else len(train)}
    Training.model_validate(about | placement(model, device)).write(job.where.training)


def retrain_model(job: Job[RoundFolder]) -> None:
    round_, device = job.where, job.settings.device
    if round_.measures:
        said = f"Its labels measure model {Opening.read(round_.opening).model}, and train none."
        Training(rows=0, failure=said).write(round_.training)
        Training(rows=0, failure=said).write(round_.model / "failure.json")
        return
    loop, training_set = load_round(job), stored_training_set(job)
    parent = loop.served.model
    about: dict[str, Any] = {"rows": len(training_set.rows), **placement(parent, device)}
    try:
        learnt, history = loop.learn(training_set)
    except (Diverged, NotTrainableError) as error:
        # The round goes on to a verdict, so that an unattended workspace is not stuck here.
        log.warning("%s", error)
        about["failure"] = str(error)
        Training(**about).write(round_.model / "failure.json")
    else:
        candidate = learnt.model
        candidate.save(round_.model)
        added = candidate.classes[len(parent.classes) :]
        about |= {"classes": candidate.classes, "added_classes": added, "history": asdict(history)}
        traffic = training_set.rows.take(training_set.rows.table["role"].isin(["pool", "guess"]))
        if (share := candidate.unknown_words(traffic)) is not None:
            about["unknown_words"] = share
    Training(**about).write(round_.training)
