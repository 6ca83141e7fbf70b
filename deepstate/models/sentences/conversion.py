"""Write the safetensors weights of a BERT-like encoder as an ONNX graph with 8-bit weights.

The graph is a quarter of the size, and takes texts of one length, with no padding.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper
from safetensors.numpy import load_file

from deepstate.models.inputs import Array
from deepstate.models.onnx_nodes import Nodes
from deepstate.models.sentences.encoder import MOST_TOKENS

_RUNTIME = "com.microsoft"
# Processors without VNNI add two products of 255 and a weight in 16 bits.
_LARGEST_WEIGHT = 64


class _Names(NamedTuple):
    """What a family of models calls the parts of a layer."""

    layer: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    merge: str = "attention.output.dense"
    first_norm: str = "attention.output.LayerNorm"
    widen: str = "intermediate.dense"
    narrow: str = "output.dense"
    second_norm: str = "output.LayerNorm"


_FAMILIES = {
    "bert": _Names(),
    "camembert": _Names(),
    "roberta": _Names(),
    "xlm-roberta": _Names(),
    "mpnet": _Names(
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        merge="attention.attn.o",
        first_norm="attention.LayerNorm",
    ),
    "distilbert": _Names(
        layer="transformer.layer",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        merge="attention.out_lin",
        first_norm="sa_layer_norm",
        widen="ffn.lin1",
        narrow="ffn.lin2",
        second_norm="output_layer_norm",
    ),
}


def convert(weights: Path, target: Path) -> None:
    """`config.json` lies beside the weights. Raises `ValueError` for another kind of model."""
    config = json.loads(weights.with_name("config.json").read_bytes())
    family = config.get("model_type")
    activation = config.get("hidden_act") or config.get("activation")
    positions = config.get("position_embedding_type") or "absolute"
    if family not in _FAMILIES or (activation, positions) != ("gelu", "absolute"):
        raise ValueError(
            f"it is a {family} model with {activation} and {positions} positions. From "
            f"safetensors, only the usual {', '.join(_FAMILIES)} are read. Export it with optimum, "
            "and put the graph in its folder as onnx/model.onnx"
        )
    names = _FAMILIES[family]
    graph = _Graph(load_file(weights), config.get("layer_norm_eps", 1e-12))
    # RoBERTa and its kin count positions from behind the id that pads.
    first = 0 if family in ("bert", "distilbert") else config["pad_token_id"] + 1
    states = graph.embedded(first)
    bias = graph.relative_bias() if family == "mpnet" else ""
    heads = config.get("num_attention_heads") or config["n_heads"]
    for number in range(config.get("num_hidden_layers") or config["n_layers"]):
        own = _Names(*(f"{names.layer}.{number}.{name}" for name in names))
        states = graph.layer(states, own, heads, bias)
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, [None, None])
    onnx.save(graph.add.model(ids, states, None), target, format="protobuf")


class _Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, weights: dict[str, Array], epsilon: float) -> None:
        self._weights = {_plain_name(name): value for name, value in weights.items()}
        self._epsilon = epsilon
        self.add = Nodes("encoder")
        self._length = self.add("Shape", "input_ids", start=1)

    def embedded(self, first_position: int) -> str:
        table, scales = _quantized(self._weight("embeddings.word_embeddings.weight"), 127)
        words = self.add("Cast", self.add("Gather", table, "input_ids"), to=TensorProto.FLOAT)
        words = self.add("Mul", words, self.add("Gather", scales, "input_ids"))
        places = self._weight("embeddings.position_embeddings.weight")[first_position:]
        if "embeddings.token_type_embeddings.weight" in self._weights:
            places = places + self._weight("embeddings.token_type_embeddings.weight")[0]
        return self._added(words, self._cut(places[:MOST_TOKENS], 0), "embeddings.LayerNorm")

    def relative_bias(self) -> str:
        """MPNet's, by T5's 32 buckets: one for each distance below 8, then wider ones."""
        offsets = np.arange(MOST_TOKENS) - np.arange(MOST_TOKENS)[:, None]
        distances = np.abs(offsets)
        far = 8 + (2 * np.log2(np.maximum(distances, 8) / 8)).astype(int)
        buckets = 16 * (offsets > 0) + np.where(distances < 8, distances, np.minimum(far, 15))
        table = self._weight("encoder.relative_attention_bias.weight")[buckets]
        return self._cut(self._cut(table.transpose(2, 0, 1)[None], 2), 3)

    def layer(self, states: str, names: _Names, heads: int, bias: str) -> str:
        parts = [self._linear(states, name) for name in (names.query, names.key, names.value)]
        attended = self.add(
            "MultiHeadAttention", *parts, "", "", bias, domain=_RUNTIME, num_heads=heads
        )
        states = self._added(states, self._linear(attended, names.merge), names.first_norm)
        wide = self.add("Gelu", self._linear(states, names.widen), domain=_RUNTIME)
        return self._added(states, self._linear(wide, names.narrow), names.second_norm)

    def _linear(self, states: str, name: str) -> str:
        kernel, scales = _quantized(self._weight(f"{name}.weight"), _LARGEST_WEIGHT)
        inputs = (states, kernel.T, scales.ravel(), "", self._weight(f"{name}.bias"))
        return self.add("DynamicQuantizeMatMul", *inputs, domain=_RUNTIME)

    def _added(self, one: str, other: str, norm: str) -> str:
        scale, bias = self._weight(f"{norm}.weight"), self._weight(f"{norm}.bias")
        total = self.add("Add", one, other)
        return self.add("LayerNormalization", total, scale, bias, epsilon=self._epsilon)

    def _cut(self, value: str | Array, axis: int) -> str:
        """To the texts' length."""
        return self.add("Slice", value, [0], self._length, [axis])

    def _weight(self, name: str) -> Array:
        if name not in self._weights:
            raise ValueError(f"its weights lack {name}")
        return self._weights[name].astype(np.float32, copy=False)


def _plain_name(name: str) -> str:
    """Without the prefix that a model with a head gives it, and the first BERT's words."""
    name = re.sub(r"^\w+\.(?=(embeddings|encoder|transformer)\.)", "", name)
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _quantized(matrix: Array, largest: int) -> tuple[Array, Array]:
    """Whole numbers up to `largest`, and each row's scale."""
    scales = np.abs(matrix).max(axis=1, keepdims=True) / largest + 1e-12
    scaled = matrix / scales
    return scaled.round(out=scaled).astype(np.int8), scales
