"""Addresses that hold a secret. `params.yaml` goes into git, so it only names them, as `$NAME`.

A name is looked up in the environment, and then among the user's own secrets, which lie outside
every workspace. An address that is written out in the settings is moved there.
"""

import logging
import os
import re
import secrets
from pathlib import Path
from urllib.parse import unquote

from deepstate._files import write_text
from deepstate.errors import InputError
from deepstate.workspace import params

log = logging.getLogger(__name__)

# A whole value `$NAME`, or `${NAME}` anywhere in one.
_REFERENCE = re.compile(r"^\$(\w+)$|\$\{(\w+)\}", re.ASCII)
_PASSWORD = r"(?i)://[^/]*:[^@]*@|://.*[?&;](password|passwd|pwd)="
# What makes the address in each setting a secret. A server's bare name is none.
_SECRET_IF = {
    "notify.webhook": r"://",
    "tracking.uri": r"://[^/]*@|://.*\?|^https?://[^/]+/.",
    "pool.path": _PASSWORD,
}


def reveal(value: str) -> str:
    """The value of a setting, with each name replaced by what it stands for."""
    return _REFERENCE.sub(lambda found: _required(found[1] or found[2]), value)


def redact(message: str, address: str) -> str:
    """Another program's message, without the parts of the address that may be secret."""
    user, _, place = address.partition("://")[2].rpartition("@")
    after_host = re.sub(r"^[^/?]*", "", place)
    parts = re.findall(r"[^:/?&=#]{4,}", f"{user}/{after_host}")
    for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
        message = message.replace(part, "***")
    return message


def move_out(text: str) -> str:
    """The text of `params.yaml` with a name in the place of each secret, which is stored."""
    if "://" not in text:
        return text
    for key, pattern in _SECRET_IF.items():
        found = params.locate(text, key)
        if found and re.search(pattern, found.value) and not _REFERENCE.search(found.value):
            name = f"DEEPSTATE_{key.replace('.', '_')}_{secrets.token_hex(3)}".upper()
            _keep(name, found.value, key)
            text = f"{text[: found.start]}${name}{text[found.end :]}"
    return text


def clean(path: Path) -> bool:
    """Move the secrets out of a `params.yaml`. False if one is left, which is then told."""
    try:
        write_text(path, move_out(path.read_bytes().decode(errors="surrogateescape")))
    except (InputError, OSError) as error:
        log.warning("%s holds a secret address, so it must not go into git: %s", path, error)
        return False
    return True


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "deepstate/secrets")


def look_up(name: str) -> str | None:
    file = _folder() / name
    return os.environ.get(name) or (file.read_text("utf-8").strip() if file.is_file() else None)


def store(name: str, value: str) -> Path:
    """Put it among the user's own secrets, which nobody else can read."""
    file = _folder() / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.parent.chmod(0o700)
    write_text(file, value)
    file.chmod(0o600)
    return file


def _required(name: str) -> str:
    if not (value := look_up(name)):
        raise InputError(f"params.yaml names ${name}, which is not set. Set it in the environment.")
    return value


def _keep(name: str, address: str, key: str) -> None:
    try:
        store(name, address)
    except OSError as error:
        raise InputError(
            f"The address in {key} cannot be kept in {_folder()} ({error.strerror}). "
            f"Put it in an environment variable, and set {key} to $NAME."
        ) from None
    log.warning(
        "%s is a secret, so params.yaml now says $%s, and the address is in %s. Set that variable "
        "for other users and machines. If git already has the address, make a new one.",
        key,
        name,
        _folder(),
    )
