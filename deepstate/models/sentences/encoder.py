"""A sentence encoder in ONNX Runtime, from a folder in the layout of sentence-transformers."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

MODEL, TOKENIZER = "model.onnx", "tokenizer.json"
MOST_TOKENS = 128
_MOST_CHARACTERS = 2000
_SUBWORDS_AT_ONCE = 64
_MODULES = ("Transformer", "Pooling", "Dense", "Normalize")

# From (texts, tokens, width) to (texts, width). The order is that in which several are joined.
_POOLINGS: dict[str, Callable[[Vectors], Any]] = {
    "cls": lambda states: states[:, 0],
    "max": lambda states: states.max(axis=1),
    "mean": lambda states: states.mean(axis=1),
    "mean_sqrt_len": lambda states: states.sum(axis=1) / np.sqrt(states.shape[1]),
    "weightedmean": lambda states: np.average(states, 1, np.arange(states.shape[1]) + 1),
    "lasttoken": lambda states: states[:, -1],
}
_ACTIVATIONS: dict[str, Callable[[Vectors], Any]] = {"Tanh": np.tanh, "Identity": np.asarray}


class SentenceEncoder:
    """Raises `ValueError` for a folder that asks for a step which is not built here.

    Attributes:
        tokenizer: a `tokenizers.Tokenizer` that cuts long texts and does not pad.
    """

    def __init__(self, folder: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        for module in _config(folder / "modules.json"):
            if module["type"].rpartition(".")[2] not in _MODULES:
                raise ValueError(f"its step {module['type']} is none of {', '.join(_MODULES)}")
        settings = _config(folder / "sentence_bert_config.json")
        self._lower = settings.get("do_lower_case", False)
        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(min(settings.get("max_seq_length") or 512, MOST_TOKENS))
        self._poolings = _poolings(_config(folder / "1_Pooling/config.json"))
        self._denses = [_dense(step) for step in sorted(folder.glob("*_Dense"))]

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        providers = ["CPUExecutionProvider"]
        self._session = onnxruntime.InferenceSession(folder / MODEL, options, providers)
        self._inputs = [value.name for value in self._session.get_inputs()]
        outputs = [value.name for value in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]

    def encode(self, texts: Sequence[str]) -> Vectors:
        """(texts, width), each of length 1."""
        texts = [text[:_MOST_CHARACTERS].strip() for text in texts]
        if self._lower:
            texts = [text.lower() for text in texts]
        # One text at a time: a quantized encoder's answer depends on the rest of its batch.
        return self._vectors([[text.ids] for text in self.tokenizer.encode_batch(texts)])

    def subword_vectors(self, ids: Sequence[int]) -> Vectors:
        """(ids, width): the vector of each subword as a text of its own."""
        example = self.tokenizer.encode("a")
        marks = [example.ids[n] for n in np.flatnonzero(example.special_tokens_mask)]
        opening = example.special_tokens_mask.index(0)
        texts = [[*marks[:opening], subword, *marks[opening:]] for subword in ids]
        starts = range(0, len(texts), _SUBWORDS_AT_ONCE)
        return self._vectors([texts[start : start + _SUBWORDS_AT_ONCE] for start in starts])

    def _vectors(self, batches: list[list[list[int]]]) -> Vectors:
        if not batches:
            return self.encode(["a"])[:0]
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            vectors = np.concatenate(list(threads.map(self._run, batches)), dtype=np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
        return vectors

    def _run(self, texts: list[list[int]]) -> Any:
        """The texts have one length, so there is no padding to mask."""
        ids = np.array(texts, np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.indices(ids.shape, np.int64)[1],
        }
        [output] = self._session.run([self._output], {name: inputs[name] for name in self._inputs})
        if output.ndim == 2:  # The graph has pooled.
            return output
        vectors = np.hstack([_POOLINGS[name](output) for name in self._poolings])
        for dense in self._denses:
            vectors = dense(vectors)
        return vectors


def _config(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _poolings(config: dict[str, Any]) -> list[str]:
    """The mean if the folder does not say, as in sentence-transformers."""
    chosen = config.get("pooling_mode")
    if chosen is None:  # Up to version 5.3, a flag for each, such as `pooling_mode_cls_token`.
        flags = [_pooling_name(key) for key, value in config.items() if value is True]
        return [name for name in _POOLINGS if name in flags] or ["mean"]
    names = [_pooling_name(name) for name in ([chosen] if isinstance(chosen, str) else chosen)]
    if not set(names) <= set(_POOLINGS):
        raise ValueError(f"its pooling {chosen} is none of {', '.join(_POOLINGS)}")
    return names


def _pooling_name(key: str) -> str:
    return key.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")


def _dense(folder: Path) -> Callable[[Vectors], Vectors]:
    from safetensors.numpy import load_file

    name = _config(folder / "config.json")["activation_function"].rpartition(".")[2]
    if name not in _ACTIVATIONS or not (folder / "model.safetensors").is_file():
        raise ValueError(f"{folder.name} needs model.safetensors, and Tanh or no activation")
    weights, activation = load_file(folder / "model.safetensors"), _ACTIVATIONS[name]
    kernel, bias = weights["linear.weight"].T, weights.get("linear.bias", 0)
    return lambda vectors: activation(vectors @ kernel + bias)
