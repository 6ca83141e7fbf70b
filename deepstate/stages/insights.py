"""Search a workspace for slices, new classes and wrong labels. Nothing found here is stored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from deepstate.curation.data import stable_random
from deepstate.curation.features.space import Features
from deepstate.curation.insights import wrong_labels
from deepstate.curation.insights.neighbours import directions
from deepstate.curation.insights.new_classes import find_new_classes
from deepstate.curation.insights.slices import Evidence, find_slices, least_size
from deepstate.curation.insights.traits import traits_of
from deepstate.curation.insights.weak_classes import WeakClass, weak_classes
from deepstate.curation.measure import Floats, Numbers, refitted, sigmoid
from deepstate.curation.multi_label.audit import suspects
from deepstate.curation.teacher import Teacher, fit_teacher
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.task import MultiLabel
from deepstate.errors import InputError
from deepstate.labeling.entries import GIVEN
from deepstate.labeling.resolve import Resolution
from deepstate.reports.confusion import recent_answers
from deepstate.reports.findings import Findings, Group
from deepstate.stages.features import features_in
from deepstate.stages.loading import round_now
from deepstate.stages.measure import measure_now
from deepstate.workspace.catalog import Catalog
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.traffic.figures import interval_json
from deepstate.workspace.traffic.measurement import Reading, reading_of

_MOST_POOL, _MOST_LABELED, _MOST_TAUGHT, _EXAMPLES = 20_000, 10_000, 3000, 4
# Times the mean.
_FREQUENT = 10


def find_insights(workspace: WorkspaceFolder, reading: Reading) -> Findings:
    """In a large pool, on the rows with labels and a fixed sample of the others."""
    curated, catalog, stored = Curated(workspace), Catalog(reading.round), reading.stored
    size = len(catalog.ids)
    counts = stored.counts[:size] if len(stored.counts) else np.ones(size)
    lots = stable_random(catalog.ids) / counts.clip(1) - (reading.sample.labels[:size] >= 0)
    present = np.flatnonzero(~catalog.ids.isin(curated.known.erased) & (counts > 0))
    places = np.sort(present[np.argsort(lots[present], kind="stable")[:_MOST_POOL]])
    pool = catalog.fetch(catalog.originals[places])

    labeled = curated.labeled()
    own = labeled.table
    checked = pd.Index(stored.checked).get_indexer(pd.Index(own["key"].str.removeprefix(GIVEN)))
    checked[own["split"] != "validation"] = -1
    ranks = (
        pd.Series(stable_random(own["digest"])).groupby(own["label"]).rank().mask(checked >= 0, 0)
    )
    kept = np.sort(np.argsort(ranks.to_numpy(), kind="stable")[:_MOST_LABELED])
    labeled, checked = labeled.take(kept), checked[kept]
    every = pd.Index([*reading.classes, *labeled.table["label"]]).unique()
    labels = every.get_indexer(pd.Index(labeled.table["label"]))

    rows = replace(concat([pool, labeled]), channels=labeled.channels)
    features = features_in(workspace, rows)
    points = directions(features.points)
    guesses = np.concatenate(
        [
            reading.guesses.classes[places],
            reading.numbers[stored.checked_guesses[checked[checked >= 0]]],
        ]
    )
    searched = np.concatenate([np.arange(len(pool)), len(pool) + np.flatnonzero(checked >= 0)])
    names = [reading.classes[number] for number in guesses]
    traits = traits_of(rows.take(searched), names, min(least_size(len(pool)), 5 + len(pool) // 500))
    evidence = _evidence(reading, places, guesses, labels[checked >= 0], checked[checked >= 0])

    known = curated.known
    pool = rows.take(np.arange(len(pool))).assign(
        guess=names[: len(pool)], label=[known.outcome(row)[1] for row in pool.table["id"]]
    )
    # A row that was not searched is made up for by those that were.
    sizes = counts[places] + (counts[present].sum() - counts[places].sum()) / len(places)
    slices = [
        _group(f"slice-{n}", pool, found.rows, found.description, sizes)
        .having(error=interval_json(found.error), rest=round(found.rest, 6))
        .having(confirmed=found.confirmed)
        for n, found in enumerate(find_slices(evidence, traits, points[searched]), 1)
    ]
    total, searched_rows = int(counts[present].sum()), int(counts[places].sum())
    findings = Findings(reading.model, reading.round.number, total, searched_rows, slices, [])
    # The search for new and weak classes takes a row to be of one.
    if not len(labeled) or known.task.separator:
        return findings

    teacher = _teacher(features.take(slice(len(pool), None)), labeled, labels, reading.classes)
    scores = teacher.scores(features.take(slice(len(pool))))
    ids, given = pool.table["id"], pool.table["label"]
    free = np.flatnonzero(given.isna() & ~ids.isin(known.covered))
    clusters = find_new_classes(
        points[len(pool) :],
        labels,
        points[free],
        replace(traits, table=traits.table[free]),
        scores.max(axis=1)[free],
        ids.isin(row for row in known.rows() if known.state(row) == "cannot_tell").to_numpy()[free],
    )
    new = [
        _group(f"cluster-{n}", pool, free[one.rows], one.description, sizes).having(
            nearest_class=reading.classes[one.nearest], remoteness=round(one.remoteness, 2)
        )
        for n, one in enumerate(clusters, 1)
    ]
    answers = pd.Index(reading.classes).get_indexer(pd.Index(given))
    chances = softmax(teacher.inverse_temperature * scores, axis=1)
    weak = weak_classes(reading.classes, guesses[: len(pool)], answers, chances)
    return replace(findings, new_classes=new, classes=_with_misses(workspace, known, weak))


def _teacher(features: Features, labeled: Rows, labels: Numbers, classes: Sequence[str]) -> Teacher:
    """Of many labeled rows, it learns those from traffic first."""
    traffic = labeled.table["origin"].str.startswith("round").to_numpy(bool)
    rows = np.argsort(stable_random(labeled.table["digest"]) - traffic)[:_MOST_TAUGHT]
    return fit_teacher(features.take(rows), labels[rows], len(classes), traffic[rows])


def _with_misses(
    workspace: WorkspaceFolder, known: Resolution, weak: list[WeakClass]
) -> list[WeakClass]:
    """None until labelers have seen traffic, since the first labeled rows may be unlike it."""
    answered = recent_answers(workspace, known)
    labels = Counter(answered["label"])
    missed = Counter(answered["label"][answered["label"] != answered["guess"]])
    counted = [replace(one, missed=missed[one.name], labels=labels[one.name]) for one in weak]
    return counted if len(answered) else []


def measured_now(workspace: WorkspaceFolder, model: int) -> Reading:
    """Loads the model, for want of a round that has measured it."""
    job, loop = round_now(workspace, model)
    known = job.curated.known
    return reading_of(workspace, known, model, job.where, measure_now(job, loop), known.count)


def _evidence(
    reading: Reading, places: Numbers, guesses: Numbers, labels: Numbers, checked: Numbers
) -> Evidence:
    """For these pool rows, and then the validation rows that have these labels."""
    stored, sample = reading.stored, reading.sample
    origin = np.full(len(sample.labels), -1)
    origin[stored.places] = stored.origin
    origin[sample.labels < 0] = -1
    labels = np.concatenate([sample.labels[places], labels])
    wrong = (labels >= 0) & (labels != guesses)
    risk = sigmoid(refitted(reading.guesses, sample))[places]
    origin = np.concatenate([origin[places], np.zeros(len(checked), int)])
    risk = np.concatenate([risk, stored.checked_risk[checked]])
    # A row that the model trained on tells nothing of others, but its own outcome is known.
    risk = np.where((labels >= 0) & (origin < 0), np.where(wrong, 0.99, risk / 2), risk)
    weights = sample.traffic[places]
    counts = np.append(weights / weights.mean(), np.ones(len(checked)))
    # Nor is there any doubt of a frequent row with a label.
    risk = np.where((labels >= 0) & (counts > _FREQUENT), np.where(wrong, 0.99, 0.01), risk)
    return Evidence(np.arange(len(labels)) < len(places), risk, origin, wrong, counts)


def _group(name: str, pool: Rows, rows: Numbers, description: str, sizes: Floats) -> Group:
    ids = pool.table["id"].iloc[rows].tolist()
    return Group(name, description, round(sizes[rows].sum()), ids, pool.take(rows[:_EXAMPLES]))


def audit_labeled(workspace: WorkspaceFolder) -> pd.DataFrame:
    """`wrong_labels.table` for every labeled row, with its `key`, `split`, `origin` and `text`."""
    if not workspace.base.splits.is_dir():
        raise InputError("The labeled rows have not been read yet. Run `deepstate run` first.")
    curated = Curated(workspace)
    rows, task = curated.labeled(), curated.known.task
    if not len(rows):
        raise InputError("No row has a label yet, so there is nothing to audit.")
    own, features = rows.table, features_in(workspace, rows)
    traffic = own["origin"].str.startswith("round").to_numpy(bool)
    if isinstance(task, MultiLabel):
        first, names = workspace.first_classes(), curated.classes
        unknown = (task.label_of(curated.known.unknown(key, first)) for key in own["key"])
        table = suspects(task, own, features, names, ~task.marks(unknown, names), traffic)
    else:
        classes, labels = np.unique(own["label"].to_numpy(str), return_inverse=True)
        chances = wrong_labels.out_of_fold(features, labels, len(classes), traffic)
        twins = wrong_labels.conflicts(features.points, labels)
        table = wrong_labels.table(chances, labels, classes.tolist(), own["id"].tolist(), twins)
    columns = [name for name in ("id", "key", "split", "origin", "text") if name in own]
    return table.merge(own[columns], on="id")
