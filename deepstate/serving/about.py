"""`serving.json`: what a server must know of an exported model, beside its graph."""

from deepstate.serving.cut import Promise
from deepstate.serving.rows import Form
from deepstate.workspace.records import Record

ABOUT = "serving.json"


class About(Record):
    """`inputs` is a hash of what the cut was chosen from. `failure` says why there is no graph."""

    model: int
    rows: Form
    inputs: str
    promise: Promise | None = None
    failure: str | None = None
