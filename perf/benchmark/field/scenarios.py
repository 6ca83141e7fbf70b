"""Teams with real traffic, made from public data: a labeled file, a pool, and a future."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deepstate.benchmark.field.comparison import Scenario
from deepstate.benchmark.field.rounds import Votes, one_labeler
from deepstate.datasets.content import make_rows, mask_rows
from deepstate.datasets.masking import Mask
from deepstate.datasets.public import load_public
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.task import MultiLabel
from deepstate.errors import InputError, did_you_mean

Parts = tuple[Rows, Rows, Rows]
Random = np.random.Generator


def _right_answers(data: Path, pool: pd.DataFrame, rng: Random) -> Votes:
    return one_labeler(dict(zip(pool["id"], pool["label"], strict=True)))


@dataclass(frozen=True)
class Team:
    """Attributes:
    budget: the answers of one round.
    parts: gives the three sets of labeled rows. Where traffic comes over time, the rows of the
        pool and of the future have a `period`, and each period is a round.
    votes: gives what people answer, from the pool's table.
    """

    about: str
    budget: int
    parts: Callable[[Path, Random], Parts]
    metric: str = "accuracy"
    votes: Callable[[Path, pd.DataFrame, Random], Votes] = _right_answers

    def scenario(self, data_dir: Path, seed: int, mask: Mask) -> tuple[Scenario, Votes]:
        rng = np.random.default_rng(seed)
        try:
            labeled, pool, future = (mask_rows(x, mask) for x in self.parts(data_dir, rng))
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} is missing. Check --data-dir.") from None
        pool = pool.take(rng.permutation(len(pool)))
        if "period" in pool.table:
            pool = pool.take(np.argsort(pool.table["period"], kind="stable"))
        pool = pool.assign(id=pd.array([f"p{n:05d}" for n in range(len(pool))], dtype="str"))
        votes = self.votes(data_dir, pool.table, rng)
        truth = dict(zip(pool.table["id"], pool.table.pop("label"), strict=True))
        return Scenario(labeled, pool, truth, future), votes


def _read(path: Path, header: int | None = 0) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, header=header, keep_default_na=False)


def _texts(table: pd.DataFrame, text: Any = 0, label: int = 1) -> Rows:
    """The distinct texts of a table. A repeated one has its last label."""
    joined = table.iloc[:, np.atleast_1d(text)].agg(" ".join, axis=1).str.split().str.join(" ")
    labels = table.iloc[:, label][joined != ""].groupby(joined, sort=False).last()
    return make_rows("text", labels.index.tolist(), label=labels.tolist())


def _dealt(rows: Rows, rng: Random, *ends: int) -> list[Rows]:
    return [rows.take(part) for part in np.split(rng.permutation(len(rows)), ends)]


def _banking(data: Path, rng: Random) -> Parts:
    labeled, pool = _dealt(_texts(_read(data / "banking77/train.csv")), rng, 2000)
    return labeled, pool, _texts(_read(data / "banking77/test.csv"))


def _agnews(data: Path, rng: Random) -> Parts:
    news = _texts(_read(data / "agnews/test.csv", header=None), text=[1, 2], label=0)
    labeled, pool, future = _dealt(news, rng, 1000, 6000)
    return labeled, pool, future


def _snips(data: Path, rng: Random) -> Parts:
    labeled, pool, future = _dealt(_texts(_read(data / "snips/train.csv")), rng, 8000, 11_000)
    return labeled, pool, future


def _chatbot(data: Path, rng: Random) -> Parts:
    pool, future = _dealt(_texts(_read(data / "hint3/curekart_test.csv")), rng, 550)
    return _texts(_read(data / "hint3/curekart_train.csv")), pool, future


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


def _assistant(language: str, data: Path, rng: Random) -> Parts:
    table = _read(data / f"massive/{language}.csv.gz")
    train, future = (_texts(table[table.iloc[:, 2] == part]) for part in ("train", "test"))
    labeled, pool, _ = _dealt(train, rng, 1000, 9000)
    return labeled, pool, future


def _one_careless(data: Path, pool: pd.DataFrame, rng: Random) -> Votes:
    """Each row goes to the three in an order of its own. Who slips names any class."""
    care, classes = pd.Series({"a": 0.95, "b": 0.95, "careless": 0.5}), pool["label"].unique()
    is_careful = rng.random((len(pool), 3)) < care.to_numpy()
    said = np.where(is_careful, pool[["label"]], rng.choice(classes, is_careful.shape))
    return {
        row: [(care.index[n], own[n]) for n in rng.permutation(3)]
        for row, own in zip(pool["id"], said, strict=True)
    }


def _reviews(data: Path, rng: Random) -> Parts:
    keys, texts, labels = _read(data / "crowd-polarity/rows.csv").to_numpy().T.tolist()
    other = _texts(_read(data / "crowd-polarity/other.csv"))
    labeled, future = (other.take(part) for part in np.split(np.arange(len(other)), [100]))
    return labeled, make_rows("text", texts, label=labels, key=keys), future


def _crowd(data: Path, pool: pd.DataFrame, rng: Random) -> Votes:
    votes = _read(data / "crowd-polarity/votes.csv").sample(frac=1, random_state=rng)
    rows = votes.iloc[:, 0].map(pool.set_index("key")["id"])
    return {row: list(map(tuple, own.to_numpy()[:, 1:])) for row, own in votes.groupby(rows)}


def _over_time(rows: Rows, periods: Any, rng: Random) -> Parts:
    """Period 0 is labeled. Of each later one, 70% is traffic and the rest its future."""
    rows, dealt = rows.assign(period=periods), []
    for period in range(1, periods.max() + 1):
        own = rows.take(periods == period)
        dealt.append(_dealt(own, rng, int(0.7 * len(own))))
    pool, future = map(concat, zip(*dealt, strict=True))
    return rows.take(periods == 0), pool, future


def _commits(data: Path, rng: Random) -> Parts:
    dates, texts, labels = _read(data / "commits/angular-cli.csv.gz").to_numpy().T.tolist()
    periods = np.searchsorted(["2017-07", "2019", "2020", "2021", "2023", "2025"], dates, "right")
    return _over_time(make_rows("text", texts, label=labels), periods, rng)


def _muscles(data: Path, rng: Random) -> Parts:
    with np.load(data / "emg/windows.npz") as stored:
        rows = make_rows("series", stored["x"].astype(np.float32) / 1000, label=stored["y"])
        return _over_time(rows, np.digitize(stored["day"], range(3, 30, 4)), rng)


def _tags(data: Path, rng: Random) -> Parts:
    table, task = pd.read_json(data / "nlupp/banking.jsonl", lines=True), MultiLabel()
    rows = _texts(pd.concat([table["text"], table["labels"].map(task.label_of)], axis=1))
    labeled, pool, future = _dealt(rows, rng, 200, 1550)
    return labeled, pool, future


TEAMS = {
    "banking": Team("77 close intents, with 2,000 labeled queries", 130, _banking),
    "motion": Team("Phone sensors of 6 people, then of 18 others", 94, _motion),
    "heartbeats": Team("Beats of 22 patients, then of 22 others", 150, _heartbeats, "macro_f1"),
    "digits": Team("MNIST, then other writers through another scanner", 20, _digits),
    "chatbot": Team("Written examples, then live queries, half out of scope", 20, _chatbot),
    "agnews": Team("Four topics in long texts", 80, _agnews),
    "snips": Team("A model that is strong already", 50, _snips),
    "german": Team("60 intents of a voice assistant", 130, partial(_assistant, "de")),
    "japanese": Team("The same, in a script with no spaces", 130, partial(_assistant, "ja")),
    "careless": Team("banking, with one careless labeler", 130, _banking, votes=_one_careless),
    "reviews": Team("Film reviews, answered by a real crowd", 200, _reviews, votes=_crowd),
    "commits": Team("Ten years of a project's commit titles", 80, _commits),
    "muscles": Team("Gestures, from an armband that is put on anew each day", 40, _muscles),
    "tags": Team("A bank's queries, with any number of 48 intents", 50, _tags, "micro_f1"),
}


def find_teams(names: list[str]) -> list[str]:
    if name := next((name for name in names if name not in ("all", *TEAMS)), None):
        raise InputError(
            f'"{name}" is not a scenario.{did_you_mean(name, TEAMS)} '
            f"Choose from {', '.join(TEAMS)}, or all."
        )
    return list(TEAMS) if "all" in names else list(dict.fromkeys(names))
