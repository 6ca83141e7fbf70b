import json
import re
import sys
from html import unescape
from pathlib import Path

import pandas as pd
import pytest

from deepstate import Workspace
from deepstate.datasets.store import StoredRows
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import Round
from deepstate.workspace.traffic.drift import Drift, Watch, watch_file
from tests.labeling.conftest import browser  # noqa: F401
from tests.support.workspaces import Driver, program, text_data

SECTIONS = "field-error fails advice recall errors picks confusion drift gate lineage validation"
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


def test_it_has_every_section_and_agrees_with_status(finished):
    html, status = page(finished), finished.status()
    assert all(f'id="{name}"' in html for name in SECTIONS.split())
    assert not re.search(r"https?:|src=\"(?!data:)|href=|@import", html)
    text, errors = words(html), 0
    field = {key: f"{100 * value:.1f}%" for key, value in status["field_error"].items()}
    # Without a teacher the random share is trained on, so only an earlier model has labels.
    assert re.search(
        rf"How good is it\? Model {status['model']} .{{0,160}}{field['estimate']}", text
    )
    for round_ in (Round(finished.root, 1), Round(finished.root, 2)):
        shown = StoredRows(round_.batch).load().table.set_index("id")["guess"]
        picks = pd.read_parquet(round_.picks).query("not sampled")["id"]
        wrong = sum(shown[row] != finished.truth[row] for row in picks)
        assert f"errors in picked rows {wrong} of 18" in text
        errors += wrong
        for check in json.loads(round_.verdict.read_text())["checks"]:
            assert check["rule"] in text and check["reason"] in text
    assert f"Errors found {errors} " in text
    assert "Labels so far 40 for 40 rows handed out" in text
    assert html.count('class="strip"') == 8


def test_it_tells_of_a_later_correction_and_of_drift(finished):
    row = pd.read_parquet(Round(finished.root, 1).picks)["id"][0]
    Workspace(finished.root).label({row: "cannot tell"}, review=True)
    drift = Drift(share=0.6, alarm=True, description='Such as "<b>refund</b>".')
    Watch(drift=drift).write(watch_file(WorkspaceFolder(finished.root)))
    text = words(page(finished))
    assert "1 label changed after the last training" in text
    assert "Labels so far 39 for 40 rows" in text and "19 labels, by" in text
    assert "of the newest traffic is of a new kind" in text and "<b>refund" not in page(finished)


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
    assert "Round 1 is open: 0 of 20 rows labeled" in text
    assert "Top picks of round 1" in text
    fresh = Driver.init(cli, tmp_path / "fresh", text_data(tmp_path))
    assert "There is no model yet" in page(fresh)
    fresh("verify")


def test_a_diverged_round_and_an_untraceable_model(finished):
    round_ = Round(finished.root, 2)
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
    assert re.search("Round 2 no new model .* Failed: The loss became NaN", words(html))
    assert "cannot be traced" in html
    assert 'class="strip"' not in html


def test_a_stored_workspace_says_what_it_lacks(released):
    user = released("text-rolled-back")
    text = words(page(user))
    assert user.status()["field_error"] is None
    assert "The error of model 1 on traffic has not been measured" in text
    assert "from model 2 to model 1: complaints" in text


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
    for width in (1200, 400):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate("rounds.scrollWidth <= rounds.clientWidth")
    shade = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    light = tab.evaluate(shade)
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate(shade) < 50 < 200 < light
