import pytest


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def enter(browser):
    """Open the page as a person. Afterwards, it must have asked no other host and had no error."""
    contexts, trouble = [], []

    def open_page(server, name, **device):
        contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        own = (server.address.partition("?")[0], "data:")
        page.on("request", lambda sent: sent.url.startswith(own) or trouble.append(sent.url))
        page.on("pageerror", trouble.append)
        page.on("console", lambda note: "Security Policy" in note.text and trouble.append(note))
        page.goto(server.address)
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
        page.locator("#desk").wait_for()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []
