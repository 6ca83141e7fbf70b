"""How well a workspace's cut for "not sure" does on later rows.

    python perf/abstaining.py WORKSPACE FUTURE [--precision 0.97]

FUTURE is a labeled file that the workspace has never seen. Its rows of a class that the model
lacks count as out of scope. The best cut in hindsight is on the model's own probability.
"""

import argparse
from pathlib import Path

import numpy as np

import deepstate
from deepstate.datasets.readers.read import read_rows
from deepstate.serving.about import ABOUT, About
from deepstate.serving.copies import copy_of
from deepstate.workspace.folder import WorkspaceFolder


def main(path: str, future: Path, precision: float) -> None:
    workspace, folder = deepstate.Workspace(path), WorkspaceFolder(Path(path))
    chunks = read_rows(future, folder.settings.data, labeled=True)
    labels = np.concatenate([chunk.rows.table["label"] for chunk in chunks])
    plain = workspace.predict(future, settings={"serving.precision": None})
    cut = workspace.predict(future, settings={"serving.precision": precision})
    serving = folder.settings.serving.model_copy(update={"precision": precision})
    folder.settings = folder.settings.model_copy(update={"serving": serving})
    with folder.entered():
        promise = About.read(copy_of(folder, workspace.status().model) / ABOUT).promise

    inside = np.isin(labels, workspace.classes())
    right, answered = (cut["label"] == labels)[inside].to_numpy(), ~cut["abstain"].to_numpy()
    ranked = right[np.argsort(-plain["confidence"][inside].to_numpy(), kind="stable")]
    enough = np.cumsum(ranked) >= precision * np.arange(1, len(ranked) + 1)
    best = (np.flatnonzero(enough).max(initial=-1) + 1) / len(ranked)
    print(promise.describe())
    print(f"Right among the answered: {right[answered[inside]].mean():.3f}")
    print(
        f"Share answered: {answered[inside].mean():.3f}; by the best cut in hindsight: {best:.3f}"
    )
    for name, table in (("model's probability", plain), ("calibrated confidence", cut)):
        confidence = table["confidence"][inside].to_numpy()
        gaps = np.bincount((10 * confidence).astype(int).clip(max=9), confidence - right)
        print(f"Calibration error of the {name}: {np.abs(gaps).sum() / len(right):.3f}")
    if not inside.all():
        print(f"Out of scope and answered: {answered[~inside].mean():.3f} of {(~inside).sum():,}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("future", type=Path)
    parser.add_argument("--precision", type=float, default=0.97)
    given = parser.parse_args()
    main(given.workspace, given.future.resolve(), given.precision)
