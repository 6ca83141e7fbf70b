"""The little that a workspace needs of git."""

import logging
import shutil
import subprocess
from pathlib import Path

from deepstate._files import PARTIAL_SUFFIX, write_text
from deepstate.workspace import layout

log = logging.getLogger(__name__)

_OWN = (
    ".dvc",
    ".dvcignore",
    ".gitignore",
    "dvc.lock",
    "dvc.yaml",
    "data/.gitignore",
    "data/base",
    f"{layout.LEDGER}.dvc",
    layout.LEDGER_HEAD,
    layout.MARKER,
    layout.PARAMS,
    layout.ROLLBACKS,
    layout.ROUNDS,
)
_IGNORED = {
    ".gitignore": [
        f"/{layout.LOCAL}/",
        f"/{layout.HANDOFF}/",
        "/export/",
        "/report.html",
        "!/data/",
    ],
    "data/.gitignore": ["/labels", "/sample", "/.*.lock", f"*{PARTIAL_SUFFIX}"],
}


def _git(folder: Path, *arguments: str) -> "subprocess.CompletedProcess[str]":
    command = ["git", "-C", str(folder), *arguments]
    if shutil.which("git") is None:
        return subprocess.CompletedProcess(command, 127, "", "git is not installed")
    return subprocess.run(command, capture_output=True, text=True, check=False)


def repository_of(folder: Path) -> Path | None:
    found = _git(folder, "rev-parse", "--show-toplevel")
    return None if found.returncode else Path(found.stdout.strip()).resolve()


def create(folder: Path) -> Path | None:
    return None if _git(folder, "init", "--quiet").returncode else folder


def unstage(root: Path, *paths: str) -> None:
    """`dvc init` stages its files, which would slip them into the user's next commit."""
    _git(root, "reset", "--quiet", "--", *paths)


def ignores_workspace(root: Path) -> bool:
    """Whether git hides files that DVC insists on seeing in it."""
    needed = (".dvc", "dvc.lock", f"{layout.ROUNDS}/0001/dvc.yaml", f"{layout.LEDGER}.dvc")
    return _git(root, "check-ignore", *needed).returncode == 0


def write_ignores(root: Path) -> None:
    """Add our lines to the ignore files, keeping the user's."""
    for name, wanted in _IGNORED.items():
        path = root / name
        lines = path.read_text().splitlines() if path.is_file() else []
        write_text(path, "\n".join([*lines, *(w for w in wanted if w not in lines)]) + "\n")


def commit(root: Path, message: str, code: list[Path]) -> None:
    """Commit the workspace's own files and `code`, and nothing else that the user has changed."""
    paths = [name for name in _OWN if (root / name).exists()]
    paths += [str(path) for path in code if path.is_relative_to(root)]
    identity = []
    if _git(root, "var", "GIT_AUTHOR_IDENT").returncode:
        identity = ["-c", "user.name=DeepState", "-c", "user.email=deepstate@localhost"]
    result = _git(root, "add", "--", *paths)
    if not result.returncode and _git(root, "diff", "--cached", "--quiet", "--", *paths).returncode:
        result = _git(root, *identity, "commit", "--quiet", "-m", message, "--", *paths)
    if result.returncode:
        log.warning("git did not commit the workspace: %s", result.stderr.strip())
