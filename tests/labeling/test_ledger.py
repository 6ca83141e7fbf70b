import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from deepstate.errors import DeepStateError
from deepstate.labeling import entries, ledger
from deepstate.labeling.entries import Answer
from deepstate.labeling.ledger import Ledger


@pytest.fixture
def filled(office):
    office.ledger.ask(1, "one", ["a", "b"])
    office.ledger.record(
        [Answer("a", "ana", "label", "cat")], "file", source="x.csv", raw=b"raw", suffix=".csv"
    )
    office.say("bo", "b", "dog")
    office.ledger.ask(2, "two", ["c"])
    return office.ledger


def first_segment(book):
    return book.folder / "entries" / "000000001.jsonl"


def test_the_chain_can_be_checked_as_the_docs_describe_it(filled):
    previous = "0" * 64
    paths = sorted((filled.folder / "entries").iterdir())
    for number, line in enumerate(b"".join(p.read_bytes() for p in paths).splitlines(), 1):
        entry = json.loads(line)
        assert (entry["format"], entry["number"], entry["previous"]) == (3, number, previous)
        previous = hashlib.sha256(line[: line.rindex(b',"hash":')]).hexdigest()
        assert entry["hash"] == previous
    assert filled.head() == (4, previous)
    assert filled.head(2) == (2, filled.entries()[1].hash)
    assert filled.verify() == []


def test_the_raw_file_is_kept(filled):
    assert filled.source_path(filled.entries()[1]).read_bytes() == b"raw"


def test_reading_an_absent_ledger_creates_nothing(tmp_path):
    book = Ledger(tmp_path / "labels")
    assert (book.entries(), book.head(), book.verify()) == ([], (0, "0" * 64), [])
    assert not list(tmp_path.iterdir())


def test_asking_twice_is_asking_once_and_a_name_keeps_its_rows(filled):
    filled.ask(1, "one", ["b", "a"])
    assert filled.head()[0] == 4
    with pytest.raises(DeepStateError, match="other rows"):
        filled.ask(1, "one", ["a", "z"])


def test_a_withdrawn_batch_can_be_asked_again(filled):
    filled.withdraw("two")
    filled.withdraw("two")
    filled.ask(2, "two", ["c"])
    assert [entry.kind for entry in filled.entries()[3:]] == ["ask", "withdraw", "ask"]


def test_old_segments_never_change(filled, office, monkeypatch):
    monkeypatch.setattr(ledger, "SEGMENT_BYTES", 600)
    before = first_segment(filled).read_bytes()
    for _ in range(10):
        office.say("bo", "c", "dog")
    sizes = [path.stat().st_size for path in (filled.folder / "entries").iterdir()]
    assert first_segment(filled).read_bytes() == before
    assert len(sizes) > 3 and filled.verify() == []


def test_a_segment_that_dvc_linked_to_its_cache_is_not_written_through(filled, office, tmp_path):
    cached = tmp_path / "cached"
    os.link(filled.folder / "entries" / "000000004.jsonl", cached)
    before = cached.read_bytes()
    office.say("bo", "c", "dog")
    assert cached.read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [lines[0], lines[1].replace(b"cat", b"cow"), lines[2]], "2 was changed"),
        (lambda lines: [lines[0], lines[2]], "line 2 does not follow"),
        (lambda lines: [lines[0], lines[2], lines[1]], "line 2 does not follow"),
        (lambda lines: lines[:2], "000000004.jsonl, line 1 does not follow"),
        (lambda lines: [*lines[:2], lines[2][:50]], "line 3 is cut short"),
        (lambda lines: [], "empty"),
    ],
)
def test_damage_is_named_and_stops_readers_and_writers(filled, office, damage, message):
    path = first_segment(filled)
    path.write_bytes(b"".join(damage(path.read_bytes().splitlines(keepends=True))))
    before = office.snapshot()
    assert message in filled.verify()[0]
    with pytest.raises(DeepStateError, match="dvc checkout"):
        filled.entries()
    with pytest.raises(DeepStateError, match="damaged"):
        office.say("bo", "c", "dog")
    assert office.snapshot() == before


def test_a_lost_end_shows_to_whoever_knows_the_count(filled):
    (filled.folder / "entries" / "000000004.jsonl").unlink()
    with pytest.raises(DeepStateError, match="has 3 entries, and once had 4"):
        filled.head(4)


def test_a_changed_or_missing_raw_file_is_named(filled):
    copy = filled.source_path(filled.entries()[1])
    copy.write_bytes(b"other")
    assert filled.verify() == [f"{copy} was changed after it was imported"]
    copy.unlink()
    assert filled.verify() == [f"{copy} is missing"]


def test_a_newer_format_is_refused(office, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(entries, "FORMAT", 4)
        office.ledger.ask(1, "one", ["a"])
    with pytest.raises(DeepStateError, match="newer DeepState"):
        Ledger(office.ledger.folder).entries()


def test_what_a_crash_left_is_ignored_and_then_cleared(filled, office):
    leftover = filled.folder / "entries" / ".000000004.jsonl.1234.partial"
    leftover.write_bytes(b'{"format":1,"num')
    assert filled.verify() == []
    Ledger(filled.folder).add_class("dog", "bo")
    assert not leftover.exists()


def test_any_text_comes_back_as_it_went_in(office):
    odd = ['a,"hash":"0', "two\nlines\r\u2028", "\udcff", "\\udcff", "☔"]
    office.ledger.ask(1, "one", odd)
    assert Ledger(office.ledger.folder).entries()[0].body["ids"] == odd


def test_writers_at_once_keep_one_chain(office):
    def write(name):
        book = Ledger(office.ledger.folder)
        for number in range(10):
            book.record([Answer(f"{name}{number}", name, "label", "cat")], "page")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "xyz"))
    assert len(office.known.labels) == 30 and office.ledger.verify() == []


def test_what_status_needs_imports_nothing_heavy():
    code = (
        "import sys, deepstate.labeling.channels, deepstate.labeling.resolve;"
        "print({'numpy', 'pandas', 'filelock', 'httpx', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_write_and_a_catch_up_touch_as_many_files_in_a_long_ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "SEGMENT_BYTES", 1)
    writer, reader = (Ledger(tmp_path / "labels", tmp_path / "spare") for _ in range(2))
    looks, stat, counts = [], os.stat, []
    monkeypatch.setattr(os, "stat", lambda *a, **k: looks.append(a) or stat(*a, **k))
    last = writer.append("add_class", name="first")
    for number in range(30):
        looks.clear()
        entry = writer.record([Answer(f"r{number}", "ana", "label", "cat")], "page")
        assert reader.since(last.number, last.hash) == [entry]
        last, counts = entry, [*counts, len(looks)]
    assert counts[-1] == counts[3]
    assert Ledger(tmp_path / "spare").entries() == writer.entries()
    assert reader.since(last.number, "another hash") is None


def test_entries_of_every_format_make_one_chain(office, monkeypatch):
    for format, row in enumerate("abc", 1):
        monkeypatch.setattr(entries, "FORMAT", format)
        office.say("ana", row, "cat")
    assert office.ledger.verify() == [] and list(office.known.labels) == list("abc")
