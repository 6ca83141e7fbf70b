import os
import shutil
from contextlib import ExitStack

import pytest

from deepstate.labeling.page.server import serving
from tests.support import studio
from tests.support.office import Office

# Without these, Chromium tries to reach Google at every start.
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path)


@pytest.fixture
def serve(office):
    """Call it to serve the office's page from a thread."""
    with ExitStack() as stack:
        yield lambda **keywords: stack.enter_context(serving(office.desk(**keywords), 0))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="session")
def label_studio(tmp_path_factory):
    """The address of a real Label Studio, started for these tests."""
    executable = os.environ.get("DEEPSTATE_LABEL_STUDIO")
    if not executable:
        pytest.skip("DEEPSTATE_LABEL_STUDIO is not set; .ci/label-studio prints its value")
    with studio.running(executable, tmp_path_factory.mktemp("label-studio")) as url:
        yield url
