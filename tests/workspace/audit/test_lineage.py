import csv
import hashlib
import json
import shutil

import pandas as pd
import pytest

from deepstate.workspace.audit.lineage import PoolFiles
from deepstate.workspace.catalog import held_out_rows
from deepstate.workspace.layout import RoundFolder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def manifest(user, number):
    return pd.read_parquet(RoundFolder(user.root, number).manifest)


def pool_labels(lineage):
    return {row["id"]: row["label"] for row in lineage["rows"] if row["set"] == "pool"}


def test_a_model_lists_its_rows_labels_and_sources(finished):
    lineage = finished.json("lineage", "--model", 2)
    bought = {row["id"]: row["label"] for row in finished.json("labels", "list")}
    assert len(bought) == 40
    drawn = held_out_rows([RoundFolder(finished.root, 1), RoundFolder(finished.root, 2)])
    assert len(drawn) == 4
    assert pool_labels(lineage) == {row: bought[row] for row in bought if row not in drawn}
    assert sum(lineage["labelers"].values()) == 36
    assert lineage["parent"] == finished.read("rounds/0001/record.json")["current_model"]
    assert lineage["inherits"][-1] == 0
    assert (lineage["seed"], lineage["settings"]["select"]["budget"]) == (0, 20)
    assert lineage["device"].startswith(("cpu", "gpu"))
    assert "keras" in lineage["environment"]["packages"]

    sources = {source["role"]: source for source in lineage["sources"]}
    for role, kind in (("pool", "sha256"), ("labeled", "md5")):
        raw = (finished.root / sources[role]["path"]).read_bytes()
        assert sources[role][kind] == hashlib.new(kind, raw).hexdigest()
    assert sources["answers"]["path"] == "answers.csv"
    with (finished.root / sources["pool"]["path"]).open() as stream:
        lines = list(csv.reader(stream))
    for row in lineage["rows"]:
        assert row["set"] != "pool" or lines[row["line"] - 1][0] == row["id"]

    held_out = pd.read_parquet(finished.root / "data/base/splits/test/00000.parquet")
    assert not set(held_out["id"]) & {row["id"] for row in lineage["rows"]}
    text = finished("lineage", "--model", 2).out
    assert "168 labeled and 36 from the pool" in text
    assert f"fine-tuned from model {lineage['parent']}" in text


def test_earlier_models_know_nothing_of_later_answers(finished):
    first = finished.json("lineage", "--model", 0)
    assert (first["parent"], first["labelers"], len(first["rows"])) == (None, {}, 168)
    before = finished.json("lineage", "--model", 1)
    assert len(pool_labels(before)) == 18

    row, label = next(iter(pool_labels(before).items()))
    other = "music" if label != "music" else "travel"
    finished.answer({row: other})
    assert finished.json("lineage", "--model", 1) == before
    (found,) = finished.json("lineage", row)["rows"]
    assert [(a["label"], a["stands"]) for a in found["answers"]] == [(label, False), (other, True)]
    assert (found["label"], found["models"][0]["label"]) == (other, label)


def test_only_a_fine_tuned_model_inherits_rows(finished):
    table = manifest(finished, 1)
    row = table[table["role"] == "training"]["id"].iloc[0]
    table[table["origin"] != row].to_parquet(RoundFolder(finished.root, 1).manifest)

    def learners():
        listed = {r["id"]: r["models"] for r in finished.json("lineage", "--model", 1)["rows"]}
        models = finished.json("lineage", row)["rows"][0]["models"]
        return listed.get(row), [m["inherited"] for m in models if m["model"] == 1]

    assert learners() == ([0], [True])
    edit(RoundFolder(finished.root, 1).params, "mode: fine_tune", "mode: scratch")
    assert learners() == (None, [])


def test_a_row_tells_its_story(finished):
    picks = pd.read_parquet(RoundFolder(finished.root, 2).picks)
    row = picks["id"].iloc[2]
    answer = finished.json("lineage", "--row", row)
    assert answer == finished.json("lineage", row)
    (found,) = answer["rows"]
    assert (found["source"], found["round"]) == ("input/pool/first.csv", 1)
    assert [(p["round"], p["rank"], p["reason"]) for p in found["picks"]] == [
        (2, 3, picks["reason"].iloc[2])
    ]
    assert [a["label"] for a in found["answers"]] == [finished.truth[row]]
    assert [model["model"] for model in found["models"] if model["label"]] == [2]
    (variant,) = found["variants"]
    assert finished.json("lineage", variant["id"])["rows"] == [found]
    text = finished("lineage", row).out
    assert all(part in text for part in (variant["id"], "rank 3", found["answers"][0]["labeler"]))


def test_a_pool_row_may_share_its_id_with_a_labeled_row(finished):
    table = manifest(finished, 1)
    row = table[table["role"] == "pool"]["id"].iloc[0]
    path = finished.root / "data/base/splits/test/00000.parquet"
    test = pd.read_parquet(path)
    test.loc[0, "id"] = row
    test.to_parquet(path)
    pool, labeled = finished.json("lineage", row)["rows"]
    assert [model["model"] for model in pool["models"]] == [1, 2]
    assert (labeled["split"], labeled["models"], labeled["answers"]) == ("test", [], [])


def test_the_default_follows_a_rollback(finished):
    current = finished.json("lineage")["model"]
    assert current == finished.status()["model"]
    to = 1 if current != 1 else 0
    finished("rollback", to, "--reason", "slow\x1b[2J")
    lineage = finished.json("lineage")
    assert (lineage["model"], lineage["rollbacks"][0]["from"]) == (to, current)
    assert "slow [2J" in finished("lineage").out


def test_an_open_round(waiting):
    (found,) = waiting.json("lineage", waiting.ids()[0])["rows"]
    assert (found["state"], found["models"], len(found["picks"])) == ("pending", [], 1)
    kinds = [event["eventType"] for event in waiting.json("lineage", "--openlineage")]
    assert kinds == ["START", "COMPLETE", "START"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nobody"], 'No row has the id "nobody"'),
        (["--model", 9], "The models are 0, 1, 2"),
        (["p001", "--model", 1], "only one of"),
    ],
)
def test_mistakes(finished, arguments, message):
    assert message in finished("lineage", *arguments, status=2).err


def test_files_of_one_name_are_told_apart(tmp_path):
    round_ = RoundFolder(tmp_path, 1)
    round_.folder.mkdir(parents=True)
    names = ["/in/pool/a/1.png", "/in/pool/ba/1.png", "/in/pool/1.png"]
    round_.sources.write_text(json.dumps({"files": dict.fromkeys(names, "")}))
    assert list(map(PoolFiles(round_).path, ["a/1.png", "ba/1.png", "1.png"])) == names


def as_their_client_writes(event):
    """Rebuild an event from the classes that OpenLineage generates from its JSON Schema.

    They refuse unknown and missing fields and bad ids and times, and fill in each schema's address.
    """
    from openlineage.client import event_v2 as events
    from openlineage.client import facet_v2 as facets
    from openlineage.client.serde import Serde

    kinds = {
        "processing_engine": facets.processing_engine_run.ProcessingEngineRunFacet,
        "tags": facets.tags_run.TagsRunFacet,
        "version": facets.dataset_version_dataset.DatasetVersionDatasetFacet,
    }

    def facet(name, fields):
        own = {key.lstrip("_"): value for key, value in fields.items() if key != "_schemaURL"}
        if name == "tags":
            own["tags"] = [facets.tags_run.TagsRunFacetFields(**tag) for tag in own["tags"]]
        return kinds[name](**own)

    def build(kind, fields):
        return kind(**fields | {"facets": {k: facet(k, v) for k, v in fields["facets"].items()}})

    parts = {
        "eventType": events.RunState(event["eventType"]),
        "run": build(events.Run, event["run"]),
        "job": events.Job(**event["job"], facets=None),
        "inputs": [build(events.InputDataset, d | {"inputFacets": None}) for d in event["inputs"]],
        "outputs": [
            build(events.OutputDataset, d | {"outputFacets": None}) for d in event["outputs"]
        ],
    }
    given = {key: value for key, value in event.items() if key != "schemaURL"}
    return json.loads(Serde.to_json(events.RunEvent(**given | parts)))


def test_openlineage_events(finished, cli, tmp_path):
    events = list(map(json.loads, finished("lineage", "--openlineage").out.splitlines()))
    assert list(map(as_their_client_writes, events)) == events
    assert [event["eventType"] for event in events] == ["START", "COMPLETE"] * 3
    runs = [event["run"]["runId"] for event in events]
    assert runs[::2] == runs[1::2]
    assert len(set(runs)) == 3
    times = [event["eventTime"] for event in events]
    assert times == sorted(times)

    model = next(d for d in events[1]["outputs"] if d["name"].endswith("base/model"))
    assert model in events[3]["inputs"]
    moved = shutil.move(finished.root, tmp_path / "moved")
    again = json.loads(cli("-C", moved, "lineage", "--openlineage", "--json").out)
    assert [event["run"]["runId"] for event in again] == runs
