"""A model's or a row's lineage as text. The JSON has the whole of it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from deepstate._text import printable
from deepstate.errors import some

Fact = tuple[str, str]

_CHANGES = {
    "add_rows": "Added",
    "review": "To review",
    "reopen": "Reopened",
    "rename": "Renamed",
    "erase": "Erased",
}
_DETAILS = {"source": "from", "as": "as the row"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def model_text(lineage: Mapping[str, Any]) -> str:
    title = f"Model {lineage['model']}" + (" (current)" if lineage["current"] else "")
    hint = "--json lists every row with its label and labelers, and every setting."
    return f"{_block(title, _model_facts(lineage))}\n{hint}"


def row_text(lineage: Mapping[str, Any]) -> str:
    places = {"pool": "in the pool", "labeled": "in the labeled data", "left out": "left out"}
    return "\n\n".join(
        _block(f"Row {row['id']}, {places[row['set']]}", _row_facts(row)) for row in lineage["rows"]
    )


def _model_facts(lineage: Mapping[str, Any]) -> Iterator[Fact]:
    parent, rows, environment = lineage["parent"], lineage["rows"], lineage["environment"]
    made = {
        "imported": "imported; what it was trained on is not known",
        "first": "trained on the labeled data",
        "untrained": "not trained, since the workspace began with no labels",
        "fine_tune": f"fine-tuned from model {parent}",
        "scratch": f"trained from scratch, with the architecture of model {parent}",
    }
    yield "Made", f"{lineage['time']}, {made[lineage['mode']]}"
    yield "Path", f"{lineage['path']} (md5 {lineage['md5']})"
    if lineage["inherits"]:
        yield "Inherits", f"the rows of {_models(lineage['inherits'])}"
    if lineage["verdict"]:
        yield "Gate", lineage["verdict"]["summary"]
    for event in lineage["rollbacks"]:
        switch = f"from model {event['from']} to {event['to']}"
        name = {"promote": "Promoted", "approve": "Approved"}.get(event.get("kind"), "Rollback")
        yield name, f"{event['time']}, {switch}, by {event['by']}. {event['reason']}".strip()
    if rows:
        sets = Counter(kind for kind, _ in {(row["set"], row["id"]) for row in rows})
        variants = counted(sum(len(row["variants"]) for row in rows), "variant")
        yield "Rows", f"{sets['labeled']:,} labeled and {sets['pool']:,} from the pool; {variants}"
        yield "Labels", _tally(lineage["labels"])
    if erased := {(row["set"], row["id"]) for row in rows if row["erased"]}:
        yield "Erased", f"{counted(len(erased), 'row')} of those, after it was trained"
    if guessed := {guess["id"] for guess in lineage["guesses"]}:
        yield "Guesses", f"{counted(len(guessed), 'unlabeled row')}, taught with a teacher's guess"
    if lineage["labelers"]:
        yield "Labelers", _tally(lineage["labelers"])
    for role in dict.fromkeys(source["role"] for source in lineage["sources"]):
        files = [_file(source) for source in lineage["sources"] if source["role"] == role]
        yield "Source", f"{role}: {some(files, 5)}"
    yield "Settings", f"{lineage['settings_path']}, seed {lineage['seed']}"
    source = environment["source_sha256"][:12]
    yield "Code", f"DeepState {environment['deepstate']} (sha256 {source})"
    for file in lineage["code"]:
        yield "Code", _file(file)
    versions = {"python": environment["python"], **environment["packages"]}
    yield "Packages", ", ".join(f"{name} {version}" for name, version in versions.items())
    yield "Device", f"{lineage['device']}, with {lineage['backend']} on {environment['platform']}"


def _row_facts(row: Mapping[str, Any]) -> Iterator[Fact]:
    taken = f", read in round {row['round']}" if row["round"] else ""
    yield "Source", f"{row['source']}, line {row['line']}{taken}"
    if row["set"] == "left out":
        yield "Reason", row["reason"]
        yield from (fact for _, fact in _events(row))
        return
    if row["text"] is not None:
        yield "Text", row["text"]
    if row["split"]:
        yield "Split", row["split"]
        yield "Came as", row["first_label"]
    for variant in row["variants"]:
        text = f": {variant['text']}" if variant["text"] is not None else ""
        yield "Variant", f"{variant['id']}, by {variant['operator']}, seed {variant['seed']}{text}"
    for pick in row["picks"]:
        how = "" if pick["sampled"] else f", rank {pick['rank']} by {pick['strategy']}"
        through = f", through {pick['variant']}" if pick["variant"] else ""
        guess = f"Model {pick['model']} predicted {pick['guess']}."
        if pick["held"]:
            guess += " It is held out, to judge models by."
        yield "Picked", f"round {pick['round']}{how}{through}: {pick['reason']}. {guess}"
    yield from (fact for _, fact in sorted(_events(row), key=lambda event: event[0]))
    yield "Label", row["label"] if row["label"] is not None else f"none ({row['state']})"
    ways: dict[str, list[int]] = {}
    for model in row["models"]:
        guess = "" if model["guess"] is None else f" ({model['guess']})"
        own = f"trained on as {model['label']} by"
        if model["label"] is None:
            own = f"taught as a guess{guess} to"
        ways.setdefault("inherited by" if model["inherited"] else own, []).append(model["model"])
    learnt = "; ".join(f"{way} {_models(numbers)}" for way, numbers in ways.items())
    yield "Models", learnt or "none has learnt from it"


def _events(row: Mapping[str, Any]) -> Iterator[tuple[str, Fact]]:
    """What people did to the row, each with its time."""

    def event(item: Mapping[str, Any], name: str, text: str) -> tuple[str, Fact]:
        why = f". Reason: {item['reason']}" if item.get("reason") else ""
        return item["time"], (name, f"{item['time'][:19]}, {text}{why}")

    for batch in row.get("batches", ()):
        withdrawn = ", withdrawn" if batch["withdrawn"] else ""
        yield event(batch, "Asked", f"in {batch['name']}{withdrawn}")
    for answer in row.get("answers", ()):
        said = answer["label"] if answer["verdict"] == "label" else f"({answer['verdict']})"
        marks = ", as a review" if answer["review"] else ""
        if not answer["stands"]:
            marks += ", no longer counts"
        place = answer["source"] or answer["channel"]
        yield event(answer, "Answer", f"{answer['labeler']}: {said}, in {place}{marks}")
    for change in row["changes"]:
        details = [f"by {change['by']}"]
        details += (f"{old} to {new}" for old, new in change.get("names", {}).items())
        details += (f"{word} {change[key]}" for key, word in _DETAILS.items() if key in change)
        yield event(change, _CHANGES[change["kind"]], ", ".join(details))


def _models(numbers: list[int]) -> str:
    return f"model{'s' * (len(numbers) > 1)} {some(numbers, 20)}"


def _tally(counts: Mapping[str, int]) -> str:
    return some([f"{name} ({count:,})" for name, count in counts.items()])


def _file(file: Mapping[str, Any]) -> str:
    digest = next(
        (f" ({kind} {file[kind][:12]})" for kind in ("sha256", "md5") if kind in file), ""
    )
    return f"{file['path']}{digest}"


def _block(title: str, facts: Iterator[Fact]) -> str:
    lines = [title, *(f"  {name:<9} {text}" for name, text in facts)]
    return "\n".join(map(printable, lines))
