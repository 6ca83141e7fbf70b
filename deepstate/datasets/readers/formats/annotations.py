"""What the exports of labeling tools say: Label Studio, doccano, Prodigy, spaCy and Argilla."""

from collections.abc import Sequence
from typing import Any

from deepstate.datasets.readers.formats.table_file import Records
from deepstate.datasets.readers.names import LABEL, name_key

JsonObject = dict[str, Any]

# A tool may ask several questions about a row. Each becomes a column under this prefix.
QUESTION = "annotations."
# Under "answer", Prodigy says whether the person agreed to the label beside it.
UNANSWERED = frozenset(("reject", "ignore", ""))


def as_row(item: JsonObject) -> JsonObject:
    """An exported task with only its content and what people answered; other items as they are."""
    given = item.get("annotations", item.get("completions"))
    if isinstance(item.get("data"), dict) and isinstance(given, list):
        row_id = item["data"].get("sample_id", item.get("id"))
        return _answered({"id": row_id, "data": item["data"]}, _studio_choices(given))
    if isinstance(item.get("fields"), dict) and isinstance(item.get("responses"), dict):
        answers = {
            question: [r for r in _objects(found) if r.get("status") not in ("draft", "discarded")]
            for question, found in item["responses"].items()
        }
        return _answered({"id": item.get("id"), "fields": item["fields"]}, answers)
    if "_task_hash" in item or "_input_hash" in item or {"accept", "answer"} <= item.keys():
        # The options of a choice are what was offered, and `accept` is what was chosen.
        item = {"label": item.get("label"), **item, "options": None, "config": None}
        item["label"] = item.pop("accept", item["label"])
        item.setdefault("annotator", item.get("_annotator_id"))
        if isinstance(item.get("meta"), dict) and "id" in item["meta"]:
            item.setdefault("id", item["meta"]["id"])
        return {key: value for key, value in item.items() if not key.startswith("_")}
    if "cats" in item:
        item["label"] = item.pop("cats")
    elif (
        isinstance(given, list)
        and "label" not in item
        and all("label" in a for a in _objects(given))
    ):
        item["label"] = item.pop("annotations", given)
    # In a list, an object stays one cell.
    return item | {"label": [item["label"]]} if isinstance(item.get("label"), dict) else item


def _objects(items: object) -> list[JsonObject]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _answered(row: JsonObject, answers: dict[str, list[JsonObject]]) -> JsonObject:
    cells = {QUESTION + question: found for question, found in answers.items()}
    return row | cells | {"answer": "accept" if any(answers.values()) else "ignore"}


def _studio_choices(annotations: object) -> dict[str, list[JsonObject]]:
    """By control, the choices of each person's last annotation. A cancelled one has none."""
    kept = [item for item in _objects(annotations) if not item.get("was_cancelled")]
    kept.sort(key=lambda item: str(item.get("updated_at") or item.get("created_at")))
    choices: dict[str, list[JsonObject]] = {}
    for item in {str(item.get("completed_by")): item for item in kept}.values():
        for result in _objects(item.get("result")):
            value = result.get("value")
            if isinstance(value, dict) and ("choices" in value or "taxonomy" in value):
                choices.setdefault(str(result.get("from_name")), []).append(value)
    return choices


def answer_column(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> int | None:
    """The column that says whether a person gave or accepted the row's label."""
    if "annotation_id" in columns and "annotator" in columns:
        return columns.index("annotation_id")
    keys = [*map(name_key, columns)]
    task = any(name.startswith((QUESTION, "data.", "fields.")) for name in columns)
    if "answer" in keys and (task or _label_columns(columns)):
        found = {row[keys.index("answer")].strip().lower() for row in rows}
        return keys.index("answer") if any(found) and found <= {"accept", *UNANSWERED} else None
    return None


def _label_columns(columns: Sequence[str]) -> list[int]:
    return [at for at, name in enumerate(columns) if name_key(name) in map(name_key, LABEL)]


def without_rejected(columns: Sequence[str], answer: int, records: Records) -> Records:
    """A label that was only suggested is nobody's answer, so its cell is emptied."""
    labels = _label_columns(columns)
    for line, cells in records:
        cells[answer] = cells[answer].strip().lower()
        for column in labels if cells[answer] in UNANSWERED else ():
            cells[column] = ""
        yield line, cells
