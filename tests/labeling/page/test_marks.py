import pytest

from deepstate.datasets.task import MultiLabel


@pytest.mark.slow
def test_keys_mark_classes_and_enter_saves(office, serve, enter, expect):
    office.options = office.options.for_task(MultiLabel())
    office.hand_out(3, classes=["pin", "lost", "card"])
    page = enter(serve(), "Ana")
    page.keyboard.type("122car\n")
    expect(page.locator("[aria-pressed=true] span")).to_have_text(["pin", "card"])
    page.keyboard.type("\n\n")
    expect(page.locator("#id")).to_have_text("r1")
    assert office.known.labels == {"r0": "card|pin"}
    page.keyboard.type("1none\n\n")
    expect(page.locator("#id")).to_have_text("r2")
    page.get_by_role("button", name="lost").click()
    page.locator("#save").click()
    expect(page.locator("#finished")).to_be_visible()
    assert office.known.labels == {"r0": "card|pin", "r1": "none", "r2": "lost"}
