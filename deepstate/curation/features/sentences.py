"""Texts as the vectors of a pretrained sentence encoder, run by ONNX Runtime."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows

MODEL, TOKENIZER = "model.onnx", "tokenizer.json"
_MOST_TOKENS, _MOST_CHARACTERS = 128, 2000


def sentence_features(folder: Path) -> Callable[[Rows], NDArray[Any]]:
    """The mean of the encoder's output over a text's first 128 tokens, at length 1."""
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(folder / MODEL, options, ["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER)).compile()
    wanted = [given.name for given in session.get_inputs()]

    def vector(ids: Any) -> NDArray[Any]:
        # One text at a time: a quantized encoder's answer depends on the rest of its batch.
        ids = np.array([ids], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, {name: given[name] for name in wanted})[0][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean))

    def features(rows: Rows) -> NDArray[Any]:
        from joblib import Parallel, delayed

        texts = rows.table["text"].str[:_MOST_CHARACTERS].tolist()
        cut = Truncation(max_length=_MOST_TOKENS)
        encoded = tokenizer.encode_batch(texts, padding=None, truncation=cut)
        return np.array(Parallel(-1, "threading")(delayed(vector)(text.ids) for text in encoded))

    return features
