"""A ledger and a handoff folder with no workspace around them, and the acts of people there."""

import csv

import numpy as np

from deepstate.datasets.content import make_rows
from deepstate.labeling.batch import Batch
from deepstate.labeling.channels import hand_off
from deepstate.labeling.entries import Answer
from deepstate.labeling.importing import import_file
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.page.assignments import Assignments
from deepstate.labeling.resolve import resolve

CLASSES = ["PlayMusic", "GetWeather", "BookRestaurant"]


def make_batch(ids, kind="text", *, round=1, classes=CLASSES, content=None):
    """`ids` is a list, or a count for the ids r0, r1..."""
    ids = [f"r{n}" for n in range(ids)] if isinstance(ids, int) else list(ids)
    if content is None and kind == "text":
        content = [f"text of {row}" for row in ids]
    elif content is None:
        shape = (8, 8) if kind == "image" else (12, 2)
        content = np.random.default_rng(0).random((len(ids), *shape), dtype="float32")
    rows = make_rows(kind, content, id=ids)
    return Batch(f"round-{round}", round, rows, classes, [classes[-1]] * len(ids))


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


class Office:
    def __init__(self, root):
        self.root = root
        self.ledger = Ledger(root / "labels")
        self.folder = root / "handoff"
        self.options = LabelingOptions()
        self.batches = []

    def set(self, **settings):
        self.options = LabelingOptions(**self.options.model_dump() | settings)

    def hand_out(self, *arguments, **keywords):
        self.batches.append(make_batch(*arguments, round=len(self.batches) + 1, **keywords))
        return self.hand_out_again()

    def hand_out_again(self):
        return hand_off(self.batches[-1], self.folder, self.ledger, self.options)

    @property
    def classes(self):
        return self.batches[-1].classes

    @property
    def known(self):
        """Read from the disk anew."""
        return resolve(Ledger(self.ledger.folder).entries(), self.options)

    def say(self, labeler, row, word, review=False):
        is_label = word not in ("skip", "cannot_tell", "undo")
        verdict, label = ("label", word) if is_label else (word, None)
        self.ledger.record([Answer(row, labeler, verdict, label, review)], "page")

    def file(self, name, text):
        path = self.root / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def take(self, path, **keywords):
        return import_file(path, self.ledger, self.classes, options=self.options, **keywords)

    def desk(self, **keywords):
        return Assignments(
            self.ledger, lambda: self.options, self.classes, lambda: self.batches, **keywords
        )

    def snapshot(self):
        files = (path for path in self.ledger.folder.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files}
