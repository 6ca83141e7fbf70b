import pytest

pytestmark = pytest.mark.slow

HOSTILE = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def enter(browser):
    """Open the page as a person. Afterwards, it must have asked no other host and had no error."""
    contexts, trouble = [], []

    def open_page(server, name):
        contexts.append(browser.new_context())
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
    assert page.locator("#picture").evaluate("p => p.decode().then(() => p.naturalWidth)") > 200
    page.keyboard.type(keys)
    expect(page.locator("#finished")).to_be_visible()
    assert office.known.labels == {"r0": label}


def test_markup_is_shown_as_text_wherever_it_comes_from(office, serve, enter, expect):
    office.set(show_guess=True)
    office.hand_out([HOSTILE], content=[HOSTILE], classes=["plain", HOSTILE])
    page = enter(serve(), HOSTILE)
    for place in ("#text", "#id", "#who", "#hints", "#classes"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    page.keyboard.press("2")
    expect(page.locator("#saved")).to_contain_text(HOSTILE)
    assert page.evaluate("window.ran") is None


def test_two_people_disagree_and_one_reviews(office, serve, enter, expect):
    office.set(answers_per_row=2)
    office.hand_out(1)
    server = serve()
    for name, key in (("Ana", "1"), ("Bo", "2")):
        page = enter(server, name)
        page.keyboard.press(key)
        expect(page.locator("#finished")).to_be_visible()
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
