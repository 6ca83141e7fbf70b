"""A round on hardly any rows or labels, around models that only answer."""

from dataclasses import replace

import numpy as np
import pytest

from deepstate.benchmark.field.rounds import HeldPool, answered, begin, one_labeler
from deepstate.curation.data import Data
from deepstate.curation.round import Round
from deepstate.datasets.content import make_rows
from tests.curation.test_gate import FIRST, POOL, round_around, settings, wrong_on
from tests.curation.test_traffic import batch_of, with_traffic
from tests.support.workspaces import WORDS

STARTS = {
    "no labels": (None, {"classes": list(WORDS)}),
    "two classes": ([row for row in FIRST[:30] if row[2] != "travel"], {}),
    "nothing held out": (FIRST[:12], {"path": "theirs.keras"}),
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(
    ("rows", "budget", "teacher", "repeats", "answers"),
    [(1, 5, True, 0, 1), (30, 1, False, 0, 1), (30, 1, True, 9, 0), (12, 12, False, 9, 12)],
)
@pytest.mark.slow
def test_a_round_goes_through(start, rows, budget, teacher, repeats, answers):
    given, model = STARTS[start]
    options = settings(model=model, select={"budget": budget}, teacher={"enabled": teacher})
    ids, content, truth = zip(*POOL[:rows], strict=True)
    labeled = given and make_rows("text", [r[1] for r in given], label=[r[2] for r in given])
    first = begin(
        labeled, make_rows("text", content, id=ids), options, model=wrong_on(0.4, 0).model
    )
    round_ = with_traffic(Round(1, first.served, first.data, options), [0] * repeats)

    picks = batch_of(round_).picks
    batch = picks.assign(id=[ids[number] for number in first.data.pool.parents[picks["candidate"]]])
    assert len(batch) == batch["id"].nunique() == min(rows, budget)

    votes = {row: truth[ids.index(row)] for row in batch["id"][:answers]}
    data = answered(replace(first, data=round_.data), batch, one_labeler(votes))
    round_ = replace(round_, data=data)
    gathered = round_.training_set()
    table = gathered.rows.table
    assert set(table["origin"][table["role"] == "pool"]) == votes.keys() - data.held_out.keys()
    assert np.isfinite(gathered.weights).all()

    assert round_.judge(wrong_on(0.4, 1)).promotes is None
    asked = data.pool.ids.isin(batch["id"]).to_numpy()
    pool, _ = round_.measure(*round_.outputs(round_.served.model), asked)
    assert len(pool.risk) == rows and np.isfinite(pool.risk).all()


def test_a_fall_shows_though_the_test_rows_have_one_class():
    round_ = round_around(0.1)

    def split(name, **how):
        rows = round_.data.split(name, **how)
        return rows if name == "train" else rows.take(rows.table["label"] == "music")

    verdict = replace(round_, data=replace(round_.data, split=split)).judge(wrong_on(0.6, 2))
    assert verdict.candidate.changes["clean"].high < 0


def test_a_label_trains_though_the_pool_has_its_text_in_another_letter_case():
    round_ = round_around(0.1)
    train, pool = round_.data.split("train").table, round_.data.pool.ids
    shouted = make_rows("text", train["text"].str.upper().tolist(), id=pool[: len(train)].tolist())
    data = Data(round_.data.split, HeldPool(shouted, len(shouted)), round_.data.classes)
    table = replace(round_, data=data).training_set().rows.table
    assert (table["role"] == "training").sum() == len(train)
