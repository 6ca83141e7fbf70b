import json
import re
import shutil
import sys
from collections import Counter
from dataclasses import replace
from html import unescape
from pathlib import Path

import pandas as pd
import pytest

from deepstate import Workspace
from deepstate.datasets.store import StoredRows
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.traffic.measurement import Measurement
from tests.labeling.conftest import browser  # noqa: F401
from tests.support.workspaces import Driver, program, text_data

SECTIONS = "better field-error matter advice weak-classes errors picks confusion gate lineage words"
MARKUP = "<script>document.title=1</script><img src=x>$\\frac$"


def page(user):
    return Path(user("report").out.strip()).read_text()


def words(html):
    return " ".join(unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", html, flags=re.S)).split())


def update(path, **changes):
    """Set keys of a JSON file; None removes one."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: v for key, v in content.items() if v is not None}))


def with_markup(user):
    """Rename a class, and rewrite every text and reason."""
    for path in (user.root / "data").rglob("*.json"):
        path.write_text(path.read_text().replace('"music"', json.dumps(MARKUP)))
    for path in (user.root / "data").rglob("*.parquet"):
        table = pd.read_parquet(path).replace("music", MARKUP)
        table.assign(**{name: MARKUP for name in ("text", "reason") if name in table}).to_parquet(
            path
        )


def first_screen(html):
    return words(html[html.index('class="answers"') : html.index('<div class="pair">')])


def test_it_has_every_section_and_agrees_with_status(finished):
    html, status = page(finished), finished.status()
    assert all(f'id="{name}"' in html for name in SECTIONS.split())
    assert not re.search(r"https?:|src=\"(?!data:)|href=|@import", html)
    text, errors, mistakes = words(html), 0, Counter()
    low, high = (f"{100 * status['field_error'][key]:.1f}%" for key in ("low", "high"))
    assert f"between {low} and {high}" in first_screen(html)
    assert not re.search(r"teacher|gate|pool|variant", first_screen(html))
    assert not re.search(r"\b(gate|train|select)\.\w", text)
    for round_ in (RoundFolder(finished.root, 1), RoundFolder(finished.root, 2)):
        shown = StoredRows(round_.batch).load().table.set_index("id")["guess"]
        picks = pd.read_parquet(round_.picks).query("not sampled")["id"]
        wrong = sum(shown[row] != finished.truth[row] for row in picks)
        assert f"errors in picked rows {wrong} of {len(picks)}" in text
        errors += wrong
        mistakes.update((finished.truth[row], guess) for row, guess in shown.items())
    assert f"Labelers found {errors} error" in text
    assert "So far 40 of 40 rows handed out have a label" in text
    (label, guess), count = next(item for item in mistakes.most_common() if len({*item[0]}) > 1)
    assert f"{label} taken for {guess} : {count} row" in text
    assert html.count('class="strip"') == 8


def test_it_tells_of_a_later_correction(finished):
    row = pd.read_parquet(RoundFolder(finished.root, 1).picks)["id"][0]
    Workspace(finished.root).label({row: "cannot tell"}, review=True)
    text = words(page(finished))
    assert "1 label changed after the last training" in text
    assert "Train on the labels that have changed" in text and "So far 39 of 40 rows" in text


def test_it_says_whether_the_model_got_better_and_follows_a_rollback(released):
    user = released("taught-open")
    # Model 0 has every row wrong, so that model 3 is clearly better.
    for path in user.root.glob("data/rounds/*/**/model-0.npz"):
        stored = Measurement.read(path)
        replace(stored, guesses=(stored.guesses + 1) % 3).write(path.parent, 0)
    user("promote", 3, "--reason", "a trial")
    html = page(user)
    assert "Yes. Model 3 has cut errors from about" in first_screen(html)
    assert "Have round 4 labeled: 11 rows of 16 to go" in first_screen(html)
    assert "Round 2 measured only" in words(html)
    user("rollback", "--reason", "complaints")
    said = first_screen(page(user))
    assert "Not yet" in said and "in the place of model 3: complaints" in said
    assert "Have round 4 labeled" in said


def test_it_names_a_label_that_is_likely_wrong(released):
    user = released("text-open")
    table = Workspace(user.root).export_data()
    row = table["id"][table["text"].str.count("play|song|album|jazz|band|tune|guitar").idxmax()]
    Workspace(user.root).label({row: "travel"}, review=True)
    html = page(user)
    assert f"{row} is labeled travel , and looks like music" in words(html)
    assert "may be wrong" in first_screen(html)


def test_no_count_of_labels_is_promised_that_unanswered_rows_would_defeat(released):
    user = released("taught-open")
    workspace = Workspace(user.root)
    assert "more labels would narrow" in first_screen(page(user))
    drawn = pd.read_parquet(RoundFolder(user.root, 2).picks)["id"]
    workspace.label(dict.fromkeys(drawn[:4], "cannot tell"), review=True)
    assert "more labels will not narrow" in first_screen(page(user))


@pytest.mark.slow
def test_it_loads_no_heavy_library(finished, tmp_path):
    script = (
        "import sys; from deepstate.cli.main import main; main(['report', '--out', sys.argv[1]]);"
        "print({'tensorflow', 'keras', 'prefect', 'great_expectations'} & set(sys.modules))"
    )
    out = tmp_path / "new" / "out.html"
    done = program(sys.executable, "-c", script, out, cwd=finished.root)
    assert (done.stdout, done.stderr) == (f"{out}\nset()\n", "")
    assert out.is_file()


def test_it_overwrites_only_a_page(waiting):
    assert "is a folder" in waiting("report", "--out", waiting.root, status=2).err
    assert "not an HTML" in waiting("report", "--out", waiting.root / "params.yaml", status=2).err


def test_before_any_round_has_closed(waiting, cli, tmp_path):
    text = words(page(waiting))
    assert "Have round 1 labeled: 20 rows of 20 to go" in text
    assert "Top picks of round 1" in text
    fresh = Driver.init(cli, tmp_path / "fresh", text_data(tmp_path))
    assert "There is no model yet" in page(fresh)
    fresh("verify")


def test_a_diverged_round_and_an_untraceable_model(finished):
    round_ = RoundFolder(finished.root, 2)
    update(round_.training, failure="The loss became NaN.")
    update(round_.metrics, accuracy=None)
    checks = [{"passed": False, "reason": "The loss became NaN"}]
    update(round_.verdict, promoted=False, changes=None, checks=checks)
    update(
        round_.record,
        promoted=False,
        current_model=finished.read("rounds/0002/cutoff.json")["model"],
    )
    pd.read_parquet(round_.predictions).drop(columns="after").to_parquet(round_.predictions)
    update(round_.traces / "traces.json", traced=False)
    html = page(finished)
    assert re.search("Round 2 no new model .* gave no model. The loss became NaN", words(html))
    assert "Round 2 could not train a model" in first_screen(html)
    assert "cannot be traced" in html
    assert 'class="strip"' not in html


def test_a_stored_workspace_says_what_it_lacks(released):
    user = released("text-rolled-back")
    text = words(page(user))
    assert user.status()["field_error"] is None
    assert "It is not known yet: no row that people labeled at random" in text
    assert "from model 2 to model 1: complaints" in text


@pytest.mark.slow
def test_of_fifty_rounds_the_last_few_are_open(released):
    user = released("taught-open")
    shutil.rmtree(RoundFolder(user.root, 4).folder)
    for number in range(4, 51):
        shutil.copytree(RoundFolder(user.root, 3).folder, RoundFolder(user.root, number).folder)
    text = words(page(user))
    assert "after 50 rounds" in text and "45 earlier rounds" in text


def test_users_text_stays_text(finished):
    with_markup(finished)
    html = page(finished)
    assert "&lt;script&gt;" in html
    assert "<script" not in html
    assert "<img src=x" not in html


@pytest.mark.slow
def test_pictures_of_images_and_series(finished_images, released):
    assert page(finished_images).count('<img class="image" src="data:image/png') == 8
    # This one's eight lines of eight pixels were read as eight steps of eight channels.
    assert page(released("images-closed")).count('<img class="series" src="data:image/png') == 8


@pytest.mark.slow
def test_in_a_browser(finished, browser):  # noqa: F811
    with_markup(finished)
    address, asked = Path(finished("report").out.strip()).as_uri(), []
    tab = browser.new_page()
    tab.on("request", lambda request: asked.append(request.url))
    tab.on("console", asked.append)
    tab.goto(address)
    assert [url for url in asked if not str(url).startswith("data:")] == [address]
    assert set(tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)")) == {True}
    assert MARKUP in tab.locator("#picks").inner_text()
    for width in (1200, 390):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate("rounds.scrollWidth <= rounds.clientWidth")
    assert tab.evaluate("advice.querySelector('.lead').getBoundingClientRect().bottom") < 800
    assert tab.evaluate("lineage.querySelector('.current').getBoundingClientRect().right") < 390
    shade = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    light = tab.evaluate(shade)
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate(shade) < 50 < 200 < light
