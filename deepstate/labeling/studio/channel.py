"""Pushing a batch to Label Studio, one project a batch, and pulling its answers."""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TypedDict, cast

from deepstate.errors import DeepStateError, some
from deepstate.labeling.batch import Batch
from deepstate.labeling.entries import Answer
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.resolve import Resolution, resolve
from deepstate.labeling.studio import client as api
from deepstate.labeling.studio.exports import ID_KEY, from_tasks, ledger_time, read_annotations
from deepstate.labeling.studio.tasks import control_in, labeling_config, tasks, with_classes

log = logging.getLogger(__name__)

_TITLE_LENGTH = 50
_CHUNK_TASKS = 200
_CHUNK_BYTES = 8_000_000
# Besides those with open rows, each run looks for corrections in this many of the latest batches.
_RECENT_BATCHES = 2
_IMPORT_SECONDS = 600


class _Settings(TypedDict):
    """Of a project."""

    id: int
    title: str | None
    description: str | None
    label_config: str
    maximum_annotations: int


class _Task(TypedDict):
    """Its `data` holds only the row's id. Its `annotations` are as Label Studio gives them."""

    id: int
    data: dict[str, str]
    created_at: str
    annotations: list[object]
    draft_exists: bool


def push(batch: Batch, ledger: Ledger, options: LabelingOptions) -> None:
    """See that Label Studio has an open task for each row of the batch that lacks answers.

    It takes duplicates without complaint, and a request whose reply was lost may have been carried
    out. So nothing is sent again before a look at what is there.
    """
    url, last = options.label_studio.url, ledger.last_push(batch.name)
    entries = ledger.entries()
    known = resolve(entries, options)
    if not known.pending(batch.name):
        return
    # The hash of the handoff's entry tells this batch from those of every other workspace.
    asked = next(e for e in entries if e.kind == "ask" and e.body["batch"] == batch.name)
    key = asked.identity[:12]
    notes = bool(known.second_opinions(batch.name))
    with api.connect(url) as client:
        found = _find(_projects(client), key)
        if last is None or last.body["url"] != url:
            ledger.push(batch.name, url, key)
        elif last.body["project"] is None:
            # A request of the push that was cut off may still be under way.
            time.sleep(api.PAUSE)
        found = found or api.patiently(partial(_create, client, batch, key, options, notes))
        project = _Project(client, found, batch.name, ledger, options, batch.classes, known)
        project.offer(batch)
        for other in _marked(_projects(client), key):
            if other["id"] != found["id"] and not _tasks(client, other["id"]):
                _delete(client, f"/api/projects/{other['id']}/")
    if last is None or (last.body["url"], last.body["project"]) != (url, found["id"]):
        ledger.push(batch.name, url, key, found["id"])
        log.info("The batch is in Label Studio: %s/projects/%s", url, found["id"])


def pull(
    ledger: Ledger, options: LabelingOptions, classes: Sequence[str], *, every_batch: bool = False
) -> int:
    """Record what changed in Label Studio since the last pull. Returns the count of new answers."""
    entries = ledger.entries()
    known = resolve(entries, options)
    pushes = {entry.body["batch"]: entry.body for entry in entries if entry.kind == "push"}
    recent = list(pushes)[-_RECENT_BATCHES:]
    due = [name for name in pushes if every_batch or name in recent or _is_unsettled(known, name)]
    if not due:
        return 0
    url, new = options.label_studio.url, 0
    with api.connect(url) as client:
        projects = _projects(client)
        for name in due:
            if found := _find(projects, pushes[name]["key"]):
                project = _Project(client, found, name, ledger, options, classes, known)
                new += project.record(_tasks(client, found["id"]))
                project.add_classes()
            elif pushes[name]["project"] is not None:
                log.warning("The project of batch %s is no longer in Label Studio.", name)
                ledger.push(name, url, pushes[name]["key"])
    return new


def _is_unsettled(known: Resolution, batch: str) -> bool:
    progress = known.progress(batch)
    return bool(progress.pending or progress.tied or progress.skipped)


def _projects(client: api.Client) -> list[_Settings]:
    found = client.pages("/api/projects", "results", include=",".join(_Settings.__annotations__))
    return sorted(cast("Iterator[_Settings]", found), key=lambda project: project["id"])


def _marked(projects: list[_Settings], key: str) -> list[_Settings]:
    return [p for p in projects if key in f"{p.get('title')} {p.get('description')}"]


def _find(projects: list[_Settings], key: str) -> _Settings | None:
    return next(iter(_marked(projects, key)), None)


def _create(
    client: api.Client, batch: Batch, key: str, options: LabelingOptions, notes: bool
) -> _Settings:
    ending = f" round {batch.round} ({key})"
    settings = {
        "title": options.label_studio.title[: _TITLE_LENGTH - len(ending)] + ending,
        "description": f"DeepState finds this project by the mark {key}, here or in its title.",
        "label_config": labeling_config(batch, options, notes=notes),
        "maximum_annotations": options.answers_per_row,
    }
    project: _Settings = _find(_projects(client), key) or client.send(
        "POST", "/api/projects/", json=settings
    )
    return project


def _tasks(client: api.Client, project: int) -> list[_Task]:
    listed = partial(client.pages, "/api/tasks", "tasks", project=project, fields="all")
    found = list(listed(omit="data"))
    # A task that people added has the id in its data alone, if at all.
    bare = [task["id"] for task in found if ID_KEY not in (task.get("meta") or {})]
    data: dict[int, object] = {}
    for start in range(0, len(bare), api.PAGE_SIZE):
        chosen = {"selectedItems": {"all": False, "included": bare[start : start + api.PAGE_SIZE]}}
        data |= {task["id"]: task["data"].get(ID_KEY) for task in listed(query=json.dumps(chosen))}
    return [
        {
            "id": task["id"],
            "data": {ID_KEY: str((task.get("meta") or {}).get(ID_KEY, data.get(task["id"])))},
            "created_at": task["created_at"],
            "annotations": task.get("annotations") or [],
            # Its list of drafts has only those of the token's owner.
            "draft_exists": task.get("draft_exists", True),
        }
        for task in found
    ]


def _row(task: _Task) -> str:
    return task["data"][ID_KEY]


def _started(task: _Task) -> bool:
    return bool(task["annotations"] or task["draft_exists"])


def _delete(client: api.Client, path: str) -> None:
    api.patiently(partial(client.send, "DELETE", path, missing_ok=True))


class _Project:
    """The project of one batch, held against the ledger."""

    def __init__(
        self,
        client: api.Client,
        project: _Settings,
        batch: str,
        ledger: Ledger,
        options: LabelingOptions,
        classes: Sequence[str],
        known: Resolution,
    ) -> None:
        self._client, self._project, self._batch = client, project, batch
        self._ledger, self._options, self._known, self._classes = ledger, options, known, classes
        self._control = control_in(project["label_config"], known.accepted(classes), options)
        self._source = f"Label Studio project {project['id']}"
        self._path = f"/api/projects/{project['id']}/"
        self._chunk_bytes = _CHUNK_BYTES
        reopenings = (entry for entry in ledger.entries() if entry.kind == "reopen")
        self._reopened = {row: entry.number for entry in reopenings for row in entry.body["ids"]}

    def add_classes(self) -> None:
        """A choice from before a rename stays, since annotations hold it, and counts as the new."""
        known, config = self._known, self._project["label_config"]
        wanted = list(dict.fromkeys([*known.added_classes, *known.former.values()]))
        if longer := with_classes(config, self._control, wanted, self._options):
            self._change(label_config=longer)

    def offer(self, batch: Batch) -> None:
        if self._project["maximum_annotations"] != self._options.answers_per_row:
            self._change(maximum_annotations=self._options.answers_per_row)
        missing = set(batch.ids)
        while missing:
            missing = api.patiently(partial(self._send_missing, batch, missing))

    def _change(self, **settings: object) -> None:
        api.patiently(partial(self._client.send, "PATCH", self._path, json=settings))

    def _send_missing(self, batch: Batch, wanted: set[str]) -> set[str]:
        """Send the rows that lack an open task, and return none.

        If they are fewer than `wanted`, return them unsent. The caller then tries anew with all
        its patience, so a long push over a poor line ends as long as it makes headway.
        """
        missing = wanted & self._look()
        if missing != wanted:
            return missing
        positions = [position for position, row in enumerate(batch.ids) if row in missing]
        items = tasks(batch, positions, self._known, show_guess=self._options.show_guess)
        for chunk in self._chunks(items):
            self._import(chunk)
        if lost := sorted(missing & self._look()):
            raise DeepStateError(
                f"{self._source} took the tasks of {some(lost)}, and does not list them. "
                "Look into its log, and run the command again."
            )
        return set()

    def _look(self) -> set[str]:
        """The pending rows with no open task. A task that a lost request doubled is removed."""
        found = _tasks(self._client, self._project["id"])
        self.record(found)
        ids, offered = set(self._known.rows(self._batch)), set()
        for task in sorted(found, key=lambda task: (not _started(task), task["id"])):
            if _row(task) not in ids or not self._is_open(task):
                continue
            if _row(task) in offered and not _started(task):
                _delete(self._client, f"/api/tasks/{task['id']}/")
            offered.add(_row(task))
        return set(self._known.pending(self._batch)) - offered

    def _chunks(self, items: Iterable[object]) -> Iterator[list[object]]:
        chunk: list[object] = []
        size = 0
        for item in items:
            length = len(json.dumps(item))
            if chunk and (len(chunk) >= _CHUNK_TASKS or size + length > self._chunk_bytes):
                yield chunk
                chunk, size = [], 0
            chunk.append(item)
            size += length
        if chunk:
            yield chunk

    def _import(self, chunk: list[object]) -> None:
        try:
            reply = self._client.send("POST", f"{self._path}import", json=chunk)
        except api.TooLargeError:
            if len(chunk) == 1:
                raise
            self._chunk_bytes = len(json.dumps(chunk)) // 2
            for smaller in self._chunks(chunk):
                self._import(smaller)
        else:
            if "import" in reply:
                self._await_import(reply["import"])

    def _await_import(self, number: int) -> None:
        """Editions other than Community import in the background, and fail in silence."""
        ask = partial(self._client.send, "GET", f"{self._path}imports/{number}/")
        deadline = time.monotonic() + _IMPORT_SECONDS
        while (job := api.patiently(ask))["status"] != "completed":
            if job["status"] == "failed":
                raise DeepStateError(
                    f"{self._source} failed to import the batch: {str(job.get('error'))[:400]}. "
                    "Mend that, and run the command again."
                )
            if time.monotonic() > deadline:
                raise DeepStateError(
                    f"{self._source} has not imported the batch after {_IMPORT_SECONDS} seconds. "
                    "Check that its workers run, and run the command again."
                )
            time.sleep(api.PAUSE)

    def _pulled(self, row: str) -> dict[str, Answer]:
        """The last answer that each person gave to the row in this project."""
        return {a.labeler: a for a in self._known.answers(row) if a.source == self._source}

    def _stands(self, answer: Answer) -> bool:
        own = self._known.current(answer.id, answer.labeler)
        return answer == own or answer in self._known.standing(answer.id)

    def _is_open(self, task: _Task) -> bool:
        """Label Studio never offers a task again to those whose answers were set aside."""
        if len(self._counting(task)) < len(task["annotations"]):
            return False
        # A task with the answer of someone who is not trusted counts as done there.
        authors = (self._known.labeler(item.labeler) for item in from_tasks([task]))
        return self._known.distrusted.keys().isdisjoint(authors)

    def _counting(self, task: _Task) -> list[object]:
        """The task's annotations, without those that `labels reopen` has set aside."""
        row, aside = _row(task), dict[str, str]()
        for answer in self._known.answers(row):
            earlier = (answer.entry or 0) < self._reopened.get(row, 0)
            if earlier and answer.verdict != "undo" and not self._stands(answer):
                aside[answer.labeler] = max(str(answer.time), aside.get(answer.labeler, ""))
        read = zip(task["annotations"], from_tasks([task]), strict=True)
        return [raw for raw, item in read if ledger_time(item.time) > aside.get(item.labeler, "")]

    def _without(self, deleted: Answer) -> list[Answer]:
        """What takes back an answer. One that replaced the person's own leaves them that one."""
        row, labeler, note = deleted.id, deleted.labeler, "deleted in Label Studio"
        first = self._known.first_opinion(row, labeler, self._batch)
        if first is None:
            return [Answer(row, labeler, "undo", note=note)]
        restored = first._replace(line=None, note=f"stands again, since a later answer was {note}")
        return [] if first.time == deleted.time else [restored]

    def record(self, found: list[_Task]) -> int:
        """Record how these tasks differ from the ledger. Returns the count of new answers."""
        known, ids = self._known, set(self._known.rows(self._batch))
        with self._ledger.locked():
            known.catch_up(self._ledger.entries())
            found = [task for task in found if _row(task) in ids]
            made: dict[str, str] = {}
            for task in sorted(filter(self._is_open, found), key=lambda task: task["id"]):
                made.setdefault(_row(task), ledger_time(task["created_at"]))
            found = [task | {"annotations": self._counting(task)} for task in found]
            # An invalid annotation is a skip, so that the round does not wait for it for ever.
            annotations = list(from_tasks(found))
            reading = read_annotations(
                annotations, ids, self._classes, self._control, known, invalid_as_skip=True
            )
            known.merge_names(reading.aliases)
            rows = dict.fromkeys(map(_row, found))
            before = {(row, who): a for row in rows for who, a in self._pulled(row).items()}
            changes = []
            for answer in map(known.renamed, reading.answers):
                last = before.pop((answer.id, answer.labeler), None)
                if last is None or last.time != answer.time or not answer.says(last):
                    changes.append(answer)
            # An answer that is older than the row's task went with a deleted task, and stays.
            for (row, _), last in before.items():
                if self._stands(last) and row in made and str(last.time) > made[row]:
                    changes += self._without(last)
            if not changes and not reading.aliases:
                return 0
            new = sum(not a.says(known.current(a.id, a.labeler)) for a in changes)
            changed = {answer.id for answer in changes}
            raw = json.dumps([task for task in found if _row(task) in changed]).encode()
            self._ledger.record(
                changes,
                "label_studio",
                source=self._source,
                raw=raw,
                suffix=".json",
                aliases=reading.aliases,
            )
            known.catch_up(self._ledger.entries())
        if reading.problems:
            log.warning(
                "Counted as skipped until they are corrected in %s:\n%s",
                self._source,
                some(reading.problems, 20, "\n"),
            )
        return new
