"""Small workspaces on made-up data, driven through the real commands."""

import csv
import json
import os
import subprocess
import sys
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from deepstate.stages.steps import perform
from deepstate.workspace import plan
from deepstate.workspace.versioning.dvc import versions

FORMAT1 = Path(__file__).parents[1] / "compatibility/format1"
WORDS = {
    "music": ["play", "song", "album", "jazz", "band", "tune", "radio", "guitar"],
    "travel": ["book", "flight", "hotel", "train", "ticket", "trip", "airport", "seat"],
    "weather": ["rain", "sunny", "forecast", "cold", "storm", "wind", "snow", "cloud"],
}
FILLER = ["please", "the", "today", "some", "for", "me", "now", "a", "what", "about"]
# The real defaults, but for a small model and no download.
QUICK = (
    "model.units=16",
    "model.epochs=4",
    "train.epochs=3",
    "teacher.encoder=null",
)
# For commands run as programs: `dvc repro` must find `deepstate`.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def texts(count, seed, prefix):
    """(id, text, label) rows, some of them ambiguous, so that a model makes errors."""
    rng, names, rows = np.random.default_rng(seed), list(WORDS), []
    for number in range(count):
        label = names[number % 3]
        words = [*rng.choice(WORDS[label], 2), *rng.choice(FILLER, 3)]
        words += list(rng.choice(WORDS[rng.choice(names)], rng.integers(0, 3)))
        rows.append((f"{prefix}{number:03d}", " ".join(rng.permutation(words)), label))
    return rows


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])
    os.utime(path, (1e9, 1e9))  # A file that has just been written is given a second to settle.
    return path


def text_data(folder, pool=120):
    """The labeled file, the pool's folder, and the pool's true labels by id."""
    labeled = write_csv(folder / "labeled.csv", ["id", "text", "label"], texts(240, 0, "l"))
    rows = texts(pool, 1, "p")
    write_csv(folder / "pool" / "first.csv", ["id", "text"], [row[:2] for row in rows])
    return labeled, folder / "pool", {row[0]: row[2] for row in rows}


def image_data(folder):
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = (digits.images * 15).astype(np.uint8), digits.target
    ids = np.array([f"d{number}" for number in range(200)])
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "labeled.npz", x=images[:400], y=labels[:400])
    np.savez(folder / "pool.npz", x=images[400:600], ids=ids)
    truth = dict(zip(ids.tolist(), map(str, labels[400:600]), strict=True))
    return folder / "labeled.npz", folder / "pool.npz", truth


def run_steps(workspace, proceed, **how):
    """What the round's flow does, without Prefect."""
    with versions(workspace) as dvc:
        for step in plan.steps(workspace, dvc, proceed=proceed, **how):
            perform(step, workspace, dvc)


def program(*arguments, cwd, check=True):
    """Run a program of this environment, such as dvc or git."""
    done = subprocess.run(
        [str(argument) for argument in arguments],
        cwd=cwd,
        env={**os.environ, "PATH": PATH},
        capture_output=True,
        text=True,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


@dataclass
class Driver:
    """A user at the command line. `cli` is the fixture of that name."""

    cli: object
    root: Path
    truth: dict

    @classmethod
    def init(cls, cli, root, data, *settings, budget=20, options=()):
        """`data` comes from `text_data` or `image_data`; `settings` are KEY=VALUE."""
        labeled, pool, truth = data
        sets = [word for setting in (*QUICK, *settings) for word in ("--set", setting)]
        given = ["--labeled", labeled, "--pool", pool, "--budget", budget, *options]
        result = cli("init", root, *given, *sets)
        assert result.status == 0, result.err
        return cls(cli, root, truth)

    def __call__(self, *arguments, status=0):
        result = self.cli("-C", self.root, *arguments)
        assert result.status == status, result.out + result.err
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").out)

    def status(self):
        return self.json("status")

    def batch(self):
        """The rows of the handoff file, as dictionaries."""
        with Path(self.status()["handoff"]).open(newline="", encoding="utf-8-sig") as stream:
            return list(csv.DictReader(stream))

    def ids(self):
        return [row["id"] for row in self.batch()]

    def answer(self, labels=None):
        """Import labels by id: by default the true ones for the whole batch."""
        labels = labels or {row: self.truth[row] for row in self.ids()}
        path = write_csv(self.root.parent / "answers.csv", ["id", "label"], labels.items())
        return self("labels", "import", path)

    def round(self):
        self("run")
        self.answer()
        return self("run")

    def set(self, key, value):
        path = self.root / "params.yaml"
        values = section = yaml.safe_load(path.read_text())
        *parents, name = key.split(".")
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = value
        path.write_text(yaml.safe_dump(values))

    def read(self, name):
        return json.loads((self.root / "data" / name).read_text())

    def stale(self):
        """What `dvc status` reports."""
        from dvc.repo import Repo

        with chdir(self.root), Repo() as repo:
            return repo.status()
