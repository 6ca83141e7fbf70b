import numpy as np


def assert_traces(traces, expected):
    """`expected` holds each row's probabilities, (real steps, classes)."""
    assert traces.lengths.tolist() == [len(steps) for steps in expected]
    for row, p in enumerate(expected):
        n, labels = len(p), traces.labels[row]
        movement = np.abs(np.diff(p, axis=0, prepend=p[:1])).sum(axis=1) / 2
        np.testing.assert_allclose(traces.probabilities[row], p[-1], atol=1e-4)
        np.testing.assert_allclose(traces.confidences[row, :n], p.max(axis=1), atol=1e-4)
        np.testing.assert_allclose(traces.support[row, :n], p[:, labels[n - 1]], atol=1e-4)
        np.testing.assert_allclose(traces.movement[row, :n], movement, atol=1e-4)
        np.testing.assert_allclose(p[np.arange(n), labels[:n]], p.max(axis=1), atol=1e-6)
        assert labels[n - 1] == traces.probabilities[row].argmax()
        assert (labels[n:] == -1).all()
        for values in (traces.confidences, traces.support, traces.movement):
            assert not values[row, n:].any()
