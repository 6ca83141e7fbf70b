"""A second opinion on a text: the true labels of labeled rows that hold the same words.

A recurrent model's last state has already lost what misled it. The words have not.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from deepstate.selection.calibration.logistic import Array
from deepstate.selection.features import Matrix
from deepstate.selection.request import Indices, Labeled
from deepstate.selection.traces import Traces

# Added to each word's counts: for each class in naive Bayes, and in all for the residuals.
_PSEUDOCOUNT_A_CLASS = 0.1
_PSEUDOCOUNT = 5.0
# Of the model's log probabilities, where they join those of naive Bayes.
_MODEL_WEIGHT = 0.5


@dataclass(frozen=True)
class WordVotes:
    """Each table is (words + 1, classes). Its first line, of zeros, is for all unseen words.

    Attributes:
        lines: (token ids,), each id's line. The last stands for all larger ids.
        evidence: the log of how much likelier a class is with the word than without knowing it.
        residuals: by how much the truth exceeded the model's output on rows with the word.
    """

    lines: NDArray[np.int32]
    evidence: Matrix
    residuals: Matrix

    def features(self, traces: Traces) -> Matrix:
        """(rows, 4): how far the words back the predicted class. No columns if there are none."""
        if not self.evidence.shape[1]:
            return np.zeros((len(traces), 0), np.float32)
        bags, output = _bags(traces.tokens, self.lines), traces.probabilities
        predicted = np.arange(len(traces)), output.argmax(axis=1)

        def lead(votes: Matrix) -> Matrix:
            own = votes[predicted]
            votes[predicted] = -np.inf
            return np.asarray(own - votes.max(axis=1))

        # Words are not independent, so their sum overstates a long text's evidence.
        bayes = bags @ self.evidence / np.sqrt(np.diff(bags.indptr) + 1, dtype=np.float32)[:, None]
        joint, residuals = bayes + _MODEL_WEIGHT * np.log(output + 1e-6), bags @ self.residuals
        leads = [np.arcsinh(lead(bayes)), np.arcsinh(lead(joint)), lead(output + residuals)]
        return np.column_stack([*leads, residuals[predicted]]).astype(np.float32)


def _bags(tokens: NDArray[np.int32], lines: NDArray[np.int32]) -> sparse.csr_array:
    """(rows, words + 1) counts."""
    real = tokens != 0
    ends = np.append(0, np.cumsum(real.sum(axis=1)))
    words, shape = lines.take(tokens[real], mode="clip"), (len(tokens), lines.max() + 1)
    return sparse.csr_array((np.ones(len(words), np.float32), words, ends), shape)


def fit_words(labeled: Labeled, shares: Array, folds: Indices) -> tuple[WordVotes, Matrix]:
    """The votes, and the labeled rows' own features, each from the folds that it is not in."""
    traces = labeled.traces
    if not traces.tokens.any():
        empty = np.zeros((1, 0), np.float32)
        silent = WordVotes(np.zeros(1, np.int32), empty, empty)
        return silent, silent.features(traces)
    classes, ids = traces.probabilities.shape[1], np.unique(traces.tokens)
    lines = np.zeros(ids[-1] + 2, np.int32)
    lines[ids] = np.arange(1, len(ids) + 1)
    bags = _bags(traces.tokens, lines).T
    truth = labeled.labels[:, None] == np.arange(classes)
    # A row and its variants hold the same words, so together they count as one row.
    weights = (shares / np.bincount(labeled.parents, shares)[labeled.parents]).astype(np.float32)

    def fit(weights: Array) -> WordVotes:
        seen, counts = (bags @ weights)[:, None], bags @ (weights[:, None] * truth)
        usual = (counts.sum(axis=0) + 1) / (counts.sum() + classes)
        pseudocount = _PSEUDOCOUNT_A_CLASS * classes
        evidence = np.log((counts / usual + pseudocount) / (seen + pseudocount))
        residuals = (
            bags @ (weights[:, None] * (truth - traces.probabilities)) / (seen + _PSEUDOCOUNT)
        )
        return WordVotes(lines, evidence.astype(np.float32), residuals.astype(np.float32))

    own = np.empty((len(traces), 4), np.float32)
    for fold in np.unique(folds):
        own[folds == fold] = fit(weights * (folds != fold)).features(traces.take(folds == fold))
    return fit(weights), own
