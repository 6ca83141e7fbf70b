"""What can be said of rows in the data's own terms, for finding groups and describing them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from deepstate.curation.measure import Floats, Mask
from deepstate.datasets.languages import is_unspaced, terms
from deepstate.datasets.rows import Rows

_TAILS = (0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.22, 0.35)
_GUESSED = "are predicted as"
_MOST_WORDS, _MOST_CHANNELS = 3000, 32


@dataclass(frozen=True)
class Traits:
    """Row i has trait j where `table[i, j]` is 1. A name goes on from the words "rows that"."""

    names: list[str]
    # Traits of one family, such as two ranges of one channel, say much the same.
    families: list[str]
    table: Any

    def of_data(self) -> "Traits":
        """Without the model's guesses, which would split a slice by the mistakes made in it."""
        kept = [n for n, family in enumerate(self.families) if family != _GUESSED]
        names, families = ([values[n] for n in kept] for values in (self.names, self.families))
        return Traits(names, families, self.table[:, kept])

    def describe(self, members: Mask, most: int = 3) -> str:
        """A cluster in words: the traits that best set it apart, and the share that has each."""
        inside = self.table.T @ members.astype(float) / members.sum()
        outside = self.table.T @ (~members).astype(float) / max((~members).sum(), 1)
        telling = inside * np.log((inside + 0.01) / (outside + 0.01))
        said: dict[str, str] = {}
        for trait in np.argsort(-telling, kind="stable"):
            if len(said) == most or telling[trait] < 0.15:
                break
            said.setdefault(self.families[trait], f"{inside[trait]:.0%} {self.names[trait]}")
        return "Rows that resemble each other" + ": " * bool(said) + ", ".join(said.values())


def traits_of(rows: Rows, guesses: list[str], least: int) -> Traits:
    """The traits that at least `least` of the rows have. `guesses` are the model's classes."""
    found = [*_values(_GUESSED, pd.Series(guesses))]
    for column, verb in (("source", "come from"), ("group", "are in the group")):
        if column in rows.table:
            found += _values(verb, rows.table[column], least)
    for quantity, values in _quantities(rows):
        found += _ranges(quantity, values)
    found = [trait for trait in found if least <= trait[2].sum() < len(rows)]
    families, names = [trait[0] for trait in found], [trait[1] for trait in found]
    columns = [sparse.csc_array(trait[2][:, None]) for trait in found]
    if rows.kind == "text":
        words, table = _words(rows.table["text"], least)
        # First, so that a word wins a tie with a range.
        families, names = words + families, [f'contain "{word}"' for word in words] + names
        columns.insert(0, table)
    table = sparse.hstack([sparse.csc_array((len(rows), 0)), *columns], "csc", dtype=np.float32)
    return Traits(names, families, table)


def _values(verb: str, values: "pd.Series[str]", least: int = 1) -> Iterator[tuple[str, str, Mask]]:
    for value, count in values.value_counts().items():
        if value and count >= least:
            yield verb, f'{verb} "{value}"', (values == value).to_numpy()


def _ranges(quantity: str, values: Floats) -> Iterator[tuple[str, str, Mask]]:
    def edges(shares: Any) -> list[float]:
        # Rounded, so that the description holds exactly.
        cuts = np.quantile(values, shares, method="nearest")
        return sorted({float(f"{cut:.3g}") for cut in cuts})

    for cut in edges(_TAILS):
        yield quantity, f"have {quantity} of {cut:g} or less", values <= cut
    for cut in edges(1 - np.array(_TAILS)):
        yield quantity, f"have {quantity} of {cut:g} or more", values >= cut
    for low, high in pairwise(edges([0.2, 0.4, 0.6, 0.8])):
        between = (values >= low) & (values <= high)
        yield quantity, f"have {quantity} of {low:g} to {high:g}", between


def _quantities(rows: Rows) -> Iterator[tuple[str, Floats]]:
    if rows.values is None:
        texts = rows.table["text"]
        size = texts.str.len().clip(lower=1)
        if texts.iloc[:1000].map(is_unspaced).mean() > 0.5:
            yield "a count of characters", np.asarray(size, float)
        else:
            yield "a count of words", np.array([len(text.split()) for text in texts], float)
        for name, pattern in (("digits", r"\d"), ("capitals", "[A-Z]"), ("non-ASCII", r"[^ -~\s]")):
            yield f"a share of {name}", (texts.str.count(pattern) / size).to_numpy(float)
    elif rows.kind == "image":
        pixels = rows.values.reshape(len(rows), -1)
        yield "a mean brightness", pixels.mean(axis=1, dtype=np.float32)
        yield "a contrast", pixels.std(axis=1, dtype=np.float32)
    else:
        steps = rows.values.shape[1]
        lengths = rows.table["length"].to_numpy() if "length" in rows.table else [steps] * len(rows)
        real = np.arange(steps) < np.asarray(lengths)[:, None]
        yield "a count of steps", real.sum(axis=1).astype(float)
        for number in range(min(rows.values.shape[2], _MOST_CHANNELS)):
            name = rows.channels[number] if rows.channels else f"channel {number + 1}"
            values = rows.values[:, :, number].astype(np.float32)
            yield f"in {name} a mean", values.mean(axis=1, where=real)
            yield f"in {name} a standard deviation", values.std(axis=1, where=real)
            yield f"in {name} a peak", np.abs(values).max(axis=1)


def _words(texts: "pd.Series[str]", least: int) -> tuple[list[str], Any]:
    counter = CountVectorizer(analyzer=terms, binary=True, min_df=least, max_features=_MOST_WORDS)
    try:
        table = counter.fit_transform(texts)
    except ValueError:  # No word is that common.
        return [], sparse.csc_array((len(texts), 0))
    words = counter.get_feature_names_out()
    # The first wins a tie, and a longer run of letters is likelier to be a whole word.
    order = np.argsort([-len(word) * is_unspaced(word) for word in words], kind="stable")
    return list(words[order]), sparse.csc_array(table)[:, order]
