"""`deepstate.Workspace`, as a notebook uses it."""

import errno
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from deepstate import DeepStateError, Workspace
from deepstate.api.settings import assigned
from deepstate.workspace.params import read_settings
from tests.support.workspaces import QUICK, texts

LABELED = pd.DataFrame(texts(60, 0, "l"), columns=["id", "text", "label"])
POOL = pd.DataFrame(texts(30, 1, "p"), columns=["id", "text", "label"])[["id", "text"]]


def test_settings_are_dotted_or_nested_and_the_arguments_stay_as_they_were(tmp_path):
    given = {
        "model.units": np.int64(32),
        "model": {"epochs": 2},
        "augment": {"variants": 2},
        "teacher.encoder": None,
    }
    before = LABELED.copy()
    made = Workspace.create(tmp_path / "w", labeled=LABELED, pool=POOL, budget=7, settings=given)
    stored = read_settings(made.path / "params.yaml")
    assert (stored.model.units, stored.model.epochs, stored.augment.variants) == (32, 2, 2)
    assert (stored.select.budget, stored.pool.path) == (7, "input/pool")
    assert (made.status().state, made.status().round) == ("ready", 0)
    assert LABELED.equals(before)
    assert given["model"] == {"epochs": 2}


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"settings": {"model.unit": 3}}, 'Did you mean "units"'),
        ({"settings": ["model.units=3"]}, "as a dictionary"),
        ({"settings": {"dask": "lots"}}, "dask"),
        ({"budget": -1}, "select.budget"),
        ({"labeled": POOL}, "label"),
        ({"labeled": (LABELED["text"], ["music"])}, "60 rows but 1 labels"),
        ({"pool": "no such file.csv"}, "does not exist"),
        ({"pool": POOL[:0]}, "no rows"),
        ({"pool": None}, "Give a path, a DataFrame"),
        ({"pool": 7}, "Give a path, a DataFrame"),
        ({"model": object()}, "Save it"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(tmp_path, wrong, said):
    with pytest.raises(DeepStateError, match=said):
        Workspace.create(tmp_path / "w", **{"labeled": LABELED, "pool": POOL, **wrong})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_data_frame_goes_round_the_loop(tmp_path):
    labeled = pd.DataFrame(texts(150, 0, "l"), columns=["id", "text", "label"])
    truth = {row: label for row, _, label in texts(30, 1, "p")}
    quick = assigned(QUICK) | {"select.budget": 6}
    workspace = Workspace.create(tmp_path, labeled=labeled, pool=POOL, settings=quick)
    assert workspace.run().state == "waiting_for_labels"
    answers = {row: truth[row] for row in workspace.batch()["id"]}
    workspace.label(answers, labeler="simulated")
    status = workspace.run()
    assert (status.state, status.round, status.labels) == ("done", 1, 6)
    assert workspace.labels().set_index("id")["label"].to_dict() == answers
    workspace.rename_class("music", "songs")
    assert "music" not in set(workspace.predict(labeled)["label"])
    assert set(workspace.evaluate(labeled)["per_class"]) == {"songs", "travel", "weather"}


def test_a_file_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "input").mkdir()
    (tmp_path / "input/labeled.parquet").write_text("mine")
    with pytest.raises(DeepStateError, match="in the way"):
        Workspace.create(tmp_path, labeled=LABELED, pool=POOL)
    assert (tmp_path / "input/labeled.parquet").read_text() == "mine"


def test_what_a_command_exits_with_2_on_is_raised(released, tmp_path, monkeypatch):
    with pytest.raises(DeepStateError, match="is not a workspace"):
        Workspace(tmp_path)
    workspace = Workspace(released("text-rolled-back").root)
    (workspace.path / "data/rounds/0002/selection/picks.parquet").write_bytes(b"PAR1")
    with pytest.raises(DeepStateError, match=r"picks\.parquet was changed"):
        workspace.report()

    def fail(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("deepstate.flows.advance.advance", fail)
    with pytest.raises(DeepStateError, match="Free some space"):
        workspace.run()


NOTEBOOK = """
import asyncio, logging, os, sys
import numpy as np
import deepstate

logging.basicConfig(filename="mine.log", filemode="w", level=logging.INFO)

def state():
    top = logging.getLogger()
    return os.getcwd(), top.level, top.handlers[:], os.environ.get("PREFECT_API_URL")

async def cell():
    before = state()
    y = np.arange(150) % 2
    x = np.random.default_rng(0).normal(y[:, None, None], 1, (150, 12, 2))
    quick = {"model.units": 4, "model.epochs": 1, "teacher.enabled": False}
    ws = deepstate.Workspace.create(
        "w", labeled=(x[:100], y[:100]), pool=x[100:], budget=5, settings=quick
    )
    status = ws.run()
    assert (status.state, status.batch["total"]) == ("waiting_for_labels", 5), status
    assert len(ws.predict(x[:3])) == 3
    assert state() == before
    logging.warning("still logging")

asyncio.run(cell())
"""


@pytest.mark.slow
def test_it_runs_in_an_event_loop_and_leaves_the_caller_as_it_was(tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    # The temporary server then asks for a password.
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "admin:secret")
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert "never awaited" not in done.stderr
    logged = (tmp_path / "mine.log").read_text()
    assert "handing off the batch" in logged
    assert "still logging" in logged
