"""What MLflow calls to load this model. An export for MLflow holds a copy of this file."""

import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


class Model:
    def __init__(self, folder: str) -> None:
        sys.path.insert(0, folder)
        self._classify = runpy.run_path(str(Path(folder, "serve.py")))["classify"]

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """The `label`, `confidence` and `abstain` of each row. MLflow has checked their form."""
        is_text = isinstance(model_input, pd.DataFrame)
        rows = model_input.iloc[:, 0].tolist() if is_text else np.asarray(model_input)
        return pd.DataFrame(self._classify(rows), columns=["label", "confidence", "abstain"])


def _load_pyfunc(path: str) -> Model:
    return Model(path)
