"""The workspace's own files, and the rules that keep git and DVC from hiding or changing them."""

from collections.abc import Sequence
from pathlib import Path

from deepstate._files import PARTIAL_SUFFIX, write_text
from deepstate.workspace import layout

_FOLDERS = ("data/base", layout.ROUNDS)
# These are hashed, so git must give them back byte for byte.
HASHED = (
    "dvc.lock",
    "dvc.yaml",
    f"{layout.ENCODERS}.dvc",
    f"{layout.LEDGER}.dvc",
    layout.LEDGER_HEAD,
    layout.MARKER,
    layout.ROLLBACKS,
    *_FOLDERS,
)
IN_GIT = (
    ".dvc/.gitignore",
    ".dvc/config",
    ".dvcignore",
    ".gitattributes",
    ".gitignore",
    "data/.gitignore",
    layout.PARAMS,
    *HASHED,
)


def _patterns(names: Sequence[str]) -> list[str]:
    return [f"/{name}/**" if name in _FOLDERS else f"/{name}" for name in names]


_RULES = {
    ".gitignore": [
        f"/{layout.LOCAL}/",
        f"/{layout.HANDOFF}/",
        f"/{layout.INBOX}/",
        "/export/",
        "/report.html",
        # These overrule the repository around the workspace, which may ignore *.lock or *.json.
        *(f"!/{name}" for name in (".dvc", "data/", *_FOLDERS)),
        *(f"!{pattern}" for pattern in _patterns(IN_GIT)),
    ],
    ".gitattributes": [f"{pattern} -text" for pattern in _patterns(HASHED)],
    # DVC leaves an ignored file out of the folder that it versions, without a word.
    ".dvcignore": [
        f"!/{name}{end}"
        for name in (layout.ENCODERS, layout.LEDGER, *_FOLDERS)
        for end in ("", "/**")
    ],
    "data/.gitignore": ["/encoders", "/labels", "/sample", "/.*.lock", f"*{PARTIAL_SUFFIX}"],
    # DVC writes this one itself only where it works with git.
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
}


def write_rules(root: Path) -> None:
    """Put our lines after the user's in each file of rules, since the last match counts."""
    for name, ours in _RULES.items():
        path = root / name
        # `dvc init` refuses a folder that has a .dvc already.
        if path.parent.name == ".dvc" and not path.parent.is_dir():
            continue
        lines = path.read_bytes().splitlines() if path.is_file() else []
        theirs = (line.decode(errors="surrogateescape") for line in lines)
        write_text(path, "\n".join([*(line for line in theirs if line not in ours), *ours, ""]))
