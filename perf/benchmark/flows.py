"""The benchmark as a flow. A step whose file exists is done, so a second run resumes."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from deepstate.benchmark.field.rounds import remembering
from deepstate.curation.features.sentences import sentence_features
from deepstate.curation.options import TeacherOptions
from deepstate.errors import InputError
from deepstate.stages.enabling import encoder_at_hand
from perf.benchmark.field import report as field_report
from perf.benchmark.field.arms import Trial
from perf.benchmark.field.scenarios import TEAMS
from perf.benchmark.paper import steps
from perf.benchmark.paper.report import write_report
from perf.benchmark.paper.store import Store
from perf.benchmark.paper.subjects import find_subjects

# Under the package, whose progress the command shows.
log = logging.getLogger("deepstate.benchmark")


def _make(path: Path, title: str, step: Callable[..., None], *arguments: Any) -> None:
    if not path.is_file():
        log.info("%s", title)
        task(task_run_name=title, cache_policy=NO_CACHE)(step)(*arguments)


@flow(name="deepstate-benchmark")
def benchmark(
    out: Path, names: Sequence[str], data_dir: Path | None, sets: int, seeds: int
) -> Path:
    """Train the subjects, run RQ1 to RQ3 on them, and return the path of the report."""
    store, subjects = Store(out, sets, seeds), find_subjects(names)
    # All data comes first, so that a missing set stops the run in its first minute.
    for subject in subjects:
        title = f"Preparing {subject.data}"
        _make(store.corpus(subject), title, steps.prepare, store, subject, data_dir)
    for subject in subjects:
        for path, doing, step in (
            (store.weights(subject), "training", steps.train),
            (store.facts(subject), "measuring accuracy", steps.describe),
            (store.detection(subject), "finding errors", steps.detect),
        ):
            _make(path, f"{subject.title}: {doing}", step, store, subject)
        for seed, path in enumerate(store.guidance(subject)):
            title = f"{subject.title}: retraining, seed {seed + 1} of {seeds}"
            _make(path, title, steps.retrain, store, subject, seed)
    report = write_report(store, subjects)
    create_markdown_artifact(report.read_text("utf-8"), key="deepstate-benchmark")
    return report


@flow(name="deepstate-field-benchmark")
def field_benchmark(
    out: Path, data_dir: Path, teams: Sequence[str], arms: Sequence[str], seeds: int
) -> Path:
    """Play each scenario in each of these ways, and return the path of the report."""
    with TemporaryDirectory() as scratch:
        for team in teams:
            rows = TEAMS[team].scenario(data_dir, 0, [])[0].pool
            options = TeacherOptions()
            encoder = encoder_at_hand(options, rows, Path(scratch))
            vectors = remembering(sentence_features(encoder)) if encoder else None
            own = [arm for arm in arms if arm != "no-download" or rows.kind == "text"]
            if rows.kind == "text" and not encoder and own != ["no-download"]:
                raise InputError(
                    f"{team} needs the sentence encoder, which `deepstate init` fetches for "
                    "English text. Without it, give --arm no-download."
                )
            for seed in range(seeds):
                trial = Trial(out, data_dir, team, seed, vectors, encoder)
                for arm in own:
                    title = f"{team}: {arm}, seed {trial.seed + 1} of {seeds}"
                    _make(trial.path(arm), title, trial.run, arm)
    path = field_report.write_report(out)
    create_markdown_artifact(path.read_text("utf-8"), key="deepstate-field-benchmark")
    return path
