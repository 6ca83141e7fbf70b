import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from deepstate.labeling.entries import ORIGIN, Answer
from deepstate.labeling.joining import choose_trunk, join
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.resolve import resolve


def clones(root):
    ours = Ledger(root / "ours")
    ours.ask(1, "one", ["a", "b"])
    return ours, Ledger(Path(shutil.copytree(ours.folder, root / "theirs")))


def said(ledger):
    known = resolve(ledger.entries())
    return {row: [(a.labeler, a.label, a.time) for a in known.standing(row)] for row in "ab"}


@settings(max_examples=8)
@given(st.lists(st.tuples(st.booleans(), *map(st.sampled_from, ("ab", "xy", "123"))), max_size=6))
def test_a_join_gives_the_votes_that_one_ledger_would_have(acts):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        sides, single = clones(root), Ledger(root / "single")
        for side, row, labeler, label in acts:
            entry = sides[side].record([Answer(row, labeler, "label", label)], "page")
            single.append("answers", entry.time, **entry.body)
        first, second = join(sides[0], sides[1:], root / "1"), join(sides[1], sides[:1], root / "2")
        assert said(first) == said(second) == said(single)
        assert join(first, [second, *sides], root / "3").head() == first.head()


def test_a_batch_that_only_the_other_clone_had_keeps_its_answers_and_files(tmp_path):
    ours, theirs = clones(tmp_path)
    ours.ask(2, "two", ["c"])
    ours.change("rename", by="ana", reason="", names={"cat": "feline"})
    theirs.ask(2, "two", ["d", "e"])
    theirs.record([Answer("d", "bo", "label", "cat")], "file", raw=b"raw")
    assert choose_trunk([theirs, ours], [ours.head(2)], (0, ORIGIN)) is ours
    joined = join(ours, [theirs], tmp_path / "joined")
    known = resolve(joined.entries())
    assert (known.labels, known.rows("two")) == ({"d": "feline"}, ["c"])
    assert known.asked == set("abcd") and joined.verify() == []


def test_a_file_that_was_erased_does_not_come_back(tmp_path):
    ours, theirs = clones(tmp_path)
    (name,) = theirs.record([Answer("a", "bo", "label", "cat")], "file", raw=b"secret").files
    ours.change("erase", by="ana", reason="", ids=["a"], digests=[], files={name: None})
    joined = join(theirs, [ours], tmp_path / "joined")
    assert not (joined.folder / name).exists() and resolve(joined.entries()).labels == {}
