"""Make the first model, and each round's candidate."""

import logging
from dataclasses import asdict

import pandas as pd

from deepstate._files import read_json, write_json
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import some
from deepstate.models.errors import Diverged
from deepstate.models.keras import backend
from deepstate.models.keras.classifier import (
    Classifier,
    check_classifier,
    open_classifier,
    save_classifier,
)
from deepstate.models.keras.training.retraining import retrain, train_first
from deepstate.models.options import ModelOptions
from deepstate.stages.classifiers import classifier_in
from deepstate.stages.job import Job
from deepstate.workspace.catalog import fetch
from deepstate.workspace.layout import Base, Round

log = logging.getLogger(__name__)


def open_checked(options: ModelOptions, schema: Schema, rows: Rows) -> Classifier:
    """The user's model, once it is seen to fit these labeled rows."""
    classifier = open_classifier(options, schema, rows)
    log.info(
        "  your model is right on %.1f%% of the rows tried",
        100 * check_classifier(classifier, rows),
    )
    return classifier


def first_model(job: Job[Base]) -> None:
    options, schema, train = job.settings.model, job.schema(), job.split("train")
    device = backend.resolve_device(job.settings.device)
    with backend.running_on(device):
        if options.path:
            classifier = open_checked(options, schema, train)
        else:
            classifier = train_first(train, job.split("validation"), schema, options, job.seed)
    if untested := sorted(set(classifier.classes) - set(job.split("test").table["label"])):
        log.warning("No test row is of class %s, so the gate cannot protect it.", some(untested))
    save_classifier(classifier, job.where.model)
    about = {"classes": classifier.classes, "rows": 0 if options.path else len(train)}
    write_json(job.where.training, {**about, "backend": backend.NAME, "device": device})


def retrain_model(job: Job[Round]) -> None:
    round_, manifest = job.where, pd.read_parquet(job.where.manifest)
    rows = fetch(job.root, manifest).assign(label=manifest["label"])
    # A class joins the head with its first label, and not before.
    taught = set(manifest["label"])
    classes = [name for name in read_json(round_.classes) if name in taught]
    parent, device = (
        classifier_in(round_.parent_model),
        backend.resolve_device(job.settings.device),
    )
    about = {"rows": len(rows), "backend": backend.NAME, "device": device}
    validation = job.split("validation", variants=True)
    try:
        with backend.running_on(device):
            candidate, history = retrain(
                parent, rows, validation, job.settings.train, classes=classes, seed=job.seed
            )
    except Diverged as error:
        # The round goes on to a verdict, so that an unattended workspace is not stuck here.
        log.warning("%s", error)
        about["failure"] = str(error)
        write_json(round_.model / "failure.json", about)
    else:
        save_classifier(candidate, round_.model)
        added = candidate.classes[len(parent.classes) :]
        about |= {"classes": candidate.classes, "added_classes": added, "history": asdict(history)}
    write_json(round_.training, about)
