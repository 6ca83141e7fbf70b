"""The little that a workspace needs of git."""

import logging
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from deepstate._files import atomic
from deepstate.workspace import layout, secrets
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning import own_files

log = logging.getLogger(__name__)


def _git(folder: Path, *arguments: str) -> "subprocess.CompletedProcess[str]":
    command = ["git", "-C", str(folder), *arguments]
    if shutil.which("git") is None:
        return subprocess.CompletedProcess(command, 127, "", "git is not installed")
    return subprocess.run(
        command, capture_output=True, text=True, errors="surrogateescape", check=False
    )


def output(folder: Path, *arguments: str) -> str:
    """What git prints; empty if it fails."""
    return _git(folder, *arguments).stdout.strip()


def repository_of(folder: Path) -> Path | None:
    top = output(folder, "rev-parse", "--show-toplevel")
    return Path(top).resolve() if top else None


def create(folder: Path) -> Path | None:
    return None if _git(folder, "init", "--quiet").returncode else folder


def ignores_workspace(root: Path) -> bool:
    """Whether git hides files that DVC insists on seeing in it."""
    needed = (".dvc", "dvc.lock", f"{layout.ROUNDS}/0001/dvc.yaml", f"{layout.LEDGER}.dvc")
    return _git(root, "check-ignore", *needed).returncode == 0


def merged_versions(root: Path, name: str) -> dict[str, str]:
    """A file's text on each side of the latest merges in which the sides differed, by commit."""
    listing = ("rev-list", "--merges", "--full-history", "--parents", "--max-count=20", "HEAD")
    merges = _git(root, *listing, "--", name).stdout.splitlines()
    sides = (commit for line in merges for commit in line.split()[1:])
    return {commit: _git(root, "show", f"{commit}:./{name}").stdout for commit in sides}


def write_ignores(root: Path) -> None:
    """Keep git and DVC from hiding or changing the workspace's own files."""
    # A clone made before these rules were committed may have had its line ends changed.
    for line in _git(root, "ls-files", "-z", "--eol", "--", *own_files.HASHED).stdout.split("\0"):
        ends, _, name = line.partition("\t")
        if ends.split()[:2] == ["i/lf", "w/crlf"]:
            with atomic(root / name) as temporary:
                temporary.write_bytes((root / name).read_bytes().replace(b"\r\n", b"\n"))
            # Git takes a file of another size for changed, until it is added again.
            if not _git(root, "diff", "--quiet", "--", name).returncode:
                _git(root, "add", "--", name)
    own_files.write_rules(root)


def record(workspace: WorkspaceFolder, message: str) -> None:
    """Commit the workspace's own files, if its settings ask for that."""
    if workspace.settings.git.commit:
        commit(workspace.root, message, [])


def commit(root: Path, message: str, code: Sequence[Path]) -> None:
    """Commit the workspace's own files and `code`, and nothing else that the user has changed."""
    if not secrets.clean(root / layout.PARAMS):
        return
    write_ignores(root)
    paths = [name for name in own_files.IN_GIT if (root / name).exists()]
    inside = (str(path) for path in code if path.is_relative_to(root))
    paths += [path for path in inside if _git(root, "check-ignore", path).returncode]
    identity = []
    if _git(root, "var", "GIT_AUTHOR_IDENT").returncode:
        identity = ["-c", "user.name=DeepState", "-c", "user.email=deepstate@localhost"]
    # This fails while a merge has conflicts, which `git add` would mark as resolved.
    result = staged = _git(root, "write-tree")
    if not result.returncode:
        result = _git(root, "add", "--", *paths)
    if not result.returncode and _git(root, "diff", "--cached", "--quiet", "--", *paths).returncode:
        result = _git(root, *identity, "commit", "--quiet", "-m", message, "--", *paths)
    if result.returncode:
        if not staged.returncode:
            # Else our files would slip into the user's next commit.
            _git(root, "reset", "--quiet", staged.stdout.strip(), "--", *paths)
        why = (result.stderr or result.stdout).strip() or "a hook refused it"
        log.warning("git did not commit the workspace: %s", why)
