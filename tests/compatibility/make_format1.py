"""Have the first release write format1/: its workspaces, its answers and its public surface.

    git worktree add ../first 36caed8
    PYTHONPATH=../first python tests/compatibility/make_format1.py

Everything that this imports from `deepstate` and `tests` is that commit's.
"""

import json
import os
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import surface

from deepstate._files import read_json, write_json
from deepstate.datasets.read import read_rows
from deepstate.datasets.schema import Schema
from deepstate.flows.runtime import prefect_session
from deepstate.workspace.params import read_settings
from tests.conftest import run_cli
from tests.support.workspaces import Driver, text_data, texts, write_csv

OUT = Path(__file__).resolve().parent / "format1"
SETTINGS = (
    "git.commit=true",
    "select.strategy=auto",
    "model.units=8",
    "model.epochs=12",
    "gate={min_gain: -1, max_clean_drop: 1, max_class_drop: 1}",
)
# These name the machine or the time, and are made again when they are missing.
LEFT_OUT = (".deepstate/prefect", ".dvc/tmp", ".git/hooks", ".git/logs")


def array_data(folder, kind):
    """Noisy pictures of a bar, or waves of unequal length, in three classes."""
    rng, y = np.random.default_rng(0), np.arange(230) % 3
    if kind == "images":
        x = rng.integers(0, 160, (230, 6, 6)).astype(np.uint8)
        x[np.arange(230), 2 * y] += 90
        sides = {}
    else:
        waves = np.sin(np.arange(10)[None, :, None] * (y[:, None, None] + 1) / 2 + np.arange(2))
        sides = {"lengths": rng.integers(7, 11, 230)}
        real = np.arange(10)[None, :, None] < sides["lengths"][:, None, None]
        x = ((waves + rng.normal(0, 0.5, waves.shape)).round(1) * real).astype(np.float32)
    arrays = {"x": x, "y": y, "ids": np.array([f"a{n:03d}" for n in range(230)]), **sides}
    folder.mkdir(parents=True)
    for name, part in (
        ("labeled", slice(150)),
        ("pool", slice(150, 210)),
        ("new", slice(210, 230)),
    ):
        own = {key: array[part] for key, array in arrays.items() if (name, key) != ("pool", "y")}
        np.savez(folder / f"{name}.npz", **own)
    truth = dict(zip(arrays["ids"][150:210].tolist(), map(str, y[150:210]), strict=True))
    return folder / "labeled.npz", folder / "pool.npz", truth


def answer(user, ids, **others):
    labels = {row: user.truth[row] for row in ids} | others
    write_csv(Path("answers.csv"), ["id", "label"], labels.items())
    user("labels", "import", "answers.csv", "--labeler", "simulated")


def play(user):
    user("run")
    answer(user, user.ids())
    user("run")


def keep(user, name):
    from deepstate.models.classifier import load_classifier

    def anonymous(info):
        info.uid, info.gid, info.uname, info.gname, info.mtime = 0, 0, "", "", 10**9
        return None if info.name.removeprefix("workspace/") in LEFT_OUT else info

    status, [new] = user.status(), user.root.glob("input/new.*")
    schema = Schema.from_json(read_json(user.root / "data/base/schema.json"))
    options = read_settings(user.root / "params.yaml").data
    [chunk] = read_rows(new, options, labeled=False, like=schema)
    model = load_classifier(Path(status["model_path"]))
    chances = model.predict(chunk.rows)
    expected = {
        "status": {key: status[key] for key in ("round", "state", "labels", "batch", "model")},
        "labels": {row["id"]: row["label"] for row in user.json("labels", "list")},
        "predictions": {
            "id": chunk.rows.table["id"].tolist(),
            "label": [model.classes[number] for number in chances.argmax(axis=1)],
            "confidence": chances.max(axis=1).astype(float).round(6).tolist(),
        },
        "truth": user.truth,
    }
    (OUT / f"{name}.json").write_text(json.dumps(expected) + "\n")
    with tarfile.open(OUT / f"{name}.tar.xz", "w:xz") as archive:
        archive.add(user.root, "workspace", filter=anonymous)


def text_workspaces():
    root = Path("text").resolve()
    write_csv(root / "input/new.csv", ["id", "text", "label"], texts(20, 2, "n"))
    user = Driver.init(run_cli, root, text_data(root / "input", pool=80), *SETTINGS, budget=12)
    play(user)
    user("run")
    first, second, *rest = user.ids()
    user("labels", "add-class", "other")
    answer(user, rest[:4], **{first: "other", second: "cannot tell"})
    keep(user, "text-open")
    answer(user, rest[4:])
    user("run")
    user("rollback", 1, "--reason", "complaints")
    keep(user, "text-rolled-back")
    printed = {c: user.json(*c.format(row=first).split()) for c in surface.JSON_COMMANDS}
    return {"row": first, "json": {c: surface.json_keys(value) for c, value in printed.items()}}


def array_workspace(kind):
    root = Path(kind).resolve()
    return Driver.init(run_cli, root, array_data(root / "input", kind), *SETTINGS, budget=12)


if __name__ == "__main__":
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "DeepState", f"GIT_{role}_EMAIL": "deepstate@localhost"}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), prefect_session():
        public = text_workspaces()
        play(images := array_workspace("images"))
        keep(images, "images-closed")
        (series := array_workspace("series"))("run")
        keep(series, "series-open")
    public |= {
        "calls": surface.calls(),
        "commands": dict(surface.commands()),
        "settings": surface.settings(),
    }
    write_json(OUT / "public.json", public)
