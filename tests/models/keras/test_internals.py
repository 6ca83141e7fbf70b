import re
from pathlib import Path

import deepstate.models.keras


def test_only_one_file_uses_what_keras_keeps_private():
    private = re.compile(r"keras\.src|(?<!self)(?<!deepstate)\._[a-z]")
    files = Path(deepstate.models.keras.__file__).parent.rglob("*.py")
    assert {file.name for file in files if private.search(file.read_text())} == {"internals.py"}
