import json

import numpy as np
import pytest
from PIL import Image

from tests.selection.models import digits
from tests.support.workspaces import Driver, image_data, text_data, texts, write_csv


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    model, images, labels = digits()
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "labeled.npz", x=images[:500], y=labels[:500])
    monkeypatch.chdir(tmp_path)
    files = "--model", "model.keras", "--labeled", "labeled.npz"
    return lambda *flags: cli("compare", *files, "--repeats", 3, *flags)


def test_it_reports_errors_found_and_labels_saved(compare, tmp_path):
    result = compare("--json", "--out", "result")
    assert result.status == 0, result.err
    report = json.loads(result.out)
    lines = {line["strategy"]: line for line in report["strategies"]}
    assert (report["pool_rows"], report["budget"]) == (250, 25)
    assert lines["calibrated"]["errors_found"] > 2 * lines["random"]["errors_found"]
    assert lines["calibrated"]["labels_saved"] > 25
    assert Image.open(tmp_path / "result" / "compare.png").width > 500
    assert len((tmp_path / "result" / "compare.csv").read_text().splitlines()) == 1 + len(lines)


def test_it_says_so_when_a_simple_strategy_wins(compare):
    result = compare("--strategy", "gini", "--strategy", "bscov-ctm")
    assert "A simple strategy wins: nothing finds more errors here than gini." in result.out
    assert next(line for line in result.out.splitlines() if "±" in line).startswith("gini")


def test_mistakes(compare, cli):
    assert "pool of only 250" in compare("--budget", 400).err
    assert "both --model and --labeled" in cli("compare", "--model", "model.keras").err
    assert "not a workspace" in cli("compare").err


@pytest.mark.slow
def test_in_a_workspace_it_uses_the_current_model_and_held_out_rows(cli, prefect_server, tmp_path):
    workspace = Driver.init(cli, tmp_path / "workspace", image_data(tmp_path / "data"))
    assert "no model yet" in cli("compare", "-C", workspace.root).err
    workspace("run")
    result = cli("compare", "-C", workspace.root, "--repeats", 2, "--json")
    assert result.status == 0, result.err
    assert json.loads(result.out)["labeled_rows"] == pytest.approx(0.3 * 400, abs=10)
    assert (workspace.root / "compare.png").is_file()


@pytest.mark.slow
def test_it_plays_whole_rounds_and_adds_a_class_that_an_answer_brings(cli, tmp_path, monkeypatch):
    _, _, truth = text_data(tmp_path, pool=300)
    first = [row for row in texts(120, 0, "l") if row[2] != "weather"]
    write_csv(tmp_path / "labeled.csv", ["id", "text", "label"], first)
    write_csv(tmp_path / "future.csv", ["id", "text", "label"], texts(150, 2, "f"))
    write_csv(tmp_path / "truth.csv", ["id", "label"], truth.items())
    monkeypatch.chdir(tmp_path)
    files = [w for name in ("labeled", "truth", "future") for w in (f"--{name}", f"{name}.csv")]
    quick = ["model.units=16", "model.epochs=10", "train.epochs=20", "teacher.encoder=null"]
    flags = [*files, "--pool", "pool", "--budget", 30, *(w for s in quick for w in ("--set", s))]
    result = cli("compare", *flags, "--rounds", 1, "--seeds", 2, "--strategy", "auto", "--json")
    assert result.status == 0, result.err
    start, end = json.loads(result.out)["curves"]
    assert start["score"] < 0.67 < 0.72 < end["score"] and end["labels"] == 30
    assert end["margin"] is not None and Image.open(tmp_path / "compare.png").width > 500

    write_csv(tmp_path / "truth.csv", ["id", "label"], [("other", "music")])
    assert "No id of truth.csv is in the pool" in cli("compare", *flags).err
