"""Contextual insertion, back translation and summary: the operators of the transformers extra.

A model only ever gives its likeliest answers, and any choice among them is made with the
variant's own seed. So answers can be batched and cached without changing the variants.
nlpaug's wrappers are of no use for that: they feed one text at a time, or drop answers of a batch.
"""

import importlib.util
import logging
import os
import random
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

from deepstate._environment import SCHEDULED
from deepstate.augment.model_cache import cached_answers
from deepstate.augment.options import TextOptions
from deepstate.augment.words import NEGATIONS
from deepstate.datasets.languages import ENGLISH
from deepstate.errors import DeepStateError

log = logging.getLogger(__name__)

MODEL_SETTINGS = {
    "insert": "insert_model",
    "back_translation": "translation_model",
    "summary": "summary_model",
}
_GAP = "\x00"
_CONTEXT_WORDS = 40
_CANDIDATES = 5
_MOST_INSERTIONS = 5
_SUMMARY_MIN_WORDS = 12
_SUMMARY_TOKENS = 50
_TRANSLATION_MAX_WORDS = 150
_TRANSLATION_TOKENS = 300

_setting = ContextVar("device", default="auto")


@contextmanager
def placed_on(device: str) -> Iterator[None]:
    """Within it, the operators follow this value of the setting `device`."""
    token = _setting.set(device)
    try:
        yield
    finally:
        _setting.reset(token)


def model_operator(
    name: str, options: TextOptions, language: str
) -> Callable[[Sequence[str], Sequence[int]], list[str]] | None:
    """The operator returns a text that it cannot act on as it is.

    None for another language than English, unless the user has named a model for it.
    """
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "diskcache"))):
        raise DeepStateError(
            f"The {name} operator needs an extra: pip install 'deepstate-rnn[transformers]'. "
            f"Or take {name} out of augment.text.operators."
        )
    setting = MODEL_SETTINGS[name]
    if language != ENGLISH and getattr(options, setting) == getattr(TextOptions(), setting):
        return None
    operators = {"insert": _insert, "back_translation": _back_translate, "summary": _summarize}
    return partial(operators[name], options)


def _insert(options: TextOptions, texts: Sequence[str], seeds: Sequence[int]) -> list[str]:
    def candidates(gapped: list[str]) -> list[str]:
        fill = _masked_model(options.insert_model, _device())
        masked = [text.replace(_GAP, fill.tokenizer.mask_token) for text in gapped]
        with _quiet():
            found = fill(masked, batch_size=len(masked), tokenizer_kwargs={"truncation": True})
        return [
            " ".join(guess["token_str"].strip() for guess in guesses if isinstance(guess, dict))
            for guesses in ([found] if isinstance(found[0], dict) else found)
        ]

    # White space is kept with the word before it.
    words = [re.findall(r"\S+\s*", text.replace(_GAP, "").strip() + " ") for text in texts]
    generators = [random.Random(seed) for seed in seeds]
    counts = [max(1, round(options.word_share * len(own))) for own in words]
    for turn in range(min(max(counts), _MOST_INSERTIONS)):
        places = {
            row: generators[row].randrange(len(own) > 1, len(own))
            for row, own in enumerate(words)
            if own and counts[row] > turn
        }
        gapped = [_with_gap(words[row], place) for row, place in places.items()]
        answers = cached_answers(
            "insertion", [options.insert_model], gapped, candidates, options.batch_size
        )
        for (row, place), answer in zip(places.items(), answers, strict=True):
            near = {word.strip().lower() for word in words[row][max(place - 1, 0) : place + 1]}
            usable = [
                word
                for word in answer.split()
                if word.isalpha() and len(word) > 1 and word not in near and word not in NEGATIONS
            ]
            if usable:
                words[row].insert(place, generators[row].choice(usable[:_CANDIDATES]) + " ")
    return ["".join(own).rstrip() for own in words]


def _with_gap(words: list[str], place: int) -> str:
    # The context is cut so that the gap is always within a model's reach.
    before = "".join(words[max(place - _CONTEXT_WORDS, 0) : place])[-240:]
    return f"{before}{_GAP} {''.join(words[place : place + _CONTEXT_WORDS])[:240]}".strip()


def _back_translate(options: TextOptions, texts: Sequence[str], _: Sequence[int]) -> list[str]:
    models = (options.translation_model, options.back_translation_model)

    def translate(batch: list[str]) -> list[str]:
        for setting in ("translation_model", "back_translation_model"):
            batch = _generate(options, setting, batch, max_length=_TRANSLATION_TOKENS)
        return batch

    # A longer text would come back cut short.
    short = [text for text in texts if len(text.split()) <= _TRANSLATION_MAX_WORDS]
    answers = cached_answers("back translation", models, short, translate, options.batch_size)
    return _replaced(texts, short, answers)


def _summarize(options: TextOptions, texts: Sequence[str], _: Sequence[int]) -> list[str]:
    summarize = partial(
        _generate,
        options,
        "summary_model",
        min_length=0,
        max_new_tokens=_SUMMARY_TOKENS,
        do_sample=False,
        num_beams=1,
        no_repeat_ngram_size=3,
    )
    long = [text for text in texts if len(text.split()) >= _SUMMARY_MIN_WORDS]
    answers = cached_answers(
        "summary", [options.summary_model], long, summarize, options.batch_size
    )
    return _replaced(texts, long, [re.sub(r" (?=[.,](\s|$))", "", answer) for answer in answers])


def _replaced(texts: Sequence[str], asked: Sequence[str], answers: Sequence[str]) -> list[str]:
    answer_to = dict(zip(asked, answers, strict=True))
    return [answer_to.get(text, text).strip() for text in texts]


def _generate(options: TextOptions, setting: str, texts: list[str], **search: object) -> list[str]:
    """What the model that this setting names writes for each text."""
    tokenizer, model = _writing_model(setting, getattr(options, setting), _device())
    if setting == "summary_model" and "t5" in model.config.model_type:
        texts = [f"summarize: {text}" for text in texts]
    inputs = tokenizer(texts, padding=True, truncation=True, max_length=512, return_tensors="pt")
    with _quiet():
        tokens = model.generate(**inputs.to(model.device), **search)
    return list(tokenizer.batch_decode(tokens, skip_special_tokens=True))


@cache
def _masked_model(name: str, device: str) -> Any:
    from transformers import pipeline

    with _loading("insert_model", name):
        return pipeline("fill-mask", model=name, device=device, top_k=4 * _CANDIDATES)


@cache
def _writing_model(setting: str, name: str, device: str) -> tuple[Any, Any]:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    with _loading(setting, name):
        model = AutoModelForSeq2SeqLM.from_pretrained(name).to(device)
        return AutoTokenizer.from_pretrained(name), model.eval()


def _device() -> str:
    import torch

    return "cuda" if _setting.get() != "cpu" and torch.cuda.is_available() else "cpu"


@contextmanager
def _loading(setting: str, name: str) -> Iterator[None]:
    from huggingface_hub import try_to_load_from_cache

    try:
        if not Path(name).is_dir() and not try_to_load_from_cache(name, "config.json"):
            if os.environ.get(SCHEDULED):
                raise DeepStateError(
                    f"This machine lacks the language model {name}, and a scheduled run "
                    "downloads nothing. Run `deepstate run` once by hand."
                )
            log.warning("Downloading the language model %s from Hugging Face, once.", name)
        with _quiet():
            yield
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise DeepStateError(
            f"The model {name} cannot be loaded: {reason} "
            f"Name a Hugging Face model or a folder in augment.text.{setting}."
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    from transformers.utils import logging as theirs

    verbosity, bars = theirs.get_verbosity(), theirs.is_progress_bar_enabled()
    theirs.set_verbosity_error()
    theirs.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        theirs.set_verbosity(verbosity)
        if bars:
            theirs.enable_progress_bar()
