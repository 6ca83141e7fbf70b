"""Where a row's content may live on, out of an erasure's reach."""

from collections.abc import Iterator
from pathlib import Path

from deepstate.datasets.problems import place
from deepstate.errors import some
from deepstate.workspace.audit.erasures import stored_tables
from deepstate.workspace.audit.row_lineage import learners
from deepstate.workspace.erasure.copies import batches_with
from deepstate.workspace.erasure.targets import Targets
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning import dvc
from deepstate.workspace.versioning.cache import Cache


def out_of_reach(
    workspace: WorkspaceFolder, targets: Targets, cache: Cache, rewritten: list[Path]
) -> Iterator[str]:
    rows = targets.rows.dropna(subset="source")
    rows = rows[~rows["source"].map(lambda name: Path(name).name).isin({p.name for p in rewritten})]
    rows = rows.sort_values(["source", "line"])
    # All of them, since the user has to remove each one.
    if places := "; ".join(dict.fromkeys(map(place, rows["source"], rows["line"]))):
        yield f"Your source files, and any version of them in git or DVC: {places}."
    if recordings := sorted(set(targets.rows["recording"].dropna())):
        yield f"Other windows of the recording {some(recordings)}, which may share its steps."
    remotes = dvc.remotes(workspace.root)
    yield (
        f"DVC remotes ({some(remotes) or 'none is set here'}), and other clones of this workspace."
    )
    if cache.is_shared:
        yield (
            f"The shared DVC cache {cache.home}, since other projects may need the same objects. "
            "`dvc gc --workspace --projects PATH...` clears it; name every project that uses it."
        )
    rounds = {round_.folder for round_ in workspace.rounds()}
    if noted := [
        workspace.relative(p) for p in rewritten if p.parent in rounds and p.suffix == ".json"
    ]:
        yield f"Git's history of {some(noted)}, which has a hash of the content."
    batches = batches_with(workspace, targets)
    pushes = (e.body for e in workspace.ledger.entries() if e.kind == "push")
    if projects := {f"{p['project']} at {p['url']}" for p in pushes if _holds(p, batches)}:
        yield f"Label Studio: delete the tasks in project {some(sorted(projects))}."
    if batches:
        yield f"The files of {some(list(batches))} that went to labelers."
    models = {
        learner["model"]
        for kind in ("labeled", "pool")
        for learner in learners(workspace, kind, targets.ids(kind))
    }
    # With no labeled file, the first model takes its preprocessing from the first pool rows.
    reference = stored_tables(workspace.root, workspace.base.reference)
    if any(targets.among(table).any() for _, table, _ in reference):
        models.add(0)
    if models:
        yield (
            f"The weights of the models that trained on it ({some(sorted(models), 30)}). Their "
            "exports outside the workspace and their copies in MLflow, whose vocabulary may "
            "keep a text's words."
        )
    if exports := [name for name in workspace.exports().files if Path(name).exists()]:
        yield f"Exported data: {some(exports, 30)}."
    yield "Reports, data and models that you saved or copied elsewhere."


def _holds(push: dict[str, object], batches: dict[str, list[str]]) -> bool:
    return push["batch"] in batches and push["project"] is not None
