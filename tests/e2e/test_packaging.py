import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.slow
def test_a_checkout_without_links_cannot_build_a_broken_wheel(tmp_path):
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(CHECKOUT / name, tmp_path)
    (tmp_path / "deepstate").mkdir()
    shutil.copy(CHECKOUT / "deepstate/__init__.py", tmp_path / "deepstate")
    # What git writes for a link where links are off.
    (tmp_path / "deepstate/flows").write_text("../flows")
    built = subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", tmp_path],
        capture_output=True,
        text=True,
    )
    assert built.returncode
    assert "core.symlinks=true" in built.stdout + built.stderr
