"""Make the first model, and each round's candidate."""

import logging
from dataclasses import asdict

import pandas as pd

from deepstate._files import read_json, write_json
from deepstate.errors import some
from deepstate.models.errors import Diverged
from deepstate.models.lessons import plain_lesson
from deepstate.models.opening import open_checked, placement, train_first
from deepstate.stages.classifiers import classifier_in
from deepstate.stages.job import Job
from deepstate.workspace.catalog import fetch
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
    round_, manifest = job.where, pd.read_parquet(job.where.manifest)
    rows = fetch(job.root, manifest).assign(label=manifest["label"])
    # A class joins the head with its first label, and not before.
    taught = set(manifest["label"])
    parent, device = classifier_in(round_.parent_model), job.settings.device
    added = [c for c in read_json(round_.classes) if c in taught and c not in parent.classes]
    lesson = plain_lesson(rows, parent.classes + added, job.split("validation", variants=True))
    about = {"rows": len(rows), **placement(parent, device)}
    try:
        candidate, history = parent.trained(
            lesson, job.settings.train, seed=job.seed, device=device
        )
    except Diverged as error:
        # The round goes on to a verdict, so that an unattended workspace is not stuck here.
        log.warning("%s", error)
        about["failure"] = str(error)
        write_json(round_.model / "failure.json", about)
    else:
        candidate.save(round_.model)
        about |= {"classes": candidate.classes, "added_classes": added, "history": asdict(history)}
    write_json(round_.training, about)
