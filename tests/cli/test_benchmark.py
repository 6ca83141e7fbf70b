from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from deepstate.models.opening import adopt
from deepstate.selection.choose import Candidates, choose
from deepstate.selection.options import COVERAGE, STRATEGIES
from deepstate.selection.request import Request
from perf.benchmark.paper.baselines import Baselines
from tests.selection.models import sentences


@pytest.mark.slow
def test_one_small_subject_through_the_flow(cli, prefect_server, tmp_path):
    run = partial(cli, "benchmark", "--out", tmp_path, "--subject", "digits-lstm", "--sets", 4)
    first = run("--seeds", 0)
    assert first.status == 0, first.err
    results = tmp_path / "results" / "digits-lstm"
    found = pd.read_csv(results / "detection-4-sets.csv")
    assert set(found["strategy"]) == {*STRATEGIES, "perfect"} - {"teacher"}
    rates = (
        found.query("protocol == 'augmented' and budget == 10").groupby("strategy")["rate"].mean()
    )
    assert rates["perfect"] > rates["calibrated"] > rates["deepstate"] > rates["random"]
    assert f"{rates['deepstate']:.3f} ± " in first.out
    assert "RQ3" not in first.out

    resumed = run("--seeds", 2)
    steps = [line for line in resumed.err.splitlines() if line.startswith(("Digits", "Preparing"))]
    assert steps == [f"Digits LSTM: retraining, seed {n} of 2" for n in (1, 2)]
    gains = pd.read_csv(results / "retraining-seed-1.csv")
    assert gains["mixed"].nunique() > 3
    assert "RQ3" in (tmp_path / "results.md").read_text()
    for name in ("detection", "inclusiveness", "retraining"):
        assert Image.open(tmp_path / f"{name}.png").width > 400
    assert run("--seeds", 2).out == resumed.out


def test_the_benchmarks_coverage_baselines_are_the_strategies_themselves():
    model, tokens, _ = sentences()
    pool, known, rows = tokens[:300], tokens[300:], np.random.default_rng(0).permutation(300)[:200]
    baselines = Baselines(model, pool, known)
    candidates = Candidates(
        [adopt(model).trace(pool[rows])],
        hidden=partial(adopt(model).hidden_states, pool[rows]),
        training_hidden=partial(adopt(model).hidden_states, known),
    )
    for name in COVERAGE:
        shortcut = baselines.pick(name, Request(candidates, 40), rows)
        assert shortcut.indices.tolist() == choose(candidates, 40, strategy=name).indices.tolist()


def test_mistakes_are_named_before_anything_starts(cli, tmp_path):
    assert (
        'Did you mean "mnist-lstm"' in cli("benchmark", "--out", tmp_path, "--subject", "mnist").err
    )
    (tmp_path / "results.md").write_text("mine")
    result = cli("benchmark", "--out", tmp_path, "--subject", "digits-lstm")
    assert (result.status, "holds other files" in result.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["results.md"]


@pytest.mark.slow
def test_a_scenario_is_played_and_reported(cli, shared, prefect_server, tmp_path):
    flags = "--out", tmp_path, "--data-dir", shared / "data", "--seeds", 1, "--scenario", "chatbot"
    result = cli("benchmark", *flags, "--arm", "no-download")
    assert result.status == 0, result.err
    # A fourth round follows if a better model still waits. It is no part of the figure.
    rounds = pd.read_csv(tmp_path / "field/chatbot/no-download-seed-0.csv", index_col="round")
    assert rounds["figure"].dropna().to_dict() == {3: rounds["score"][3]}
    assert rounds["score"][3] > rounds["score"][0] + 0.2
    assert f"| With no download | {rounds['score'][3]:.3f} (1) |" in result.out
    assert 'Did you mean "default"' in cli("benchmark", *flags, "--arm", "defalt").err
