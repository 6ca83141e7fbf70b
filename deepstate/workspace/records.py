"""The JSON files of a workspace. Each has one record here, which alone reads and writes it."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from deepstate._files import read_json, write_json
from deepstate.errors import DeepStateError
from deepstate.workspace.stamps import json_hash


class Record(BaseModel):
    """A field that is None is left out of the file."""

    model_config = ConfigDict(frozen=True, populate_by_name=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_json(path))
        except ValidationError as error:
            raise damaged(path, error) from None

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """The record, or None where the file is not there."""
        return cls.read(path) if path.is_file() else None

    def write(self, path: Path) -> None:
        write_json(path, self.to_json())

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_none=True)


def damaged(path: Path, error: ValidationError) -> DeepStateError:
    first = error.errors()[0]
    fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return DeepStateError(f"{path} is damaged ({fault}). Restore it with git or `dvc checkout`.")


class Marker(Record):
    """`data/workspace.json`. `stored_inputs` are the input files that we wrote ourselves."""

    format: int = Field(ge=1)
    stored_inputs: list[str] = []


class Pin(Record):
    """The count of the ledger's entries at some time, and the hash of the last."""

    entries: int
    hash: str


class LedgerHead(Pin):
    """`data/ledger.json`: the ledger's end when DVC last took it.

    `work` has the last entry that a person made, so that `verify` sees if a merge dropped it.
    """

    work: list[str] = []


class Sources(Record):
    """`sources.json`: the pool files that a round takes in, with their SHA-256.

    A database is listed by a hash of its new rows' keys. Ingesting reads the ledger up to
    `entries`, and does not stop on bad rows if the run is `unattended`. `arrived` has, by hash,
    when each was last written, in seconds since 1970.
    """

    files: dict[str, str]
    entries: int = 0
    unattended: bool = False
    arrived: dict[str, float] = {}


class Request(Record):
    """A batch other than the strategy's: `measure` random rows, or the rows with these `ids`."""

    measure: int | None = None
    ids: list[str] | None = None

    def __bool__(self) -> bool:
        return self.measure is not None or self.ids is not None


class Position(Pin):
    """The model in service and the ledger's end. Stages read the ledger only up to here.

    `waiting` is a model that the gate has left undecided, and `replaced` the one that was in
    service before.
    """

    model: int
    waiting: int | None = None
    replaced: int | None = None


class Opening(Position):
    """`opening.json`: the position at which the batch is picked, and any request for it."""

    measure: int | None = None
    ids: list[str] | None = None

    @property
    def request(self) -> Request:
        return Request(measure=self.measure, ids=self.ids)


class Cutoff(Position):
    """`cutoff.json`: the position at which the round goes on to train."""


class Handoff(Record):
    """`handoff.json`: the batch that is out, or none once it is withdrawn."""

    batch: str | None = None


class Strategy(Record):
    """`selection/strategy.json`: how `rows` of the `free_rows` were picked, `sampled` at random."""

    requested: str
    strategy: str
    explanation: str
    rows: int
    sampled: int
    free_rows: int
    pool_rows: int


class Training(Record):
    """`training.json`. Where training gave no model, `failure` says why."""

    rows: int
    backend: str | None = None
    device: str | None = None
    classes: list[str] = []
    added_classes: list[str] = []
    history: dict[str, Any] | None = None
    unknown_words: float | None = None
    failure: str | None = None


class Accuracy(Record):
    """On the clean test rows, on their variants, and on an even mix of the two.

    A row of several classes is right if all are. `per_class` is then each one's recall, and
    `micro_f1` is on the clean rows.
    """

    clean: float
    micro_f1: float | None = None
    augmented: float | None = None
    mixed: float
    per_class: dict[str, "Accuracy"] | None = None


class LabelCounts(Record):
    round: int
    total: int


class BatchErrors(Record):
    """The picks that the model had wrong: as they were picked, and as the rows themselves."""

    rows: int
    errors: int
    row_errors: int | None = None
    bug_detection_rate: float


class SampleErrors(Record):
    """The model's error on the batch's random sample, with its 95% interval."""

    rows: int
    errors: int
    estimate: float
    low: float
    high: float


class Metrics(Record):
    """`metrics.json`. `accuracy_before` is the parent's, on the same test rows."""

    accuracy_before: Accuracy | None = None
    accuracy: Accuracy | None = None
    labels: LabelCounts | None = None
    batch: BatchErrors | None = None
    field_error: SampleErrors | None = None


class CheckResult(Record):
    """`rule` says what the gate asked, and `reason` what it found."""

    rule: str | None = None
    passed: bool
    reason: str


class Interval(Record):
    mean: float
    low: float
    high: float


class VerdictRecord(Record):
    """`verdict.json`: what the gate decided, and the changes in each metric that it saw.

    `promoted`, `outcome`, `mends` and `breaks` are about the round's own model. `better` and
    `undecided` are the numbers of that one or of one that waited. `regression` says that the model
    in service has proved worse than the one before.
    """

    promoted: bool
    summary: str
    checks: list[CheckResult] = []
    changes: dict[str, Interval] | None = None
    outcome: Literal["better", "worse", "undecided"] | None = None
    mends: int | None = None
    breaks: int | None = None
    better: int | None = None
    needs_approval: bool = False
    undecided: int | None = None
    regression: str | None = None

    def promotes(self, round_: int) -> int | None:
        """The model that goes into service when this round closes."""
        if self.promoted:
            return round_
        return None if self.needs_approval else self.better


class RoundRecord(Record):
    """`record.json`. Writing it closes the round and, if it says so, promotes the model.

    `labels` is a hash of the labels that the round trained on, `rollbacks` has the hash of the last
    switch before it, `files` the SHA-256 of its files in git, and `hash` covers all the rest.
    """

    format: int
    round: int
    closed: str
    promoted: bool
    current_model: int
    labels: str
    rollbacks: list[str]
    files: dict[str, str]
    hash: str = ""

    def hashed(self) -> Self:
        return self.model_copy(update={"hash": json_hash(self.model_dump(exclude={"hash"}))})


class Switch(Record):
    """An item of `data/rollbacks.json`. `hash` covers the rest, and the hash of the item before."""

    kind: Literal["rollback", "promote", "approve"] | None = None
    from_: int = Field(validation_alias="from", serialization_alias="from")
    to: int
    after_round: int
    time: str
    by: str
    reason: str
    hash: str = ""

    def hash_after(self, previous: "Switch | None") -> str:
        content = self.model_dump(by_alias=True, exclude_none=True, exclude={"hash"})
        return json_hash([content, previous.hash if previous else None])

    @classmethod
    def read_all(cls, path: Path) -> list[Self]:
        try:
            return [cls.model_validate(item) for item in read_json(path)] if path.is_file() else []
        except ValidationError as error:
            raise damaged(path, error) from None

    @classmethod
    def write_all(cls, path: Path, switches: list[Self]) -> None:
        write_json(path, [switch.to_json() for switch in switches])


class Exports(Record):
    """`.deepstate/exports.json`: the SHA-256 that `data export` left each file with.

    `entries` has the length of the ledger at the last export, by the file's name.
    """

    files: dict[str, str] = {}
    entries: dict[str, int] = {}


class Environment(Record):
    """The code that ran a stage."""

    deepstate: str
    source_sha256: str
    python: str
    platform: str
    packages: dict[str, str]


class StageRun(Record):
    """`environment` is a key of the provenance's `environments`."""

    started: str
    ended: str
    seconds: float
    environment: str


class Provenance(Record):
    """`provenance.json`: when each stage ran, and on what code."""

    stages: dict[str, StageRun] = {}
    environments: dict[str, Environment] = {}

    def environment_of(self, stage: str) -> Environment:
        return self.environments[self.stages[stage].environment]
