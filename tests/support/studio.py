"""A real Label Studio on loopback, people who work in it, and a faulty line to it."""

import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

PASSWORD = "not-secret"
TOKEN = "0123456789abcdef0123456789abcdef01234567"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(executable, folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {
        "COLLECT_ANALYTICS": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
        "LATEST_VERSION_CHECK": "false",
        "FEATURE_FLAGS_OFFLINE": "true",
        "LABEL_STUDIO_BASE_DATA_DIR": str(folder),
        "XDG_CONFIG_HOME": str(folder),
    }
    command = [executable, "start", "--no-browser", "--internal-host", "127.0.0.1"]
    command += ["--port", str(port), "--username", "first@example.com", "--password", PASSWORD]
    command += ["--user-token", TOKEN, "--enable-legacy-api-token"]
    log = folder / "output.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 600
        while not _is_up(url):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_up(url):
    try:
        return httpx.get(f"{url}/health", timeout=60, trust_env=False).is_success
    except httpx.TransportError:
        return False


class Account:
    """Works in Label Studio through its API, apart from the code under test."""

    def __init__(self, url, token=TOKEN):
        self.url = url
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Token {token}"}, timeout=120, trust_env=False
        )

    def call(self, method, path, **request):
        reply = self.http.request(method, path, **request)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def projects(self, mark):
        found = self.call("GET", "/api/projects", params={"title": mark})["results"]
        return [project for project in found if mark in project["title"]]

    def tasks(self, project):
        query = {"project": project, "fields": "all", "page_size": 1000}
        return self.call("GET", "/api/tasks", params=query)["tasks"]

    def task_numbers(self, project):
        return {task["data"]["sample_id"]: task["id"] for task in self.tasks(project)}

    def next_row(self, project):
        """The row and task that "Label All Tasks" would show, or None."""
        reply = self.http.get(f"/api/projects/{project}/next")
        assert reply.status_code in (200, 404), reply.text
        task = reply.json()
        return (task["data"]["sample_id"], task["id"]) if reply.is_success else None

    def annotate(self, task, *choices, **fields):
        body = {"result": result(*choices), **fields}
        return self.call("POST", f"/api/tasks/{task}/annotations/", json=body)["id"]


def sign_up(url, email):
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
        http.get("/user/signup/")
        form = {"email": email, "password": PASSWORD, "how_find_us": "Other", "elaborate": "-"}
        http.post("/user/signup/", data=form | {"csrfmiddlewaretoken": http.cookies["csrftoken"]})
        return Account(url, http.get("/api/current-user/token").raise_for_status().json()["token"])


def result(*choices, control="label"):
    value = {"choices": list(choices)}
    return [{"from_name": control, "to_name": "x", "type": "choices", "value": value}]


class FaultyLine(ThreadingHTTPServer):
    """A proxy to Label Studio. `fault(request)` handles each request, or just calls `.relay()`."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Request)
        self.upstream = httpx.Client(base_url=url, timeout=120, trust_env=False)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.fault = lambda request: request.relay()
        self.seen = []
        self.bytes_sent = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        self.upstream.close()
        super().__exit__(*details)


class _Request(BaseHTTPRequestHandler):
    """Left without a reply, the client sees its connection drop."""

    def take(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.name = f"{self.command} {self.path.partition('?')[0]}"
        self.server.seen.append(self.name)
        self.server.fault(self)

    do_GET = do_POST = do_PATCH = do_DELETE = take  # noqa: N815

    def carry_out(self):
        names = ("Authorization", "Content-Type")
        headers = {name: self.headers[name] for name in names if name in self.headers}
        return self.server.upstream.request(
            self.command, self.path, content=self.body, headers=headers
        )

    def relay(self):
        reply = self.carry_out()
        self.reply(reply.status_code, reply.content)

    def reply(self, status, body=b"{}", headers=()):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.server.bytes_sent += len(body)
        self.wfile.write(body)

    def log_message(self, *details):
        pass
