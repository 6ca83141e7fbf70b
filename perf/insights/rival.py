"""cleanlab's rankings of the rows in a file. It runs in an environment of its own."""

import sys

import numpy as np
from cleanlab.count import estimate_cv_predicted_probabilities
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression

rows = dict(np.load(sys.argv[1]))
ranked = {"cleanlab, our probabilities": get_label_quality_scores(rows["labels"], rows["chances"])}
model = LogisticRegression(C=30, max_iter=100)
chances = estimate_cv_predicted_probabilities(rows["points"], rows["labels"], model, seed=0)
ranked["cleanlab, logistic"] = get_label_quality_scores(rows["labels"], chances)
np.savez(sys.argv[1], **{name: np.argsort(scores) for name, scores in ranked.items()})
