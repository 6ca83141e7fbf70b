"""`deepstate teacher`: turn the teacher on, or give it another encoder."""

from pathlib import Path

from ruamel.yaml import YAML

from deepstate._files import atomic
from deepstate.curation.options import AUTO
from deepstate.stages.enabling import settle_encoder
from deepstate.workspace import layout
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning.dvc import versions


def turn_on(workspace: WorkspaceFolder, encoder: str | Path | None, download: bool) -> str | None:
    settings, path = workspace.settings, workspace.root / layout.PARAMS
    wanted = {
        "enabled": True,
        "encoder": (settings.teacher.encoder or AUTO) if download else None,
    }
    if encoder:
        named = workspace.relative(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder
        wanted |= {"encoder": str(named), "revision": None}
    asked = settings.model_copy(update={"teacher": settings.teacher.model_copy(update=wanted)})
    with workspace.locked(), workspace.entered():
        teacher = settle_encoder(workspace.root, asked)
        with versions(workspace) as dvc:
            dvc.add_encoders()
        # Only these lines change, so that the user's comments stay.
        yaml = YAML()
        values = yaml.load(path)
        values["teacher"] = values.get("teacher") or {}
        values["teacher"].update(teacher.model_dump(include={"enabled", "encoder", "revision"}))
        with atomic(path) as temporary:
            yaml.dump(values, temporary)
    return teacher.encoder
