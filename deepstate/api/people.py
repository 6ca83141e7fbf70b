"""`deepstate labels people`: how often each labeler is right."""

from dataclasses import asdict, fields

import pandas as pd

from deepstate.curation.people import Labeler
from deepstate.errors import InputError
from deepstate.stages.loading import round_now
from deepstate.workspace.folder import WorkspaceFolder


def people(workspace: WorkspaceFolder) -> pd.DataFrame:
    if workspace.settings.data.multi_label:
        raise InputError(
            "A labeler's accuracy is estimated for one class a row, and data.multi_label is set. "
            "Where rows have several answers, `deepstate labels progress` gives the agreement."
        )
    found: list[Labeler] = []
    if workspace.resolution().votes:
        with workspace.entered():
            found = round_now(workspace)[1].view.reliability.people
    return pd.DataFrame(map(asdict, found), columns=[field.name for field in fields(Labeler)])
