import logging

import pytest

from deepstate.errors import DeepStateError
from deepstate.labeling.amending import add_class
from deepstate.labeling.channels import collect
from deepstate.labeling.studio import channel, client
from tests.support.office import CLASSES
from tests.support.studio import TOKEN, Account, FaultyLine, result

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("label-studio")]


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", TOKEN)
    monkeypatch.setattr(client, "PAUSES", (0, 0))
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
    assert line.seen == []
    assert pull(office) == 0 and office.snapshot() == before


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
