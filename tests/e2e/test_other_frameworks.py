"""Whole rounds on a model that is not Keras's."""

import csv
import subprocess
import sys

import pytest

import deepstate
from deepstate.api.exporting import serve_export
from tests.serving.test_server import TEXTS, ask, assert_same
from tests.support.workspaces import FILLER, WORDS, Driver, text_data

pytestmark = pytest.mark.slow

VOCABULARY = ["<pad>", "<unk>", *FILLER, *(word for words in WORDS.values() for word in words)]
CODE = f"""
def build():
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words = torch.nn.Embedding({len(VOCABULARY)}, 8, padding_idx=0)
            self.rnn, self.out = torch.nn.GRU(8, 12), torch.nn.Linear(12, 3)

        def forward(self, text, lengths):
            return self.out(self.rnn(pack_padded_sequence(self.words(text), lengths))[1][-1])

    torch.manual_seed(0)
    return Net()

def numbers(texts):
    import numpy as np

    ids = [[len(word) for word in text.split()] for text in texts]
    return np.array([(row + [0] * 8)[:8] for row in ids])

def chances(texts):
    counts = [[1 + sum(w in words for w in text.split()) for words in {list(WORDS.values())}]
              for text in texts]
    return [[count / sum(row) for count in row] for row in counts]
"""


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.py").write_text(CODE)
    (tmp_path / "words.txt").write_text("\n".join(VOCABULARY))
    return text_data(tmp_path / "input")


def test_a_pytorch_module_learns_a_new_class_and_its_export_picks(cli, data, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnx")
    exec(CODE, scope := {})
    torch.save(scope["build"]().state_dict(), "weights.pt")
    options = ["--model", "nets:build", "--weights", "weights.pt", "--vocabulary", "words.txt"]
    settings = ["teacher.enabled=true", "teacher.encoder=null", "train.epochs=12"]
    settings.append("train.learning_rate=0.03")
    user = Driver.init(cli, tmp_path / "torch", data, *settings, options=options)
    user("run")
    user("labels", "add-class", "songs")
    user.answer({row: user.truth[row] for row in user.ids()} | {user.ids()[0]: "songs"})
    user("run")
    workspace = deepstate.Workspace(user.root)
    assert user.status()["model"] == 1
    assert workspace.evaluate(data[0], model=0)["accuracy"] < 0.5
    assert workspace.evaluate(data[0])["accuracy"] > 0.7
    user("verify")
    with workspace.serve_model() as server:
        assert_same(ask(server.address, TEXTS).json()["predictions"], workspace.predict(TEXTS))
    folder = user("export", "--format", "onnx").out.strip()
    assert deepstate.load_model(folder).classes == [*WORDS, "songs"]

    served = Driver.init(cli, tmp_path / "onnx", data, options=["--model", folder])
    assert "An ONNX graph cannot be retrained" in served.round().err
    assert served.status()["model"] == 0
    assert len(deepstate.Workspace(served.root).labels()) == 20


def test_a_model_with_its_own_preprocessing_is_served(cli, data, tmp_path):
    user = Driver.init(cli, tmp_path / "own", data, "model.preprocess=nets:numbers")
    user("run")
    workspace = deepstate.Workspace(user.root)
    folder, expected = workspace.export(tmp_path / "model"), workspace.predict(TEXTS)
    with workspace.serve_model() as own, serve_export(folder, "127.0.0.1", 0, True) as exported:
        for server in (own, exported):
            assert_same(ask(server.address, TEXTS).json()["predictions"], expected)
    assert "--trust" in cli("serve", folder).err


def test_a_function_picks_in_a_workspace(cli, data, tmp_path):
    options = ["--model", "nets:chances"]
    user = Driver.init(cli, tmp_path / "own", data, "select.strategy=auto", options=options)
    assert "cannot be retrained here" in user.round().err
    assert "serve that itself" in user("export", status=2).err
    user("labels", "audit")


def test_select_imports_no_tensorflow_for_another_model(data, tmp_path):
    pytest.importorskip("torch")
    code = "import sys; from deepstate.cli.main import main; status = main(sys.argv[1:])"
    code += "; sys.exit(status or 'keras' in sys.modules or 'tensorflow' in sys.modules)"
    given = ["--model", "nets:build", "--vocabulary", "words.txt", "--labeled", data[0]]
    rest = ["--pool", data[1], "--budget", "7", "--out", "picked.csv"]
    subprocess.run([sys.executable, "-c", code, "select", *given, *rest], check=True)
    with (tmp_path / "picked.csv").open() as stream:
        assert len(list(csv.DictReader(stream))) == 7
