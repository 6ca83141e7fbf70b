import pytest

from deepstate import Workspace
from deepstate.errors import InputError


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
