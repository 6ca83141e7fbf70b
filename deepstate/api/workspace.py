"""`deepstate.Workspace`: every command as a method."""

from deepstate.api.audit import AuditMethods
from deepstate.api.checking import CheckMethods
from deepstate.api.comparing import ComparingMethods
from deepstate.api.creating import CreatingMethods
from deepstate.api.curating import CuratingMethods
from deepstate.api.exporting import ExportMethods
from deepstate.api.insights import InsightMethods
from deepstate.api.labels import LabelMethods
from deepstate.api.page import PageMethods
from deepstate.api.predicting import PredictingMethods
from deepstate.api.rounds import RoundMethods
from deepstate.api.teaching import TeachingMethods


class Workspace(
    CreatingMethods,
    RoundMethods,
    TeachingMethods,
    ComparingMethods,
    PredictingMethods,
    LabelMethods,
    CuratingMethods,
    PageMethods,
    InsightMethods,
    AuditMethods,
    ExportMethods,
    CheckMethods,
):
    """A workspace on disk: `Workspace(path)` opens one, and `Workspace.create` makes one.

    It holds nothing but its path, so commands and Python can take turns on one workspace. A method
    raises `DeepStateError` where its command would exit with 2.
    """
