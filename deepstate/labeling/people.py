"""Changes to who counts as a labeler, and to who may open the page."""

import hashlib
import secrets

from deepstate.errors import InputError, did_you_mean, some
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.resolve import Invitation, Resolution, resolve

LONGEST_NAME = 80


def distrust(ledger: Ledger, name: str, reason: str) -> int:
    """Set aside all that this person has answered or will answer. Returns on how many rows."""
    if not reason.strip():
        raise InputError("Say why, for the record, with --reason TEXT.")
    with ledger.locked():
        known = resolve(ledger.entries())
        name = _existing(known, name)
        if name in known.distrusted:
            raise InputError(f'The answers of "{name}" are set aside already.')
        ledger.change("distrust", by=None, reason=reason, labeler=name)
    return len(known.answered_by(name))


def trust(ledger: Ledger, name: str, reason: str) -> int:
    """Let this person's answers count again. Returns on how many rows."""
    with ledger.locked():
        known = resolve(ledger.entries())
        name = _existing(known, name)
        if name not in known.distrusted:
            raise InputError(f'The answers of "{name}" are not set aside.')
        ledger.change("trust", by=None, reason=reason, labeler=name)
    return len(known.answered_by(name))


def invite(ledger: Ledger, name: str, *, reviewer: bool) -> str:
    """A new token for this person, in place of any earlier one. The ledger keeps only its hash."""
    name = " ".join(name.split())
    if not name.isprintable() or not 0 < len(name) <= LONGEST_NAME:
        raise InputError(f"A labeler needs a name of 1 to {LONGEST_NAME} printable characters.")
    token = secrets.token_urlsafe(24)
    ledger.change("invite", by=None, reason="", labeler=name, reviewer=reviewer, key=_key(token))
    return token


def revoke(ledger: Ledger, name: str) -> None:
    """End this person's link. Their answers stay."""
    name = " ".join(name.split())
    with ledger.locked():
        invitations = resolve(ledger.entries()).invitations
        if name.casefold() not in invitations:
            invited = [invitation.labeler for invitation in invitations.values()]
            raise InputError(f'"{name}" has no link.{_hint(name, invited, "have one")}')
        ledger.change("revoke", by=None, reason="", labeler=name)


def invited(known: Resolution, token: str) -> Invitation | None:
    """Whose link this token is, if it still works."""
    key = _key(token)
    return next((found for found in known.invitations.values() if found.key == key), None)


def _key(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _existing(known: Resolution, name: str) -> str:
    name, names = known.labeler(name), known.labelers
    if name not in names:
        raise InputError(f'Nobody has answered as "{name}".{_hint(name, names, "have")}')
    return name


def _hint(name: str, names: list[str], verb: str) -> str:
    return did_you_mean(name, names) or (f" These {verb}: {some(names)}." if names else "")
