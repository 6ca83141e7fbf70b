"""The built-in text model's subwords, and the move of an older model to them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from deepstate.datasets.content import make_rows
from deepstate.models.encoders import Encoder
from deepstate.models.exporting import export_model
from deepstate.models.model import Model
from deepstate.models.opening import load_classifier, to_retrain
from deepstate.models.options import ModelOptions, TrainOptions
from deepstate.models.preprocessing import runs, subword_splitter
from deepstate.models.subwords import PretrainedSubwords, learnt_inventory, used_subwords
from tests.support.training import labeled_set
from tests.workspace.test_encoders import lookup_encoder

SMALL = ModelOptions(units=8)
QUICK = TrainOptions(epochs=30, batch_size=8, learning_rate=0.03)
TEXTS = ["my card", "a card", "my lost", "a lost", "card", "lost"] * 2
ROWS = make_rows("text", TEXTS, label=[text.split()[-1] for text in TEXTS])
NO_ROWS = ROWS.take([])


@given(st.lists(st.text(), max_size=5))
def test_learnt_subwords_spell_every_text_that_they_were_learnt_from(texts):
    known = set(used_subwords(texts, learnt_inventory(texts)))
    for text in filter(runs, texts):
        pieces = subword_splitter(known)(text)
        assert known.issuperset(pieces)
        assert "".join(piece.removeprefix("##") for piece in pieces) == "".join(runs(text))


def test_a_word_of_one_text_is_no_subword():
    texts = ["Paying by card", "My card pays", "Zorvanek paid", "カードです", "カード"]
    split = subword_splitter(learnt_inventory(texts))
    assert split("CARD payment")[:2] == ["card", "pay"]
    assert max(len(piece.removeprefix("##")) for piece in split("Zorvanek")) == 1
    assert split("カード") == ["カー", "ド"]
    assert split(" ") == [""]


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram"])
def test_either_way_of_marking_subwords_is_read(kind, tmp_path):
    lookup_encoder(tmp_path, "model.onnx")
    if kind == "WordPiece":
        tokens = ["[UNK]", "card", "##s", "カー", "##ド"]
        tokenizer = Tokenizer(models.WordPiece({token: n for n, token in enumerate(tokens)}))
    else:
        tokens = ["<unk>", "▁Card", "s", "▁カー", "ド", "▁card"]
        tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], 0))
        tokenizer.decoder = decoders.Metaspace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    subwords = PretrainedSubwords(tmp_path)
    assert subwords.inventory == {"card": 1, "##s": 2, "カー": 3, "ド": 4}
    assert subwords.common(["Cards"]) == ["##s", "card"]


@pytest.fixture(scope="module")
def training_set(tmp_path_factory):
    pretrained = PretrainedSubwords(lookup_encoder(tmp_path_factory.mktemp("e"), "model.onnx"))
    plain = labeled_set(ROWS, ["card", "lost"], NO_ROWS)
    return replace(plain, max_vocabulary=99, vectors=plain.targets, pretrained=pretrained)


@pytest.fixture(scope="module")
def moved(training_set):
    old = Model(None, Encoder({"kind": "text", "split": "words"}), ["card"])
    assert to_retrain(old, training_set, ModelOptions(path="mine.keras"), 0) is old
    return to_retrain(old, training_set, SMALL, 0).trained(training_set, QUICK, seed=0)[0]


def test_a_model_of_words_moves_to_the_encoders_subwords_once(moved, training_set, tmp_path):
    moved.save(tmp_path)
    model = load_classifier(tmp_path)
    assert to_retrain(model, training_set, SMALL, 0) is model
    assert (model.predict(ROWS).argmax(axis=1) == training_set.targets.argmax(axis=1)).all()
    rows = make_rows("text", ["", "my lost card"])
    assert model.trace(rows).lengths.tolist() == [1, 3]
    without = replace(training_set, vectors=None)
    one, other = (model.trained(x, QUICK, seed=0)[0].predict(ROWS) for x in (training_set, without))
    assert not np.array_equal(one, other)
    assert model.backend.tracer(model.encode(rows), "cpu").on_kernels(traced=True)


def test_a_later_subword_gets_the_vector_that_it_would_have_had(tmp_path):
    subwords = PretrainedSubwords(lookup_encoder(tmp_path, "model.onnx"))
    subwords.inventory = {str(number): number for number in range(8)}
    whole = subwords.embedding(list(subwords.inventory))
    added = subwords.more(["7"], {str(number): number for number in range(7)}, whole[:7])
    np.testing.assert_allclose(added, whole[7:], atol=1e-3)


def test_an_export_runs_on_onnxs_own_nodes(moved, tmp_path):
    export_model(moved, tmp_path, "onnx", make_rows("text", [*TEXTS, ""]))
    assert b"network/LSTM" in (tmp_path / "model.onnx").read_bytes()
