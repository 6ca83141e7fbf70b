"""A workspace that cannot be written, also when the tests run as root."""

import os
import sys
from contextlib import contextmanager
from functools import partial

from tests.support.workspaces import program

# Root writes to any file, unless its process has given up this capability.
_AS_ANYONE = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override")


@contextmanager
def read_only(root):
    """Yields a function that runs `deepstate` there as a program, which the permissions bind."""
    program("chmod", "-R", "a-w", root, cwd=root)
    try:
        prefix = _AS_ANYONE if os.geteuid() == 0 else ()
        yield partial(program, *prefix, sys.executable, "-m", "deepstate", cwd=root)
    finally:
        program("chmod", "-R", "u+w", root, cwd=root)
