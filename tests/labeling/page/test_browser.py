import time

import numpy as np
import pytest

from deepstate.labeling.entries import Answer
from deepstate.labeling.page import server
from tests.support.office import make_batch

pytestmark = pytest.mark.slow

HOSTILE = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
PHONE = {"viewport": {"width": 390, "height": 664}, "is_mobile": True, "has_touch": True}


def test_every_action_has_a_key(office, serve, enter, expect):
    office.hand_out(4)
    page = enter(serve(), "Ana")
    expect(page.locator("article")).not_to_contain_text("BookRestaurant")
    for key, row in [("2", 1), ("1", 2), ("ArrowLeft", 1), ("?", 2), ("ArrowRight", 3)]:
        page.keyboard.press(key)
        expect(page.locator("#text")).to_have_text(f"text of r{row}")
    expect(page.locator("#tally")).to_have_text("1 of 4 labeled · 1 cannot tell · 1 skipped")
    page.reload()
    page.get_by_role("button", name="BookRestaurant").click()
    expect(page.get_by_text("Nothing left to label")).to_be_visible()
    assert office.known.labels == {"r0": "GetWeather", "r3": "BookRestaurant"}
    assert office.known.answers("r3")[0].labeler == "Ana"
    expect(page.locator("#finished code")).to_have_text("deepstate run")


def test_typing_finds_one_of_many_classes(office, serve, enter, expect):
    office.hand_out(2, classes=[*(f"topic_{n}" for n in range(70)), "lost_card", "card_arrival"])
    page = enter(serve(), "Ana")
    page.keyboard.type("card")
    expect(page.locator("#classes span")).to_have_text(["card_arrival", "lost_card"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#id")).to_have_text("r1")
    page.keyboard.type("topic 3\n")
    expect(page.locator("#finished")).to_be_visible()
    assert office.known.labels == {"r0": "lost_card", "r1": "topic_3"}


@pytest.mark.parametrize(
    ("kind", "classes", "keys", "label"),
    [("image", "0123456789", "3", "3"), ("series", ["1", "2", "12"], "12\n", "12")],
)
def test_pictures_show_and_a_digit_means_itself(
    office, serve, enter, expect, kind, classes, keys, label
):
    office.hand_out(1, kind, classes=list(classes))
    page = enter(serve(), "Ana")
    assert page.locator("#content :is(img, svg):visible").first.bounding_box()["width"] > 200
    page.keyboard.type(keys)
    expect(page.locator("#finished")).to_be_visible()
    assert office.known.labels == {"r0": label}


def test_markup_is_shown_as_text_wherever_it_comes_from(office, serve, enter, expect):
    office.set(show_guess=True, descriptions={"plain": HOSTILE})
    office.hand_out([HOSTILE], content=[HOSTILE], classes=["plain", HOSTILE])
    page = enter(serve(), HOSTILE)
    for place in ("#text", "#id", "#who", "#hints", "#classes"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    page.keyboard.press("F2")
    expect(page.locator("#guide small").first).to_have_text(HOSTILE)
    page.keyboard.press("Escape")
    page.keyboard.press("2")
    expect(page.locator("#saved")).to_contain_text(HOSTILE)
    page.get_by_role("button", name="Answers").click()
    expect(page.locator("#list .words")).to_have_text(HOSTILE)
    assert page.evaluate("window.ran") is None


def test_two_people_disagree_and_one_reviews(office, serve, enter, expect):
    office.set(answers_per_row=2)
    office.hand_out(1)
    served = serve()
    for name, key in (("Ana", "1"), ("Bo", "2")):
        page = enter(served, name)
        page.keyboard.press(key)
        expect(page.locator("#tally")).to_contain_text("1 of 1 done" if name == "Ana" else "1 tied")
    page.get_by_role("button", name="Review 1").click()
    expect(page.locator("#hints span")).to_have_text(["Ana: PlayMusic", "Bo: GetWeather"])
    page.keyboard.press("1")
    expect(page.get_by_text("Nothing left to review")).to_be_visible()
    assert office.known.labels == {"r0": "PlayMusic"}


def test_the_page_stays_on_a_row_that_was_not_saved(office, serve, enter, expect):
    office.hand_out(2)
    page = enter(serve(), "Ana")
    # A request can slip past interception as it goes on or off, so it is on from the page's load.
    broken = True
    page.route("**/answer", lambda route: route.abort() if broken else route.continue_())
    page.reload()
    page.locator("#desk").wait_for()
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    expect(page.locator("#id")).to_have_text("r0")
    broken = False
    page.keyboard.press("1")
    expect(page.locator("#id")).to_have_text("r1")
    assert office.known.labels == {"r0": "PlayMusic"}


def test_a_double_click_or_a_held_key_answers_one_row(office, serve, enter, expect):
    office.hand_out(5)
    page = enter(serve(), "Ana")
    page.get_by_role("button", name="PlayMusic").dblclick(delay=200)
    expect(page.locator("#id")).to_have_text("r1")
    for _ in range(3):
        page.keyboard.down("1")
        expect(page.locator("#id")).to_have_text("r2")
    page.keyboard.press("2")
    expect(page.locator("#id")).to_have_text("r3")
    assert list(office.known.labels.values()) == ["PlayMusic", "PlayMusic", "GetWeather"]
    page.get_by_role("button", name="Undo").dblclick(delay=200)
    expect(page.locator("#id")).to_have_text("r2")
    # Neither button has kept the focus.
    page.keyboard.type("\n 3")
    expect(page.locator("#id")).to_have_text("r3")
    assert list(office.known.labels.values()) == ["PlayMusic", "PlayMusic", "BookRestaurant"]


@pytest.fixture
def slow_saves(office, monkeypatch):
    """Each save takes 0.2 s. Those whose number is in the returned set fail."""
    record, failing, count = office.ledger.record, set(), []

    def slow(*arguments):
        time.sleep(0.2)
        count.append(None)
        if len(count) in failing:
            raise OSError(28, "No space left on device")
        return record(*arguments)

    monkeypatch.setattr(office.ledger, "record", slow)
    return failing


BANKING = ["change_pin", "pin_blocked", "top_up", "topping_up", "lost_card", "card_arrival"]


def test_typing_ahead_over_a_slow_link_keeps_every_key(office, serve, enter, expect, slow_saves):
    office.hand_out(9, classes=BANKING)
    page = enter(serve(), "Ana")
    page.keyboard.type("12345change pin\npin\n6", delay=30)
    page.keyboard.press("ArrowLeft")
    page.keyboard.type("topup\n?1")
    expect(page.locator("#notice")).to_contain_text("1 key that you pressed ahead saved nothing")
    assert office.known.state("r8") == "cannot_tell"
    page.keyboard.press("ArrowLeft")
    page.keyboard.type("lost card\n", delay=40)
    expect(page.locator("#saved")).to_have_text("✓ Saved: lost_card")
    meant = [*BANKING[:5], "change_pin", "pin_blocked", "top_up", "lost_card"]
    assert office.known.labels == {f"r{n}": name for n, name in enumerate(meant)}


@pytest.mark.parametrize(("choice", "meant"), [("Try again", [0, 1, 2, 3]), ("Discard", [0, 3])])
def test_a_failed_save_stops_the_keys_behind_it(
    office, serve, enter, expect, slow_saves, choice, meant
):
    office.hand_out(6, classes=BANKING)
    page = enter(serve(), "Ana")
    slow_saves.add(2)
    page.keyboard.type("123")
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    page.keyboard.type("52")
    page.get_by_role("button", name=choice).click()
    page.keyboard.type("4")
    expect(page.locator("#id")).to_have_text(f"r{len(meant)}")
    assert office.known.labels == {f"r{n}": BANKING[at] for n, at in enumerate(meant)}


def test_a_second_click_during_a_save_answers_no_unseen_row(
    office, serve, enter, expect, slow_saves
):
    office.hand_out(3)
    page = enter(serve(), "Ana")
    click = "b => [1, 1].map(detail => b.dispatchEvent(new MouseEvent('click', {detail})))"
    page.get_by_role("button", name="PlayMusic").evaluate(click)
    expect(page.locator("#saved")).to_have_text("✓ Saved: PlayMusic")
    assert office.known.labels == {"r0": "PlayMusic"}


def test_enter_takes_what_has_the_focus_and_arrows_follow_the_layout(office, serve, enter, expect):
    office.hand_out(4, classes=BANKING)
    page = enter(serve(), "Ana", viewport={"width": 420, "height": 800})
    page.keyboard.type("card")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#id")).to_have_text("r1")
    page.keyboard.type("card")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#id")).to_have_text("r2")
    # There are two classes to a line.
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("lost\n")
    expect(page.locator("#finished")).to_be_visible()
    assert office.known.labels == {"r0": "lost_card", "r2": "topping_up", "r3": "lost_card"}
    assert office.known.state("r1") == "cannot_tell"
    page.keyboard.press("Control+z")
    expect(page.locator("#id")).to_be_visible()
    assert "r3" not in office.known.labels


def test_an_old_answer_is_found_and_corrected_alone(office, serve, enter, expect):
    office.hand_out(40)
    for n in range(35):
        office.say("Ana", f"r{n}", "PlayMusic")
    page = enter(serve(), "Ana")
    page.keyboard.press("1")
    expect(page.locator("#id")).to_have_text("r36")
    office.ledger.close(1, 1)
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#notice")).to_contain_text("Nothing was undone: a round has closed")
    expect(page.locator("#id")).to_have_text("r35")

    page.get_by_role("button", name="Answers").click()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".item")).to_have_count(36)
    page.locator("#query").press_sequentially("r12")
    expect(page.locator(".item")).to_have_count(1)
    page.reload()
    page.locator(".item").click()
    expect(page.locator("#hints")).to_contain_text("Ana: PlayMusic")
    page.keyboard.type("23")
    expect(page.locator(".item b")).to_have_text("GetWeather")
    expected = {f"r{n}": "GetWeather" if n == 12 else "PlayMusic" for n in range(36)}
    assert office.known.labels == expected


def test_tabs_and_reloads_keep_their_own_row_and_queue(office, serve, enter, expect):
    office.hand_out(3)
    for row in ("r0", "r1", "r2"):
        office.say("bo", row, "skip")
    served = serve()
    first, second = enter(served, "Ana"), enter(served, "Ana")
    for page, row in ((first, "r0"), (second, "r1")):
        page.get_by_role("button", name="Skipped").click()
        expect(page.locator("#id")).to_have_text(row)
    with first.expect_response("**/leave"):
        first.get_by_role("button", name="Ana").click()
    second.reload()
    expect(second.locator("#id")).to_have_text("r1")
    second.keyboard.press("1")
    expect(second.locator("#id")).to_have_text("r0")


def test_a_row_that_changes_by_itself_takes_no_key_meant_for_the_last(office, serve, enter, expect):
    office.hand_out(2)
    page = enter(serve(), "Ana")
    office.say("bo", "r0", "GetWeather")
    renew = "refresh().then(() => document.dispatchEvent(new KeyboardEvent('keydown', {key: '1'})))"
    page.evaluate(renew)
    expect(page.locator("#notice")).to_have_text("Row r0 no longer needs your answer.")
    assert office.known.labels == {"r0": "GetWeather"}


def test_the_guide_and_the_audit(office, serve, enter, expect):
    office.set(descriptions={"GetWeather": "Asks about rain or sun"})
    office.hand_out(1)
    first = make_batch(
        [f"labeled:{c}" for c in "abc"], round=0, content=["is it wet", "jazz", "fog"]
    )
    first.rows.table["label"] = "GetWeather"
    notes = {
        "labeled:b": "suggested PlayMusic: a chance of 99%; odd",
        "labeled:c": "suggested PlayMusic: rare",
    }
    office.ledger.change("review", by="bo", reason="audit", ids=list(notes), notes=notes)
    page = enter(serve(load_others=lambda known: [first]), "Ana")
    page.keyboard.press("F2")
    entry = page.locator("details", has_text="Asks about rain or sun")
    expect(entry.locator(".words")).to_have_text(["is it wet"])
    page.keyboard.press("1")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Audit 2").click()
    expect(page.locator("#hints span")).to_have_text(
        ["Label: GetWeather", "A model suggests PlayMusic, and may be wrong; odd"]
    )
    page.keyboard.press("+")
    expect(page.locator("#id")).to_have_text("labeled:c")
    page.keyboard.press("=")
    expect(page.get_by_text("Nothing left to review")).to_be_visible()
    assert office.known.corrections == {"labeled:b": "PlayMusic", "labeled:c": "GetWeather"}
    assert office.known.labels == {}


def test_six_channels_on_a_dark_phone(office, serve, enter, expect):
    wave = np.sin(np.arange(50))[None, :, None] * np.ones(6) + [0, 0, 0, 0, 0, 1013]
    office.hand_out(1, "series", content=wave, classes=[f"class {n}" for n in range(20)])
    page = enter(serve(), "Ana", viewport={"width": 360, "height": 640}, color_scheme="dark")
    heights = page.locator("#plot path").evaluate_all("all => all.map(p => p.getBBox().height)")
    assert heights == pytest.approx([90] * 6)
    expect(page.locator("#plot .axis").last).to_have_text("10141012")
    assert page.locator("#plot svg").first.evaluate("s => getComputedStyle(s).backgroundColor") == (
        "rgb(16, 19, 29)"
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    last = page.get_by_role("button", name="class 19")
    last.scroll_into_view_if_needed()
    box = last.bounding_box()
    assert box["y"] + box["height"] <= page.locator("#actions").bounding_box()["y"] + 1


def test_a_large_picture_zooms(office, serve, enter, expect):
    office.hand_out(1, "image", content=np.eye(1200, dtype="uint8")[None])
    page = enter(serve(), "Ana")
    page.locator("#picture").click()
    fitting = page.locator("#zoom img").bounding_box()["height"]
    page.keyboard.type("++1")
    assert page.locator("#zoom img").bounding_box()["height"] == pytest.approx(2.25 * fitting, 0.05)
    assert page.locator("#zoom img").evaluate("picture => picture.naturalWidth") == 1200
    page.keyboard.press("Shift+Tab")
    expect(page.locator("#zoom [data-close]")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#zoom")).to_be_hidden()
    assert office.known.labels == {}


@pytest.fixture
def slow_link(monkeypatch):
    """Call it to hold back every reply by 0.8 s from then on."""
    act = server._act

    def slow(*arguments):
        reply = act(*arguments)
        time.sleep(0.8)
        return reply

    return lambda: monkeypatch.setattr(server, "_act", slow)


def answered(office, count):
    office.hand_out(count + 1, classes=BANKING)
    answers = [Answer(f"r{n}", "Ana", "label", "lost_card") for n in range(count)]
    office.ledger.record(answers, "file")
    return office.known.labels


def test_a_correction_over_a_slow_link_lands_as_it_was_meant(
    office, serve, enter, expect, slow_link
):
    labels = answered(office, 3)
    page = enter(serve(), "Ana")
    page.get_by_role("button", name="Answers").click()
    expect(page.locator(".item")).to_have_count(3)
    slow_link()
    page.keyboard.type("r1")
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".item")).to_have_count(1)
    expect(page.locator("#work")).to_be_hidden()
    page.locator(".item").click()
    page.keyboard.type("change pin\n", delay=110)
    expect(page.locator(".item b")).to_have_text("change_pin")
    assert office.known.labels == labels | {"r1": "change_pin"}


def test_a_word_begun_before_its_row_is_on_show_is_dropped_whole(
    office, serve, enter, expect, slow_link
):
    office.hand_out(1, classes=BANKING)
    office.say("bo", "r0", "skip")
    page = enter(serve(), "Ana")
    slow_link()
    page.get_by_role("button", name="Skipped").click()
    page.keyboard.type("change", delay=20)
    page.keyboard.type("________ pin\n", delay=120)
    expect(page.locator("#notice")).to_contain_text("saved nothing")
    assert office.known.labels == {}


def test_digits_begin_a_search_where_a_class_has_them(office, serve, enter, expect):
    office.hand_out(5, classes=[*BANKING, "rollover_401k"])
    page = enter(serve(), "Ana")
    page.keyboard.type("401k\n")
    expect(page.locator("#id")).to_have_text("r1")
    assert office.known.labels == {"r0": "rollover_401k"}


def test_an_audit_saves_nothing_stale_or_unseen_and_finds_what_was_skipped(
    office, serve, enter, expect, slow_link
):
    labels = answered(office, 3)
    office.ledger.change("review", by="bo", reason="audit", ids=list(labels), notes={})
    page = enter(serve(), "Ana")
    page.get_by_role("button", name="Audit").click()
    expect(page.locator("#id")).to_have_text("r0")
    office.say("bo", "r0", "top_up", review=True)
    page.keyboard.press("=")
    expect(page.locator("#notice")).to_contain_text(
        'bo has answered row r0 meanwhile, with "top_up"'
    )
    expect(page.locator("#id")).to_have_text("r1")
    page.wait_for_timeout(1000)
    slow_link()
    page.keyboard.type("==")
    expect(page.locator("#id")).to_have_text("r2")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#finished h1")).to_have_text("You skipped 1 row")
    page.get_by_role("button", name="Go through them again").click()
    expect(page.locator("#id")).to_be_visible()
    assert office.known.reviewed == {"r0": "top_up", "r1": "lost_card"}


def test_the_list_keeps_its_place_and_undo_takes_back_the_correction(office, serve, enter, expect):
    labels = answered(office, 29) | {"r29": "change_pin"}
    page = enter(serve(), "Ana")
    page.keyboard.press("1")
    expect(page.locator("#finished")).to_be_visible()
    page.get_by_role("button", name="Answers").click()
    item = page.locator("[data-id=r4]")
    item.scroll_into_view_if_needed()
    place = item.bounding_box()["y"]
    item.click()
    page.keyboard.press("3")
    expect(item.locator("b")).to_have_text("top_up")
    expect(item).to_be_focused()
    assert item.bounding_box()["y"] == pytest.approx(place, abs=2)
    page.get_by_role("button", name="To label").click()
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#notice")).to_have_text("Your correction of r4 to top_up is undone.")
    assert office.known.labels == labels


def test_discard_takes_back_an_answer_whose_reply_was_lost(office, serve, enter, expect):
    office.hand_out(2)
    page = enter(serve(), "Ana")
    page.route("**/answer", lambda route: (route.fetch(), route.abort()))
    page.reload()
    page.locator("#desk").wait_for()
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    assert office.known.labels == {"r0": "PlayMusic"}
    with page.expect_response("**/discard"):
        page.keyboard.press("Escape")
    expect(page.locator("#id")).to_have_text("r0")
    assert office.known.labels == {}


def test_a_zoomed_series_keeps_both_axes(office, serve, enter, expect):
    office.hand_out(1, "series", content=np.random.default_rng(0).random((1, 500, 3)))
    page = enter(serve(), "Ana", **PHONE)
    page.locator("#plot").click()
    page.keyboard.type("+++++")
    for axis in page.locator("#zoom :is(.axis, .name)").all():
        expect(axis).to_be_in_viewport()
    places = page.locator(".ruler span").evaluate_all(
        "all => all.map(s => s.getBoundingClientRect().x)"
    )
    assert any(50 < x < 350 for x in places)


@pytest.mark.parametrize("size", [(390, 664), (844, 340)])
def test_a_phone_shows_classes_by_name_and_says_that_there_are_more(
    office, serve, enter, expect, size
):
    office.set(descriptions={str(n): f"The digit {n}, however it is written" for n in range(10)})
    office.hand_out(1, "series", content=np.ones((1, 9, 12)), classes=list("0123456789"))
    page = enter(
        serve(), "Ana", **PHONE | {"viewport": dict(zip(("width", "height"), size, strict=True))}
    )
    first = page.locator(".class").first
    expect(first).to_be_in_viewport(ratio=1)
    assert first.inner_text().startswith("0\n")
    for sign in ("More classes", "Scroll for more"):
        expect(page.get_by_text(sign)).to_be_in_viewport(ratio=1)
    page.locator("#classes").evaluate("box => box.scrollTo(0, box.scrollHeight)")
    expect(page.get_by_text("More classes")).to_be_hidden()


def test_other_scripts_run_their_way_and_are_found_by_an_input_method(office, serve, enter, expect):
    office.hand_out(
        1, content=["أين بطاقتي؟"], classes=["بطاقة مفقودة!", "明日の天気", "カード紛失"]
    )
    page = enter(serve(), "Ana")
    for place in ("#text", ".class span"):
        expect(page.locator(place).first).to_have_css("direction", "rtl")
    page.keyboard.insert_text("天気")
    page.keyboard.press("Enter")
    expect(page.locator("#finished")).to_be_visible()
    assert office.known.labels == {"r0": "明日の天気"}
