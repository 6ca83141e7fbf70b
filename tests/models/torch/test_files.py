import os

import numpy as np
import pytest

import deepstate
from deepstate.errors import InputError
from tests.models.torch.modules import Reader, Tagged, assert_steps, last_output, own, series, torch

safetensors = pytest.importorskip("safetensors.torch")
BUILD = "tests.models.torch.modules:Reader"


@pytest.fixture(scope="module")
def state():
    return {name: value + 1 for name, value in Reader().state_dict().items()}


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda state, path: safetensors.save_file(state, path),
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
        lambda state, path: torch.save(
            {"epoch": 3, "optimizer": {"state": {}}, "net": state}, path
        ),
        lambda state, path: torch.save({f"module.{name}": x for name, x in state.items()}, path),
        lambda state, path: torch.save(state | {"criterion.weight": torch.ones(3)}, path),
        lambda state, path: torch.save(
            {
                "ema": {name: x * 0 for name, x in state.items()},
                "state_dict": {f"model._orig_mod.{name}": x for name, x in state.items()}
                | {"criterion.weight": torch.ones(3), "accuracy.total": torch.ones(1)},
            },
            path,
        ),
        lambda state, path: torch.save(
            {"best": torch.ones(1), "w": {f"my.tagger.{name}": x for name, x in state.items()}},
            path,
        ),
    ],
)
def test_weights_open_as_people_save_them(state, save, tmp_path):
    save(state, tmp_path / "weights.bin")
    module = deepstate.load_model(BUILD, weights=tmp_path / "weights.bin")
    assert all(torch.equal(value, state[name]) for name, value in module.state_dict().items())
    with pytest.raises(InputError, match="holds weights, but no model"):
        deepstate.load_model(tmp_path / "weights.bin")


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickles_code_runs_only_with_trust(state, tmp_path):
    path, sign = tmp_path / "model.pt", tmp_path / "sign"
    torch.save({"state": state, "more": MakesAFolder(sign)}, path)
    for arguments in ({"path": path}, {"path": BUILD, "weights": path}):
        with pytest.raises(InputError, match=r"can run code.*model\.trust"):
            deepstate.load_model(**arguments)
    assert not sign.exists()
    deepstate.load_model(BUILD, trust=True, weights=path)
    assert sign.exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_whole_module_needs_trust(tmp_path):
    module, rows = Tagged(last_output, end=torch.nn.Identity()).eval(), series()
    torch.save(module, tmp_path / "pickled.pt")
    torch.jit.trace(module, torch.tensor(rows)).save(tmp_path / "script.pt")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="trust"):
            deepstate.load_model(path)
        traces = deepstate.trace(deepstate.load_model(path, trust=True), rows)
        assert_steps(traces, lambda count: own(module, rows[:, :count]))


def test_a_file_that_does_not_fit_is_explained(state, tmp_path):
    path = tmp_path / "weights.pt"
    torch.save(Reader(classes=7).state_dict(), path)
    with pytest.raises(InputError, match=r"out.weight of shape \(7, 6\), not \(3, 6\)"):
        deepstate.load_model(BUILD, weights=path)
    torch.save({"teacher": state, "student": state}, tmp_path / "two.pt")
    with pytest.raises(InputError, match=r"several sets of weights.*teacher\., student\."):
        deepstate.load_model(BUILD, weights=tmp_path / "two.pt")
    torch.save({"net": state | {"rnn.weight_ih_l1": torch.ones(3)}}, tmp_path / "deeper.pt")
    with pytest.raises(InputError, match="weight_ih_l1, which the module lacks"):
        deepstate.load_model(BUILD, weights=tmp_path / "deeper.pt")
    for data in (path.read_bytes()[:900], b"", np.arange(9).tobytes()):
        path.write_bytes(data)
        with pytest.raises(InputError, match="damaged or cut short"):
            deepstate.load_model(BUILD, weights=path)
    with pytest.raises(InputError, match="takes no argument"):
        deepstate.load_model("tests.models.torch.modules:Tagged")
