import numpy as np

from deepstate.models.training import TrainingSet


def labeled_set(rows, classes, validation):
    """Labeled rows alone, each with the same weight."""
    targets = np.float32(rows.table["label"].to_numpy()[:, None] == np.array(classes, object))
    return TrainingSet(rows, classes, targets, np.ones(len(rows), np.float32), validation)
