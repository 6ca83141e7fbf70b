"""Where everything lies in a workspace."""

from pathlib import Path

from deepstate.workspace.records import Cutoff, Opening, Request

FORMAT = 2
PARAMS = "params.yaml"
MARKER = "data/workspace.json"
LEDGER = "data/labels"
LEDGER_HEAD = "data/ledger.json"
ENCODERS = "data/encoders"
ROLLBACKS = "data/rollbacks.json"
ROUNDS = "data/rounds"
SAMPLE = "data/sample"
TRUTH = f"{SAMPLE}/truth.csv"
HANDOFF = "handoff"
EXPORTS = "export"
INBOX = "inbox"
# Locks, caches and half-done work. Nothing in it is needed to rebuild anything.
LOCAL = ".deepstate"
SPLITS = ("train", "validation", "test")


class Pipeline:
    """What the base and the rounds have in common. Each has one `dvc.yaml`."""

    def __init__(self, root: Path, number: int, folder: Path, home: Path) -> None:
        self.root = root
        self.number = number
        self.folder = folder
        self.dvc_file = home / "dvc.yaml"
        self.dvc_lock = home / "dvc.lock"
        self.params = folder / PARAMS
        self.provenance = folder / "provenance.json"
        self.variants = folder / "variants"
        self.model = folder / "model"
        self.training = folder / "training.json"
        self.metrics = folder / "metrics.json"
        # The files that note the ledger's end. A stage sees as much as the one among its inputs.
        self.positions: list[Path] = []

    def validation(self, boundary: str) -> Path:
        return self.folder / "validation" / f"{boundary}.json"


class Base(Pipeline):
    """The labeled data, its splits and the first model: round 0."""

    def __init__(self, root: Path) -> None:
        super().__init__(root, 0, root / "data" / "base", root)
        self.labeled = self.folder / "labeled"
        self.schema = self.folder / "schema.json"
        self.splits = self.folder / "splits"
        # With no labeled file, the first pool rows.
        self.reference = self.folder / "reference"

    def __str__(self) -> str:
        return "base"


class RoundFolder(Pipeline):
    def __init__(self, root: Path, number: int) -> None:
        folder = root / ROUNDS / f"{number:04d}"
        super().__init__(root, number, folder, folder)
        # What the round was given. `deepstate run` writes these; no stage does.
        self.sources = folder / "sources.json"
        self.opening = folder / "opening.json"
        self.handoff = folder / "handoff.json"
        self.cutoff = folder / "cutoff.json"
        # The pool is not read again whenever the batch is picked again, so it has its own.
        self.positions = [self.sources, self.opening, self.cutoff]
        # Its existence closes the round and, if it says so, promotes the model.
        self.record = folder / "record.json"

        self.pool = folder / "pool"
        self.occurrences = self.pool / "occurrences.parquet"
        self.traces = folder / "traces"
        self.candidate_traces = folder / "candidate-traces"
        self.features = folder / "features"
        self.selection = folder / "selection"
        self.picks = self.selection / "picks.parquet"
        self.pick_traces = self.selection / "traces"
        self.strategy = self.selection / "strategy.json"
        self.batch = self.selection / "batch"
        self.labels = folder / "labels.parquet"
        self.classes = folder / "classes.json"
        self.manifest = folder / "manifest.parquet"
        self.targets = folder / "targets.npz"
        self.predictions = folder / "predictions.parquet"
        self.confusion = folder / "confusion.csv"
        self.verdict = folder / "verdict.json"
        self.changed = folder / "changed.parquet"
        self.measurement = folder / "measurement"

    def __str__(self) -> str:
        return f"round {self.number}"

    @property
    def previous(self) -> "RoundFolder | None":
        return RoundFolder(self.root, self.number - 1) if self.number > 1 else None

    @property
    def earlier(self) -> list["RoundFolder"]:
        return [RoundFolder(self.root, number) for number in range(1, self.number)]

    @property
    def closed(self) -> bool:
        return self.record.is_file()

    @property
    def request(self) -> Request:
        """What was asked for in place of the strategy's batch. It is false if nothing was."""
        opening = Opening.find(self.opening)
        return opening.request if opening else Request()

    @property
    def measures(self) -> bool:
        """Whether the round's labels only measure the model, so that nothing is trained."""
        return self.request.measure is not None

    @property
    def picking_model(self) -> Path:
        return pipeline(self.root, Opening.read(self.opening).model).model

    @property
    def parent_model(self) -> Path:
        """The model that is retrained. After a rollback it is not the one that picked."""
        return pipeline(self.root, Cutoff.read(self.cutoff).model).model


def pipeline(root: Path, number: int) -> Base | RoundFolder:
    """A model has the number of the round that trained it; the first model is 0."""
    return RoundFolder(root, number) if number else Base(root)


def rounds_up_to_last(root: Path, *files: str) -> list[RoundFolder]:
    """The rounds up to the last that has one of these files. A copy such as `0001.bak` is none."""
    homes = (path.parent.name for name in files for path in (root / ROUNDS).glob(f"*/{name}"))
    last = max((int(name) for name in homes if name.isdecimal()), default=0)
    return RoundFolder(root, last + 1).earlier
