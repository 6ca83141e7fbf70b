import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import deepstate
from deepstate._plugins import importable
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import describe
from deepstate.errors import DeepStateError, InputError
from deepstate.models.encoders import Encoder
from deepstate.models.exporting import export_model
from deepstate.models.model import Model
from deepstate.models.opening import adopt, open_classifier
from deepstate.models.options import ModelOptions

pytest.importorskip("onnx")

WORDS = ["<unk>", "<pad>", *(f"w{number}" for number in range(2, 30))]
RNG = np.random.default_rng(0)
LABELS = ["a", "b", "c"] * 10
SENTENCES = [" ".join(RNG.choice(WORDS[2:], RNG.integers(1, 9))) for _ in LABELS]
TEXTS = Rows("text", pd.DataFrame({"text": ["", *SENTENCES[1:]], "label": LABELS}))
SERIES = Rows(
    "series",
    pd.DataFrame({"length": RNG.integers(1, 10, 30), "label": LABELS}),
    RNG.standard_normal((30, 9, 5)).astype(np.float32),
)
CODE = """
import numpy as np

def packed():
    from tests.models.torch.modules import Reader
    return Reader(padding=1, bidirectional=True)

def attention():
    from tests.models.torch.modules import Reader
    return Reader("attention", padding=1, is_sorted=True)

def time_first():
    from tests.models.torch.modules import Tagged, last_output
    return Tagged(last_output, batch_first=False, end=lambda x: x.log_softmax(1))

def counting():
    from tests.models.torch.modules import Tagged
    return Tagged(lambda y, state: y[range(len(y)), -1])

def untraceable():
    from tests.models.torch.modules import Tagged, torch
    return Tagged(lambda y, state: torch.tensor(y.detach().numpy()[:, -1]))

def numpy_lengths():
    from tests.models.torch.modules import Idiom, last_real
    return Idiom(lambda lengths: lengths.data.cpu().numpy(), last_real)

def listed_lengths():
    from tests.models.torch.modules import Idiom, pooled
    return Idiom(list, pooled)

def pair(texts):
    ids = [[int(word[1:]) for word in text.split()] or [0] for text in texts]
    return np.array([row + [1] * (9 - len(row)) for row in ids]), np.array(list(map(len, ids)))
"""
SERVE = """
import json, sys
sys.path.insert(0, sys.argv[1])
import serve
print(json.dumps([serve.CLASSES, serve.predict(json.loads(sys.argv[2])).tolist(), [*sys.modules]]))
"""


@pytest.fixture
def opened(tmp_path):
    (tmp_path / "nets.py").write_text(CODE)
    (tmp_path / "words.txt").write_text("\n".join(WORDS))

    def open_(name, rows=TEXTS, **settings):
        pytest.importorskip("torch")
        if rows.kind == "text" and not settings:
            settings = {"vocabulary": str(tmp_path / "words.txt")}
        return open_classifier(ModelOptions(path=f"nets:{name}", **settings), describe(rows), rows)

    with importable(tmp_path):
        yield open_


def assert_opens_again(folder, model, rows):
    again = open_classifier(ModelOptions(path=str(folder)), describe(rows), rows)
    assert again.classes == model.classes
    for name in ("probabilities", "confidences"):
        found, expected = (getattr(x.trace(rows), name) for x in (again, model))
        assert np.allclose(found, expected, atol=1e-4), name
    return again


@pytest.mark.parametrize("settings", [{}, {"preprocess": "nets:pair"}])
def test_an_export_serves_with_onnx_runtime_and_numpy_alone(opened, settings, tmp_path):
    model = opened("packed", **settings).renamed({"c": "a"})
    export_model(model, tmp_path / "out", "onnx", TEXTS)
    texts = ["w7", "w3 w4 w5 w6 w7 w8 w9 w2 w2"] * 40
    command = [sys.executable, "-I", "-c", SERVE, tmp_path / "out", json.dumps(texts)]
    classes, found, modules = json.loads(subprocess.check_output(command))
    assert classes == ["a", "b"]
    assert np.allclose(found, model.predict(Rows("text", pd.DataFrame({"text": texts}))), atol=1e-5)
    assert not {"deepstate", "torch", "keras", "onnx", "pandas", "scipy"} & set(modules)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        *((name, TEXTS) for name in ("attention", "numpy_lengths", "listed_lengths")),
        *((name, SERIES) for name in ("time_first", "counting")),
    ],
)
def test_a_module_exports_with_its_weights_and_opens_again(opened, name, rows, tmp_path):
    model = opened(name, rows)
    export_model(model, tmp_path / "out", None, rows)
    graph = assert_opens_again(tmp_path / "out", model, rows)
    assert deepstate.load_model(tmp_path / "out").classes == model.classes
    again = opened(name, rows, weights=str(tmp_path / "out/model.safetensors"))
    assert np.array_equal(again.predict(rows), model.predict(rows))
    export_model(graph, tmp_path / "twice", None, rows)
    assert_opens_again(tmp_path / "twice", model, rows)
    with pytest.raises(InputError, match="Choose onnx"):
        export_model(graph, tmp_path / "never", "torch", rows)


@pytest.mark.slow
def test_a_graph_that_answers_otherwise_is_no_success(opened, tmp_path, caplog):
    model = opened("untraceable", SERIES)
    with pytest.raises(DeepStateError, match="ONNX"):
        export_model(model, tmp_path / "onnx", "onnx", SERIES)
    export_model(model, tmp_path / "own", None, SERIES)
    files = {path.name for path in (tmp_path / "own").iterdir()}
    assert {"model.safetensors", "nets.py"} <= files
    assert not {"model.onnx", "serve.py"} & files
    assert "no serve.py" in caplog.text


def keras_classifier(rows, *middle, end=(3, "softmax")):
    import keras

    from deepstate.models.encoders import fit_encoder
    from deepstate.models.keras.runtime import hush_mask_warning

    hush_mask_warning()
    encoder = fit_encoder(rows, ModelOptions())
    front = [keras.Input((None,), dtype="int32"), keras.layers.Embedding(40, 4, mask_zero=True)]
    front = front if rows.kind == "text" else [keras.Input((None, 5)), keras.layers.Masking()]
    model = keras.Sequential([*front, *middle, keras.layers.Dense(*end)])
    model.set_weights([RNG.normal(0, 0.5, weight.shape) for weight in model.get_weights()])
    return Model(adopt(model), encoder, ["a", "b", "c"][: max(end[0], 2)])


@pytest.mark.slow
@pytest.mark.parametrize("rows", [TEXTS, SERIES])
def test_a_common_keras_model_becomes_onnxs_own_nodes(rows, tmp_path):
    from keras import layers

    core = layers.Bidirectional(layers.LSTM(3)) if rows is TEXTS else layers.GRU(3)
    model = keras_classifier(rows, core, layers.Dense(4, "relu"))
    model = replace(model, encoder=Encoder(model.encoder.recipe | {"padding": "pre"}))
    export_model(model, tmp_path, "onnx", rows)
    graph = assert_opens_again(tmp_path, model, rows).backend.graph
    assert {"LSTM", "GRU"} & {node.op_type for node in graph.nodes}


@pytest.mark.slow
def test_a_text_vectorizer_becomes_preprocessing(tmp_path):
    import keras
    from keras import layers

    texts = ["Émile's CAFÉ, isn't it?", "no\u00a0break\tTab", "émile [UNK] new", ""]
    vectorizer = layers.TextVectorization(output_sequence_length=5)
    vectorizer.adapt(texts[:2])
    rest = layers.Embedding(20, 4, "normal", mask_zero=True), layers.GRU(3), layers.Dense(3)
    model = keras.Sequential([keras.Input((), dtype="string"), vectorizer, *rest])
    model.set_weights([RNG.normal(0, 1, weight.shape) for weight in model.get_weights()])
    classifier = Model(adopt(model), Encoder({"kind": "strings"}), ["a", "b", "c"])
    rows = Rows("text", pd.DataFrame({"text": texts, "label": "a"}))
    export_model(classifier, tmp_path, "onnx", rows)
    assert_opens_again(tmp_path, classifier, rows)


@pytest.mark.slow
def test_any_other_keras_model_goes_through_the_converter(tmp_path):
    pytest.importorskip("tf2onnx")
    from keras import layers

    middle = layers.GRU(3), layers.LayerNormalization()
    model, rows = keras_classifier(TEXTS, *middle, end=(1, "sigmoid")), TEXTS.assign(label="a")
    export_model(model, tmp_path, "onnx", rows)
    assert_opens_again(tmp_path, model, rows)
