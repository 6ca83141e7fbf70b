"""Each trial takes a scenario, a count of repeats and a generator, and yields lines of a table."""

import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom

from deepstate._files import read_json
from deepstate.curation.insights import forecast, wrong_labels
from deepstate.curation.insights.by_class import mean_score
from deepstate.curation.insights.neighbours import directions, nearest
from deepstate.curation.insights.new_classes import find_new_classes
from deepstate.curation.insights.slices import Evidence, find_slices, least_size
from deepstate.curation.insights.traits import traits_of
from deepstate.curation.measure import UNKNOWN, Sample, Z, draw_sample, measure, refitted, sigmoid
from deepstate.curation.metrics import class_weights
from deepstate.curation.options import MetricOptions
from perf.benchmark.field.scenarios import TEAMS
from perf.insights.scenarios import unsure

LABELS, SEARCHED, MEASURED, SPOILT = 100, 3000, 200, 0.7


def _sample(guesses, truth, count, rng, picked=(), by_class=False):
    labels = np.where(np.isin(np.arange(len(truth)), picked), truth, UNKNOWN)
    rows, inclusion = draw_sample(guesses, labels == UNKNOWN, count, rng, by_class=by_class)
    labels[rows] = truth[rows]
    return Sample(labels, np.isin(np.arange(len(truth)), rows), inclusion)


def _random_shares(truth, count, rng, picked):
    """As batches draw them: every row has the same chance."""
    labels, free = np.full(len(truth), UNKNOWN), np.setdiff1d(np.arange(len(truth)), picked)
    drawn = np.isin(np.arange(len(truth)), rng.choice(free, count, replace=False))
    labels[picked], labels[drawn] = truth[picked], truth[drawn]
    return Sample(labels, drawn, np.full(len(truth), count / len(free)))


def _uniform_labels(error, width):
    """How many uniform labels give Wilson's interval this mean width."""
    count = 100
    for _ in range(6):
        hits = np.arange(count + 1)
        widths = 2 * Z * np.sqrt(hits * (count - hits) / count + Z**2 / 4) / (count + Z**2)
        count = max(round(count * (binom.pmf(hits, count, error) @ widths / width) ** 2), 2)
    return count


def field_error(scenario, repeats, rng):
    """The first model; and a model that equals its teacher, which has had three batches.

    `shares held` is for an interval from those batches' random shares alone.
    """
    pool, truth = scenario.pool, scenario.labels[scenario.pool]
    rows = np.concatenate([scenario.validation, pool])
    features = scenario.features.take(rows)
    first = scenario.teacher(scenario.train).probabilities(features)
    picked = unsure(first[-len(pool) :], 3 * scenario.plan["budget"], rng)
    later = scenario.teacher(np.concatenate([scenario.train, pool[picked]])).probabilities(features)
    for name, model, teacher, known in (
        ("first", scenario.model[rows], first, picked[:0]),
        ("taught", later, later, picked),
    ):
        guesses = scenario.guesses(model, teacher, scenario.labels[rows], pool)
        error = np.mean(guesses.classes != truth)
        samples = (_sample(guesses, truth, LABELS, rng, known) for _ in range(repeats))
        found = [measure(guesses, sample) for sample in samples]
        width = np.mean([one.high - one.low for one in found])
        shares = (_random_shares(truth, len(picked) // 10, rng, known) for _ in range(repeats))
        rough = [measure(guesses, sample) for sample in shares]
        yield {
            "model": name,
            "error": error,
            "bias": np.mean([one.estimate for one in found]) - error,
            "held": np.mean([one.low <= error <= one.high for one in found]),
            "width": width,
            "saving": _uniform_labels(error, width) / LABELS,
            "shares held": np.mean([one.low <= error <= one.high for one in rough]),
        }


def macro_f1(scenario, repeats, rng):
    from sklearn.metrics import f1_score

    rows, truth = (
        np.concatenate([scenario.validation, scenario.pool]),
        scenario.labels[scenario.pool],
    )
    teacher = scenario.teacher(scenario.train).probabilities(scenario.features.take(rows))
    guesses = scenario.guesses(scenario.model[rows], teacher, scenario.labels[rows], scenario.pool)
    true, classes = f1_score(truth, guesses.classes, average="macro"), range(len(scenario.classes))
    samples = (_sample(guesses, truth, 300, rng, by_class=True) for _ in range(repeats))
    scores = (mean_score(guesses.classes, sample, classes, 0.05, f1=True) for sample in samples)
    if given := [score.interval for score in scores if score.interval]:
        held = np.mean([one.low <= true <= one.high for one in given])
        yield {"F1": true, "held": held, "width": np.mean([one.high - one.low for one in given])}


def _planted(rows, points, rng):
    """3 to 10% of the rows: a neighbourhood, or those with a word, or with extreme values."""
    size = int(rng.uniform(0.03, 0.1) * len(rows))
    if rng.random() < 0.5:
        around = nearest(points, size, points[[rng.integers(len(rows))]])[1][0]
        return np.isin(np.arange(len(rows)), around)
    if rows.kind == "text":
        words = rows.table["text"].str.lower().str.findall(r"\w+").map(set)
        shares = words.explode().value_counts() / len(rows)
        word = rng.choice(sorted(shares.index[shares.between(0.03, 0.1)]))
        return words.map(lambda own: word in own).to_numpy()
    values = (
        rows.values[..., rng.integers(rows.values.shape[2])]
        if rows.kind == "series"
        else rows.values
    )
    level = np.abs(values).reshape(len(rows), -1).mean(axis=1) * rng.choice([-1, 1])
    return level.argsort().argsort() < size


def slices(scenario, repeats, rng, taught=False):
    """Planted slices compete with the model's real ones. `none` counts empty reports."""
    pool, count = scenario.pool[:SEARCHED], len(scenario.classes)
    rows = np.concatenate([scenario.validation, pool])
    teacher = scenario.teacher(scenario.train).probabilities(scenario.features.take(rows))
    if taught:
        picked = pool[unsure(teacher[-len(pool) :], 3 * scenario.plan["budget"], rng)]
        teacher = scenario.teacher(np.concatenate([scenario.train, picked]))
        teacher = teacher.probabilities(scenario.features.take(rows))
    content, points = scenario.rows.take(pool), directions(scenario.features.points[pool])
    checked, real, lines = (
        len(rows) - len(pool),
        teacher if taught else scenario.model[rows],
        np.arange(len(rows)),
    )

    def others(numbers, where):
        return np.where(where, (numbers + rng.integers(1, count, len(rows))) % count, numbers)

    def guessing(numbers):
        """The model, just as sure, but of these classes."""
        model, own = real.copy(), real.argmax(axis=1)
        model[lines, own], model[lines, numbers] = real[lines, numbers], real[lines, own]
        return model

    def search(model, truth):
        guesses = scenario.guesses(model, teacher, truth, pool)
        sample = _sample(guesses, truth[checked:], MEASURED, rng)
        wrong = sample.drawn & (sample.labels != guesses.classes)
        risk = sigmoid(refitted(guesses, sample))
        evidence = Evidence(np.ones(len(pool), bool), risk, sample.drawn - 1, wrong)
        traits = traits_of(content, scenario.classes[guesses.classes], least_size(len(pool)))
        return find_slices(evidence, traits, points)

    truth, own = scenario.labels[rows], real.argmax(axis=1)
    tally = {"model fails": [], "both fail": [], "none": []}
    for repeat in range(repeats):
        for kind in ("model fails", "both fail"):
            members = _planted(content, points, rng)
            spoilt = np.pad(members, (checked, 0)) & (rng.random(len(rows)) < SPOILT)
            if kind == "model fails":
                found = search(guessing(np.where(spoilt, others(truth, spoilt), own)), truth)
            else:
                found = search(real, np.where(spoilt, others(own, spoilt), truth))
            shared = [(members[one.rows].sum(), len(one.rows)) for one in found[:3]]
            tally[kind].append(any(n >= size / 2 and n >= members.sum() / 4 for n, size in shared))
        random = rng.random(len(rows)) < 0.1
        even = real, others(own, random)
        if repeat % 2:
            even = guessing(np.where(random, rng.permutation(truth), truth)), truth
        tally["none"].append(not search(*even))
    yield {kind: np.mean(hits) for kind, hits in tally.items()}


def slices_taught(scenario, repeats, rng):
    """The same for a model that equals its teacher, which has had three batches."""
    return slices(scenario, repeats, rng, taught=True)


def new_classes(scenario, repeats, rng):
    """Three classes leave the labeled file. A proposal finds the class of most of its rows."""
    pool, labeled, truth = scenario.pool, scenario.labeled, scenario.labels[scenario.pool]
    traits, counts = traits_of(scenario.rows.take(pool), [""] * len(pool), 20), []
    for _ in range(repeats):
        hidden = rng.choice(len(scenario.classes), 3, replace=False)
        kept = labeled[~np.isin(scenario.labels[labeled], hidden)]
        points = directions(scenario.features.points[np.concatenate([kept, pool])])
        fit = scenario.teacher(kept).scores(scenario.features.take(pool)).max(axis=1)
        known, unseen = np.split(points, [len(kept)])
        unanswered = np.zeros(len(pool), bool)
        found = find_new_classes(known, scenario.labels[kept], unseen, traits, fit, unanswered)
        counts.append(
            sum(any(np.mean(truth[c.rows] == n) > 0.5 for c in found[:5]) for n in hidden)
        )
    yield {"two of three": np.mean(np.array(counts) >= 2), "mean found": np.mean(counts)}


def next_batch(scenario, repeats, rng):
    """Five batches for the teacher, each forecast after the one before, scored on the future."""
    budget, future, lines = scenario.plan["budget"], scenario.future[:SEARCHED], []
    for _ in range(repeats):
        rows, ahead, before = rng.permutation(scenario.labeled)[:1500], None, 0
        pool, first = rng.permutation(scenario.pool)[:SEARCHED], len(rows)
        for _ in range(6):
            teacher, free = scenario.teacher(rows), np.setdiff1d(pool, rows)
            guesses = teacher.scores(scenario.features.take(future)).argmax(axis=1)
            accuracy = np.mean(guesses == scenario.labels[future])
            if ahead:
                gain = accuracy - before
                lines.append(
                    [ahead.low <= gain <= ahead.high, ahead.high - ahead.low, ahead.gain, gain]
                )
            features, even = scenario.features.take(free), np.ones(len(scenario.classes))
            curve = forecast.learning_curve(teacher, np.arange(first, len(rows)), features, even)
            ahead, before = curve and forecast.forecast(curve, budget), accuracy
            rows = np.concatenate(
                [rows, free[unsure(teacher.probabilities(features), budget, rng)]]
            )
    means = dict(zip(("held", "width", "forecast", "gain"), np.mean(lines, axis=0), strict=True))
    yield {"forecasts": len(lines), **means}


def next_round(scenario, repeats, rng, benchmark):
    """Rounds 2 and 3 of the benchmark's default arm: the forecast, and the real model's gain."""
    played = read_json(benchmark / f"cache/{scenario.name}-seed-{scenario.seed}/round-2.json")
    gains = pd.read_csv(benchmark / f"field/{scenario.name}/default-seed-{scenario.seed}.csv")
    metric, asked = MetricOptions.model_validate(TEAMS[scenario.name].metric), []
    ids, first = pd.Index(scenario.rows.table["id"].iloc[scenario.pool]), scenario.train
    for number, batch in ((2, played["first"]), (3, played["second"])):
        asked += batch
        bought = scenario.pool[ids.get_indexer([row for row in asked if row not in played["held"]])]
        teacher = scenario.teacher(np.concatenate([first, bought]))
        free = scenario.features.take(scenario.pool[~ids.isin(asked)][:SEARCHED])
        weights = class_weights(teacher.probabilities(free).mean(axis=0), scenario.classes, metric)
        curve = forecast.learning_curve(teacher, len(first) + np.arange(len(bought)), free, weights)
        ahead, gain = forecast.forecast(curve, len(batch)), gains["gain"][number]
        held = ahead.low <= gain <= ahead.high
        yield {"round": number, **asdict(ahead), "real gain": gain, "held": held}


def audit(scenario, repeats, rng, cleanlab=None):
    """8% of the labels change at random. The figure is their share of the first 8% listed."""
    truth, count = scenario.labels[scenario.labeled], len(scenario.classes)
    features, changed = scenario.features.take(scenario.labeled), round(0.08 * len(truth))
    for _ in range(repeats):
        labels, rows = truth.copy(), rng.choice(len(truth), changed, replace=False)
        labels[rows] = (labels[rows] + rng.integers(1, count, changed)) % count
        chances = wrong_labels.out_of_fold(features, labels, count, np.zeros(len(labels), bool))
        listed = wrong_labels.table(chances, labels, range(count), range(len(labels)), {})
        orders = {"ours": listed["id"].to_numpy(int)}
        if cleanlab:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "rows.npz")
                np.savez(path, points=features.points, labels=labels, chances=chances)
                subprocess.run([cleanlab, Path(__file__).with_name("rival.py"), path], check=True)
                orders |= np.load(path)
        yield {
            name: np.isin(order[:changed], rows).sum() / changed for name, order in orders.items()
        }
