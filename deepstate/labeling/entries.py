"""What the ledger holds, and how one entry is written as a line."""

import getpass
import hashlib
import json
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from deepstate.errors import DeepStateError

FORMAT = 3
# What the first entry gives as the hash of the one before it.
ORIGIN = "0" * 64

# Before the id of a row that came with its label, since a pool row may have the same id.
GIVEN = "labeled:"

Kind = Literal[
    "ask",
    "withdraw",
    "close",
    "push",
    "answers",
    "reopen",
    "add_class",
    "review",
    "add_rows",
    "rename",
    "erase",
    "distrust",
    "trust",
    "invite",
    "revoke",
]
# What a run writes by itself. Every other kind is a person's work.
BOOKKEEPING: tuple[Kind, ...] = ("ask", "withdraw", "close", "push")
# An `undo` takes back a person's answer. A `revert` also brings back the one that it replaced.
Verdict = Literal["label", "cannot_tell", "skip", "undo", "revert"]
Channel = Literal["file", "page", "label_studio", "python"]

_HASH_KEY = b',"hash":"'


class Entry(NamedTuple):
    """One act, such as a handoff, an import or a key press. `body` depends on `kind`.

    An erasure has taken an id or a digest out of a `redacted` entry, which keeps its first hash.
    """

    number: int
    time: str
    kind: Kind
    body: dict[str, Any]
    previous: str
    hash: str
    redacted: bool = False

    @property
    def identity(self) -> str:
        """The hash that the entry first had. Joining two ledgers gives it a new one."""
        return str(self.body.get("joined", self.hash))

    @property
    def files(self) -> dict[str, str | None]:
        """The SHA-256 of each file that it names, by its name in the ledger's folder."""
        if "copy" in self.body:
            return {f"sources/{self.body['copy']}": self.body["sha256"]}
        return dict(self.body.get("files", {}))


class Answer(NamedTuple):
    """What one person said of one row.

    `time` is when they said it, where the channel knows, else when it reached the ledger.
    `source` names the file or project it came from, and `sha256` the raw copy in the ledger.
    `annotation` is its number in Label Studio. A channel fills in the fields up to that one; the
    rest come from the entry.
    """

    id: str
    labeler: str
    verdict: Verdict
    label: str | None = None
    review: bool = False
    time: str | None = None
    line: int | None = None
    note: str | None = None
    annotation: int | None = None
    channel: Channel | None = None
    source: str | None = None
    sha256: str | None = None
    entry: int | None = None
    reason: str | None = None

    def says(self, other: "Answer | None") -> bool:
        """Whether this only repeats `other`. A review adds to a vote, and no vote to a review."""
        if other is None or (self.review and not other.review):
            return False
        return (self.verdict, self.label) == (other.verdict, other.label)

    def stored(self) -> dict[str, Any]:
        """The fields that the entry does not hold, without those at their defaults."""
        fields: dict[str, Any] = {"id": self.id, "labeler": self.labeler}
        fields |= {"label": self.label} if self.verdict == "label" else {"verdict": self.verdict}
        for name in ("review", "time", "line", "note", "annotation"):
            if value := getattr(self, name):
                fields[name] = value
        return fields


def user_name() -> str:
    """Who is at the keyboard, by their login."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def timestamp(time: datetime) -> str:
    """The one form that times take in the ledger, which sorts as text."""
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def answers_in(entry: Entry) -> list[Answer]:
    shared = {name: entry.body.get(name) for name in ("channel", "source", "sha256", "reason")}
    shared |= {"verdict": "label", "time": entry.time, "entry": entry.number}
    return [Answer(**shared | item) for item in entry.body["answers"]]


def encode(number: int, time: str, kind: Kind, body: Mapping[str, Any], previous: str) -> bytes:
    """A line of JSON whose last key is the SHA-256 of all the bytes before that key.

    Redaction drops the salt, after which no guess at what was taken out can be tried on the hash.
    """
    fields = {"format": FORMAT, "number": number, "time": time, "kind": kind, **body}
    fields |= {"salt": secrets.token_hex(16), "previous": previous}
    text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
    # Half a surrogate pair, as in a file name that is not UTF-8, becomes a JSON escape.
    start = text.encode(errors="backslashreplace")[:-1]
    return start + _HASH_KEY + hashlib.sha256(start).hexdigest().encode() + b'"}\n'


def encode_redacted(entry: Entry, body: Mapping[str, Any]) -> bytes:
    """The entry's line with another body. It holds its place in the chain."""
    marked = {**body, "first_hash": entry.hash}
    return encode(entry.number, entry.time, entry.kind, marked, entry.previous)


def body_hash(body: Mapping[str, Any]) -> str:
    """By which an erasure says what it has left of an entry."""
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def decode(line: bytes) -> Entry:
    """The entry on a line. Raises ValueError, saying how, if the line is not as it was written."""
    try:
        body = json.loads(line)
        if body.pop("format") > FORMAT:
            raise DeepStateError("The labels were written by a newer DeepState. Upgrade to go on.")
        number, time, kind = body.pop("number"), body.pop("time"), body.pop("kind")
        entry = Entry(number, time, kind, body, body.pop("previous"), body.pop("hash"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError("is cut short or is not an entry") from None
    if hashlib.sha256(line.rpartition(_HASH_KEY)[0]).hexdigest() != entry.hash:
        raise ValueError("was changed after it was written")
    body.pop("salt", None)
    if first_hash := body.pop("first_hash", None):
        return entry._replace(hash=first_hash, redacted=True)
    return entry
