"""Imperfect labelers: who is named, whether the field error holds, and other ways to buy answers.

    python -m perf.labelers careless --data-dir DATA --runs 20
    python -m perf.labelers reviews --data-dir DATA --runs 10 --rivals

Each run draws the answers anew and plays three batches on 3,000 pool rows. Only the teacher learns,
so model 0 stays in service. Measuring batches then follow. --rivals needs crowd-kit and cleanlab.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from deepstate.benchmark.field.rounds import answered, pool_traces, remembering
from deepstate.curation.features.sentences import sentence_features
from deepstate.curation.measure import UNKNOWN, Sample, draw_sample, measure
from deepstate.curation.options import TeacherOptions
from deepstate.curation.round import Round
from deepstate.curation.teacher import fit_teacher
from deepstate.curation.view import part_beside
from deepstate.selection.strategies.teacher import _lowering_variance
from deepstate.stages.enabling import encoder_at_hand
from perf.benchmark.field.arms import ROUNDS, Trial
from perf.benchmark.field.scenarios import TEAMS
from perf.benchmark.summary import with_interval

POOL_ROWS, SEEDS, MEASURED, DRAWS = 3000, 3, 100, 3


def round_after(played, settings):
    return Round(played.number + 1, played.served, played.data, settings)


def with_batch(played, batch, votes):
    data, asked = answered(played, batch, votes), [*played.asked, *batch["id"]]
    return replace(played, number=played.number + 1, data=data, asked=asked)


def three_batches(played, traces, votes, settings):
    pool = played.data.pool
    for _ in range(ROUNDS):
        free = ~pool.ids.isin(played.asked).to_numpy()
        picks = round_after(played, settings).pick(traces, free).picks
        ids = pool.ids.iloc[pool.parents[picks["candidate"]]].to_numpy()
        played = with_batch(played, picks.assign(id=ids), votes)
    return played


def intervals_held(played, round_, votes, truth, rng):
    """For each of some measuring batches, whether its interval holds the true error."""
    ids, classes = played.data.pool.ids, pd.Index(played.served.model.classes)
    asked = ids.isin(played.asked).to_numpy()
    guesses = round_.measure(*round_.outputs(played.served.model), asked)[0]
    error = np.mean(guesses.classes != classes.get_indexer(ids.map(truth)))
    for _ in range(DRAWS):
        rows, inclusion = draw_sample(guesses, ~asked, MEASURED, rng)
        after = with_batch(played, pd.DataFrame({"id": ids[rows], "purpose": "random"}), votes)
        table = pd.DataFrame({"id": ids, "label": after.data.pool_labels})
        accuracy = round_after(after, round_.settings).view.reliability.trust(table, "accuracy")
        labels = np.where(table["label"].isna(), UNKNOWN, classes.get_indexer(table["label"]))
        found = measure(guesses, Sample(labels, np.isin(ids.index, rows), inclusion, accuracy))
        yield found.low <= error <= found.high


def majority(answers, _):
    return answers.groupby("task")["label"].agg(lambda labels: labels.mode().iloc[0])


def dawid_skene(answers, _):
    from crowdkit.aggregation import DawidSkene

    return DawidSkene().fit_predict(answers)


def by_worker(answers):
    return answers.pivot_table(index="task", columns="worker", values="label", aggfunc="first")


def crowdlab(answers, chances):
    from cleanlab.multiannotator import get_label_quality_multiannotator

    if answers["task"].is_unique:  # cleanlab refuses that.
        return majority(answers, chances)
    table = by_worker(answers)
    found = get_label_quality_multiannotator(table, chances[table.index], verbose=False)
    return pd.Series(found["label_quality"]["consensus_label"].to_numpy(), table.index)


def by_our_strategy(times, teacher, pool, chances, answers, budget):
    free = np.setdiff1d(np.arange(len(pool)), answers["task"])
    doubt = (1 - np.ptp(np.sort(chances[free])[:, -2:], axis=1)) ** 0.7
    best = np.argsort(-doubt)[:2000]
    covariance = teacher.covariance(pool.take(free[best]))
    return free[best][_lowering_variance(covariance, doubt[best], budget // times)].repeat(times)


def by_activelab(teacher, pool, chances, answers, budget):
    from cleanlab.multiannotator import get_active_learning_scores

    if answers.empty:
        return np.argsort(chances.max(axis=1))[:budget]
    table = by_worker(answers)
    free = np.setdiff1d(np.arange(len(pool)), table.index)
    scores = get_active_learning_scores(table, chances[table.index], chances[free])
    return np.append(table.index, free)[np.argsort(np.concatenate(scores))[:budget]]


RIVALS = {
    "One vote a row": (partial(by_our_strategy, 1), majority),
    "Three, by majority": (partial(by_our_strategy, 3), majority),
    "Three, by crowd-kit's Dawid-Skene": (partial(by_our_strategy, 3), dawid_skene),
    "cleanlab's ActiveLab": (by_activelab, crowdlab),
}


def rival(choose, settle, view, votes, budget):
    """Our teacher on the answers that a rival buys. It holds none out."""
    classes, pool, ids = pd.Index(view.classes), view.pool.features, view.pool.rows.table["id"]
    first, teacher = classes.get_indexer(view.labeled.rows.table["label"]), view.teacher
    answers, chances = pd.DataFrame(columns=["task", "worker", "label"]), view.alone
    lines = []
    for _ in range(ROUNDS):
        for row in choose(teacher, pool, chances, answers, budget):
            given = sum(line[0] == row for line in lines)
            lines += [(row, who, classes.get_loc(x)) for who, x in votes[ids[row]][given:][:1]]
        answers = pd.DataFrame(lines, columns=answers.columns)
        labels = settle(answers, chances).astype(int)
        features = view.labeled.features.joined(pool.take(labels.index.to_numpy(int)))
        traffic = np.arange(len(features)) >= len(first)
        teacher = fit_teacher(features, np.append(first, labels), len(classes), traffic)
        chances = teacher.probabilities(pool).astype(float)
        chances[labels.index] = teacher.out_of_fold()[traffic]
    return teacher


def runs_of(trial, count, rivals):
    start, scenario, rng = (
        trial.start(pool_rows=POOL_ROWS),
        trial.scenario,
        np.random.default_rng(trial.seed),
    )
    first, team = round_after(start, trial.settings()), TEAMS[trial.team]
    traces, table = pool_traces(first), scenario.pool.table

    def accuracy(teacher, round_=first):
        """`round_` is the one whose features the teacher learnt from."""
        future = part_beside(round_.view, scenario.future, round_.data)
        guesses = np.array(first.view.classes)[teacher.scores(future.features).argmax(axis=1)]
        return np.mean(guesses == future.rows.table["label"])

    for _ in range(count):
        votes = team.votes(trial.data_dir, table.assign(label=table["id"].map(scenario.truth)), rng)
        played = three_batches(start, traces, votes, first.settings)
        last = round_after(played, first.settings)
        named = {one.labeler for one in last.view.reliability.people if one.is_worse}
        held = np.mean([*intervals_held(played, last, votes, scenario.truth, rng)])
        line = {
            "Intervals that held": held,
            "DeepState's teacher": accuracy(last.view.teacher, last),
        }
        if trial.team == "careless":
            line |= {
                "Careless named": "careless" in named,
                "Careful named": bool(named - {"careless"}),
            }
        for name, ways in RIVALS.items() if rivals else ():
            line[name] = accuracy(rival(*ways, first.view, votes, team.budget))
        print(line, flush=True)
        yield line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("team", choices=["careless", "reviews"])
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rivals", action="store_true")
    given, lines = parser.parse_args(), []
    with TemporaryDirectory() as out:
        rows = TEAMS[given.team].scenario(given.data_dir, 0, [])[0].pool
        encoder = encoder_at_hand(TeacherOptions(), rows, Path(out))
        vectors = remembering(sentence_features(encoder))
        for seed, own in enumerate(
            np.array_split(range(given.runs), min(SEEDS, given.runs)), given.first_seed
        ):
            trial = Trial(Path(out), given.data_dir, given.team, seed, vectors, encoder)
            lines += runs_of(trial, len(own), given.rivals)
    for name, values in pd.DataFrame(lines).astype(float).items():
        print(f"{name}: {with_interval(values)}")


if __name__ == "__main__":
    main()
