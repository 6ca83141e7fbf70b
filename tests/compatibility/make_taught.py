"""Have the second release write its workspaces into format1/, with its own defaults.

    git worktree add ../second 2cfd547
    PYTHONPATH=../second python tests/compatibility/make_taught.py

Everything that this imports from `deepstate` and `tests` is that commit's.
"""

import json
import os
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

from deepstate import Workspace
from deepstate.flows import advance
from tests.conftest import run_cli
from tests.support.workspaces import Driver, run_steps, text_data, texts, write_csv

OUT = Path(__file__).resolve().parent / "format1"
SETTINGS = ("git.commit=true", "teacher.encoder=", "model.units=8", "model.epochs=12")
# These name the machine or the time, and are made again when they are missing.
LEFT_OUT = (".deepstate/prefect", ".dvc/tmp", ".git/hooks", ".git/logs")
SECRET = "call zebediah on 5550142 about the flight"


def start(name, *options):
    root = Path(name).resolve()
    labeled, pool, truth = text_data(root / "input", pool=120)
    write_csv(pool / "second.csv", ["id", "text"], [("secret", SECRET)])
    write_csv(root / "input/new.csv", ["id", "text", "label"], texts(20, 2, "n"))
    sets = [word for setting in SETTINGS for word in ("--set", setting)]
    given = options or ("--labeled", labeled)
    result = run_cli("init", root, *given, "--pool", pool, "--budget", 16, *sets)
    assert result.status == 0, result.err
    return Driver(run_cli, root, truth | {"secret": "travel"})


def answer(user, ids):
    write_csv(Path("answers.csv"), ["id", "label"], [(row, user.truth[row]) for row in ids])
    user("labels", "import", "answers.csv", "--labeler", "simulated")


def play(user, *options):
    user("run", *options)
    answer(user, user.ids())
    user("run")


def keep(user, name, **more):
    def anonymous(info):
        info.uid, info.gid, info.uname, info.gname, info.mtime = 0, 0, "", "", 10**9
        return None if info.name.removeprefix("workspace/") in LEFT_OUT else info

    status, workspace = user.status(), Workspace(user.root)
    predicted = workspace.predict(user.root / "input/new.csv")
    expected = {
        "status": {key: status[key] for key in ("round", "state", "labels", "batch", "model")},
        "labels": {row["id"]: row["label"] for row in user.json("labels", "list")},
        "predictions": {key: predicted[key].tolist() for key in ("id", "label", "confidence")},
        "export": workspace.export_data()[["id", "label", "split"]].to_numpy().tolist(),
        "truth": user.truth,
    }
    (OUT / f"{name}.json").write_text(json.dumps(expected | more) + "\n")
    with tarfile.open(OUT / f"{name}.tar.xz", "w:xz") as archive:
        archive.add(user.root, "workspace", filter=anonymous)


def curated():
    """Two closed rounds and an open one, with every kind of change between them."""
    user = start("taught")
    user("run")
    handed_out = user.batch()[0]
    answer(user, user.ids())
    user("run")
    user("classes", "rename", "music", "songs", "--reason", "clearer")
    user.truth = {row: label.replace("music", "songs") for row, label in user.truth.items()}
    added = [(row, text, label.replace("music", "songs")) for row, text, label in texts(12, 3, "a")]
    user("data", "add", write_csv(Path("more.csv"), ["id", "text", "label"], added))
    write_csv(Path("fixes.csv"), ["id", "label"], [("l004", "weather"), ("l005", "weather")])
    user("labels", "import", "fixes.csv", "--review", "--labeler", "checker")
    play(user, "--measure", 10)
    user("data", "erase", "secret", handed_out["id"], "l007", "--reason", "asked", "--yes")
    play(user)
    user("run")
    answer(user, user.ids()[:5])
    erased = {
        "secret": SECRET,
        handed_out["id"]: handed_out["text"],
        "l007": texts(8, 0, "l")[7][1],
    }
    keep(user, "taught-open", erased=erased)


def from_classes():
    """No labeled file, and one closed round."""
    user = start("classes", "--classes", "music,travel,weather")
    play(user)
    keep(user, "classes-closed")


if __name__ == "__main__":
    os.environ |= {"LOGNAME": "deepstate", "USER": "deepstate"}
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "DeepState", f"GIT_{role}_EMAIL": "deepstate@localhost"}
    advance.run_flow = run_steps
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        curated()
        from_classes()
