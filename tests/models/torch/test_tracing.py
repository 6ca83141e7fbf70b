import logging
import threading

import numpy as np
import pytest

import deepstate
from deepstate.errors import DeepStateError, InputError
from deepstate.models.generic import tracer
from deepstate.models.opening import adopt
from tests.models.torch.modules import (
    FEATURES,
    STEPS,
    UNITS,
    Reader,
    Sentiment,
    Tagged,
    TimeFirst,
    assert_steps,
    last_output,
    nn,
    own,
    pack,
    sentences,
    series,
    torch,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("torch")]

X = series()
FORWARD = {
    "last output": lambda: Tagged(last_output),
    "stacked GRU": lambda: Tagged(lambda y, h: h[-1], "GRU", num_layers=2),
    "ReLU RNN": lambda: Tagged(last_output, "RNN", nonlinearity="relu", bias=False),
    "all layers": lambda: Tagged(lambda y, s: s[0].mean(0), num_layers=3),
    "cell state": lambda: Tagged(lambda y, s: s[1][-1], num_layers=2),
    "projected": lambda: Tagged(last_output, proj_size=4),
    "mean": lambda: Tagged(lambda y, s: y.mean(1)),
    "max": lambda: Tagged(lambda y, s: y.max(1).values, "GRU"),
    "attention": lambda: Tagged(lambda y, s: ((y @ s[0][0][..., None]).softmax(1) * y).sum(1)),
    "log-probabilities": lambda: Tagged(last_output, end=lambda x: x.log_softmax(1)),
}


@pytest.fixture
def fast(monkeypatch, caplog):
    """Lets a few rows take the fast path, and tells whether they did."""
    monkeypatch.setattr(tracer, "KERNELS_FROM", 0)
    caplog.set_level(logging.DEBUG, tracer.log.name)
    return lambda: "runs on the kernels" in caplog.text


@pytest.mark.parametrize("name", FORWARD)
def test_each_step_is_the_module_on_the_steps_so_far(name):
    module = FORWARD[name]()
    assert_steps(deepstate.trace(module, X, batch_size=16), lambda n: own(module, X[:, :n]))


def test_time_first_takes_its_rows_first_too(caplog):
    module = Tagged(last_output, batch_first=False)
    assert_steps(deepstate.trace(module, X), lambda n: own(module, X[:, :n].swapaxes(0, 1)))
    assert len(deepstate.trace(module, X[:STEPS])) == STEPS
    assert not caplog.text
    deepstate.trace(module, X.swapaxes(0, 1))
    assert "read as 9 rows of 40 steps" in caplog.text


def test_a_packed_time_first_module_is_not_fed_rows_for_steps():
    module, (ids, lengths) = TimeFirst(), sentences()
    ids = np.pad(ids, ((0, 0), (0, 20)))  # With this many steps, PyTorch takes it either way.
    found = deepstate.trace(module, (ids, lengths))
    assert np.allclose(found.probabilities, own(module, ids.T, lengths), atol=1e-5)


@pytest.mark.parametrize("pool", ["state", "gather", "mean", "attention"])
@pytest.mark.parametrize("settings", [{}, {"is_sorted": True}, {"padding": 1}, {"packs": False}])
def test_lengths_end_a_row(pool, settings):
    module, (ids, lengths) = Reader(pool, **settings), sentences(padding=settings.get("padding", 0))
    traces = deepstate.trace(module, (ids, lengths), batch_size=16)
    derived = deepstate.trace(module, ids)
    module.is_sorted = False
    whole = own(module, ids, lengths)

    def by_step(n):
        return np.where(lengths[:, None] > n, own(module, ids[:, :n], lengths.clip(max=n)), whole)

    assert_steps(traces, by_step, lengths)
    assert_steps(derived, by_step, lengths)
    assert ((traces.tokens != 0).sum(axis=1) == lengths).all()


def test_each_direction_has_read_as_many_steps():
    module, (ids, lengths) = Reader(bidirectional=True), sentences()

    def by_step(count):
        ends = [(row[:n][:count], row[:n][-count:]) for row, n in zip(ids, lengths, strict=True)]
        with torch.no_grad():
            states = [
                [module.rnn(module.words(torch.tensor(x)))[1][side] for side, x in enumerate(pair)]
                for pair in ends
            ]
            return module.out(torch.stack(list(map(torch.cat, states)))).softmax(1).numpy()

    assert_steps(deepstate.trace(module, {"text": ids, "text_lengths": lengths}), by_step, lengths)


def test_padding_in_front_is_read_but_is_no_step():
    module, (ids, lengths) = Sentiment(), sentences()
    ids = ids[:, ::-1].copy()
    with torch.no_grad():
        y = module.rnn(module.words(torch.tensor(ids)))[0]
        chances = module.out(y).sigmoid().numpy()
    both, rows = np.concatenate([1 - chances, chances], axis=2), np.arange(len(ids))
    traces = deepstate.trace(module, ids)
    assert_steps(
        traces, lambda n: both[rows, (STEPS - lengths + n - 1).clip(max=STEPS - 1)], lengths
    )


@pytest.mark.parametrize("end", [torch.sigmoid, torch.squeeze, lambda x: x.sigmoid().view(-1)])
def test_one_output_is_a_logit_unless_a_sigmoid_made_it(end):
    module = Tagged(last_output, classes=1)
    module.out.weight.data /= 20
    module.out.bias.data[:] = 0.5  # So that the logits look like probabilities.
    with torch.no_grad():
        chances = module.eval()(torch.tensor(X)).sigmoid().numpy()
    module.end = end
    assert np.allclose(deepstate.trace(module, X).probabilities[:, 1:], chances, atol=1e-5)
    assert np.allclose(deepstate.trace(module, X[:1]).probabilities[:, 1:], chances[0], atol=1e-5)


class Keeper(Tagged):
    """Keeps its batch size and its state between calls."""

    def __init__(self):
        super().__init__(last_output)
        self.batch_size, self.norm = 4, nn.BatchNorm1d(UNITS)
        self.hidden = self.init_hidden()

    def init_hidden(self):
        return torch.zeros(1, self.batch_size, UNITS), torch.zeros(1, self.batch_size, UNITS)

    def forward(self, x):
        y, self.hidden = self.rnn(x, self.hidden)
        return y[:, -1], self.out(self.norm(y[:, -1]))


def test_the_module_is_left_as_it_was_found():
    module = Keeper()
    module(torch.tensor(X[:4]))[1].sum().backward()
    module.drop.eval()
    weights = {name: x.clone() for name, x in module.state_dict().items()}
    parts = [dict(vars(part)) for part in module.modules()]
    hidden, gradient, draws = module.hidden, module.out.weight.grad.clone(), torch.get_rng_state()
    traces = deepstate.trace(module, X)
    deepstate.select(module, X, 3, "deepstate")
    assert all(torch.equal(x, module.state_dict()[name]) for name, x in weights.items())
    assert [x.training for x in module.modules()] == [part["training"] for part in parts]
    assert [vars(x).keys() for x in module.modules()] == [part.keys() for part in parts]
    assert not any(x._forward_hooks for x in module.modules())
    assert (module.hidden is hidden, module.batch_size) == (True, 4)
    assert torch.equal(gradient, module.out.weight.grad)
    assert torch.equal(draws, torch.get_rng_state())
    with torch.no_grad():
        expected = module.out(module.norm.eval()(module.rnn(torch.tensor(X))[0][:, -1]))
    assert np.allclose(traces.probabilities, expected.softmax(1), atol=1e-5)


class Sorter(Reader):
    """Sorts by itself, and in an order that turns rows of equal length round."""

    def forward(self, text, lengths):
        order = torch.tensor(np.argsort(lengths.numpy(), kind="stable")[::-1].copy())
        _, h = self.rnn(pack(self.words(text)[order], lengths[order], batch_first=True))
        return self.out(h[-1][order.argsort()])


class Cells(Tagged):
    def __init__(self):
        super().__init__(last_output)
        self.rnn = nn.GRUCell(FEATURES, UNITS)

    def forward(self, x):
        h = None
        for step in x.unbind(1):
            h = self.rnn(step, h)
        return self.out(h)


class OneRow(Tagged):
    def forward(self, x):
        return self.out(self.rnn(x.view(1, x.size(1), FEATURES))[0][0, -1])


class TakesPacked(Tagged):
    def forward(self, packed):
        return self.out(self.rnn(packed)[1][0][-1])


def test_rarer_ways_to_write_a_module():
    ids, lengths = sentences()
    by_hand, plain = deepstate.trace(Sorter(), (ids, lengths)), Reader()
    assert_steps(by_hand, lambda n: own(plain, ids, lengths.clip(max=n)), lengths)
    cells, plain = Cells(), Tagged(last_output)
    assert_steps(deepstate.trace(cells, X), lambda n: own(cells, X[:, :n]))
    assert_steps(deepstate.trace(OneRow(last_output), X), lambda n: own(plain, X[:, :n]))
    packed = pack(torch.tensor(X), lengths, batch_first=True, enforce_sorted=False)
    found = deepstate.trace(TakesPacked(last_output), packed)
    assert found.lengths.tolist() == lengths.tolist()
    assert np.allclose(found.confidences[:, 0], own(plain, X[:, :1]).max(axis=1), atol=1e-5)


class TakesPair(Reader):
    def forward(self, pair):
        text, lengths = pair
        return super().forward(text, lengths)


class TakesState(Reader):
    def forward(self, text, hidden=None, lengths=None):
        assert hidden is None
        return super().forward(text, lengths)


def test_lengths_find_their_place():
    ids, lengths = sentences()
    expected = own(Reader(), ids, lengths)
    for module, inputs in [
        (TakesPair(), ids),
        (TakesState(), (ids, lengths)),
        (TakesState(), (ids, None, lengths)),
    ]:
        assert np.allclose(deepstate.trace(module, inputs).probabilities, expected, atol=1e-5)


class KeepsState(Tagged):
    """Its features are as wide as its scores, and it holds what cannot be copied."""

    def __init__(self):
        super().__init__(last_output, "GRU", classes=UNITS)
        self.batch_size, self.lock = 4, threading.Lock()
        self.hidden_state = self.init_hidden()

    def init_hidden(self):
        return torch.zeros(1, self.batch_size, UNITS)

    def forward(self, x):
        _, self.hidden_state = self.rnn(x, self.hidden_state)
        return self.hidden_state[0], self.out(self.hidden_state[0])


def test_a_kept_state_starts_anew_and_is_not_taken_for_the_scores():
    plain = Tagged(last_output, "GRU", classes=UNITS)
    assert_steps(deepstate.trace(KeepsState(), X), lambda n: own(plain, X[:, :n]))


def test_a_head_that_takes_one_length_ends_on_the_modules_output():
    module = Tagged(lambda y, s: y.flatten(1), width=STEPS * UNITS)
    traces = deepstate.trace(module, X)
    assert np.allclose(traces.probabilities, own(module, X), atol=1e-5)
    repeated = module.rnn(torch.tensor(X[:, :1]))[0].repeat(1, STEPS, 1).flatten(1)
    assert np.allclose(traces.confidences[:, 0], module.out(repeated).softmax(1).max(1)[0].data)


def test_hidden_states_come_in_the_order_of_the_rows():
    module, (ids, lengths) = Reader(is_sorted=True), sentences()
    ((states, counts),) = adopt(module).hidden_states(ids)
    expected = module.rnn(module.words(torch.tensor(ids)))[0].detach().numpy()
    assert counts.tolist() == lengths.tolist()
    assert np.allclose(states, expected * (ids != 0)[..., None], atol=1e-5)


@pytest.mark.parametrize("name", ["last output", "stacked GRU", "ReLU RNN", "mean", "max"])
def test_a_common_shape_takes_the_fast_path(name, fast):
    module = FORWARD[name]()
    assert_steps(deepstate.trace(module, X), lambda n: own(module, X[:, :n]))
    assert fast()


@pytest.mark.parametrize("module", [Reader(bidirectional=True), Reader("mean", 1), Sentiment()])
def test_the_fast_path_gives_the_same_traces(module, fast, monkeypatch):
    ids = sentences(padding=module.words.padding_idx or 0)[0]
    quick = deepstate.trace(module, ids)
    assert fast()
    monkeypatch.setattr(tracer, "KERNELS_FROM", np.inf)
    for name, value in vars(deepstate.trace(module, ids)).items():
        assert name == "device" or np.allclose(value, getattr(quick, name), atol=1e-4), name


def test_what_shows_in_one_row_keeps_a_module_off_the_fast_path(fast):
    module, rows = nn.Sequential(nn.Hardtanh(-9, 9), Tagged(last_output)), series(200)
    rows[101, -1, 0] = 50
    assert np.allclose(deepstate.trace(module, rows).probabilities, own(module, rows), atol=1e-5)
    assert not fast()


def test_a_module_with_no_steps_still_selects():
    module = nn.Sequential(nn.Flatten(), nn.Linear(STEPS * FEATURES, 3))
    gini = 1 - np.square(own(module, X)).sum(axis=1)
    assert deepstate.select(module, X, 3, "gini").indices[0] == gini.argmax()
    with pytest.raises(DeepStateError, match=r"no LSTM.*can still run"):
        deepstate.select(module, X, 3, "deepstate")


@pytest.mark.parametrize(
    ("module", "inputs", "message"),
    [
        (Tagged(last_output), X[..., :4], r"fails on rows with x of shape \(9, 4\)"),
        (Tagged(lambda y, s: y), X, "no classifier.*shapes"),
        (Tagged(last_output, end=lambda x: (x + 9).sigmoid()), X[:0], "no rows"),
        (Tagged(last_output, end=torch.sigmoid, classes=9), X, "independent sigmoids"),
        (Tagged(last_output), np.where(np.arange(40)[:, None, None] == 7, np.nan, X), "rows 7 "),
        (Tagged(last_output), ["some", "texts"], "Tokenize"),
        (Reader(), sentences()[0] + 20, "token ids from"),
        (Reader(), {"words": sentences()[0]}, "inputs are text, text_lengths"),
        (Reader(), [[2, 3], [4], [5]], "differ in length"),
    ],
)
def test_a_mistake_is_named(module, inputs, message):
    with pytest.raises(InputError, match=message):
        deepstate.trace(module, inputs)


def test_the_batch_halves_when_memory_runs_out_on_a_prefix():
    def greedy(y, state):
        if len(y) > 20 and y.shape[1] < STEPS:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return y.mean(1)

    module, x = Tagged(greedy), np.tile(X, (20, 1, 1))
    expected = deepstate.trace(module, x, batch_size=8).confidences
    np.testing.assert_allclose(deepstate.trace(module, x).confidences, expected, atol=1e-5)
