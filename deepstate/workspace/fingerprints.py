"""Knowing an erased row again, from nothing that would confirm a guess at it.

The ledger has an HMAC of the row's content. Its key lies among the user's own secrets, outside the
workspace, git and DVC.
"""

import hmac
import re
import secrets as randomness
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from hashlib import sha256

import pandas as pd

from deepstate.datasets.content import content_keys
from deepstate.errors import InputError
from deepstate.labeling.resolve import Resolution
from deepstate.workspace import secrets

# An id that derives from a row's content, and the ending of its variant's id.
DERIVED_ID = re.compile(r"(row-[0-9a-f]{16})(~[0-9a-f]{10})?")
_LOST = "lost"


@dataclass(frozen=True)
class ErasureKey:
    secret: str

    @property
    def name(self) -> str:
        """That of the secret, and of the environment variable that may hold it."""
        return f"DEEPSTATE_ERASURE_KEY_{sha256(self.secret.encode()).hexdigest()[:8].upper()}"

    def fingerprint(self, value: str) -> str:
        return hmac.digest(self.secret.encode(), value.encode(), "sha256").hex()[:32]

    def disguised(self, number: int) -> int:
        """What takes the place of a 64-bit hash."""
        return int(self.fingerprint(str(number))[:16], 16)

    def stand_in(self, derived: re.Match[str]) -> str:
        """What takes the place of a match of DERIVED_ID."""
        ending = f"~{self.fingerprint(derived[0])[:10]}" if derived[2] else ""
        return f"erased-{self.fingerprint(derived[1])[:16]}{ending}"

    def store(self) -> None:
        if secrets.look_up(self.name) != self.secret:
            secrets.store(self.name, self.secret)


def key_for(known: Resolution) -> ErasureKey:
    """The key for the next erasure: that of an earlier one if it is here, or else a new one."""
    return next(iter(_keys(known)), ErasureKey(randomness.token_hex(32)))


def current_id(known: Resolution, row: str) -> str:
    """The id, or the stand-in that an erasure has given it."""
    for key in _keys(known) if DERIVED_ID.search(row) else ():
        other = DERIVED_ID.sub(key.stand_in, row)
        if any(erased.endswith(other.rpartition(":")[2]) for erased in known.erased):
            return other
    return row


def erased_content(known: Resolution, table: pd.DataFrame) -> "pd.Series[bool]":
    """Which rows have the content of an erased one, as far as the keys on this machine tell."""
    found = table["digest"].isin(known.erased_digests)
    for key in _keys(known):
        for hashes in (table["digest"], content_keys(table)):
            found |= hashes.map(key.fingerprint).isin(known.erased_digests)
    return found


def erased_rows(known: Resolution, table: pd.DataFrame, prefix: str = "") -> "pd.Series[bool]":
    """By their content or their id, which the ledger knows with this prefix."""
    return (prefix + table["id"]).isin(known.erased) | erased_content(known, table)


def disguise(known: Resolution) -> Callable[[int], int]:
    """For the hashes of a database's rows, to which each key is applied as it is first used."""
    keys = _keys(known)
    return lambda number: reduce(lambda own, key: key.disguised(own), keys, number)


def require_keys(known: Resolution) -> None:
    """Stop before new rows come in, if an erased one among them would go unnoticed."""
    for name in known.erasure_keys:
        secret = secrets.look_up(name)
        if secret != _LOST and (not secret or ErasureKey(secret).name != name):
            raise InputError(
                f"No new rows were taken in: erased rows are known by the key {name}, which is "
                "not here. Copy that file from ~/.config/deepstate/secrets of whoever erased them, "
                f"or set the variable to its content. If it is gone for good, set it to {_LOST}; "
                "those rows are then known only by their ids."
            )


def _keys(known: Resolution) -> list[ErasureKey]:
    keys = (ErasureKey(secrets.look_up(name) or "") for name in known.erasure_keys)
    return [key for key in keys if key.name in known.erasure_keys]
