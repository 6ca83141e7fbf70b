"""Rounds in which a row has any number of classes, around models that only answer."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from deepstate.benchmark.field.rounds import answered, begin, one_labeler
from deepstate.curation.data import Trained
from deepstate.curation.features.space import features_of
from deepstate.curation.measure import UNKNOWN, Sample
from deepstate.curation.metrics import score_guesses
from deepstate.curation.multi_label.audit import suspects
from deepstate.curation.multi_label.round import round_of
from deepstate.curation.multi_label.scores import OnTraffic
from deepstate.datasets.content import make_rows
from deepstate.datasets.task import MultiLabel
from deepstate.errors import InputError
from deepstate.models.cuts import fit_cuts
from deepstate.selection.choose import find_strategy
from deepstate.selection.request import Candidates, Request
from deepstate.selection.traces import blank_traces
from deepstate.workspace.params import parse_settings

TASK, CLASSES = MultiLabel(), ["a", "b", "c", "d"]
WORDS = np.array(["balance", "wallet", "mortgage", "refund"])
MARKS = np.random.default_rng(0).random((700, 4)) < 0.35
TEXTS = [f"about {' and '.join(WORDS[line])} number {n}" for n, line in enumerate(MARKS)]
LABELS, IDS = TASK.labels_from(MARKS, CLASSES), [f"r{n}" for n in range(700)]


def settings(**values):
    paths = {"labeled": {"path": "."}, "pool": {"path": "."}, "augment": {"variants": 0}}
    return parse_settings(paths | {"data": {"multi_label": True}} | values, "test")


@dataclass
class Flipping:
    """Has a share of the cells wrong, which are among those of any model that has more."""

    share: float
    classes = CLASSES
    multi_label = {"separator": "|", "cuts": [0.5] * 4}  # noqa: RUF012

    def predict(self, rows, device="auto"):
        wrong = np.random.default_rng(1).random(MARKS.shape) < self.share
        return 0.1 + 0.8 * (MARKS ^ wrong)[pd.Index(TEXTS).get_indexer(rows.table["text"])]


def round_around(share, first=LABELS[:300], **values):
    labeled = make_rows("text", TEXTS[:300], label=first)
    pool = make_rows("text", TEXTS[300:], id=IDS[300:])
    start = begin(labeled, pool, settings(**values), model=Flipping(share))
    batch = pd.DataFrame({"id": IDS[300:360], "purpose": ["random"] * 10 + ["strategy"] * 50})
    data = answered(start, batch, one_labeler(dict(zip(IDS, LABELS, strict=True))))
    return round_of(2, start.served, data, settings(**values))


def test_the_teacher_guesses_each_class_for_itself():
    table = round_around(0.3).training_set().rows.table.dropna(subset="guess")
    truth = table["id"].map(dict(zip(IDS, LABELS, strict=True)))
    assert len(table) > 200 and score_guesses(TASK, "micro_f1", truth, table["guess"]) > 0.98


def test_a_later_class_is_not_taught_as_absent_from_earlier_rows():
    round_ = round_around(0.3, TASK.labels_from(MARKS[:300, :3], CLASSES))
    data = replace(round_.data, unknown=lambda row, is_traffic: [] if is_traffic else ["d"])
    gathered = replace(round_, data=data).training_set()
    table = gathered.rows.table
    is_first, has = table["role"] == "training", table["text"].str.contains("refund")
    assert gathered.targets[is_first & has, 3].mean() > 0.8
    assert gathered.targets[is_first & ~has, 3].mean() < 0.1


@pytest.mark.parametrize(
    "metric", ["micro_f1", "macro_f1", "exact_match", {"name": "recall", "classes": ["b"]}]
)
def test_the_gate_tells_better_from_worse(metric):
    round_ = round_around(0.2, metric=metric)
    better, worse = (round_.judge(Trained(2, Flipping(share), {})) for share in (0.05, 0.35))
    assert better.promoted and not worse.promoted
    assert str(round_.settings.metric) in better.summary


def test_the_gates_interval_holds_the_true_gain():
    round_, better = round_around(0.2), Flipping(0.1)
    rows = make_rows("text", TEXTS)
    before, after = (
        score_guesses(
            TASK, "micro_f1", LABELS, TASK.labels_from(model.predict(rows) > 0.5, CLASSES)
        )
        for model in (round_.served.model, better)
    )
    change = round_.judge(Trained(2, better, {})).candidate.changes["traffic"]
    assert 0 < change.low < after - before < change.high


def test_the_interval_of_micro_f1_on_traffic_covers_the_truth():
    rng, every = np.random.default_rng(0), np.arange(16)[:, None] >> np.arange(4) & 1
    true = MARKS @ 2 ** np.arange(4)
    guesses = true ^ (rng.random(MARKS.shape) < 0.1) @ 2 ** np.arange(4)
    labels = np.array(TASK.labels_from(every, CLASSES))
    truth, covered = score_guesses(TASK, "micro_f1", labels[true], labels[guesses]), 0
    for _ in range(20):
        drawn = rng.permutation(700) < 60
        sample = Sample(np.where(drawn, true, UNKNOWN), drawn, np.full(700, 60 / 700))
        found = OnTraffic(every == 1, CLASSES, guesses, sample).score(settings().metric, 0.05)
        covered += found.interval.low <= truth <= found.interval.high
    assert covered >= 17


def test_the_audit_finds_a_class_that_was_left_out():
    row = LABELS.index("a|c")
    labels = [*LABELS[:row], "a", *LABELS[row + 1 : 300]]
    rows = make_rows("text", TEXTS[:300], id=IDS[:300], label=labels)
    everything, features = np.ones((300, 4), bool), features_of(rows, None)
    found = suspects(TASK, rows.table, features, CLASSES, everything, np.zeros(300, bool))
    assert found[["id", "suggested"]].to_numpy().tolist() == [[IDS[row], "a|c"]]


def test_each_cut_follows_its_own_class():
    chances = np.where(MARKS, 0.9, 0.1) * [1, 0.3, 1, 1]
    assert ((chances >= fit_cuts(chances, MARKS.astype(float))) == MARKS).all()


def test_a_careless_labeler_is_named_and_counts_for_less():
    round_, rng = round_around(0.3), np.random.default_rng(0)
    answers = round_.data.answers.assign(labeler=["Ana", "Ben", "Cy"] * 20)
    is_wrong = (answers["labeler"] == "Cy") & (rng.random(60) < 0.7)
    answers["label"] = answers["label"].mask(is_wrong, rng.permutation(answers["label"]))
    labels = dict(zip(answers["id"], answers["label"], strict=True))
    round_ = replace(round_, data=replace(round_.data, answers=answers, labels=labels))
    assert [one.is_worse for one in round_.view.reliability.people] == [False, False, True]
    gathered = round_.training_set()
    table = gathered.rows.table.assign(weight=gathered.weights).query("role == 'pool'")
    is_right = table["label"] == table["id"].map(dict(zip(IDS, LABELS, strict=True)))
    assert table["weight"][~is_right].mean() < table["weight"][is_right].mean() / 4


def test_a_second_opinion_takes_the_place_of_a_careless_answer():
    round_, truth = round_around(0.3), dict(zip(IDS, LABELS, strict=True))
    right = round_.data.answers.assign(labeler="Al")
    slips = TASK.labels_from(~MARKS[340:360], CLASSES)
    first = pd.concat([right[:40], right[40:].assign(labeler="Cy", label=slips)])
    answers = pd.concat([first, right[40:]], ignore_index=True)
    labels = dict(zip(first["id"], first["label"], strict=True))
    round_ = replace(round_, data=replace(round_.data, answers=answers, labels=labels))
    table = round_.training_set().rows.table.query("role == 'pool'")
    assert len(table) == 50 and (table["label"] == table["id"].map(truth)).all()


@pytest.mark.parametrize("strategy", ["gini", "margin", "entropy"])
def test_a_models_doubt_is_of_whole_labels(strategy):
    chances = np.array([[0.99, 0.99, 0.01], [0.9, 0.6, 0.2], [0.01, 0.01, 0.01]], np.float32)
    sets = np.arange(8)[:, None] >> np.arange(3) & 1
    of_sets = np.where(sets, chances[:, None], 1 - chances[:, None]).prod(axis=2)
    several, one = (
        find_strategy(strategy)(
            Request(Candidates([replace(blank_traces(3), probabilities=own)]), 3, multi_label=flag)
        )
        for own, flag in ((chances, True), (of_sets, False))
    )
    assert several.indices[0] == 1
    np.testing.assert_allclose(several.scores, one.scores, atol=1e-5)


def test_what_needs_one_class_is_refused():
    with pytest.raises(InputError, match="needs one class a row"):
        settings(select={"strategy": "calibrated"})
