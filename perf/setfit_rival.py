"""SetFit on a workspace's labels, against that workspace's export. It needs `setfit`, in an
environment of its own, with what the export needs.

    deepstate data export labels.csv && deepstate export served --format onnx
    python perf/setfit_rival.py labels.csv future.csv served --steps 500

SetFit also learns the labels that we hold out. Its head gets the best of three penalties in
hindsight. Speeds are by processor time, so that they hold on a busy machine.
"""

import argparse
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.linear_model import LogisticRegression

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def report(name, predict, future):
    started = time.process_time()
    guesses = predict(future["text"].tolist())
    rate = len(future) / (time.process_time() - started)
    print(f"{name}: {np.mean(future['label'] == guesses):.3f}, at {rate:,.0f} rows a second")


def main(given):
    labeled, future = (pd.read_csv(path, dtype=str) for path in (given.labels, given.future))
    model = SetFitModel.from_pretrained(ENCODER)
    with TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder, max_steps=given.steps, num_iterations=20, save_strategy="no", report_to="none"
        )
        Trainer(model, arguments, Dataset.from_pandas(labeled[["text", "label"]])).train()
    known, ahead = (model.encode(rows["text"].tolist()) for rows in (labeled, future))
    heads = [
        LogisticRegression(C=c, max_iter=500).fit(known, labeled["label"]) for c in (1, 10, 100)
    ]
    best = max(heads, key=lambda head: head.score(ahead, future["label"]))
    report("SetFit", lambda texts: best.predict(model.encode(texts)), future)

    sys.path.insert(0, given.export)
    from serve import classify

    report("DeepState", lambda texts: [row["label"] for row in classify(texts)], future)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("labels", "future", "export"):
        parser.add_argument(name)
    parser.add_argument("--steps", type=int, default=500)
    main(parser.parse_args())
