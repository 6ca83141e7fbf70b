"""A whole round through each channel, by the real commands."""

import csv
import io
import json
import signal
import subprocess
import sys
from functools import partial

import httpx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import yaml

from deepstate.workspace.folder import WorkspaceFolder
from tests.support.office import read_csv, write_csv
from tests.support.studio import TOKEN, Account, result

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect_server")]

BUDGET = 6
WORDS = {"music": "play song album band tune", "weather": "rain sun wind cold snow"}


class Project:
    """A workspace with its first batch out, and the truth that people will tell it."""

    def __init__(self, cli, folder, kind, **labeling):
        self.cli, self.root = cli, folder / "workspace"
        draw = np.random.default_rng(0)
        labels = [list(WORDS)[n % 2] for n in range(130)]
        ids = [f"{n:03d}" for n in range(130)]
        self.truth = dict(zip(ids, labels, strict=True))
        if kind == "text":
            texts = [" ".join(draw.choice(WORDS[label].split(), 7)) for label in labels]
            rows = [{"id": row, "text": text} for row, text in zip(ids, texts, strict=True)]
            pool = write_csv(folder / "pool.csv", rows[:30])
            known = [row | {"label": self.truth[row["id"]]} for row in rows[30:]]
            labeled = write_csv(folder / "labeled.csv", known)
        else:
            images = draw.random((130, 6, 6), dtype="float32") / 2
            images[::2, :, :3] += 0.5
            labeled, pool = folder / "labeled.npz", folder / "pool.npz"
            np.savez(pool, x=images[:30], ids=ids[:30])
            np.savez(labeled, x=images[30:], y=labels[30:], ids=ids[30:])
        made = cli("init", self.root, "--labeled", labeled, "--pool", pool, "--budget", BUDGET)
        assert made.status == 0, made.err
        settings = yaml.safe_load((self.root / "params.yaml").read_text())
        settings["model"] |= {"units": 8, "epochs": 3}
        settings["train"] |= {"epochs": 1}
        settings["labeling"] |= labeling
        (self.root / "params.yaml").write_text(yaml.safe_dump(settings))
        self.run("waiting_for_labels")

    def __call__(self, *arguments):
        done = self.cli(*arguments, "-C", self.root)
        assert done.status == 0, done.err
        return done.out

    def run(self, state, *flags):
        self("run", *flags)
        self.status = json.loads(self("status", "--json"))
        assert self.status["state"] == state

    @property
    def handoff(self):
        return self.root / self.status["handoff"]

    @property
    def labels(self):
        return {
            row["id"]: row["label"] for row in csv.DictReader(io.StringIO(self("labels", "list")))
        }

    def learnt(self, number):
        table = pd.read_parquet(WorkspaceFolder(self.root).rounds()[number - 1].labels)
        return dict(zip(table["id"], table["label"], strict=True))

    def true_labels(self, rows):
        return {row: self.truth[row] for row in rows}


def test_rounds_through_spreadsheets(cli, tmp_path):
    project = Project(cli, tmp_path, "image")
    first = project.handoff
    rows = [row["id"] for row in read_csv(first)]
    book = openpyxl.load_workbook(first.with_suffix(".xlsx"))
    for row, _, label in list(book["labels"].rows)[1:5]:
        label.value = project.truth[row.value]
    book.save(first.with_suffix(".xlsx"))
    project("labels", "import", first.with_suffix(".xlsx"))
    project.run("waiting_for_labels")
    project.run("done", "--proceed")
    assert project.learnt(1) == project.true_labels(rows[:4])

    project.run("waiting_for_labels")
    second = [row["id"] for row in read_csv(project.handoff)]
    assert not set(second) & set(rows)
    project("labels", "add-class", "other")
    # With the second batch come a late answer and a correction to the first.
    answers = project.true_labels([*second, rows[4]]) | {rows[0]: "other"}
    filled = [{"id": row, "label": label} for row, label in answers.items()]
    project("labels", "import", write_csv(tmp_path / "back.csv", filled))
    project.run("done")
    assert project.learnt(2) == project.true_labels(rows[:4]) | answers == project.labels
    assert project.learnt(1) == project.true_labels(rows[:4])


def test_a_served_page_follows_the_settings_and_versions_its_answers_on_hangup(waiting):
    command = [sys.executable, "-m", "deepstate", "labels", "serve", "-C", waiting.root]
    # Under nohup, the page would inherit the ignoring of a hangup.
    listening = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=listening) as page:
        try:
            base, _, token = page.stdout.readline().strip().partition("/?token=")
            headers = {"Authorization": f"Bearer {token}"}
            post = partial(httpx.post, headers=headers, trust_env=False, timeout=60)
            row = post(f"{base}/view", json={"labeler": "ana"}).json()["row"]["id"]
            post(f"{base}/answer", json={"labeler": "ana", "id": row, "label": "music"})
            waiting.set("labeling.answers_per_row", 2)
            assert post(f"{base}/view", json={"labeler": "bo"}).json()["row"]["id"] == row
        finally:
            page.send_signal(signal.SIGHUP)
    assert waiting.read("ledger.json")["entries"] == 2


def test_a_round_through_the_page(cli, tmp_path, browser):
    project = Project(cli, tmp_path, "text")
    command = [sys.executable, "-m", "deepstate", "labels", "serve", "-C", project.root]
    rows = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = browser.new_page()
            page.goto(server.stdout.readline().strip())
            page.get_by_label("Your name").fill("Ana")
            page.keyboard.press("Enter")
            for count in range(BUDGET):
                page.get_by_text(f"{count} of {BUDGET} labeled").wait_for()
                rows.append(page.locator("#id").inner_text())
                page.keyboard.type(f"{project.truth[rows[-1]][:3]}\n")
            page.get_by_text("Nothing left to label").wait_for()
            labels = project.true_labels(rows)
            labels[rows[0]] = next(name for name in WORDS if name != labels[rows[0]])
            page.get_by_role("button", name="Answers").click()
            page.locator(".item").last.click()
            page.keyboard.type(f"{labels[rows[0]]}\n")
            page.get_by_text(f"Saved for {rows[0]}").wait_for()
        finally:
            server.terminate()
        assert "deepstate run" in server.stdout.read()
    assert server.returncode == 0
    project.run("done")
    assert project.learnt(1) == labels

    project("labels", "distrust", "ana", "--reason", "made a wrong correction")
    project.run("waiting_for_labels")
    second = project.true_labels([row["id"] for row in read_csv(project.handoff)])
    filled = [{"id": row, "label": label} for row, label in second.items()]
    project("labels", "import", write_csv(tmp_path / "back.csv", filled), "--labeler", "bo")
    project.run("done")
    assert (project.learnt(1), project.learnt(2)) == (labels, second)
    project("verify")


@pytest.mark.xdist_group("label-studio")
def test_a_round_through_label_studio(cli, tmp_path, label_studio, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", TOKEN)
    settings = {"channel": "label_studio", "label_studio": {"url": label_studio}}
    project, account = Project(cli, tmp_path, "text", **settings), Account(label_studio)
    push = WorkspaceFolder(project.root).ledger.last_push(project.handoff.stem)
    tasks = account.task_numbers(push.body["project"])
    *rows, last = tasks
    for row in rows:
        account.annotate(tasks[row], project.truth[row])
    project.run("waiting_for_labels")
    assert project.status["labels"] == BUDGET - 1
    annotation = account.annotate(tasks[last], project.truth[last])
    project.run("done")
    assert project.learnt(1) == project.true_labels(tasks)
    assert len(account.tasks(push.body["project"])) == BUDGET

    account.call("PATCH", f"/api/annotations/{annotation}/", json={"result": result("cannot tell")})
    assert "Label Studio: 1." in project("labels", "pull")
    assert project.labels == project.true_labels(rows)
    files = (path for path in project.root.rglob("*") if path.is_file())
    assert not any(TOKEN.encode() in path.read_bytes() for path in files)
