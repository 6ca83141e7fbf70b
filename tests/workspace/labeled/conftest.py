import pytest

from deepstate import Workspace
from deepstate.workspace.labeled import recovery


@pytest.fixture
def unversioned(released, monkeypatch):
    """Open a stored workspace by name. DVC is left out, which makes each change much quicker."""
    monkeypatch.setattr(recovery, "version_ledger", lambda workspace: None)

    def open_(name):
        user = released(name)
        return user, Workspace(user.root)

    return open_
