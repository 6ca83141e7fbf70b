"""The public data sets of the demo and the benchmark."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.classes import sort_classes
from deepstate.datasets.content import make_rows
from deepstate.datasets.download import cache_folder, download
from deepstate.datasets.kinds import Kind
from deepstate.datasets.readers.formats.arrays import open_arrays
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError, did_you_mean

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_NEWS_CLASSES = ("World", "Sports", "Business", "Sci/Tech")
_DIGITS = tuple("0123456789")

# For each set: the address of its folder, an algorithm, and the checksum of each file.
DOWNLOADS: dict[str, tuple[str, str, dict[str, str]]] = {
    "mnist": (
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        "md5",
        {
            _IDX_FILES[0]: "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            _IDX_FILES[1]: "d53e105ee54ea40749a09fcbcd1e9432",
            _IDX_FILES[2]: "9fb629c4189551a2d022fa330f9573f3",
            _IDX_FILES[3]: "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "md5",
        {
            _IDX_FILES[0]: "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            _IDX_FILES[1]: "25c81989df183df01b3e8a0aad5dffbe",
            _IDX_FILES[2]: "bef4ecab320f06d8554ea6380940ec79",
            _IDX_FILES[3]: "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "snips": (
        "https://raw.githubusercontent.com/MiuLab/SlotGated-SLU/master/data/snips/",
        "words",
        {
            "train/seq.in": "64cda2987d75de37dfa293c1ee876d1192dc9cf47d283ed0093a1c7f20326245",
            "train/label": "981417bcf10f533ea01ec6221f3eb3bf479b2b195ec067eab5f7d1b41cd6c84a",
            "valid/seq.in": "ce484cfce55aba4694fb5de6796d720fb9b067880303c78f411cb1d093c68bfb",
            "valid/label": "d33ecc23dbe44e4b89b0786d2f8cd873f45f6ce73c342e327c302fbea1de2fc7",
            "test/seq.in": "4ba745091015be643ac31289c882126f2c21e2f9c8d8a74f0a83668bda850f2f",
            "test/label": "cb903265657c4aef98eb514627fc7c9c9fbb66ddc32077191927aea3738363ec",
        },
    ),
}


@dataclass(frozen=True)
class Public:
    """A set's published training and test rows, each with a `label` from `classes`.

    Ids such as "train-17" give a row's position, so rows with the same content keep their own.
    """

    train: Rows
    test: Rows
    classes: tuple[str, ...]


def load_public(name: str, data_dir: Path | None = None) -> Public:
    """Load a set from `data_dir` (its folder, or that folder's parent), or else download it."""
    if name not in _LOADERS:
        raise InputError(
            f'There is no data set "{name}".{did_you_mean(name, NAMES)} '
            f"Choose from {', '.join(NAMES)}."
        )
    return _LOADERS[name](data_dir)


def _folder(name: str, data_dir: Path | None, *marks: str) -> Path:
    """The folder that holds one of the files `marks`."""
    places = [] if data_dir is None else [data_dir / name, data_dir / f"{name}-mnist", data_dir]
    if name == "fashion":
        # Its files are named like MNIST's, so it is not looked for in a folder called mnist.
        places = [place for place in places if place.name.lower() != "mnist"] + [DEBIAN_FASHION]
    for place in places:
        if any((place / mark).is_file() for mark in marks):
            return place
    if data_dir is not None or name not in DOWNLOADS:
        where = f"is not in {data_dir}" if data_dir else "is not downloaded by DeepState"
        raise InputError(
            f"The data set {name} {where}. Name the folder that holds {marks[0]} with --data-dir."
        )
    address, algorithm, checksums = DOWNLOADS[name]
    folder = cache_folder() / "datasets" / name
    for file, checksum in checksums.items():
        download(address + file, folder / file, f"{algorithm}:{checksum}")
    return folder


def _rows(
    kind: Kind, part: str, content: Sequence[str] | NDArray[Any], labels: Sequence[str]
) -> Rows:
    ids = [f"{part}-{number}" for number in range(1, len(labels) + 1)]
    return make_rows(kind, content, source=part, id=ids, label=labels)


def _parted(kind: Kind, values: NDArray[Any], labels: NDArray[Any], test: NDArray[Any]) -> Public:
    names = labels.astype(str)
    train_rows = _rows(kind, "train", values[~test], names[~test].tolist())
    return Public(train_rows, _rows(kind, "test", values[test], names[test].tolist()), _DIGITS)


def _digits(_: Path | None) -> Public:
    from sklearn.datasets import load_digits

    digits = load_digits()
    test = np.arange(len(digits.target)) % 5 == 4
    return _parted("image", np.rint(digits.images * 255 / 16).astype(np.uint8), digits.target, test)


def _pendigits(data_dir: Path | None) -> Public:
    with np.load(_folder("pendigits", data_dir, "pendigits.npz") / "pendigits.npz") as arrays:
        return _parted("series", arrays["X"], arrays["y"], arrays["is_test"])


def _idx_set(name: str, classes: tuple[str, ...], data_dir: Path | None) -> Public:
    folder = _folder(name, data_dir, _IDX_FILES[0], _IDX_FILES[0].removesuffix(".gz"))

    def load(file: str) -> NDArray[Any]:
        packed = folder / file
        return open_arrays(packed if packed.is_file() else packed.with_suffix(""), 1)[""].load()

    def part(title: str, images: str, labels: str) -> Rows:
        names = [classes[label] for label in load(labels)]
        return _rows("image", title, load(images), names)

    return Public(part("train", *_IDX_FILES[:2]), part("test", *_IDX_FILES[2:]), classes)


def _csv(path: Path) -> list[list[str]]:
    if not path.is_file():
        raise InputError(f"{path} is missing. Put the whole data set in that folder.")
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream))


def _text_set(train: Sequence[Sequence[str]], test: Sequence[Sequence[str]]) -> Public:
    """From (text, label) pairs."""
    parts = [
        _rows("text", title, [pair[0].strip() for pair in pairs], [pair[1] for pair in pairs])
        for title, pairs in (("train", train), ("test", test))
    ]
    return Public(parts[0], parts[1], tuple(sort_classes(pair[1] for pair in train)))


def _banking77(data_dir: Path | None) -> Public:
    folder = _folder("banking77", data_dir, "train.csv")
    return _text_set(_csv(folder / "train.csv")[1:], _csv(folder / "test.csv")[1:])


def _snips(data_dir: Path | None) -> Public:
    folder = _folder("snips", data_dir, "train.csv", "train/seq.in")

    def pairs(part: str) -> Sequence[Sequence[str]]:
        if not (folder / part / "seq.in").is_file():
            return _csv(folder / f"{part}.csv")[1:]
        texts, labels = (
            (folder / part / file).read_text("utf-8").splitlines() for file in ("seq.in", "label")
        )
        return [(" ".join(t.split()), n.strip()) for t, n in zip(texts, labels, strict=True)]

    return _text_set([*pairs("train"), *pairs("valid")], pairs("test"))


def _agnews(data_dir: Path | None) -> Public:
    folder = _folder("agnews", data_dir, "train.csv", "train_merged.csv")

    def pairs(path: Path) -> list[tuple[str, str]]:
        lines = _csv(path)
        # As published, a line is class, title and description, with no header.
        if lines[0][0] == "text":
            found = [(line[0], line[1]) for line in lines[1:]]
        else:
            found = [(" ".join(line[1:]), line[0]) for line in lines if line[0].isdecimal()]
        return [(text.replace("\\", " "), _NEWS_CLASSES[int(label) - 1]) for text, label in found]

    train = folder / ("train.csv" if (folder / "train.csv").is_file() else "train_merged.csv")
    news = _text_set(pairs(train), pairs(folder / "test.csv"))
    return Public(news.train, news.test, _NEWS_CLASSES)


_LOADERS: dict[str, Callable[[Path | None], Public]] = {
    "digits": _digits,
    "mnist": lambda data_dir: _idx_set("mnist", _DIGITS, data_dir),
    "fashion": lambda data_dir: _idx_set("fashion", _FASHION_CLASSES, data_dir),
    "snips": _snips,
    "agnews": _agnews,
    "banking77": _banking77,
    "pendigits": _pendigits,
}
NAMES = tuple(_LOADERS)
