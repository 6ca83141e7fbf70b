"""Downloads that are kept only when their checksum is right."""

import os
from hashlib import sha256
from pathlib import Path

from deepstate.errors import DeepStateError


def cache_folder() -> Path:
    """Where downloads and other things that can be made again are kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deepstate"


def download(url: str, path: Path, checksum: str) -> Path:
    """Fetch `url` unless `path` already has the checksum, which reads "algorithm:hex".

    The algorithm "words" is SHA-256 of a text's words, whatever white space lies between them.
    """
    import pooch

    algorithm, _, expected = checksum.partition(":")
    mend = "Try again, or download the data set yourself and name its folder with --data-dir."
    try:
        pooch.retrieve(url, None if algorithm == "words" else checksum, path.name, path.parent)
    except (OSError, ValueError) as error:
        cause = error if isinstance(error, OSError) else "it does not have the expected checksum"
        raise DeepStateError(f"{url} could not be downloaded ({cause}). {mend}") from error
    if (
        algorithm == "words"
        and sha256(b" ".join(path.read_bytes().split())).hexdigest() != expected
    ):
        path.unlink()
        raise DeepStateError(f"{url} does not have the expected checksum. {mend}")
    return path
