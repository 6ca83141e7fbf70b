"""A log in a workspace: what is counted, what is retired, and what is said of drift."""

import os

import numpy as np
import pandas as pd
import pytest

from deepstate.datasets.readers.times import seconds_of
from deepstate.stages.ingest import take_in
from deepstate.stages.job import Job
from deepstate.workspace import intake, sources
from deepstate.workspace.catalog import Catalog
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.tracefiles import StoredTraces
from tests.support.workspaces import Driver, text_data, texts, write_csv

NOON = 1_772_452_800  # On 2 March 2026.


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "2026-03-02T12:00:00Z",
            "2026-03-02 13:00:00+01:00",
            "02.03.2026 12:00",
            "20260302120000",
        ),
        *("02/03/2026 12:00", "03/02/2026 12:00", "Mar 2, 2026 12:00"),
        *(str(NOON), f"{NOON}.0", f"{NOON}000", f"{NOON}000000000"),
    ],
)
def test_times_as_logs_write_them(cell):
    cells = pd.Series([cell, "", "17", "2024", "soon", "12:00"], dtype="str")
    np.testing.assert_allclose(seconds_of(cells, None, NOON + 9000), [NOON, *[np.nan] * 5])


# Numbers of pool rows, which stand for their texts.
LOG = [[row] for row in np.random.default_rng(0).integers(10, size=300)]
NUMBERED = [(f"m{number}", row) for number, (row,) in enumerate(LOG)]


@pytest.mark.parametrize(
    ("first", "later", "new"),
    [
        (LOG[:200], {"log.csv": LOG}, 100),
        (LOG[:200], {"copy.csv": LOG[:200]}, 0),
        (LOG[:200], {"log.1.csv": LOG[:250], "log.csv": LOG[250:]}, pytest.approx(100, abs=1)),
        (LOG[:200], {"log.csv": LOG[200:]}, pytest.approx(100, abs=1)),
        (LOG[:200], {"log.csv": LOG[100:]}, pytest.approx(104, abs=4)),
        ([[0]] * 50, {"log.csv": [[0]] * 80}, 30),
        (NUMBERED[:200], {"other.csv": NUMBERED[::-1]}, 100),
    ],
    ids=["grown", "copied", "rotated", "replaced", "cut short", "one text", "by id"],
)
def test_an_occurrence_counts_once(released, first, later, new):
    workspace = WorkspaceFolder(released("text-rolled-back").root)
    header = ["id", "text"][-len(first[0]) :]
    known = Catalog(workspace.rounds()[-1]).fetch(np.arange(10)).table["text"]

    def read(files):
        for name, lines in files.items():
            rows = [(*line[:-1], known[line[-1]]) for line in lines]
            write_csv(workspace.root / "input/pool" / name, header, rows)
        round_ = RoundFolder(workspace.root, 3)
        listed = sources.listed(workspace, sources.new_files(workspace), unattended=False)
        job = Job(workspace, round_, workspace.settings, known=workspace.resolution())
        dialects = intake.stored_dialects(workspace.root, workspace.settings)
        return listed, take_in(job, listed, dialects, round_.pool).occurrences

    listed, lines = read({"log.csv": first})
    assert len(lines) == len(first)
    # As if the last round had taken them in.
    last = workspace.rounds()[-1]
    listed.write(last.sources)
    lines.to_parquet(last.occurrences)
    assert len(read(later)[1]) == new


@pytest.mark.slow
def test_a_stored_workspace_gets_its_counts_from_the_sources_that_are_left(released):
    user = released("text-rolled-back")
    before = Catalog(RoundFolder(user.root, 2))
    text = before.fetch(np.arange(1)).table["text"].item()
    write_csv(
        user.root / "input/pool/later.csv", ["id", "text"], [(f"x{n}", text) for n in range(9)]
    )
    user("run")
    lines = pd.read_parquet(RoundFolder(user.root, 3).occurrences)
    assert lines["round"].min() == 1 and (lines["round"] == 3).sum() == 9
    assert Catalog(RoundFolder(user.root, 3)).traffic().counts[0] == 10


@pytest.mark.slow
def test_a_log_that_repeats_ages_and_moves(cli, tmp_path, webhook):
    labeled, pool, _ = text_data(tmp_path, pool=0)
    (pool / "first.csv").unlink()
    # The words are those of one class, and people mean another.
    hot, given = "play the song about jazz", texts(240, 0, "l")[0]
    old, recent = texts(60, 2, "o"), texts(150, 1, "p")
    recent += [(f"h{n}", hot, "weather") for n in range(120)]
    recent += [(f"g{n}", *given[1:]) for n in range(30)]
    log = [(*row[:2], "2026-01-01") for row in old] + [(*row[:2], "2026-03-01") for row in recent]
    write_csv(pool / "log.csv", ["id", "text", "created_at"], log)
    write_csv(pool / "log-again.csv", ["id", "text", "created_at"], log)
    truth = {row[0]: row[2] for row in old + recent}
    settings = "pool.max_age=30d", "train.epochs=15"
    user = Driver.init(cli, tmp_path / "w", (labeled, pool, truth), *settings)

    user("run")
    round_ = RoundFolder(user.root, 1)
    assert "h0" in user.ids() and not any(row.startswith("o") for row in user.ids())
    catalog = Catalog(round_)
    assert sum(map(len, StoredTraces(round_))) == len(catalog.traced) < len(catalog.parents)
    assert user.status()["drift"]["alarm"] is False
    user.answer()
    status = user("status").out
    assert "of the 300 pool rows" in status
    error = user.status()["field_error"]
    assert 0.4 <= error["low"] < error["high"] < 0.9
    assert user.json("insights")["field_error"] == error
    user("run")
    assert user.status()["field_error"]["low"] < 0.3
    user("verify", "--replay", "1")

    user("run")
    address, received = webhook
    user.set("notify.webhook", address)
    for day, (name, strange) in enumerate([("calm", 0), ("moved", 60)]):
        rows = [row[:2] for row in texts(100 - strange, 5 + day, name)]
        rows += [(f"n{n}", f"refund my invoice number {n} @here") for n in range(strange)]
        os.utime(write_csv(pool / f"{name}.csv", ["id", "text"], rows), (NOON, NOON))
        user("run")
        drift = user.status()["drift"]
        assert user.status()["state"] == "waiting_for_labels"
        assert drift["alarm"] == bool(strange)
        assert drift["share"] == pytest.approx(strange / 100, abs=0.1)
    assert "refund my invoice" in drift["description"] and "refund" in user("status").out
    (notice,) = (one["text"] for one in received if one["event"] == "drift")
    assert "refund my invoice" in notice and "@here" not in notice
    holders = [p for p in user.root.rglob("*") if p.is_file() and b"refund my" in p.read_bytes()]
    assert [path.relative_to(user.root).parts[0] for path in holders] == [".deepstate"]
