"""Models with a sigmoid a class, from opening to export."""

import runpy

import numpy as np
import pytest

from deepstate._plugins import importable
from deepstate.curation.gate.contest import predicted_classes
from deepstate.curation.metrics import score_guesses
from deepstate.datasets.content import make_rows
from deepstate.datasets.schema import Schema
from deepstate.datasets.task import MultiLabel
from deepstate.errors import InputError
from deepstate.models.exporting import export_model
from deepstate.models.opening import adopt, load_classifier, open_checked, train_first
from deepstate.models.options import ModelOptions, TrainOptions
from deepstate.models.training import Plan, TrainingSet

TASK, CLASSES = MultiLabel(), ["a", "b", "c"]
MARKS = np.random.default_rng(0).random((200, 3)) < 0.45
VALUES = MARKS[:, None] + np.random.default_rng(1).normal(0, 0.2, (200, 5, 3))
ROWS = make_rows("series", VALUES.astype("float32"), label=TASK.labels_from(MARKS, CLASSES))
SCHEMA = Schema("series", (5, 3), "float32", -1, 2, tuple(CLASSES), separator="|")

MODULE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.out = torch.nn.GRU(3, 8, batch_first=True), torch.nn.Linear(8, 3)

    def forward(self, x):
        return self.out(self.gru(x)[1][0])
"""


def trained(model, classes=CLASSES):
    targets = TASK.marks(ROWS.table["label"], classes).astype("float32")
    gathered = TrainingSet(ROWS, classes, targets, np.ones(200, "float32"), ROWS.take([]))
    options = TrainOptions(epochs=20, learning_rate=0.05)
    return model.trained(gathered, options, seed=0, device="cpu")[0]


def check_learnt_and_exported(model, folder):
    model.with_cuts([0.4, 0.5, 0.6]).save(folder / "stored")
    model = load_classifier(folder / "stored")
    labels = predicted_classes(model, ROWS, "cpu").tolist()
    assert model.multi_label["cuts"] == [0.4, 0.5, 0.6]
    assert score_guesses(TASK, "micro_f1", ROWS.table["label"], labels) > 0.95
    export_model(model, folder / "export", "onnx", ROWS)
    with importable(folder / "export"):
        served = runpy.run_path(str(folder / "export" / "serve.py"))["classify"](ROWS.values)
    assert [row["label"] for row in served] == labels
    opened = open_checked(ModelOptions(path=str(folder / "export"), classes=CLASSES), SCHEMA, ROWS)
    assert predicted_classes(opened, ROWS, "cpu").tolist() == labels
    return model


@pytest.mark.slow
def test_the_built_in_model(tmp_path):
    options = ModelOptions(units=8, epochs=20, learning_rate=0.05)
    model = train_first(ROWS, ROWS.take(range(20)), SCHEMA, options, 0, "cpu")
    model = check_learnt_and_exported(model, tmp_path)
    traces = model.trace(ROWS, device="cpu")
    assert (traces.labels[:, -1] == traces.probabilities.argmax(axis=1)).all()
    merged = predicted_classes(model.renamed({"c": "a"}), ROWS, "cpu")
    assert (
        score_guesses(TASK, "micro_f1", TASK.relabeled(ROWS.table["label"], {"c": "a"}), merged)
        > 0.95
    )
    assert len(trained(model, [*CLASSES, "d"]).multi_label["cuts"]) == 4


@pytest.mark.slow
def test_a_keras_model_gives_logits_and_no_softmax(tmp_path):
    import keras

    def opened(end):
        layers = [keras.Input((5, 3)), keras.layers.GRU(8), keras.layers.Dense(3, end)]
        keras.Sequential(layers).save(tmp_path / "own.keras")
        return open_checked(
            ModelOptions(path=str(tmp_path / "own.keras")), SCHEMA, ROWS.take([0, 1])
        )

    check_learnt_and_exported(trained(opened(None)), tmp_path)
    with pytest.raises(InputError, match="add up to 1"):
        opened("softmax")


@pytest.mark.slow
def test_a_pytorch_module(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "several_net.py").write_text(MODULE)
    with importable(tmp_path):
        model = open_checked(ModelOptions(path="several_net:Net"), SCHEMA, ROWS.take([0, 1]))
        model = check_learnt_and_exported(trained(model), tmp_path)
        assert trained(model, [*CLASSES, "d"]).predict(ROWS, device="cpu").shape == (200, 4)


@pytest.mark.parametrize("ending", ["logits", "sigmoids", "three logits"])
@pytest.mark.parametrize("classes", [3, 4])
def test_a_module_to_be_trained_keeps_a_probability_for_each_class(ending, classes):
    from tests.models.torch.modules import Tagged, last_output, series, torch

    ends = {"logits": None, "sigmoids": torch.sigmoid, "three logits": lambda x: x.view(-1, 3)}
    backend = adopt(Tagged(last_output, end=ends[ending])).as_multi_label()
    inputs = backend.prepare(series())
    plan = Plan(inputs, np.zeros((len(inputs), classes)), [], 0, "cpu", multi_label=True)
    found = backend.copy_to_train(plan, None, scratch=False).predict(inputs)
    assert found.shape == (len(inputs), classes)
    np.testing.assert_allclose(found[:, :3], backend.predict(inputs), atol=1e-6)
