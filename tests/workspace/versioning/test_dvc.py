"""What DVC notes of the settings that a stage ran under."""

import pytest

from deepstate.errors import InputError
from deepstate.stages.steps import perform
from deepstate.workspace import plan
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning.dvc import versions
from tests.support.workspaces import Driver, text_data


def run_next_stage(root, settings):
    paths = "labeled: {path: input/labeled.csv}\npool: {path: input/pool}\n"
    (root / "params.yaml").write_text(paths + settings)
    workspace = WorkspaceFolder(root)
    with workspace.entered(), versions(workspace) as dvc:
        step = next(plan.steps(workspace, dvc, proceed=False))
        perform(step, workspace, dvc)
    return step.stage.name


def test_a_date_is_named_and_new_classes_have_the_rows_read_anew(cli, tmp_path):
    root = Driver.init(cli, tmp_path, text_data(tmp_path / "input")).root
    with pytest.raises(InputError, match=r"data\.sheet.*quote it"):
        run_next_stage(root, "data: {sheet: 2025-01-31}")
    assert run_next_stage(root, "") == "ingest"
    assert run_next_stage(root, "") == "validate"
    assert run_next_stage(root, "model: {classes: [music, travel, weather]}") == "ingest"
