"""A table that is written in a random ordinary way reads back as it was."""

import csv
import gzip
import io
import random

import numpy as np
import pandas as pd
import pytest

from deepstate.datasets.schema import describe

WORDS = [
    "please",
    "play",
    "the",
    "song",
    "it's",
    "1,200",
    "a;b",
    "x|y",
    "NA",
    "007",
    "=1+1",
    '"so"',
]
WESTERN = ["café", "groß…", "„weiß“", "5 €", "well,", "no, thanks", "naïve"]
OTHERS = ["музыка", "音楽", "🙂"]
ENCODINGS = ("utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252")


def save(rng, folder, header, rows, encoding, marks=",;\t|"):
    """`header` may be None."""
    form = rng.choice(["csv"] * 6 + ["jsonl", "json", "parquet", "xlsx"]) if header else "csv"
    path, table = folder / f"table.{form}", pd.DataFrame(rows, columns=header)
    if form == "parquet":
        table.to_parquet(path)
    elif form == "xlsx":
        options = {"options": {"strings_to_formulas": False}}
        with pd.ExcelWriter(path, engine="xlsxwriter", engine_kwargs=options) as book:
            table.to_excel(book, index=False, startrow=rng.choice([0, 2]))
    elif form != "csv":
        table.to_json(path, orient="records", lines=form == "jsonl", force_ascii=rng.random() < 0.5)
    else:
        stream = io.StringIO()
        writer = csv.writer(
            stream,
            delimiter=rng.choice(marks),
            lineterminator=rng.choice(["\n", "\r\n"]),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        )
        title = [["Export of May 3"], []] if header and rng.random() < 0.3 else []
        writer.writerows([*title, *([header] if header else []), *rows, *[[]] * rng.randrange(3)])
        data = stream.getvalue().encode(encoding)
        path.write_bytes(gzip.compress(data) if rng.random() < 0.2 else data)
    return path


@pytest.mark.parametrize("seed", range(120))
def test_texts(tmp_path, read, seed):
    rng = random.Random(seed)
    encoding = rng.choice(ENCODINGS)
    words = WORDS * 2 + WESTERN + OTHERS * (encoding != "cp1252")
    classes = rng.choice([["spam", "ham"], ["0", "1", "2"], ["Lost card", "New card"]])
    texts = [
        f"item {n}{rng.choice(' ' * 9 + chr(10))}"
        + " ".join(rng.choices(words, k=rng.randint(3, 9)))
        for n in range(rng.randint(12, 40))
    ]
    labels = [classes[n % len(classes)] for n in range(len(texts))]
    columns = {
        rng.choice(["text", "Message", "utterance"]): texts,
        rng.choice(["label", "Intent", "category"]): labels,
    }
    headed = rng.random() < 0.75
    ids = {"id": [f"{n:03d}" for n in range(len(texts))]} if headed and rng.random() < 0.5 else {}
    names = rng.sample([*columns, *ids], k=len(columns) + len(ids))
    rows = list(zip(*((columns | ids)[name] for name in names), strict=True))
    path = save(rng, tmp_path, names if headed else None, rows, encoding)

    found = read(path)
    assert (found.table["text"].tolist(), found.table["label"].tolist()) == (texts, labels)
    assert not ids or found.table["id"].tolist() == ids["id"]
    assert read(path, labeled=False, like=describe(found)).table["text"].tolist() == texts


@pytest.mark.parametrize("seed", range(40))
def test_series(tmp_path, read, seed):
    rng = random.Random(seed)
    values = np.random.default_rng(seed).integers(-9000, 9000, (6, 5, 2)) / 4
    comma = rng.random() < 0.4
    clock = rng.choice([str, lambda step: f"2024-03-0{step + 1} 10:00", lambda step: f"0:0{step}"])

    def number(value):
        return str(value).replace(".", ",") if comma else str(value)

    rows = [
        (f"s{row}", clock(step), *map(number, values[row, step]), "ab"[row % 2])
        for row in range(6)
        for step in range(5)
    ]
    rng.shuffle(rows)
    header = [rng.choice(["id", "series_id"]), rng.choice(["time", "Timestamp"]), "x", "z", "label"]
    found = read(save(rng, tmp_path, header, rows, rng.choice(ENCODINGS)))
    order = np.argsort(found.table["id"].to_numpy())
    assert np.array_equal(found.values[order], values)
    assert found.table["label"][order].tolist() == [*"ababab"]
