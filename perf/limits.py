"""`deepstate init` on input past each limit, at its real size, under a cap of 4 GB on memory.

Run: python perf/limits.py [NAME...]
Prints the processor time and the message of each. Exits with 1 unless all refuse.
"""

import gzip
import io
import resource
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

CAP = 4 << 30
LABELED = "text,label\n" + "".join(f"some words {n},{'ab'[n % 2]}\n" for n in range(20))
Arguments = list[str | Path]


def write(path: Path, parts: Iterable[str]) -> Path:
    with gzip.open(path, "wt", 6) if path.suffix == ".gz" else path.open("w") as stream:
        stream.writelines(parts)
    return path


def init(folder: Path, labeled: Path | None = None, pool: Path | None = None) -> Arguments:
    labeled = labeled or write(folder / "labeled.csv", [LABELED])
    pool = pool or write(folder / "pool.txt", ["other words\n"])
    return ["init", folder / "ws", "--labeled", labeled, "--pool", pool]


def settings(folder: Path, text: str) -> Arguments:
    subprocess.run(command(init(folder)), check=True, capture_output=True)
    write(folder / "ws/params.yaml", [text])
    return ["run", "-C", folder / "ws"]


def aliases(folder: Path) -> Arguments:
    levels = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    return settings(folder, "a0: &a0 [x]\n" + "".join(levels))


def nesting(folder: Path) -> Arguments:
    return settings(folder, "seed: " + "[" * 10_000 + "]" * 10_000)


def parquet_cell(folder: Path) -> Arguments:
    pd.DataFrame({"text": ["a", "word " * 40_000_000]}).to_parquet(
        folder / "p.pq", compression="zstd"
    )
    return init(folder, pool=folder / "p.pq")


def quoted_cell(folder: Path) -> Arguments:
    parts = chain(['id,text\n1,"'], repeat("some words\n" * 100_000, 182), ['"\n'])
    return init(folder, pool=write(folder / "p.csv", parts))


def blank_lines(folder: Path) -> Arguments:
    parts = chain(["id,text\n1,words\n"], repeat("\n" * 1_000_000, 600))
    return init(folder, pool=write(folder / "p.csv.gz", parts))


def empty_rows(folder: Path) -> Arguments:
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["text"])
    book.save(saved)
    cells = '<c s="0"/>' * 18
    rows = "".join(f'<row r="{n}">{cells}</row>' for n in range(2, 1_000_000)).encode()
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(folder / "p.xlsx", "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</sheetData>", rows + b"</sheetData>"))
    return init(folder, pool=folder / "p.xlsx")


def classes(folder: Path) -> Arguments:
    rows = (f"words {n},class {n % 20_000}\n" for n in range(60_000))
    return init(folder, write(folder / "l.csv", chain(["text,label\n"], rows)))


def class_name(folder: Path) -> Arguments:
    return init(folder, write(folder / "l.csv", [LABELED, "words,", "x" * 1_000_000]))


def steps(folder: Path) -> Arguments:
    rows = (f"a,{n},0.5,walk\n" for n in range(10_000_000))
    return init(folder, write(folder / "l.csv", chain(["id,time,x,label\n"], rows)))


def picture(folder: Path) -> Arguments:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 1, 0, 0, 0, 0)
    parts = (header, b"IDAT" + zlib.compress(bytes(3751 * 30_000)), b"IEND")
    (folder / "pool").mkdir()
    (folder / "pool/huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))
    np.savez(folder / "l.npz", x=np.arange(256, dtype=np.uint8).reshape(4, 8, 8), y=[0, 1, 0, 1])
    return init(folder, folder / "l.npz", folder / "pool")


CASES: list[Callable[[Path], Arguments]] = [
    *(aliases, nesting, parquet_cell, quoted_cell, blank_lines),
    *(empty_rows, classes, class_name, steps, picture),
]


def command(arguments: Arguments) -> list[str]:
    return [sys.executable, "-m", "deepstate", *map(str, arguments)]


def refuses(case: Callable[[Path], Arguments]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        line = command(case(Path(folder)))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        cap = partial(resource.setrlimit, resource.RLIMIT_AS, (CAP, CAP))
        done = subprocess.run(line, capture_output=True, text=True, preexec_fn=cap)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    message = " ".join(done.stderr.rpartition("error: ")[2].split())[:130]
    print(f"{case.__name__:<13} {seconds:4.1f} s  {message}")
    return done.returncode == 2 and "Traceback" not in done.stderr


if __name__ == "__main__":
    refused = [refuses(case) for case in CASES if case.__name__ in sys.argv[1:] or not sys.argv[1:]]
    sys.exit(not all(refused))
