"""Personal links: who they make you, what they show, and that they work behind a proxy."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from deepstate import Workspace
from deepstate.labeling.page.server import serving
from deepstate.labeling.people import invite, revoke
from tests.support.studio import free_port

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:%(port)d ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        location /labels/ {
            proxy_pass %(upstream)s;
            proxy_set_header Host $host;
            proxy_set_header X-Forwarded-For $remote_addr;
        }
    }
}
"""


def post(base, token, action, headers=None, **fields):
    headers = {"Authorization": f"Bearer {token}"} | (headers or {})
    return httpx.post(base + action, json=fields, headers=headers, trust_env=False, timeout=60)


def test_a_link_decides_the_name_until_it_is_revoked(office, serve):
    office.hand_out(2)
    base, token = serve().base, invite(office.ledger, "Ana", reviewer=False)
    answer = {"labeler": "bo", "id": "r0", "label": "PlayMusic"}
    assert post(base, token, "answer", **answer).json()["labeler"] == "Ana"
    assert post(base, token, "view", {"Origin": "https://site.example"}).status_code == 403
    revoke(office.ledger, "ana")
    assert post(base, token, "answer", **answer | {"id": "r1"}).status_code == 403
    assert httpx.get(base, params={"token": token}, trust_env=False).status_code == 403
    assert office.known.votes == [("r0", "Ana", "PlayMusic")]


@pytest.mark.parametrize("reviewer", [False, True])
def test_only_a_reviewer_sees_or_changes_the_work_of_others(office, serve, reviewer):
    office.hand_out(["own", "other", "tie"])
    for name, row, word, review in [
        ("ana", "own", "PlayMusic", False),
        ("colleague", "own", "GetWeather", True),
        ("colleague", "other", "GetWeather", False),
        ("colleague", "tie", "GetWeather", False),
        ("cy", "tie", "PlayMusic", False),
    ]:
        office.say(name, row, word, review)
    office.hand_out(["new"])
    base, token = serve().base, invite(office.ledger, "ana", reviewer=reviewer)
    for action, fields in [
        ("view", {"queue": "tied"}),
        ("answers", {"everyone": True}),
        ("answers", {}),
        ("row", {"id": "own"}),
        ("row", {"id": "other"}),
    ]:
        reply = post(base, token, action, **fields).text
        assert ("colleague" in reply or '"label": "GetWeather"' in reply) == reviewer, action
    assert bool(post(base, token, "examples", label="GetWeather").json()["rows"]) == reviewer
    for action, fields in [
        ("correct", {"id": "other"}),
        ("answer", {"id": "tie", "queue": "tied"}),
    ]:
        assert post(base, token, action, label="BookRestaurant", **fields).is_success == reviewer
    assert ("BookRestaurant" in office.known.labels.values()) == reviewer


def test_off_loopback_only_personal_links_work(office):
    office.hand_out(1)
    token, port = invite(office.ledger, "Ana", reviewer=False), free_port()
    with serving(office.desk(), port, "0.0.0.0") as server:
        base = f"http://127.0.0.1:{port}/"
        assert "token" not in server.address
        assert [post(base, t, "view", labeler="bo").status_code for t in (None, token)] == [
            403,
            200,
        ]


@contextmanager
def nginx(folder, upstream):
    executable = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not executable:
        pytest.skip("nginx is not installed")
    certificate = "openssl req -x509 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(certificate.split(), cwd=folder, check=True, capture_output=True)
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX % {"port": port, "upstream": upstream})
    with subprocess.Popen([executable, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            while proxy.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
            yield f"https://localhost:{port}/labels/"
        finally:
            proxy.terminate()


@pytest.mark.slow
def test_a_team_labels_behind_nginx(office, serve, browser, expect, tmp_path):
    office.hand_out(3)
    server, token = serve(), invite(office.ledger, "Ana", reviewer=False)
    with (
        nginx(tmp_path, server.base) as url,
        browser.new_context(ignore_https_errors=True) as context,
    ):
        page = context.new_page()
        assert page.goto(f"{url}?token={server.token}").status == 403
        page.goto(f"{url}?token={token}")
        expect(page.locator("#who")).to_have_text("Ana")
        expect(page.get_by_role("button", name="Review")).to_be_hidden()
        page.keyboard.press("2")
        expect(page.locator("#id")).to_have_text("r1")
        revoke(office.ledger, "Ana")
        page.keyboard.press("2")
        expect(page.get_by_role("alert")).to_contain_text("This link does not work")
    assert office.known.votes == [("r0", "Ana", "GetWeather")]


@pytest.mark.slow
def test_the_commands_for_a_team(released):
    user = released("text-open")
    workspace = Workspace(user.root)
    with workspace.serve(free_port()):
        pass
    base, _, token = workspace.invite("Ana").partition("?token=")
    link = user("labels", "invite", "bo", "--url", "https://labels.example.org")
    assert "https://labels.example.org/?token=" in link.out
    # The page comes back where the links lead.
    with workspace.serve():
        view = post(base, token, "view").json()
        row, label = view["row"]["id"], view["classes"][0]
        post(base, token, "answer", id=row, label=label).raise_for_status()
        user("labels", "revoke", "ana")
        assert post(base, token, "view").status_code == 403
    user("labels", "distrust", "ana", "--reason", "guesses")
    assert row not in set(workspace.labels()["id"])
    user("labels", "trust", "ana")
    assert {"id": row, "label": label} in workspace.labels().to_dict("records")
    user("verify")
