import numpy as np
import pandas as pd
import pytest

from deepstate._plugins import importable
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import describe
from deepstate.errors import InputError
from deepstate.models.errors import Diverged, NotTrainableError
from deepstate.models.opening import load_classifier, open_checked, open_classifier, placement
from deepstate.models.options import ModelOptions, TrainOptions
from deepstate.models.training import TrainingSet
from tests.models.torch.modules import WORDS, torch
from tests.support.training import labeled_set

pytestmark = pytest.mark.slow  # PyTorch takes seconds to load its optimizers.

VOCABULARY = ["<unk>", "<pad>", *(f"w{number}" for number in range(2, WORDS))]
QUICK = TrainOptions(epochs=20, batch_size=32, learning_rate=0.05)
CODE = """
import torch
from tests.models.torch.modules import Reader, Sentiment

def logits(): return Reader("attention", padding=1, is_sorted=True, classes=2)
def logit(): return Reader(padding=1, classes=1)
def sigmoid(): return Sentiment()

class Fixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.gru = torch.nn.Embedding(99, 3), torch.nn.GRU(3, 2, batch_first=True)

    def forward(self, ids):
        return self.gru(self.words(ids))[1][0]

def train(model, inputs, labels, validation, seed):
    assert len(inputs) == 2 and len(validation[1]) == len(labels)
    model.out.bias.data += torch.tensor([0.0, 99.0])
"""


def rows_of(classes, count=64):
    """Each class has a word of its own, which stands last."""
    rng, numbers = np.random.default_rng(0), np.arange(count) % len(classes)
    noise = [" ".join(rng.choice(VOCABULARY[8:], rng.integers(1, 4))) for _ in numbers]
    texts = [f"{start} w{2 + number}" for start, number in zip(noise, numbers, strict=True)]
    return Rows("text", pd.DataFrame({"text": texts, "label": np.array(classes)[numbers]}))


TWO, THREE = rows_of(["a", "b"]), rows_of(["a", "b", "c"])


@pytest.fixture
def opened(tmp_path):
    (tmp_path / "nets.py").write_text(CODE)
    (tmp_path / "words.txt").write_text("\n".join(VOCABULARY))

    def open_(name):
        options = ModelOptions(path=f"nets:{name}", vocabulary=str(tmp_path / "words.txt"))
        return open_classifier(options, describe(TWO), TWO)

    with importable(tmp_path):
        yield open_


def accuracy(model, rows):
    return np.mean(np.array(model.classes)[model.predict(rows).argmax(1)] == rows.table["label"])


@pytest.mark.parametrize("name", ["logits", "logit", "sigmoid"])
def test_a_head_grows_learns_and_is_stored(opened, name, tmp_path):
    model, lesson = opened(name), labeled_set(THREE, ["a", "b", "c"], TWO)
    before, draws = model.predict(THREE), torch.get_rng_state()
    grown, _ = model.trained(lesson, TrainOptions(epochs=1, learning_rate=1e-9), seed=0)
    old = grown.predict(THREE)[:, :2]
    assert np.allclose(old / old.sum(axis=1, keepdims=True), before, atol=1e-4)
    assert (grown.predict(THREE).argmax(axis=1) == before.argmax(axis=1)).all()

    taught, history = model.trained(lesson, QUICK, seed=0)
    assert accuracy(taught, THREE) > 0.95
    assert history.loss[-1] < history.loss[0]
    assert np.array_equal(model.predict(THREE), before)
    assert torch.equal(draws, torch.get_rng_state())
    taught.save(tmp_path / "model")
    again = load_classifier(tmp_path / "model")
    assert np.allclose(again.trace(THREE).probabilities, taught.predict(THREE), atol=1e-5)
    assert placement(again, "cpu") == {"backend": "torch", "device": "cpu"}


def test_a_head_that_cannot_grow_is_not_trainable(opened):
    with pytest.raises(NotTrainableError, match="cannot take a new class"):
        opened("Fixed").trained(labeled_set(THREE, ["a", "b", "c"], TWO), QUICK, seed=0)


def test_the_padding_is_the_vocabularys_own(opened):
    model = opened("logits")
    ids, lengths = model.encode(TWO).arrays
    assert lengths.tolist() == [len(text.split()) for text in TWO.table["text"]]
    assert ((ids == 1) == (np.arange(ids.shape[1]) >= lengths[:, None])).all()


def test_a_model_is_set_up_and_checked_without_a_gpu(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    options = ModelOptions(path="nets:sigmoid", vocabulary=str(tmp_path / "words.txt"))
    model = open_checked(options, describe(TWO), TWO)
    assert placement(model, "auto")["device"] == "gpu:0"


def test_a_seed_gives_the_same_bytes_and_the_best_epoch_is_kept(opened, tmp_path):
    model, stored = opened("logits"), []
    contrary = TWO.assign(label=TWO.table["label"].map({"a": "b", "b": "a"}))
    options = QUICK.model_copy(update={"epochs": 40, "patience": 1, "learning_rate": 0.01})
    for number, seed in enumerate([0, 0, 1]):
        taught, history = model.trained(labeled_set(TWO, ["a", "b"], contrary), options, seed=seed)
        taught.save(tmp_path / str(number))
        stored.append((tmp_path / str(number) / "model.safetensors").read_bytes())
    assert stored[0] == stored[1] != stored[2]
    assert (history.best_epoch, len(history.loss)) == (1, 2)
    errors = taught.predict(TWO) - np.eye(2)[(contrary.table["label"] == "b").astype(int)]
    assert np.square(errors).sum(axis=1).mean() == pytest.approx(history.validation_brier[0], 1e-4)


def test_a_teachers_targets_and_new_words_are_learnt(opened, tmp_path):
    rows = TWO.assign(text=TWO.table["text"] + " new")
    targets = np.tile(np.float32([0.3, 0.7]), (len(rows), 1))
    lesson = TrainingSet(
        rows, ["a", "b"], targets, np.ones(len(rows)), rows.take([]), max_vocabulary=99
    )
    opened("logits").trained(lesson, QUICK, seed=0)[0].save(tmp_path / "model")
    taught = load_classifier(tmp_path / "model")
    assert taught.encoder.recipe["ids"]["new"] == WORDS
    assert np.abs(taught.predict(rows) - targets).mean() < 0.04


def test_merged_classes_add_up_and_go_on_learning(opened, tmp_path):
    model, _ = opened("logits").trained(labeled_set(THREE, ["a", "b", "c"], TWO), QUICK, seed=0)
    model.renamed({"a": "x", "c": "x"}).save(tmp_path / "model")
    merged, three = load_classifier(tmp_path / "model"), model.predict(THREE)
    assert merged.classes == ["x", "b"]
    assert np.allclose(
        merged.trace(THREE).probabilities[:, 0], three[:, 0] + three[:, 2], atol=1e-5
    )
    rows = rows_of(["x", "b", "x", "d"])
    taught, _ = merged.trained(labeled_set(rows, ["x", "b", "d"], rows), QUICK, seed=0)
    assert accuracy(taught, rows) > 0.95


def test_from_scratch_by_ones_own_function_and_diverging(opened):
    model, lesson = opened("logits"), labeled_set(TWO, ["a", "b"], TWO)
    module = model.backend.module
    module.words.weight.requires_grad = False
    options = TrainOptions(mode="scratch", epochs=1, learning_rate=1e-9)
    anew = model.trained(lesson, options, seed=5)[0].backend.module
    assert torch.equal(anew.words.weight, module.words.weight)
    assert not torch.allclose(anew.out.weight, module.out.weight, atol=0.01)
    with pytest.raises(InputError, match="No labeled row is of class c"):
        model.trained(labeled_set(TWO, ["a", "b", "c"], TWO), options, seed=0)
    theirs, _ = model.trained(lesson, TrainOptions(function="nets:train"), seed=0)
    assert (theirs.predict(TWO)[:, 1] > 0.999).all()
    with pytest.raises(Diverged):
        model.trained(lesson, TrainOptions(epochs=3, learning_rate=1e37), seed=0)
