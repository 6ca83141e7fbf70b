import json

import pytest

from deepstate._files import file_hash
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.stamps import json_hash


@pytest.fixture
def rejected(finished):
    """The gate promoted model 1 and rejected model 2, and model 0 was brought back."""
    earlier = {}
    for number, promoted in ((1, True), (2, False)):
        path = RoundFolder(finished.root, number).record
        record = json.loads(path.read_text())
        del record["hash"]
        record |= {"promoted": promoted, "current_model": 1, "files": record["files"] | earlier}
        path.write_text(json.dumps(record | {"hash": json_hash(record)}))
        earlier = {f"data/rounds/{number:04d}/record.json": file_hash(path)}
    finished("rollback", 0)
    return finished


def test_a_promotion_against_the_gate_is_on_the_record(rejected):
    assert "in place of model 0" in rejected("promote", 2, "--reason", "better at night").out
    assert rejected.status()["model"] == 2
    event = rejected.json("lineage")["rollbacks"][-1]
    assert (event["kind"], event["to"], event["reason"]) == ("promote", 2, "better at night")
    assert "Promoted " in rejected("lineage").out
    assert "Model 2 was promoted against the gate" in rejected("verify").out
    assert "Model 0 is current" in rejected("rollback").out

    path = rejected.root / "data/rollbacks.json"
    path.write_text(path.read_text().replace("at night", "by day"))
    assert "rollbacks.json was changed" in rejected("verify", status=1).out


def test_only_a_rejected_model_is_promoted_and_only_with_a_reason(rejected):
    for model, reason, message in (
        (1, "why not", "`deepstate rollback 1`"),
        (0, "why not", "already current"),
        (7, "why not", "There is no model 7"),
        (2, " ", "Say why"),
    ):
        assert message in rejected("promote", model, "--reason", reason, status=2).err
    assert len(rejected.read("rollbacks.json")) == 1
