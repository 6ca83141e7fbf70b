import json

import pytest

from deepstate.datasets.readers.formats.tables import read_table
from deepstate.errors import InputError

PAIRS = [("play a song", "music"), ("will it rain", "weather"), ("turn it up", "music")]


def choices(label, control="kind", **more):
    result = [{"from_name": control, "type": "choices", "value": {"choices": [label]}}]
    rating = {"from_name": "stars", "type": "rating", "value": {"rating": 3}}
    return {"completed_by": 1, "result": [*result, rating], **more}


def prodigy(text, **more):
    return {"text": text, "_input_hash": 7, "_task_hash": 8, "answer": "accept", **more}


OPTIONS = [{"id": "music", "text": "Some music"}, {"id": "weather", "text": "The weather"}]
EXPORTS = {
    "doccano": lambda text, label: {"text": text, "label": [label], "Comments": []},
    "doccano with data": lambda text, label: {"data": text, "label": [label]},
    "doccano with cats": lambda text, label: {"text": text, "cats": [label], "entities": []},
    "early doccano": lambda text, label: {
        "text": text,
        "annotations": [{"label": label, "user": 1}, {"label": label, "user": 2}],
    },
    "spacy": lambda text, label: {"text": text, "cats": {"other": 0.0, label: 1.0}},
    "an object": lambda text, label: {"text": text, "label": {"id": 4, "name": label}},
    "prodigy": lambda text, label: prodigy(text, label=label),
    "prodigy choice": lambda text, label: prodigy(text, options=OPTIONS, accept=[label]),
    "label studio": lambda text, label: {
        "data": {"review": text, "label": "stale"},
        "annotations": [
            choices("cancelled", was_cancelled=True),
            choices(label, updated_at="2025-02"),
            choices("first thought", updated_at="2025-01"),
        ],
        "predictions": [choices("guess")],
    },
    "label studio min": lambda text, label: {
        "text": text,
        "kind": label,
        "annotator": 1,
        "annotation_id": len(text),
        "lead_time": 2,
    },
    "argilla": lambda text, label: {
        "fields": {"text": text},
        "responses": {"kind": [{"value": label, "user_id": "u"}]},
        "suggestions": {"label": {"value": "guess"}},
    },
}


def lines(items):
    return "".join(json.dumps({"id": f"r{n}", **item}) + "\n" for n, item in enumerate(items))


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_gives_first_labels(write, read, tool):
    path = write("export.jsonl", lines(EXPORTS[tool](*pair) for pair in PAIRS))
    assert list(read(path).table[["text", "label"]].itertuples(False, None)) == PAIRS
    assert read(path, labeled=False).table["text"].tolist() == [text for text, _ in PAIRS]


SEVERAL = {
    "doccano": lambda text, labels: {"text": text, "label": labels, "Comments": []},
    "spacy": lambda text, labels: {"text": text, "cats": {n: float(n in labels) for n in "ab"}},
    "prodigy": lambda text, labels: prodigy(text, accept=labels),
    "label studio": lambda text, labels: {
        "data": {"text": text},
        "annotations": [{"result": [{"from_name": "kind", "value": {"choices": labels}}]}],
    },
    "argilla": lambda text, labels: {
        "fields": {"text": text},
        "responses": {"kind": [{"value": labels, "user_id": "u"}]},
    },
}


@pytest.mark.parametrize("tool", SEVERAL)
def test_an_export_gives_several_first_labels(write, read, tool):
    labels = [["b", "a"], ["b"], []]
    items = [SEVERAL[tool](text, own) for (text, _), own in zip(PAIRS, labels, strict=True)]
    rows = read(write("export.jsonl", lines(items)), multi_label=True)
    assert rows.table["label"].tolist() == ["a|b", "b", "none"]


def test_what_nobody_accepted_is_no_label(write, read, caplog):
    caplog.set_level("INFO")
    answers = ("accept", "reject", "ignore")
    items = [prodigy(t, label=n, answer=a) for (t, n), a in zip(PAIRS, answers, strict=True)]
    as_csv = "".join(f"r,{i['text']},{i['label']},{i['answer']}\n" for i in items)
    for path in (write("a.jsonl", lines(items)), write("a.csv", f"id,text,label,answer\n{as_csv}")):
        assert read(path).table["text"].tolist() == ["play a song"]
        table = read_table(path)
        assert [row[table.find("label")] for row in table.rows] == ["music", "", ""]
    assert "2 rows are left out" in caplog.text


def test_a_models_guess_is_never_taken_for_the_label(write, read):
    path = write("a.csv", "text,predicted_label\n" + "".join(f"{t},{n}\n" for t, n in PAIRS))
    with pytest.raises(InputError, match="no column of labels"):
        read(path)


def test_of_two_controls_one_must_be_named(write, read):
    def task(text, label):
        both = choices(label)["result"] + choices("low", "urgency")["result"]
        return {"data": {"text": text}, "annotations": [{"result": both}]}

    path = write("a.jsonl", lines(task(*pair) for pair in PAIRS))
    with pytest.raises(InputError, match=r"kind.*urgency.*data\.label_column"):
        read(path)
    assert read(path, label_column="kind").table["label"].tolist() == [n for _, n in PAIRS]


def test_label_studios_own_export(shared, read_with_problems):
    rows, problems = read_with_problems(shared / "label-studio-exports/text.all.json")
    labels = dict(rows.table[["id", "label"]].values)
    assert [labels[row] for row in ("007", "s6", "NA")] == ["PlayMusic", "GetWeather", "GetWeather"]
    assert not labels.keys() & {"s2", "s3", "s4", "s7", "s9", "s12"}
    assert ["several labels" in problem for problem in problems] == [True, True]
