import json

import numpy as np
import pytest

import deepstate
from deepstate.models.keras import trials


@pytest.mark.slow
def test_this_machine_passes(cli):
    result = cli("check", "--json")
    found = json.loads(result.out)
    assert (result.status, found["ok"]) == (0, True), found
    assert len(found["trials"]) == 4 * len(found["devices"])
    assert all(trial["rows_per_second"] > 0 for trial in found["trials"])


def test_a_gpu_that_disagrees_or_crashes_fails(cli, monkeypatch):
    def trace(name, device):
        wrong = {"cpu": 0, "gpu": 1e-3 if name == trials.MODELS[0] else np.nan}[device]
        return trials.Outcome(np.array([[0.5, wrong]]), 1000, np.array([[0.5]]))

    def train(name, device):
        if device == "gpu":
            raise RuntimeError("no kernel image")
        return trials.Outcome(np.ones((1, 1)), 10)

    monkeypatch.setattr(trials, "devices", lambda: ["cpu", "gpu"])
    monkeypatch.setattr(trials, "trace_trial", trace)
    monkeypatch.setattr(trials, "train_trial", train)
    assert [bool(trial.error) for trial in deepstate.check().trials] == [False, True] * 4
    result = cli("check")
    assert result.status == 1
    assert "FAILED: RuntimeError: no kernel image" in result.out
    assert "1.0e-03  FAILED: differs by more than 0.0001" in result.out
