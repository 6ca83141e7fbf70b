import keras
import numpy as np
import pytest


@pytest.fixture
def uncompiled(monkeypatch):
    """Trace without compiling."""
    monkeypatch.setattr(
        "deepstate.models.keras.runtime.compiled", lambda function, xla=False: function
    )


@pytest.fixture
def lively():
    """Give a model weights large enough that its prediction changes from step to step."""

    def shake(model, seed=0):
        random = np.random.default_rng(seed)
        for weight in model.weights:
            values = random.normal(0, 0.7, weight.shape).astype(weight.dtype)
            weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
        return model

    return shake


@pytest.fixture
def own_output():
    """What the model itself answers, uncompiled."""

    def run(model, x):
        return keras.ops.convert_to_numpy(model(keras.tree.map_structure(keras.ops.array, x)))

    return run
