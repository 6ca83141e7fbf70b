import json
import logging
from dataclasses import replace

import numpy as np
import pytest

from deepstate.datasets.task import MultiLabel
from deepstate.errors import DeepStateError
from deepstate.labeling.amending import add_class
from deepstate.labeling.channels import collect
from deepstate.labeling.people import distrust
from deepstate.labeling.studio import channel, client
from tests.support.office import CLASSES, make_batch
from tests.support.studio import PASSWORD, TOKEN, Account, FaultyLine, result, sign_up

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("label-studio")]


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", TOKEN)
    monkeypatch.setattr(client, "PAUSE", 0)
    monkeypatch.setattr(client, "TRIES", 3)
    monkeypatch.setattr(client, "PAGE_SIZE", 4)
    monkeypatch.setattr(channel, "_CHUNK_TASKS", 3)


@pytest.fixture
def line(office, label_studio):
    with FaultyLine(label_studio) as proxy:
        office.set(channel="label_studio", label_studio={"url": proxy.url})
        yield proxy


@pytest.fixture(scope="module")
def first(label_studio):
    return Account(label_studio)


@pytest.fixture(scope="module")
def second(label_studio):
    return sign_up(label_studio, "second@example.com")


@pytest.fixture(scope="module")
def personal_token(first):
    return first.call("POST", "/api/token/")["token"]


def project_of(office, account):
    (project,) = account.projects(office.ledger.last_push(office.batches[-1].name).body["key"])
    return project


def rows_in(office, account):
    tasks = account.tasks(project_of(office, account)["id"])
    return [task["data"]["sample_id"] for task in tasks]


def pull(office):
    return collect(office.ledger, office.folder, office.options, office.classes)


@pytest.mark.parametrize(
    ("kind", "key", "tag"),
    [("text", "text", "<Text"), ("image", "image", "<Image"), ("series", "ts", "<TimeSeries")],
)
def test_each_kind_goes_out_and_its_answers_come_back(office, line, first, kind, key, tag):
    classes = ['R&D <"x">', *(f"class {n}" for n in range(14))]
    office.set(label_studio={"url": line.url, "title": "A very long title " * 5})
    office.hand_out(["007", "NA"], kind, classes=classes)
    project = project_of(office, first)
    tasks = first.tasks(project["id"])
    assert tag in project["label_config"]
    assert [set(task["data"]) for task in tasks] == [{"sample_id", key}] * 2
    first.annotate(tasks[0]["id"], classes[0])
    first.annotate(tasks[1]["id"], "cannot tell")
    assert pull(office) == 2
    assert (office.known.labels, office.known.state("NA")) == ({"007": classes[0]}, "cannot_tell")

    before, line.seen = office.snapshot(), []
    office.hand_out_again()
    assert all(name.startswith("GET") for name in line.seen)
    assert pull(office) == 0 and office.snapshot() == before


def test_several_classes_or_none_come_back(office, line, first):
    office.options = office.options.for_task(MultiLabel())
    office.hand_out(3)
    tasks = first.task_numbers(project_of(office, first)["id"])
    for row, choices in {"r0": ["PlayMusic", "GetWeather"], "r1": ["none"]}.items():
        first.annotate(tasks[row], *choices)
    assert pull(office) == 2
    assert office.known.labels == {"r0": "GetWeather|PlayMusic", "r1": "none"}


def test_edits_deletions_and_bad_annotations_over_several_pages(office, line, first, caplog):
    office.hand_out(9)
    tasks = first.task_numbers(project_of(office, first)["id"])
    made = {f"r{n}": first.annotate(tasks[f"r{n}"], "PlayMusic") for n in (0, 1, 4, 5, 6, 7, 8)}
    first.annotate(tasks["r2"], "PlayMusic", was_cancelled=True)
    bad = first.annotate(tasks["r3"], "PlayMusik")
    pull(office)
    assert set(office.known.labels) == set(made)
    assert 'Did you mean "PlayMusic"' in caplog.text
    assert office.known.may_proceed("round-1", office.options)

    for number in (made["r0"], bad):
        first.call("PATCH", f"/api/annotations/{number}/", json={"result": result("GetWeather")})
    first.call("DELETE", f"/api/annotations/{made['r1']}/")
    assert pull(office) == 3
    known = office.known
    assert [known.labels.get(row) for row in ("r0", "r1", "r3")] == [
        "GetWeather",
        None,
        "GetWeather",
    ]
    assert [answer.label for answer in known.answers("r0")] == ["PlayMusic", "GetWeather"]
    assert office.ledger.verify() == []


def test_an_export_of_what_was_pulled_adds_no_vote(office, line, first):
    office.hand_out(2)
    project = project_of(office, first)["id"]
    first.annotate(first.task_numbers(project)["r0"], "PlayMusic")
    pull(office)
    export = first.http.get(f"/api/projects/{project}/export", params={"exportType": "CSV"})
    assert office.take(office.file("export.csv", export.content)).unchanged == 1
    assert len(office.known.answers("r0")) == 1


def test_settings_and_new_classes_reach_the_project(office, line, first):
    office.set(answers_per_row=2, show_guess=True)
    office.hand_out(1)
    add_class(office.ledger, CLASSES, "RateBook")
    pull(office)
    project = project_of(office, first)
    assert project["maximum_annotations"] == 2 and '"RateBook"' in project["label_config"]
    assert "BookRestaurant" in first.tasks(project["id"])[0]["data"]["guess"]


def test_replies_that_are_lost_cause_no_duplicate(office, line, first):
    line.fault = lambda request: (
        request.carry_out() if request.command == "POST" else request.relay()
    )
    office.hand_out(8)
    assert rows_in(office, first) == office.batches[0].ids
    assert not any(name.startswith("DELETE") for name in line.seen)


@pytest.mark.parametrize("posts", [1, 2, 4])
def test_a_push_that_is_cut_off_goes_on_where_it_was(office, line, first, posts):
    def cut(request):
        count = sum(name.startswith("POST") for name in line.seen)
        if count < posts:
            request.relay()
        elif count == posts and request.command == "POST":
            request.carry_out()

    line.fault = cut
    with pytest.raises(DeepStateError, match="cannot be reached"):
        office.hand_out(8)
    line.fault = lambda request: request.relay()
    office.hand_out_again()
    assert rows_in(office, first) == office.batches[0].ids
    assert not any(name.startswith("DELETE") for name in line.seen)


def test_a_lost_request_that_lands_late_is_undone(office, line, first):
    def twice(request):
        if request.command == "POST":
            request.carry_out()
        request.relay()

    line.fault = twice
    office.hand_out(4)
    assert rows_in(office, first) == office.batches[0].ids


def test_a_double_with_someone_elses_draft_stays(office, line, first, second):
    office.hand_out(2)
    project = project_of(office, first)["id"]
    doubles = [{"data": {"sample_id": row, "text": row}} for row in ("r0", "r1")]
    first.call("POST", f"/api/projects/{project}/import", json=doubles)
    drafted = first.task_numbers(project)["r0"]
    second.call("POST", f"/api/tasks/{drafted}/drafts", json={"result": result("PlayMusic")})
    office.hand_out_again()
    assert sorted(rows_in(office, first)) == ["r0", "r1"]
    assert first.task_numbers(project)["r0"] == drafted


def test_an_import_in_the_background_is_awaited_and_its_failure_named(office, line, first):
    """The line answers as the other editions do, since Community imports at once."""
    jobs = [{"status": "in_progress"}, {"status": "failed", "error": "The disk is full"}]
    held = []

    def in_the_background(request):
        if request.name.endswith("/import"):
            held[:] = [request]
            request.reply(201, b'{"import": 7}')
        elif request.name.endswith("/imports/7/"):
            job = jobs.pop(0)
            if job["status"] == "completed":
                held[0].carry_out()
            request.reply(200, json.dumps(job).encode())
        else:
            request.relay()

    line.fault = in_the_background
    with pytest.raises(DeepStateError, match="failed to import the batch: The disk is full"):
        office.hand_out(2)
    jobs += [{"status": "created"}, {"status": "completed"}]
    office.hand_out_again()
    assert rows_in(office, first) == ["r0", "r1"] and jobs == []


def test_an_export_by_email_adds_no_vote_to_a_pull(office, line, first):
    office.hand_out(1)
    project = project_of(office, first)["id"]
    first.annotate(first.task_numbers(project)["r0"], "PlayMusic")
    pull(office)
    expanded = {"serialization_options": {"annotations__completed_by": {"only_id": False}}}
    snapshot = first.call("POST", f"/api/projects/{project}/exports/", json=expanded)["id"]
    address = f"/api/projects/{project}/exports/{snapshot}/download"
    export = first.http.get(address, params={"exportType": "CSV"}).content
    assert b"first@example.com" in export
    office.take(office.file("export.csv", export))
    assert office.known.votes == [("r0", "label-studio:1", "PlayMusic")]


def test_a_second_opinion_is_passed_on_to_another_user(office, line, first, second):
    office.hand_out(1)
    first.annotate(first.task_numbers(project_of(office, first)["id"])["r0"], "PlayMusic")
    pull(office)
    office.hand_out(["r0", "new"])
    project = project_of(office, first)["id"]
    again, new = first.tasks(project)
    assert "first@example.com" in again["data"]["note"] and new["data"]["note"] == ""
    first.annotate(again["id"], was_cancelled=True)
    pull(office)
    assert office.known.labels == {"r0": "PlayMusic"} and "r0" in office.known.pending()
    assert second.next_row(project) == ("r0", again["id"])
    second.annotate(again["id"], "GetWeather")
    pull(office)
    assert (office.known.labels, office.known.ties) == ({"r0": "PlayMusic"}, ["r0"])


def test_the_rows_of_someone_distrusted_are_offered_again(office, line, first, second):
    office.hand_out(1)
    project = project_of(office, first)["id"]
    first.annotate(first.task_numbers(project)["r0"], "PlayMusic")
    pull(office)
    distrust(office.ledger, "label-studio:first@example.com", "careless")
    for _ in range(2):
        office.hand_out_again()
    assert rows_in(office, first) == ["r0", "r0"]
    second.annotate(second.next_row(project)[1], "GetWeather")
    assert [pull(office), pull(office)] == [1, 0] and office.known.labels == {"r0": "GetWeather"}
    assert office.known.current("r0", "label-studio:1").label == "PlayMusic"


def test_passing_faults_are_retried(office, line, first):
    statuses = [503, None, 429, 502, None]

    def flaky(request):
        status = statuses.pop(0) if statuses else None
        return request.reply(status) if status else request.relay()

    line.fault = flaky
    office.hand_out(5)
    first.annotate(first.task_numbers(project_of(office, first)["id"])["r4"], "PlayMusic")
    statuses += [None, 500, None, 504]
    assert pull(office) == 1 and statuses == []


def test_a_personal_token_is_renewed_in_mid_pull_and_kept_nowhere(
    office, line, first, personal_token, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", personal_token)
    office.hand_out(5)
    first.annotate(first.task_numbers(project_of(office, first)["id"])["r4"], "PlayMusic")
    expired = []

    def expire(request):
        if "page=2" in request.path and request.name == "GET /api/tasks" and not expired:
            expired.append(request.headers["Authorization"].split()[1])
        if expired and expired[0] in request.headers.get("Authorization", ""):
            request.headers.replace_header("Authorization", "Bearer no.longer.valid")
        request.relay()

    line.fault, line.seen = expire, []
    assert pull(office) == 1
    assert line.seen.count("POST /api/token/refresh/") == 2
    kept = b"".join(p.read_bytes() for p in office.root.rglob("*") if p.is_file())
    for secret in (personal_token, expired[0]):
        assert secret.encode() not in kept and secret not in caplog.text


@pytest.mark.parametrize("token", ["wrong", "wrong.personal.token", "", "two\nlines"])
def test_a_bad_token_is_explained_and_the_files_are_there(office, line, monkeypatch, token):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", token)
    with pytest.raises(DeepStateError, match="LABEL_STUDIO_API_KEY") as error:
        office.hand_out(1)
    assert not token or token not in str(error.value)
    assert (office.folder / "round-1" / "round-1.csv").is_file()


def test_an_address_that_is_not_label_studio(office, line):
    line.fault = lambda request: request.reply(200, b"<html>")
    with pytest.raises(DeepStateError, match="does not answer as Label Studio"):
        office.hand_out(1)


def test_a_deleted_project_comes_back_with_the_rows_that_are_still_open(office, line, first):
    office.hand_out(3)
    project = project_of(office, first)["id"]
    first.annotate(first.task_numbers(project)["r0"], "PlayMusic")
    pull(office)
    first.call("DELETE", f"/api/projects/{project}/")
    assert pull(office) == 0 and office.known.labels == {"r0": "PlayMusic"}
    office.hand_out_again()
    assert rows_in(office, first) == ["r1", "r2"]


def test_late_answers_to_old_rounds_are_pulled(office, line, first):
    office.hand_out(["late"])
    task = first.task_numbers(project_of(office, first)["id"])["late"]
    for row in "ab":
        office.hand_out([row])
    first.annotate(task, "GetWeather")
    assert pull(office) == 1 and office.known.labels == {"late": "GetWeather"}


def test_reopened_rows_and_deleted_tasks_are_offered_again(office, line, first):
    office.hand_out(3)
    project = project_of(office, first)["id"]
    tasks = first.task_numbers(project)
    first.annotate(tasks["r0"], "PlayMusic")
    first.annotate(tasks["r1"], was_cancelled=True)
    first.call("DELETE", f"/api/tasks/{tasks['r2']}/")
    assert pull(office) == 2 and first.next_row(project) is None
    office.ledger.reopen(["r0", "r1"], "ana", keep_labels=False)
    for _ in range(2):
        assert pull(office) == 0
        office.hand_out_again()
    offered = []
    while offer := first.next_row(project):
        offered.append(offer[0])
        first.annotate(offer[1], "GetWeather", was_cancelled=offer[0] == "r0")
    assert offered == ["r0", "r1", "r2"]
    # Answers that come between the pull and the push of one run are no reason to ask again.
    office.hand_out_again()
    assert office.known.labels == {"r1": "GetWeather", "r2": "GetWeather"}
    assert office.known.state("r0") == "skipped" and len(first.tasks(project)) == 5


def test_more_answers_per_row_reopen_the_tasks_and_a_deleted_one_keeps_its_vote(
    office, line, first
):
    office.hand_out(2)
    project = project_of(office, first)["id"]
    tasks = first.task_numbers(project)
    for task in tasks.values():
        first.annotate(task, "PlayMusic")
    pull(office)
    assert [task["is_labeled"] for task in first.tasks(project)] == [True, True]
    first.call("DELETE", f"/api/tasks/{tasks['r1']}/")
    office.set(answers_per_row=2)
    office.hand_out_again()
    pull(office)
    assert [(t["is_labeled"], t["overlap"]) for t in first.tasks(project)] == [(False, 2)] * 2
    assert [len(office.known.standing(row)) for row in tasks] == [1, 1]


@pytest.mark.parametrize("name", ["label", "verdict"])
def test_a_second_control_is_never_the_label(office, line, first, name):
    office.hand_out(2, classes=["yes", "no"])
    project = project_of(office, first)
    sure = '<Choices name="sure" toName="x"><Choice value="yes"/><Choice value="no"/></Choices>'
    config = project["label_config"].replace('name="label"', f'name="{name}"')
    config = config.replace("</View>", f"{sure}</View>")
    first.call("PATCH", f"/api/projects/{project['id']}/", json={"label_config": config})
    tasks = first.task_numbers(project["id"])
    first.annotate(tasks["r0"], result=result("yes", control="sure"))
    pull(office)
    first.annotate(tasks["r1"], result=result("yes", control="sure") + result("no", control=name))
    pull(office)
    assert (office.known.labels, office.known.state("r0")) == ({"r1": "no"}, "skipped")


@pytest.mark.parametrize("form", ["JSON", "JSON_MIN", "CSV"])
def test_real_exports_with_other_controls(office, line, first, form):
    office.hand_out(3)
    project = project_of(office, first)
    config = project["label_config"].replace('name="label"', 'name="Intent"')
    config = config.replace("</View>", '<Rating name="stars" toName="x"/></View>')
    first.call("PATCH", f"/api/projects/{project['id']}/", json={"label_config": config})
    tasks = first.task_numbers(project["id"])
    stars = [{"from_name": "stars", "to_name": "x", "type": "rating", "value": {"rating": 3}}]
    first.annotate(tasks["r0"], result=stars + result("GetWeather", control="Intent"))
    first.annotate(tasks["r1"], result=stars)
    first.annotate(tasks["r2"], was_cancelled=True)
    export = first.http.get(f"/api/projects/{project['id']}/export", params={"exportType": form})
    office.take(office.file("export.csv" if form == "CSV" else "export.json", export.content))
    known = office.known
    assert (known.labels, known.state("r1")) == ({"r0": "GetWeather"}, "skipped")
    assert known.state("r2") == ("skipped" if form == "JSON" else "pending")


def test_a_pull_fetches_no_pictures_and_large_chunks_shrink(office, line, first):
    noise = np.random.default_rng(0).integers(0, 255, (3, 300, 300), dtype="uint8")
    line.fault = lambda r: r.reply(413, b"<html>") if len(r.body) > 150_000 else r.relay()
    office.hand_out(3, "image", content=noise)
    tasks = first.tasks(project_of(office, first)["id"])
    assert [task["data"]["sample_id"] for task in tasks] == office.batches[0].ids
    first.annotate(tasks[0]["id"], "PlayMusic")
    line.bytes_sent = 0
    assert pull(office) == 1 and line.bytes_sent < len(tasks[0]["data"]["image"]) / 2

    line.fault = lambda r: r.reply(413, b"<html>") if len(r.body) > 50_000 else r.relay()
    with pytest.raises(DeepStateError, match=r"too large.*proxy"):
        office.hand_out(["large"], "image", content=noise[:1])


def test_tasks_with_the_id_in_their_data_alone_are_pulled(office, line, first):
    def as_it_was(request):
        if request.name.endswith("/import"):
            request.body = json.dumps([{"data": task["data"]} for task in json.loads(request.body)])
        request.relay()

    line.fault = as_it_was
    office.hand_out(6, classes=["US$5", "free"])
    first.annotate(first.task_numbers(project_of(office, first)["id"])["r5"], "free")
    office.ledger.change("rename", by="ana", reason="", names={"free": "gratis"})
    assert [pull(office), pull(office)] == [1, 0] and office.known.labels == {"r5": "gratis"}
    config = project_of(office, first)["label_config"]
    assert 'alias="US$5"' in config and '"gratis"' in config


def test_legacy_tokens_that_are_switched_off_are_named(office, line, first, personal_token):
    access = first.call("POST", "/api/token/refresh/", json={"refresh": personal_token})["access"]

    def allow(legacy):
        settings = {"api_tokens_enabled": True, "legacy_api_tokens_enabled": legacy}
        first.call(
            "POST",
            "/api/jwt/settings",
            json=settings,
            headers={"Authorization": f"Bearer {access}"},
        )

    allow(False)
    try:
        with pytest.raises(DeepStateError, match="legacy tokens switched off"):
            office.hand_out(1)
    finally:
        allow(True)


def test_the_config_works_in_the_real_editor(office, line, first, browser, label_studio):
    from playwright.sync_api import expect

    expect.set_options(timeout=120_000)
    steps = np.sin(np.arange(400) / 9)[None, :, None] * [1, 2]
    office.set(descriptions={"$ts": "Named like a field"})
    batch = make_batch(1, "series", content=steps[:, 100:300], classes=["US$5", "$ts", "plain"])
    window = batch.rows.assign(recording="walk", start="100", end="299")
    office.batches.append(replace(batch, rows=window, surroundings=lambda _: (steps[0], 100)))
    office.hand_out_again()
    project = project_of(office, first)["id"]
    with browser.new_context() as context:
        context.set_default_timeout(120_000)
        # Its pages fetch tips and fonts from elsewhere.
        context.route(lambda url: not url.startswith(label_studio), lambda route: route.abort())
        page = context.new_page()
        page.goto(
            f"{label_studio}/user/login/?next=/projects/{project}/data?task={first.task_numbers(project)['r0']}"
        )
        page.locator("#email").fill("first@example.com")
        page.locator("#password").fill(PASSWORD)
        page.keyboard.press("Enter")
        choices = page.locator("[class*=choice__item]")
        expect(choices).to_contain_text(["US$\N{WORD JOINER}5", "$\N{WORD JOINER}ts", "plain"])
        shown = page.evaluate("Htx.annotationStore.selected.names.get('x').brushRange.slice()")
        assert shown == [-99, 300]
        choices.first.locator("label").click()
        with page.expect_response(lambda r: "/annotations" in r.url and r.request.method == "POST"):
            page.get_by_role("button", name="Submit").first.click()
    assert pull(office) == 1 and office.known.labels == {"r0": "US$5"}
