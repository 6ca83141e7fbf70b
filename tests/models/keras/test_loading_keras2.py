"""Files written by Keras 2 itself (tf-keras), some edited into the forms of its early versions."""

import base64
import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest

import deepstate
from deepstate.errors import InputError
from deepstate.models.keras.copying import copy_model, descriptions
from deepstate.models.keras.io.saving import save_model

k2 = pytest.importorskip("tf_keras")
tf = pytest.importorskip("tensorflow")
L = k2.layers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SERIES = np.random.default_rng(0).normal(size=(6, 6, 3)).astype(np.float32)
TOKENS = np.array([[0, 0, 0, 3, 1, 4], [1, 5, 9, 2, 6, 5], [3, 5, 8, 0, 0, 0], [0, 0, 0, 0, 0, 7]])


def hard_gates():
    return k2.Sequential(
        [
            L.LSTM(
                4, recurrent_activation="hard_sigmoid", return_sequences=True, input_shape=(6, 3)
            ),
            L.GRU(4, recurrent_activation="hard_sigmoid", reset_after=False),
            L.Dense(4, "hard_sigmoid", kernel_regularizer="l2", kernel_constraint="max_norm"),
            L.Dense(3, "softmax"),
        ]
    ), SERIES


def text_bilstm():
    return k2.Sequential(
        [
            L.Embedding(10, 4, mask_zero=True, input_length=6, trainable=False),
            L.SpatialDropout1D(0.2),
            L.Bidirectional(L.LSTM(4, dropout=0.1, return_sequences=True)),
            L.TimeDistributed(L.Dense(4, "relu")),
            L.GlobalMaxPooling1D(),
            L.Dense(1, "sigmoid"),
        ]
    ), TOKENS


def convolved():
    return k2.Sequential(
        [
            L.Conv1D(4, 2, padding="causal", input_shape=(6, 3)),
            L.BatchNormalization(),
            L.LeakyReLU(0.1),
            L.MaxPooling1D(2),
            L.RNN([L.GRUCell(4), L.SimpleRNNCell(3)]),
            L.LayerNormalization(),
            L.Dense(4, activation=L.ReLU(2.0)),
            L.PReLU(),
            L.Dense(3),
            L.Activation("softmax"),
        ]
    ), SERIES


def nested_and_shared():
    inner = k2.Sequential([L.Dense(3, input_shape=(6, 3)), L.BatchNormalization(), L.Dense(3)])
    inner.layers[0].trainable = False
    x, side = k2.Input((6, 3)), k2.Input((3,))
    shared = L.Dense(4)
    _, h, c = L.LSTM(4, return_state=True)(inner(x), initial_state=[shared(side), shared(side)])
    top_input = k2.Input((8,))
    top = k2.Model(top_input, L.Dense(3, "softmax")(top_input))
    return k2.Model([x, side], top(L.Concatenate()([h, c]))), [SERIES, SERIES[:, 0]]


def masked_beside_unmasked():
    x = k2.Input((6,), dtype="int32")
    words = L.Concatenate()([L.Embedding(10, 3, mask_zero=True)(x), L.Embedding(10, 2)(x)])
    y = L.GRU(4, return_sequences=True)(L.Dropout(0.1)(words))
    y = L.Add()([y, L.Embedding(10, 4)(x)])
    return k2.Model(x, L.Dense(3, "softmax")(L.LSTM(3)(y))), TOKENS


def masked_stack():
    inner = [L.Bidirectional(L.GRU(3, return_sequences=True)), L.LSTM(3, return_sequences=True)]
    head = [L.TimeDistributed(L.Dense(3)), L.GlobalAveragePooling1D(), L.Dense(3, "softmax")]
    embedding = L.Embedding(10, 4, mask_zero=True)
    return k2.Sequential([embedding, k2.Sequential(inner), *head]), TOKENS


def tensorflow_operations():
    x = k2.Input((6, 3))
    y = L.LSTM(4, return_sequences=True)(x * 0.5 - 1)
    weights = tf.nn.softmax(L.Dense(1)(tf.tanh(y)), axis=1)
    pooled = tf.concat([tf.reduce_sum(weights * y, axis=1), y[:, -1, :]], axis=-1)
    doubled = L.Multiply(name="multiply")([pooled, pooled])  # The name of an operation, too.
    return k2.Model(x, L.Dense(3, "softmax")(doubled)), SERIES


def built_in_attention():
    x = k2.Input((6,))
    y = L.GRU(4, return_sequences=True)(L.Embedding(10, 3, mask_zero=True)(x))
    y = L.Attention(use_scale=True)([y, L.MultiHeadAttention(2, 3)(y, y)])
    return k2.Model(x, L.Dense(3, "softmax")(L.GlobalAveragePooling1D()(y))), TOKENS


def attention_at_padded_steps():
    x = k2.Input((6,))
    y = L.LSTM(4, return_sequences=True)(L.Embedding(10, 3, mask_zero=True)(x))
    attended, _ = L.MultiHeadAttention(2, 3)(y, y, y, return_attention_scores=True)
    y = L.Concatenate()([attended, L.MultiHeadAttention(1, 2)(y, y)])
    return k2.Model(x, L.Dense(3, "softmax")(L.GlobalMaxPooling1D()(y))), TOKENS


def scaled_behind_a_mask():
    x = k2.Input((6, 3))
    masked = L.Masking()(x)
    scalers = L.Normalization(mean=[1, 2, 3], variance=[2, 2, 2]), L.Rescaling(0.5, 1)
    y = L.Concatenate()([L.LSTM(3)(scale(masked)) for scale in scalers])
    return k2.Model(x, L.Dense(3, "softmax")(y)), SERIES[:4] * (TOKENS != 0)[..., None]


def separable_and_turned_round():
    return k2.Sequential(
        [
            L.SeparableConv1D(4, 2, input_shape=(6, 3)),
            L.DepthwiseConv1D(2),
            L.Bidirectional(L.GRU(3, go_backwards=True)),
            L.Dense(3, "softmax"),
        ]
    ), SERIES


def made(build):
    """The model with telling weights, its inputs, and what Keras 2 predicts for them."""
    model, x = build()
    random = np.random.default_rng(1)
    weights = [random.normal(0, 0.6, w.shape).astype(np.float32) for w in model.get_weights()]
    names = [w.name for w in model.weights]
    model.set_weights(
        [abs(w) if "variance" in n else w for w, n in zip(weights, names, strict=True)]
    )
    return model, x, model(x).numpy()


def output(model, x):
    return keras.ops.convert_to_numpy(model(keras.tree.map_structure(keras.ops.array, x)))


def edit_h5(path, edit, version=None):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        edit(config)
        file.attrs["model_config"] = np.bytes_(json.dumps(config))
        if version:
            file.attrs["keras_version"] = np.bytes_(version)


@pytest.mark.parametrize(
    "build",
    [
        hard_gates,
        text_bilstm,
        convolved,
        nested_and_shared,
        masked_beside_unmasked,
        masked_stack,
        tensorflow_operations,
        built_in_attention,
        attention_at_padded_steps,
        scaled_behind_a_mask,
        separable_and_turned_round,
    ],
)
@pytest.mark.slow
def test_every_format_predicts_what_keras2_did(build, tmp_path):
    model, x, expected = made(build)
    model.save(tmp_path / "whole.h5")
    model.save(tmp_path / "zipped.keras")
    (tmp_path / "parts.json").write_text(model.to_json())
    model.save_weights(tmp_path / "parts_weights.h5")
    for name in ("whole.h5", "zipped.keras", "parts.json"):
        loaded = deepstate.load_model(tmp_path / name)
        np.testing.assert_allclose(output(loaded, x), expected, atol=1e-5, err_msg=name)

    save_model(copy_model(loaded), tmp_path / "again.keras")
    again = deepstate.load_model(tmp_path / "again.keras")
    traced = deepstate.trace(again, x).probabilities[:, -expected.shape[1] :]
    np.testing.assert_allclose(traced, expected, atol=1e-5)


def test_keras_2_0_under_the_wrong_name(tmp_path):
    model, x, expected = made(hard_gates)
    model.compile("rmsprop", "categorical_crossentropy")
    model.save(tmp_path / "old.h5")

    def as_in_2017(config):
        config["config"] = config["config"]["layers"][1:]
        for item in descriptions(config["config"]):
            for key in ("module", "registered_name"):
                item.pop(key, None)
            item["config"].pop("reset_after", None)
            item["config"].pop("time_major", None)
            if item["class_name"] == "GlorotUniform":
                settings = {"scale": 1.0, "mode": "fan_avg", "distribution": "uniform"}
                item.update(class_name="VarianceScaling", config=settings | {"dtype": "float32"})

    edit_h5(tmp_path / "old.h5", as_in_2017, "2.0.4")
    loaded = deepstate.load_model((tmp_path / "old.h5").rename(tmp_path / "old.keras"))
    np.testing.assert_allclose(output(loaded, x), expected, atol=1e-5)
    assert loaded.loss == "categorical_crossentropy"


def test_attention_ignored_masks_before_keras_2_10(tmp_path):
    def build(drop):
        x = k2.Input((6,))
        y = drop(L.GRU(4, return_sequences=True)(L.Embedding(10, 3, mask_zero=True)(x)))
        y = L.GlobalAveragePooling1D()(L.MultiHeadAttention(2, 3)(y, y))
        return k2.Model(x, L.Dense(3, "softmax")(y)), TOKENS

    _, x, expected = made(lambda: build(L.Reshape((6, 4))))
    model, _, newer = made(lambda: build(lambda y: y))
    assert np.abs(newer - expected).max() > 1e-3
    model.save(tmp_path / "old.h5")
    edit_h5(tmp_path / "old.h5", lambda config: None, "2.9.0")
    loaded = deepstate.load_model(tmp_path / "old.h5")
    np.testing.assert_allclose(output(loaded, x), expected, atol=1e-5)


def test_keras_2_13_zip_from_windows(tmp_path):
    model, x, expected = made(text_bilstm)
    model.save(tmp_path / "new.keras")
    weights = io.BytesIO()
    with (
        zipfile.ZipFile(tmp_path / "new.keras") as new,
        zipfile.ZipFile(tmp_path / "old", "w") as old,
    ):
        with h5py.File(io.BytesIO(new.read("model.weights.h5"))) as a, h5py.File(weights, "w") as b:

            def copy(name, item):
                if isinstance(item, h5py.Dataset):
                    folder, number = name.split("/vars/")
                    folder = folder.replace("layers", "_layer_checkpoint_dependencies", 1)
                    b[folder.replace("/", "\\") + f"/vars/{number}"] = item[()]

            a.visititems(copy)
        old.writestr("config.json", new.read("config.json"))
        old.writestr("metadata.json", '{"keras_version": "2.13.1"}')
        old.writestr("model.weights.h5", weights.getvalue())
    np.testing.assert_allclose(
        output(deepstate.load_model(tmp_path / "old"), x), expected, atol=1e-5
    )


def test_cudnn_layers_load_without_a_gpu(tmp_path):
    cudnn = pytest.importorskip("tf_keras.src.layers.rnn.cudnn_lstm").CuDNNLSTM
    cudnn_gru = pytest.importorskip("tf_keras.src.layers.rnn.cudnn_gru").CuDNNGRU

    def stack(lstm, gru):
        first = L.Bidirectional(lstm(4, return_sequences=True), input_shape=(6, 3))
        return k2.Sequential([first, gru(5), L.Dense(3, "softmax")])

    saved = stack(cudnn, cudnn_gru)
    random = np.random.default_rng(0)
    saved.set_weights([random.normal(0, 0.6, w.shape) for w in saved.get_weights()])
    saved.save(tmp_path / "gpu.h5")
    plain = stack(L.LSTM, L.GRU)
    plain.load_weights(tmp_path / "gpu.h5")  # Keras 2's own conversion.
    loaded = deepstate.load_model(tmp_path / "gpu.h5")
    np.testing.assert_allclose(output(loaded, SERIES), plain(SERIES), atol=1e-5)


def test_text_vectorization_keeps_its_vocabulary(tmp_path):
    texts = np.array([["Play some jazz!"], ["book a table"], ["play unheard music"]], object)
    vectorizer = L.TextVectorization(output_sequence_length=4)
    vectorizer.adapt(texts[:2])
    layers = [vectorizer, L.Embedding(9, 3, mask_zero=True), L.GRU(3), L.Dense(2, "softmax")]
    model = k2.Sequential([k2.Input((1,), dtype="string"), *layers])
    model.save(tmp_path / "text.keras")
    traces = deepstate.trace(deepstate.load_model(tmp_path / "text.keras"), texts)
    np.testing.assert_allclose(traces.probabilities, model(tf.constant(texts)), atol=1e-5)


def attention_layer(base):
    """The layer that hundreds of repositories share, on either Keras."""

    class Attention(base):
        def __init__(self, step_dim, **kwargs):
            super().__init__(**kwargs)
            self.step_dim = step_dim

        def build(self, shape):
            self.w = self.add_weight(shape=(shape[-1], 1), name="w")
            self.b = self.add_weight(shape=(self.step_dim, 1), name="b")

        def call(self, x):
            return tf.reduce_sum(x * tf.nn.softmax(tf.tanh(x @ self.w + self.b), axis=1), axis=1)

        def get_config(self):
            return super().get_config() | {"step_dim": self.step_dim}

    return Attention


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_a_custom_layer_is_named_when_missing_and_used_when_given(tmp_path, name):
    lstm = L.LSTM(4, return_sequences=True, input_shape=(6, 3))
    stack = [lstm, attention_layer(L.Layer)(6), L.Dense(3, "softmax")]
    model, x, expected = made(lambda: (k2.Sequential(stack), SERIES))
    model.save(tmp_path / name)
    with pytest.raises(InputError, match='custom layer "Attention"'):
        deepstate.load_model(tmp_path / name)
    with pytest.raises(InputError, match="written on tf_keras"):
        deepstate.load_model(tmp_path / name, {"Attention": attention_layer(L.Layer)})
    loaded = deepstate.load_model(tmp_path / name, {"Attention": attention_layer(keras.Layer)})
    np.testing.assert_allclose(deepstate.trace(loaded, x).probabilities, expected, atol=1e-5)


K = k2.backend


def test_a_lambda_needs_trust_and_this_python(tmp_path):
    lstm = L.LSTM(4, return_sequences=True, input_shape=(6, 3))
    stack = [lstm, L.Lambda(lambda y: K.sum(y, axis=1), name="total"), L.Dense(3, "softmax")]
    model, x, expected = made(lambda: (k2.Sequential(stack), SERIES))
    path = tmp_path / "model.h5"
    model.save(path)
    with pytest.raises(InputError, match=r'Lambda layer "total".*trust'):
        deepstate.load_model(path)
    save_model(copy_model(deepstate.load_model(path, trust=True)), tmp_path / "again.keras")
    again = deepstate.load_model(tmp_path / "again.keras", trust=True)
    np.testing.assert_allclose(deepstate.trace(again, x).probabilities, expected, atol=1e-5)

    def from_python_3_6(config):
        code = b"\xe3" + bytes(20) + b"s\x04\0\0\0|\0S\0"
        config["config"]["layers"][2]["config"]["function"] = [
            base64.b64encode(code).decode(),
            None,
            None,
        ]

    edit_h5(path, from_python_3_6)
    with pytest.raises(InputError, match="another version of Python"):
        deepstate.load_model(path, trust=True)
    replaced = deepstate.load_model(path, {"total": lambda y: keras.ops.sum(y, axis=1)})
    np.testing.assert_allclose(output(replaced, x), expected, atol=1e-5)


def test_operations_as_tensorflow_2_1_saved_them(tmp_path):
    def build():
        x = k2.Input((6, 3))
        y = L.LSTM(4, return_sequences=True, name="lstm")(x)
        both = L.Add(name="both")([y[:, -1], tf.reduce_mean(y, axis=1)])
        return k2.Model(x, L.Dense(3, "softmax")(both)), SERIES

    model, x, expected = made(build)
    model.save(tmp_path / "model.h5")
    masks = {"begin_mask": {"i": "1"}, "end_mask": {"i": "1"}, "shrink_axis_mask": {"i": "2"}}
    old = {
        "SlicingOpLambda": ("StridedSlice", masks, {"1": [0, -1], "2": [0, 0], "3": [1, 1]}),
        "TFOpLambda": ("Mean", {"keep_dims": {"b": False}, "T": {"type": "DT_FLOAT"}}, {"1": 1}),
    }

    def age(config):
        for item in config["config"]["layers"]:
            if item["class_name"] in old:
                op, attr, constants = old[item["class_name"]]
                node = {"node_def": {"op": op, "attr": attr}, "constants": constants}
                item.update(class_name="TensorFlowOpLayer", inbound_nodes=[[["lstm", 0, 0, {}]]])
                item["config"] = {"name": item["name"]} | node

    edit_h5(tmp_path / "model.h5", age, "2.2.4-tf")
    loaded = deepstate.load_model(tmp_path / "model.h5")
    np.testing.assert_allclose(output(loaded, x), expected, atol=1e-5)


STARTS = {
    "constants": lambda x: L.LSTM(4)(x, initial_state=[tf.fill((2, 4), 0.5), tf.ones((2, 4))]),
    "one constant": lambda x: L.GRU(4)(x, initial_state=tf.fill((2, 4), 0.5)),
    "by the shape": lambda x: L.GRU(4)(x, initial_state=tf.fill((tf.shape(x)[0], 4), 0.5)),
}


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("start", STARTS)
def test_constant_initial_states_no_longer_fix_the_batch_size(tmp_path, start):
    x = k2.Input((6, 3), batch_size=2)
    model = k2.Model(x, L.Dense(3, "softmax")(STARTS[start](x)))
    model.save(tmp_path / "model.h5")
    expected = np.concatenate([model(rows) for rows in np.split(SERIES, 3)])
    save_model(copy_model(deepstate.load_model(tmp_path / "model.h5")), tmp_path / "again.keras")
    loaded = deepstate.load_model(tmp_path / "again.keras")
    np.testing.assert_allclose(output(loaded, SERIES), expected, atol=1e-5)
    np.testing.assert_allclose(deepstate.trace(loaded, SERIES).probabilities, expected, atol=1e-5)


TEXTS = np.array([["Red-Lamp"], ["old kettle"]], object)


def reading(**settings):
    words = L.TextVectorization(output_sequence_length=4, vocabulary=["red", "old"], **settings)
    head = [L.Embedding(4, 3), L.SimpleRNN(3, unroll=True), L.Dense(3, "softmax")]
    return k2.Sequential([k2.Input((1,), dtype="string"), words, *head])


def tidy(text):
    return tf.strings.regex_replace(tf.strings.lower(text), "-", " ")


def at_dashes(text):
    return tf.strings.split(text, "-")


@pytest.mark.parametrize(
    ("settings", "name", "function"),
    [
        ({"standardize": tidy}, "tidy", tidy),
        ({"standardize": lambda text: tidy(text)}, "standardize", tidy),
        ({"standardize": "lower", "split": at_dashes}, "at_dashes", at_dashes),
    ],
)
def test_a_vectorizers_own_function_is_named_and_used(tmp_path, settings, name, function):
    model, path = reading(**settings), tmp_path / "model.keras"
    model.save(path)
    with pytest.raises(InputError, match=f'custom function "{name}"'):
        deepstate.load_model(path)
    save_model(copy_model(deepstate.load_model(path, {name: function})), path)
    traces = deepstate.trace(deepstate.load_model(path, {name: function}), TEXTS)
    np.testing.assert_allclose(traces.probabilities, model(tf.constant(TEXTS)), atol=1e-5)


def test_the_advice_for_a_saved_model_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = reading()
    model.save("folder", save_traces=False)
    with pytest.raises(InputError, match="convert it once") as caught:
        deepstate.load_model("folder")
    eval(str(caught.value).partition("once: ")[2].rstrip("."), {"tf_keras": k2})
    traces = deepstate.trace(deepstate.load_model("model.keras"), TEXTS)
    np.testing.assert_allclose(traces.probabilities, model(tf.constant(TEXTS)), atol=1e-5)

    keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]).export("served", verbose=False)
    with pytest.raises(InputError, match=r"for serving.*cannot be converted.*model\.save"):
        deepstate.load_model("served")


def test_an_unknown_operation_can_be_given_under_the_name_in_the_message(tmp_path):
    x = k2.Input((6, 3))
    model = k2.Model(x, L.Dense(3, "softmax")(L.GRU(2)(tf.math.cumsum(x, axis=1))))
    model.save(tmp_path / "model.h5")
    with pytest.raises(InputError, match="as the custom object") as caught:
        deepstate.load_model(tmp_path / "model.h5")
    name = str(caught.value).split('"')[-2]
    loaded = deepstate.load_model(tmp_path / "model.h5", {name: keras.ops.cumsum})
    np.testing.assert_allclose(output(loaded, SERIES), model(SERIES), atol=1e-5)


def test_a_setting_that_would_change_predictions_is_refused(tmp_path):
    model = k2.Sequential([L.LSTM(2, time_major=True, input_shape=(6, 3)), L.Dense(2)])
    model.save(tmp_path / "model.h5")
    with pytest.raises(InputError, match="time_major=True"):
        deepstate.load_model(tmp_path / "model.h5")
