"""The labeled rows that are in no batch, as the labeling page shows them."""

from dataclasses import replace

from deepstate.datasets.rows import Rows
from deepstate.datasets.windows import surroundings
from deepstate.labeling.batch import Batch
from deepstate.labeling.resolve import Resolution
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated


def unbatched_rows(workspace: WorkspaceFolder, known: Resolution) -> list[Batch]:
    """The rows that came with a label, and those answered in a withdrawn batch, by their keys."""
    curated = Curated(workspace, known)
    given = curated.given()
    withdrawn = [row for row in known.rows() if known.batch_of[row] in known.withdrawn]
    answered = (replace(rows, channels=given.channels) for rows in curated.pool_rows(withdrawn))
    return [_as_batch(rows) for rows in (given.assign(id=given.table["key"]), *answered)]


def _as_batch(rows: Rows) -> Batch:
    ids = rows.table["id"]
    return Batch("", 0, rows, [], None, lambda n: surroundings(rows.take([n]), [rows])[ids.iloc[n]])
