"""Seven teams with real traffic, made from public data: a labeled file, a pool, and a future."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepstate.benchmark.field.comparison import Scenario
from deepstate.datasets.content import make_rows
from deepstate.datasets.public import load_public
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError, did_you_mean

Parts = tuple[Rows, Rows, Rows]
Random = np.random.Generator


@dataclass(frozen=True)
class Team:
    """`budget` is the labels of one round, and `parts` gives the three sets of labeled rows."""

    about: str
    budget: int
    parts: Callable[[Path, Random], Parts]
    metric: str = "accuracy"

    def scenario(self, data_dir: Path, seed: int) -> Scenario:
        rng = np.random.default_rng(seed)
        try:
            labeled, pool, future = self.parts(data_dir, rng)
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} is missing. Check --data-dir.") from None
        pool = pool.take(rng.permutation(len(pool)))
        ids = pd.array([f"p{number:05d}" for number in range(len(pool))], dtype="str")
        truth = dict(zip(ids, pool.table.pop("label"), strict=True))
        return Scenario(labeled, pool.assign(id=ids), truth, future)


def _texts(path: Path, text: Any = 0, label: int = 1, header: int | None = 0) -> Rows:
    """The distinct texts of a table. A repeated one has its last label."""
    table = pd.read_csv(path, dtype=str, header=header, keep_default_na=False)
    joined = table.iloc[:, np.atleast_1d(text)].agg(" ".join, axis=1).str.split().str.join(" ")
    labels = table.iloc[:, label][joined != ""].groupby(joined, sort=False).last()
    return make_rows("text", labels.index.tolist(), label=labels.tolist())


def _dealt(rows: Rows, rng: Random, *ends: int) -> list[Rows]:
    return [rows.take(part) for part in np.split(rng.permutation(len(rows)), ends)]


def _banking(data: Path, rng: Random) -> Parts:
    labeled, pool = _dealt(_texts(data / "banking77/train.csv"), rng, 2000)
    return labeled, pool, _texts(data / "banking77/test.csv")


def _agnews(data: Path, rng: Random) -> Parts:
    news = _texts(data / "agnews/test.csv", text=[1, 2], label=0, header=None)
    labeled, pool, future = _dealt(news, rng, 1000, 6000)
    return labeled, pool, future


def _snips(data: Path, rng: Random) -> Parts:
    labeled, pool, future = _dealt(_texts(data / "snips/train.csv"), rng, 8000, 11_000)
    return labeled, pool, future


def _chatbot(data: Path, rng: Random) -> Parts:
    pool, future = _dealt(_texts(data / "hint3/curekart_test.csv"), rng, 550)
    return _texts(data / "hint3/curekart_train.csv"), pool, future


def _motion(data: Path, rng: Random) -> Parts:
    with np.load(data / "motionsense/windows.npz") as stored:
        rows = make_rows("series", stored["x"].astype(np.float32) / 50, label=stored["y"])
        people, early = stored["person"], stored["position"] < 0.7
    new = np.isin(people, rng.permutation(np.unique(people))[6:])
    return rows.take(~new), rows.take(new & early), rows.take(new & ~early)


def _heartbeats(data: Path, rng: Random) -> Parts:
    with np.load(data / "mitbih/beats.npz") as stored:
        beats, part = stored["x"].astype(np.float32)[..., None] / 100, stored["part"]
        rows = make_rows("series", beats, label=stored["y"])
    labeled, pool, future = (_dealt(rows.take(part == number), rng)[0] for number in range(3))
    return labeled, pool, future


def _digits(data: Path, rng: Random) -> Parts:
    from scipy.ndimage import zoom
    from sklearn.datasets import load_digits

    small, labels = load_digits(return_X_y=True)
    framed = np.zeros((len(small), 28, 28), np.uint8)
    framed[:, 4:24, 4:24] = 255 * zoom(small.reshape(-1, 8, 8) / 16, (1, 2.5, 2.5), order=1)
    pool, future = _dealt(make_rows("image", framed, label=labels.astype(str)), rng, 1200)
    return _dealt(load_public("mnist", data).train, rng, 6000)[0], pool, future


TEAMS = {
    "banking": Team("77 close intents, with 2,000 labeled queries", 130, _banking),
    "motion": Team("Phone sensors of 6 people, then of 18 others", 94, _motion),
    "heartbeats": Team("Beats of 22 patients, then of 22 others", 150, _heartbeats, "macro_f1"),
    "digits": Team("MNIST, then other writers through another scanner", 20, _digits),
    "chatbot": Team("Written examples, then live queries, half out of scope", 20, _chatbot),
    "agnews": Team("Four topics in long texts", 80, _agnews),
    "snips": Team("A model that is strong already", 50, _snips),
}


def find_teams(names: list[str]) -> list[str]:
    for name in set(names) - {"all", *TEAMS}:
        raise InputError(
            f'"{name}" is not a scenario.{did_you_mean(name, TEAMS)} '
            f"Choose from {', '.join(TEAMS)}, or all."
        )
    return list(TEAMS) if "all" in names else list(dict.fromkeys(names))
