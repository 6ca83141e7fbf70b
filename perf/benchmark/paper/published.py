"""The figures of Liu et al. (ICSE 2022), and of Table V of the later DeepVec study."""

import pandas as pd

_COLUMNS = [
    *("random", "hscov-cam", "deepstate", "deepstate at 20%"),
    *("gain of random", "gain of deepstate", "gain of all rows"),
    *("later deepstate", "later gini", "later DeepVec"),
]
# Bug detection rates are at a budget of 10% unless named otherwise; gains are in points.
PUBLISHED = pd.DataFrame.from_dict(
    {
        "MNIST LSTM": [0.33, 0.55, 0.63, 0.58, 9.86, 12.19, 19.15, 0.70, 0.80, 0.82],
        "MNIST BiLSTM": [0.33, 0.61, 0.69, 0.63, 7.84, 10.47, 18.49, 0.68, 0.84, 0.81],
        "Fashion LSTM": [0.32, 0.46, 0.60, 0.55, 4.29, 5.94, 9.17, 0.62, 0.69, 0.75],
        "Fashion GRU": [0.32, 0.42, 0.61, 0.56, 3.75, 5.35, 8.33, 0.61, 0.57, 0.70],
        "Snips BiLSTM": [0.12, 0.12, 0.31, 0.27, 2.22, 2.10, 1.94, 0.38, 0.40, 0.43],
        "Snips GRU": [0.10, 0.11, 0.30, 0.25, 0.06, 0.86, 0.82, 0.53, 0.60, 0.59],
        "AG News LSTM": [0.18, 0.24, 0.48, 0.42, 0.17, 0.37, 0.95, 0.47, 0.51, 0.53],
        "AG News BiLSTM": [0.21, 0.26, 0.46, 0.41, 0.28, 0.41, 1.28, 0.46, 0.48, 0.49],
    },
    orient="index",
    columns=_COLUMNS,
)
