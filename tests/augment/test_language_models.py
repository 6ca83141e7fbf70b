import importlib.util
import os
import sys
from pathlib import Path

import pytest

from deepstate.augment.model_cache import cached_answers, forget
from deepstate.augment.options import AugmentOptions
from deepstate.augment.variants import augment
from deepstate.datasets.content import make_rows
from deepstate.errors import DeepStateError

INSTALLED = all(importlib.util.find_spec(name) for name in ("torch", "transformers"))
needs_extra = pytest.mark.skipif(not INSTALLED, reason="the transformers extra is not installed")

ROWS = make_rows(
    "text",
    [
        "Why doesn't my Card work in the shop at $3.50?",
        "The council met on Monday and voted to rebuild the old bridge, which the flood had "
        "destroyed. Work on the bridge will start in May and is expected to take two years.",
        "Scientists have found water on a distant planet, they said on Friday. The planet is twice "
        "the size of Earth, and circles a small red star.",
    ],
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    # Downloaded models stay where they were.
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(usual)))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "deepstate"


def variants(operator, rows=ROWS, **settings):
    options = AugmentOptions(text={"operators": [operator], **settings})
    return augment(rows, options, seed=0).table


def test_each_text_is_asked_about_once_and_in_batches(cache):
    batches = []

    def shout(batch):
        batches.append(batch)
        return [text.upper() for text in batch]

    assert cached_answers("t", ["m"], ["ccc", "a", "bb", "a"], shout, 2) == ["CCC", "A", "BB", "A"]
    assert cached_answers("t", ["m"], ["a", "d"], shout, 2) == ["A", "D"]
    cached_answers("t", ["other"], ["a"], shout, 2)
    assert batches == [["a", "bb"], ["ccc"], ["d"], ["a"]]
    forget()
    assert list(cache.iterdir()) == []
    (cache / "answers-2").write_text("no folder")
    with pytest.raises(DeepStateError, match="cannot be used"):
        cached_answers("t", ["m"], ["a"], shout, 2)


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(DeepStateError, match=r"\[transformers\]"):
        variants("summary")


@needs_extra
@pytest.mark.slow
def test_insertion_adds_words_and_keeps_the_rest(cache):
    table = variants("insert")
    for parent, variant in zip(ROWS.table["text"], table["text"], strict=True):
        words = iter(variant.split())
        assert all(word in words for word in parent.split())
    assert (table["operator"] == "insert").sum() >= 2
    forget()
    assert variants("insert", ROWS.take([1]))["text"][0] == table["text"][1]


@needs_extra
@pytest.mark.slow
def test_each_summary_belongs_to_its_row():
    table = variants("summary")
    assert table["operator"].tolist() == ["none", "summary", "summary"]
    assert "bridge" in table["text"][1]
    assert "planet" in table["text"][2]


@needs_extra
@pytest.mark.slow
def test_back_translation_passes_through_both_models():
    """A small general model stands in for the pair, so this does not judge the translation."""
    small = "google-t5/t5-small"
    table = variants("back_translation", translation_model=small, back_translation_model=small)
    assert "back_translation" in set(table["operator"])
    assert "planet" not in table["text"][1].lower()


@needs_extra
def test_an_english_model_is_not_asked_about_other_languages():
    rows = make_rows("text", ["Warum funktioniert meine Karte in dem Laden nicht?"])
    assert variants("insert", rows)["operator"].tolist() == ["none"]


@needs_extra
@pytest.mark.slow
def test_a_model_that_is_not_there(tmp_path):
    with pytest.raises(DeepStateError, match=r"augment\.text\.summary_model"):
        variants("summary", summary_model=str(tmp_path))


@needs_extra
@pytest.mark.slow
def test_a_scheduled_run_downloads_no_model(monkeypatch):
    monkeypatch.setenv("DEEPSTATE_SCHEDULED", "1")
    with pytest.raises(DeepStateError, match="a scheduled run downloads nothing"):
        variants("summary", summary_model="nobody/not-here")
