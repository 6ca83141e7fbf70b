"""A workspace that begins with class names alone has a model from its first run on."""

import pytest

from deepstate import Workspace
from deepstate.api.settings import assigned
from tests.support.workspaces import QUICK, WORDS, texts


@pytest.mark.slow
def test_every_reading_command_works_during_round_1(tmp_path):
    pool = [text for _, text, _ in texts(60, 1, "p")]
    settings = assigned(QUICK) | {"serving.precision": 0.9}
    workspace = Workspace.create(tmp_path, pool=pool, classes=list(WORDS), settings=settings)
    status = workspace.run()
    assert (status.state, status.serving["share_answered"]) == ("waiting_for_labels", 0)
    assert workspace.predict(pool[:3])["abstain"].all()
    assert workspace.insights()["model"] == 0
    assert "only estimated" in workspace.report().read_text()
    for format in (None, "onnx"):
        assert (workspace.export(format=format) / "MODEL_CARD.md").is_file()


@pytest.mark.slow
def test_it_exports_as_onnx_after_a_round(released):
    workspace = Workspace(released("classes-closed").root)
    assert (workspace.export(format="onnx") / "model.onnx").is_file()
