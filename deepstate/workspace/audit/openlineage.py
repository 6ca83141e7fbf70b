"""The base and the rounds as OpenLineage run events."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import deepstate
from deepstate.workspace import history, layout, stamps
from deepstate.workspace.audit.lineage import settings_of
from deepstate.workspace.batches import picked_rounds
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Base, RoundFolder
from deepstate.workspace.records import Cutoff, Provenance, RoundRecord, Sources, Strategy
from deepstate.workspace.versioning.lockfiles import read_lock

Event = dict[str, Any]

_SPEC = "https://openlineage.io/spec"
_PRODUCER = f"pkg:generic/deepstate-rnn@{deepstate.__version__}"
_FACET_VERSIONS = {
    "DatasetVersionDatasetFacet": "1-0-1",
    "ProcessingEngineRunFacet": "1-1-1",
    "TagsRunFacet": "1-0-0",
}


def events(workspace: WorkspaceFolder) -> list[Event]:
    """A START for each round that has handed out its batch, and a COMPLETE once it has closed."""
    history.check_model(workspace, 0)
    pipelines: list[Base | RoundFolder] = [workspace.base, *picked_rounds(workspace)]
    return [event for where in pipelines for event in _events(workspace, where)]


def _events(workspace: WorkspaceFolder, where: Base | RoundFolder) -> Iterator[Event]:
    provenance = Provenance.read(where.provenance)
    stages = sorted(provenance.stages.values(), key=lambda stage: stage.started)
    version = provenance.environments[stages[-1].environment].deepstate
    # The same in every export and clone, so that a server takes a repeated event for the same run.
    identity = stamps.json_hash(
        [Provenance.read(workspace.base.provenance).to_json(), where.number]
    )
    tags: dict[str, object] = {"round": where.number, "seed": settings_of(where).seed}
    inputs, outputs = _datasets(workspace, where)

    def event(kind: str, time: str, made: list[Event]) -> Event:
        listed = [{"key": key, "value": str(value)} for key, value in tags.items()]
        engine = _facet("ProcessingEngineRunFacet", name="deepstate", version=version)
        return {
            "eventType": kind,
            "eventTime": time,
            "producer": _PRODUCER,
            "schemaURL": f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent",
            "run": {
                "runId": str(uuid.uuid5(uuid.NAMESPACE_OID, identity)),
                "facets": {
                    "processing_engine": engine,
                    "tags": _facet("TagsRunFacet", tags=listed),
                },
            },
            "job": {
                "namespace": "deepstate",
                "name": f"{workspace.root.name}.{'round' if where.number else 'base'}",
            },
            "inputs": inputs,
            "outputs": made,
        }

    yield event("START", stages[0].started, [])
    if isinstance(where, Base):
        yield event("COMPLETE", stages[-1].ended, outputs)
    elif where.closed:
        record = RoundRecord.read(where.record)
        tags |= {"strategy": Strategy.read(where.strategy).strategy, "promoted": record.promoted}
        yield event("COMPLETE", record.closed, outputs)


def _datasets(
    workspace: WorkspaceFolder, where: Base | RoundFolder
) -> tuple[list[Event], list[Event]]:
    """What the stages read from outside their own folder, and the data that they made."""
    stages = read_lock(where).values()
    made = {path: md5 for stage in stages for path, md5 in stage.outs.items()}
    read = {
        path: md5
        for stage in stages
        for path, md5 in stage.deps.items()
        if not (workspace.root / path).is_relative_to(where.folder)
    }
    if isinstance(where, RoundFolder):
        # One data set for the pool, which may be a hundred thousand pictures.
        if files := Sources.read(where.sources).files:
            read[settings_of(where).pool.path] = stamps.json_hash(files)
        if where.cutoff.is_file():
            read[layout.LEDGER] = Cutoff.read(where.cutoff).hash

    def dataset(path: str, version: str) -> Event:
        name = os.path.normpath(workspace.root / Path(path).expanduser())
        facet = _facet("DatasetVersionDatasetFacet", datasetVersion=version)
        return {"namespace": "file", "name": name, "facets": {"version": facet}}

    return [dataset(*item) for item in read.items()], [dataset(*item) for item in made.items()]


def _facet(kind: str, **fields: object) -> Event:
    address = f"{_SPEC}/facets/{_FACET_VERSIONS[kind]}/{kind}.json#/$defs/{kind}"
    return {"_producer": _PRODUCER, "_schemaURL": address, **fields}
