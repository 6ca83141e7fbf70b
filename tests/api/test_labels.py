import numpy as np
import pytest

from deepstate import Workspace
from deepstate.api.labels import lines_of
from deepstate.errors import InputError
from deepstate.labeling.importing import Importer
from tests.support.office import Office


@pytest.fixture
def workspace(released):
    return Workspace(released("text-open").root)


def test_a_frame_whose_ids_slipped_against_its_texts_is_refused(workspace):
    before, frame = workspace.labels(), workspace.batch().tail(2).assign(label="music")
    with pytest.raises(InputError, match="but the text is that of"):
        workspace.label(frame.assign(id=frame["id"].tolist()[::-1]))
    assert workspace.labels().equals(before)
    assert workspace.label(frame).new == 2


def test_a_second_opinion_names_the_label_that_it_unsettles(workspace, caplog):
    row = workspace.batch()["id"].iloc[-1]
    workspace.label({row: "music"}, labeler="ana")
    assert workspace.label({row: "travel"}, labeler="bo").unsettled == [row]
    assert f"leave training: {row}. To settle" in caplog.text


def test_one_hot_labels_keep_their_order_and_need_classes_numbered_from_zero(tmp_path):
    office = Office(tmp_path)
    office.hand_out(2, classes=list("012"))
    lines = lines_of({"r0": [1, 0, 0], "r1": np.array([0.0, 1.0, 0.0])})
    with pytest.raises(InputError, match=r"r1: .* which class each mark is for"):
        Importer(office.ledger, list("123")).take_labels(lines)
    Importer(office.ledger, list("012")).take_labels(lines)
    assert office.known.labels == {"r0": "0", "r1": "1"}
