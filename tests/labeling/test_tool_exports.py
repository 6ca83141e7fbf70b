import json

import pytest

from deepstate.datasets.task import MultiLabel
from deepstate.errors import InputError

ANSWERS = {"r0": ["PlayMusic"], "r1": ["GetWeather"], "r2": []}
TOOLS = {
    "doccano": lambda row, labels: {"id": row, "label": labels, "Comments": []},
    "doccano with data": lambda row, labels: {"id": row, "data": "words", "label": labels},
    "prodigy": lambda row, labels: {
        "meta": {"id": row},
        "label": (labels or ["PlayMusic"])[0],
        "answer": "accept" if labels else "reject",
        "_task_hash": 1,
    },
    "prodigy choice": lambda row, labels: {
        "id": row,
        "accept": labels,
        "answer": "accept",
        "_task_hash": 1,
    },
    "argilla": lambda row, labels: {
        "id": row,
        "fields": {"text": "words"},
        "responses": {"intent": [{"value": label} for label in labels]},
        "suggestions": {"intent": {"value": "PlayMusic"}},
    },
}


@pytest.mark.parametrize("ending", ["json", "jsonl"])
@pytest.mark.parametrize("tool", TOOLS)
def test_another_tools_export_gives_answers(office, tool, ending):
    office.hand_out(3)
    items = [TOOLS[tool](*answer) for answer in ANSWERS.items()]
    text = json.dumps(items) if ending == "json" else "\n".join(map(json.dumps, items))
    assert office.take(office.file(f"export.{ending}", text)).new == 2
    assert {row: [a.label for a in office.known.answers(row)] for row in ANSWERS} == ANSWERS


@pytest.mark.parametrize("tool", ["doccano", "prodigy choice", "argilla"])
def test_another_tools_export_gives_several_classes(office, tool):
    office.options = office.options.for_task(MultiLabel())
    office.hand_out(2)
    both = ["PlayMusic", "GetWeather"]
    items = [TOOLS[tool]("r0", [both] if tool == "argilla" else both), TOOLS[tool]("r1", both[:1])]
    office.take(office.file("export.jsonl", "\n".join(map(json.dumps, items))))
    assert office.known.labels == {"r0": "GetWeather|PlayMusic", "r1": "PlayMusic"}


def test_several_labels_are_named_as_such(office):
    office.hand_out(1)
    with pytest.raises(InputError, match="several classes"):
        office.take(office.file("a.csv", "id,label\nr0,\"['PlayMusic', 'GetWeather']\"\n"))
