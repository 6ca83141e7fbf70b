"""Sentence encoders as they are published: every layout runs, and pools as it says."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from deepstate.models.sentences.encoder import SentenceEncoder
from deepstate.workspace.encoders import ENGLISH, NoEncoderError, fetch_encoder

WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "a", "lost", "card", "my"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype(np.float32)
STATES = TABLE[[0, 7, 5, 6, 2]]  # Those of "my lost card".


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def with_tokenizer(folder):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer(models.WordLevel({x: n for n, x in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.enable_padding(length=16)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def lookup_encoder(folder, file="onnx/model.onnx", **saving):
    """A token's state is its row of the table."""
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["states"])],
        "lookup",
        [helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, [None, None])],
        [helper.make_tensor_value_info("states", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(TABLE, "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (with_tokenizer(folder) / file).parent.mkdir(exist_ok=True)
    onnx.save(model, folder / file, **saving)
    return folder


def fetched(root, name):
    return SentenceEncoder(root / "data/encoders" / fetch_encoder(root, str(name), None)[:12])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        (None, STATES.mean(axis=0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, STATES[0]),
        ({"pooling_mode": "max"}, STATES.max(axis=0)),
        ({"pooling_mode_lasttoken": True, "include_prompt": True}, STATES[-1]),
        ({"pooling_mode_weightedmean_tokens": True}, np.arange(1, 6) @ STATES),
        ({"pooling_mode": ["mean", "cls"]}, np.hstack([STATES.mean(axis=0), STATES[0]])),
    ],
)
def test_it_pools_as_the_folder_says(tmp_path, pooling, expected):
    source = lookup_encoder(tmp_path / "source")
    if pooling:
        write(source / "1_Pooling/config.json", pooling)
    vectors = fetched(tmp_path, source).encode(["my lost card", "a"])
    np.testing.assert_allclose(vectors[0], unit(expected), atol=1e-6)


def test_dense_steps_lower_case_and_weights_beside_the_graph_come_along(tmp_path):
    beside = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 0}
    source = lookup_encoder(tmp_path / "source", **beside)
    write(source / "sentence_bert_config.json", {"do_lower_case": True})
    write(source / "2_Dense/config.json", {"activation_function": "torch.nn.Tanh"})
    weights = {"linear.weight": TABLE[:3], "linear.bias": TABLE[3, :3]}
    save_file(weights, source / "2_Dense/model.safetensors")
    expected = unit(np.tanh(TABLE[:3] @ STATES.mean(axis=0) + TABLE[3, :3]))
    encoder = fetched(tmp_path, source)
    np.testing.assert_allclose(encoder.encode(["My LOST card"])[0], expected, atol=1e-6)
    np.testing.assert_allclose(encoder.subword_vectors([6, 5]), encoder.encode(["card", "lost"]))


def test_other_pooling_is_another_revision(tmp_path):
    source = lookup_encoder(tmp_path / "source", "model.onnx")
    before = fetch_encoder(tmp_path, "source", None)
    write(source / "1_Pooling/config.json", {"pooling_mode": "cls"})
    assert fetch_encoder(tmp_path, "source", before) != before


def test_a_step_that_is_not_built_is_refused_and_nothing_is_kept(tmp_path):
    source = lookup_encoder(tmp_path / "source")
    write(source / "modules.json", [{"type": "sentence_transformers.models.LSTM"}])
    with pytest.raises(NoEncoderError, match="LSTM is none of"):
        fetch_encoder(tmp_path / "w", str(source), None)
    assert not list((tmp_path / "w").iterdir())


def test_an_outage_never_stores_other_weights_and_the_cache_is_no_download(
    tmp_path, monkeypatch, caplog
):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    commit = "ab" * 20
    snapshot = tmp_path / "cache" / f"models--{ENGLISH.replace('/', '--')}/snapshots/{commit}"
    lookup_encoder(snapshot)
    with pytest.raises(NoEncoderError, match="could not be downloaded"):
        fetch_encoder(tmp_path, ENGLISH, commit)
    caplog.clear()
    lookup_encoder(snapshot, "onnx/model_quantized.onnx")
    assert fetch_encoder(tmp_path, ENGLISH, commit) == commit
    assert "Downloading" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "mpnet", "distilbert"])
def test_safetensors_give_the_vectors_that_transformers_gives(tmp_path, family):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 64}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(WORDS), initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(with_tokenizer(tmp_path / "source"))
    write(tmp_path / "source/1_Pooling/config.json", {"pooling_mode": "cls"})
    encoder = fetched(tmp_path, "source")
    for text in ("my card", "a lost card my " * 50):
        with torch.no_grad():
            states = model(torch.tensor([encoder.tokenizer.encode(text).ids])).last_hidden_state
        assert encoder.encode([text])[0] @ unit(states[0, 0].numpy()) > 0.995
