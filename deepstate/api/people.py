"""`deepstate labels people`: how often each labeler is right."""

from dataclasses import asdict, fields

import pandas as pd

from deepstate.curation.people import Labeler
from deepstate.stages.loading import round_now
from deepstate.workspace.folder import WorkspaceFolder


def people(workspace: WorkspaceFolder) -> pd.DataFrame:
    found: list[Labeler] = []
    if workspace.resolution().votes:
        with workspace.entered():
            found = round_now(workspace)[1].view.reliability.people
    return pd.DataFrame(map(asdict, found), columns=[field.name for field in fields(Labeler)])
