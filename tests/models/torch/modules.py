"""Small classifiers in the ways that people write them, and rows to run them on."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
pack, unpack = nn.utils.rnn.pack_padded_sequence, nn.utils.rnn.pad_packed_sequence

WORDS, FEATURES, UNITS, STEPS = 30, 5, 6, 9


def series(rows=40, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, STEPS, FEATURES)).astype(np.float32)


def sentences(rows=40, padding=0, seed=0):
    rng = np.random.default_rng(seed)
    lengths = np.append(STEPS, rng.integers(1, STEPS + 1, rows - 1))[rng.permutation(rows)]
    ids = rng.integers(2, WORDS, (rows, STEPS))
    return np.where(np.arange(STEPS) < lengths[:, None], ids, padding), lengths


class Tagged(nn.Module):
    """`read` takes the top layer's outputs (rows, steps, units) and the last states."""

    def __init__(self, read, kind="LSTM", end=None, width=None, classes=3, **settings):
        super().__init__()
        torch.manual_seed(0)
        self.read, self.end = read, end or (lambda x: x)
        self.rnn = getattr(nn, kind)(FEATURES, UNITS, **{"batch_first": True} | settings)
        width = width or (self.rnn.proj_size or UNITS) * (1 + self.rnn.bidirectional)
        self.drop, self.out = nn.Dropout(0.1), nn.Linear(width, classes)
        self.out.weight.data *= 5

    def forward(self, x):
        y, last = self.rnn(x)
        y = y if self.rnn.batch_first else y.transpose(0, 1)
        return self.end(self.out(self.drop(self.read(y, last))))


def last_output(y, last):
    return y[:, -1]


class Reader(nn.Module):
    """Text with its lengths. `pool` is state, mean, gather or attention."""

    def __init__(self, pool="state", padding=0, packs=True, is_sorted=False, classes=3, **settings):
        super().__init__()
        torch.manual_seed(0)
        self.pool, self.packs, self.is_sorted = pool, packs, is_sorted
        self.words = nn.Embedding(WORDS, FEATURES, padding_idx=padding)
        self.rnn = nn.GRU(FEATURES, UNITS, batch_first=True, **settings)
        width = UNITS * (1 + self.rnn.bidirectional)
        self.query, self.out = nn.Linear(width, 1), nn.Linear(width, classes)
        self.out.weight.data *= 5

    def forward(self, text, text_lengths):
        x = self.words(text)
        if self.packs:
            y, h = self.rnn(pack(x, text_lengths, batch_first=True, enforce_sorted=self.is_sorted))
            y = unpack(y, batch_first=True, total_length=text.size(1))[0]
        else:
            y, h = self.rnn(x)
        real = (torch.arange(y.size(1))[None] < text_lengths[:, None])[..., None]
        if self.pool == "state":
            return self.out(torch.cat([h[-2], h[-1]], 1) if self.rnn.bidirectional else h[-1])
        if self.pool == "gather":
            return self.out(y[torch.arange(y.size(0)), text_lengths - 1])
        if self.pool == "mean":
            return self.out((y * real).sum(1) / text_lengths[:, None])
        return self.out((self.query(y).masked_fill(~real, -1e9).softmax(1) * y).sum(1))


class TimeFirst(Reader):
    def __init__(self):
        super().__init__()
        self.rnn.batch_first = False

    def forward(self, text, lengths):
        y, h = self.rnn(pack(self.words(text), lengths, enforce_sorted=False))
        return self.out(h[-1] + unpack(y)[0].sum(0))


class Idiom(Reader):
    """Ways to handle lengths that PyTorch's exporter gets wrong by itself."""

    def __init__(self, listed, read):
        super().__init__(padding=1)
        self.listed, self.read = listed, read

    def forward(self, pair):
        text, lengths = pair
        x = pack(self.words(text), self.listed(lengths), batch_first=True, enforce_sorted=False)
        return self.out(self.read(*unpack(self.rnn(x)[0], batch_first=True)))


def last_real(y, lengths):
    return y.gather(1, (lengths - 1).view(-1, 1, 1).expand(-1, 1, UNITS))[:, 0]


def pooled(y, lengths):
    return nn.functional.max_pool1d(y.relu().transpose(1, 2), y.size(1)).squeeze(2)


class Sentiment(nn.Module):
    """Takes its first state as an argument, and puts one sigmoid on every step."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(WORDS, FEATURES)
        self.rnn = nn.LSTM(FEATURES, UNITS, 2, batch_first=True)
        self.out = nn.Linear(UNITS, 1)
        self.out.weight.data *= 20

    def init_hidden(self, rows):
        return torch.zeros(2, rows, UNITS), torch.zeros(2, rows, UNITS)

    def forward(self, x, hidden):
        y, hidden = self.rnn(self.words(x), hidden)
        chances = torch.sigmoid(self.out(y.reshape(-1, UNITS)))
        return chances.view(x.size(0), -1)[:, -1], hidden


def own(module, *inputs):
    """The module's probabilities, where it gives logits."""
    with torch.no_grad():
        return module.eval()(*map(torch.as_tensor, inputs)).softmax(1).numpy()


def assert_steps(traces, by_step, lengths=None):
    """`by_step(count)` gives the probabilities after that many steps."""
    lengths = np.full(len(traces), STEPS) if lengths is None else lengths
    assert traces.lengths.tolist() == lengths.tolist()
    final = traces.probabilities.argmax(axis=1)
    for step in range(STEPS):
        expected, real = by_step(step + 1), step < lengths
        assert np.allclose(traces.confidences[real, step], expected.max(axis=1)[real], atol=1e-4)
        support = expected[np.arange(len(final)), final]
        assert np.allclose(traces.support[real, step], support[real], atol=1e-4)
        assert (traces.labels[~real, step] == -1).all()
    assert np.allclose(traces.probabilities, by_step(STEPS), atol=1e-4)
