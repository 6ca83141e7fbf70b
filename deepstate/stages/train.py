"""Make the first model, and each round's candidate."""

import logging
from dataclasses import asdict
from typing import Any

from deepstate._files import read_json, write_json
from deepstate.errors import some
from deepstate.models.errors import Diverged, NotTrainableError
from deepstate.models.opening import open_checked, placement, train_first
from deepstate.stages.job import Job
from deepstate.stages.merge import stored_lesson
from deepstate.workspace.layout import Base, Round

log = logging.getLogger(__name__)


def first_model(job: Job[Base]) -> None:
    options, schema, train = job.settings.model, job.schema(), job.split("train")
    device = job.settings.device
    if options.path:
        model = open_checked(options, schema, train)
    else:
        model = train_first(train, job.split("validation"), schema, options, job.seed, device)
    if untested := sorted(set(model.classes) - set(job.split("test").table["label"])):
        log.warning("No test row is of class %s, so the gate cannot protect it.", some(untested))
    model.save(job.where.model)
    about = {"classes": model.classes, "rows": 0 if options.path else len(train)}
    write_json(job.where.training, about | placement(model, device))


def retrain_model(job: Job[Round]) -> None:
    round_, device = job.where, job.settings.device
    if round_.measures:
        said = f"Its labels measure model {read_json(round_.opening)['model']}, and train none."
        write_json(round_.training, {"rows": 0, "failure": said})
        write_json(round_.model / "failure.json", {"rows": 0, "failure": said})
        return
    parent = job.model(round_.parent_model)
    lesson = stored_lesson(job, parent)
    about: dict[str, Any] = {"rows": len(lesson.rows), **placement(parent, device)}
    try:
        candidate, history = parent.trained(
            lesson, job.settings.train, seed=job.seed, device=device
        )
    except (Diverged, NotTrainableError) as error:
        # The round goes on to a verdict, so that an unattended workspace is not stuck here.
        log.warning("%s", error)
        about["failure"] = str(error)
        write_json(round_.model / "failure.json", about)
    else:
        candidate.save(round_.model)
        added = candidate.classes[len(parent.classes) :]
        about |= {"classes": candidate.classes, "added_classes": added, "history": asdict(history)}
        traffic = lesson.rows.take(lesson.rows.table["role"].isin(["pool", "guess"]))
        if (share := candidate.unknown_words(traffic)) is not None:
            about["unknown_words"] = share
    write_json(round_.training, about)
