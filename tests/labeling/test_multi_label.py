import pytest

from deepstate.datasets.task import MultiLabel
from deepstate.errors import InputError
from deepstate.labeling.amending import add_class, rename_classes
from deepstate.labeling.entries import GIVEN
from deepstate.labeling.studio.tasks import labeling_config

CLASSES = ["card", "lost", "pin"]


@pytest.fixture
def office(office):
    office.options = office.options.for_task(MultiLabel())
    office.hand_out(4, classes=CLASSES)
    return office


def test_an_empty_cell_is_no_answer_and_none_is_one(office):
    office.take(office.file("a.csv", "id,label\nr0,Lost | card\nr1,none\nr2,\nr3,skip\n"))
    assert office.known.labels == {"r0": "card|lost", "r1": "none"}


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("card|pim", '"pim" is not a class'), ("card|none", "beside"), ("card|skip", "alone")],
)
def test_a_cell_that_is_partly_wrong_is_refused(office, cell, cause):
    with pytest.raises(InputError, match=cause):
        office.take(office.file("a.csv", f"id,label\nr0,{cell}\n"))


@pytest.mark.parametrize(
    "content",
    [
        "id,label\nr0,card,lost\nr1,pin\n",
        "id,label,\nr0,card,lost\nr1,pin,\n",
        "id|label\nr0|card|lost\nr1|pin\n",
        "id,label,labeler\nr0,card,lost,ana\nr1,pin,ana\n",
        "id,label,Label 2\nr0,card,lost\nr1,pin,\n",
        "id,label\nr0,card;lost\nr1,pin\n",
    ],
)
def test_a_second_class_is_never_dropped(office, content):
    path = office.file("a.csv", content)
    with pytest.raises(InputError, match=r'line 2: .*lost.* Join .* with "\|"'):
        office.take(path)
    office.take(path, skip_invalid=True)
    assert office.known.labels == {"r1": "pin"}


def test_a_class_in_a_column_of_another_name_is_no_answer(office):
    office.take(office.file("a.csv", ",id,label,guess\npin,r0,card,lost\n"))
    assert office.known.labels == {"r0": "card"}


def test_votes_and_renames_go_class_by_class(office):
    for labeler, label in zip("abc", ["card|lost", "card", "lost|pin"], strict=True):
        office.say(labeler, "r0", label)
    rename_classes(office.ledger, office.known, {"card": "visa"}, reason="", by=None)
    assert office.known.labels == {"r0": "lost|visa"}


def test_a_later_class_is_unknown_until_someone_says(office):
    office.say("Ana", "r0", "card")
    office.say("Ana", "r1", "card")
    add_class(office.ledger, CLASSES, "fee", MultiLabel())
    office.say("Ana", "r2", "card")
    office.say("Ben", "r1", "card", review=True)
    unknown = [office.known.unknown(row, CLASSES) for row in (GIVEN + "a", "r0", "r1", "r2")]
    assert unknown == [["fee"], ["fee"], [], []]
    with pytest.raises(InputError, match="cannot name a class"):
        add_class(office.ledger, CLASSES, "a|b", MultiLabel())


def test_label_studio_offers_several_and_gives_them_back(office):
    assert 'choice="multiple"' in labeling_config(office.batches[0], office.options)
    result = '[{"from_name": "label", "value": {"choices": ["pin", "card"]}}]'
    annotation = f'{{"id": 1, "completed_by": 1, "created_at": "2025-01-01", "result": {result}}}'
    export = f'[{{"id": 1, "data": {{"sample_id": "r0"}}, "annotations": [{annotation}]}}]'
    office.take(office.file("a.json", export))
    assert office.known.labels == {"r0": "card|pin"}
