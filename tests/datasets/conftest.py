import pytest

from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import concat


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read_with_problems():
    def read(path, *, labeled=True, **arguments):
        names = [
            name for name in ("like", "classes", "dialects", "shard_rows") if name in arguments
        ]
        given = {name: arguments.pop(name) for name in names}
        chunks = list(read_rows(path, DataOptions(**arguments), labeled=labeled, **given))
        problems = [str(problem) for chunk in chunks for problem in chunk.problems]
        return concat([chunk.rows for chunk in chunks]), problems

    return read


@pytest.fixture
def read(read_with_problems):
    def read_clean(path, **arguments):
        rows, problems = read_with_problems(path, **arguments)
        assert problems == []
        return rows

    return read_clean
