"""Training against PyTorch, on the same LSTM 128 and the same batches, in rows a second.

    python -m perf.train_speed

Both take steps of Adam on 64 rows toward given probabilities, with clipped gradients. A batch of
texts holds rows of about one length, and PyTorch gets it cut to its longest row. PyTorch runs at
its best count of threads. The two take turns, and each figure is the best of three.
"""

import time
from functools import partial

import numpy as np
import torch
from torch import nn

from deepstate.models.batches import cores
from deepstate.models.keras.inputs import prepare
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.trainer import training
from deepstate.models.training import Plan, train

STEPS, BATCH, UNITS, WORDS, WIDTH = 150, 64, 128, 2500, 64


class Rival(nn.Module):
    def __init__(self, x, classes):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH) if x.ndim == 2 else None
        self.lstm = nn.LSTM(WIDTH if self.embedding else x.shape[2], UNITS, batch_first=True)
        self.head = nn.Linear(UNITS, classes)

    def forward(self, x):
        if not self.embedding:
            return self.head(self.lstm(x)[0][:, -1])
        lengths = (x != 0).sum(dim=1)
        outputs = self.lstm(self.embedding(x[:, : lengths.max()]))[0]
        return self.head(outputs[torch.arange(len(x)), lengths - 1])


def in_pytorch(x, targets, batches, threads):
    torch.set_num_threads(threads)
    module, x, targets = Rival(x, targets.shape[1]), torch.tensor(x), torch.tensor(targets)
    adam = torch.optim.Adam(module.parameters(), 0.005, fused=True)
    for batch in batches:
        adam.zero_grad()
        nn.functional.cross_entropy(module(x[batch]), targets[batch]).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1)
        adam.step()


def in_deepstate(model, x, targets, batches):
    plan = Plan(prepare(model, x), targets, [(batch, 0.005) for batch in batches], 0, "cpu")
    with training(model, plan) as trainer:
        train(trainer, plan)


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def main():
    rng, rows = np.random.default_rng(0), STEPS * BATCH
    texts = rng.integers(1, WORDS, (rows, 48), np.int32)
    lengths = np.sort(rng.lognormal(2.45, 0.5, rows).clip(2, 48).reshape(-1, 10 * BATCH)).ravel()
    texts[np.arange(48) >= lengths[:, None]] = 0
    cases = {
        "Texts of 13 words, 77 classes": (texts, 77),
        "Images of 28 x 28": (rng.random((rows, 28, 28), np.float32), 10),
        "Series of 64 x 6": (rng.random((rows, 64, 6), np.float32), 6),
    }
    batches = np.arange(rows).reshape(STEPS, BATCH)
    print("| Rows | DeepState | PyTorch | Ratio |\n|---|---|---|---|")
    for title, (x, classes) in cases.items():
        targets = rng.dirichlet(np.full(classes, 0.1), rows).astype(np.float32)
        words = WORDS if x.ndim == 2 else None
        model = build_model(input_shape=x.shape[1:], classes=classes, vocabulary_size=words)
        jobs = [
            partial(in_deepstate, model, x, targets, batches),
            *(partial(in_pytorch, x, targets, batches, count) for count in {1, cores()}),
        ]
        ours, *theirs = rows / np.min([list(map(seconds, jobs)) for _ in range(3)], axis=0)
        print(f"| {title} | {ours:,.0f} | {max(theirs):,.0f} | {ours / max(theirs):.2f} |")


if __name__ == "__main__":
    main()
