"""Simulations of the field error, slices, new classes, the forecast and the audit of labels.

    python -m perf.insights field_error --repeats 500 --encoder ENCODER FOLDER...

Each FOLDER is a scenario, as `perf.insights.scenarios` describes it. ENCODER is the folder of a
sentence encoder, for text. The first trial on a scenario trains its first model.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from perf.insights import trials
from perf.insights.scenarios import Scenario

TRIALS = (
    "field_error",
    "macro_f1",
    "slices",
    "slices_taught",
    "new_classes",
    "next_batch",
    "next_round",
    "audit",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("trial", choices=TRIALS)
parser.add_argument("folders", nargs="+", type=Path)
parser.add_argument("--repeats", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--encoder", type=Path)
parser.add_argument("--cleanlab", help="The Python of an environment that has cleanlab.")
parser.add_argument("--benchmark", type=Path, help="The --out of `deepstate benchmark --scenario`.")
given = parser.parse_args()
trial = getattr(trials, given.trial)
trial = partial(trial, cleanlab=given.cleanlab) if given.trial == "audit" else trial
trial = partial(trial, benchmark=given.benchmark) if given.trial == "next_round" else trial
lines = [
    {"scenario": folder.name, **line}
    for folder in given.folders
    for line in trial(
        Scenario(folder, given.encoder, given.seed),
        given.repeats,
        np.random.default_rng(given.seed),
    )
]
print(pd.DataFrame(lines).round(3).to_string(index=False))
