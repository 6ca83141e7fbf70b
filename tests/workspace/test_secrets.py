import pytest

from deepstate.errors import InputError
from deepstate.workspace import creation, params, secrets

PATHS = "labeled: {path: a.csv}\n"
HOOK = "https://chat.example.com/hooks/hunter2"


@pytest.mark.parametrize(
    ("key", "text", "address"),
    [
        ("notify.webhook", "notify: {webhook: 'ADDRESS'}  # ours\n", HOOK),
        ("notify.webhook", "notify:\r\n  webhook: ADDRESS  # ours\r\n", HOOK),
        ("notify.webhook", "# ours, é\nnotify:\n  webhook: >-\n    ADDRESS\nseed: 1\n", HOOK),
        ("tracking.uri", 'tracking: {uri: "ADDRESS"} # ours', "https://me:hunter2$x@example.com"),
        ("tracking.uri", "tracking:\n  uri: ADDRESS # ours", "https://example.com/hunter2/"),
        ("tracking.uri", "tracking:\n  uri: ADDRESS # ours", "http://example.com?token=hunter2"),
    ],
)
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_typed_secret_leaves_the_file_and_still_works(tmp_path, mark, key, text, address):
    path = tmp_path / "params.yaml"
    path.write_bytes(f"{mark}{PATHS}pool: {{path: b}}\n{text.replace('ADDRESS', address)}".encode())
    assert secrets.clean(path)
    cleaned = path.read_bytes()
    assert b"hunter2" not in cleaned
    assert b"# ours" in cleaned
    assert secrets.reveal(dict(params.flatten(params.read_settings(path)))[key]) == address
    assert secrets.clean(path)
    assert path.read_bytes() == cleaned


@pytest.mark.parametrize(
    "uri", ["http://127.0.0.1:5000/", "mlruns", "file:///srv/runs", "https://me:${PW}@example.com"]
)
def test_an_address_without_a_secret_stays(uri):
    text = f"tracking:\n  uri: {uri}\n"
    assert secrets.move_out(text) == text


@pytest.mark.parametrize(
    "end", ["me:hunter/2@host/db", "host/db?passwd=hunter2", "host/db?a=b&PWD=hunter2"]
)
def test_a_databases_password_leaves_the_file_however_it_is_given(end):
    assert "hunter" not in secrets.move_out(f"pool:\n  path: mysql://{end}\n")


def test_a_new_workspace_never_holds_an_address_that_was_given(tmp_path, monkeypatch):
    values = {"labeled": {"path": "a"}, "pool": {"path": "b"}, "notify": {"webhook": HOOK}}
    made = creation.create(tmp_path, params.parse_settings(values, "test"))
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    name = made.settings.notify.webhook
    assert secrets.reveal(name) == HOOK
    monkeypatch.setenv(name.removeprefix("$"), "https://example.com/other")
    assert secrets.reveal(name) == "https://example.com/other"


def test_a_secret_that_cannot_be_kept_elsewhere_is_refused(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match="environment variable") as raised:
        secrets.move_out(f"notify: {{webhook: '{HOOK}'}}")
    assert "hunter2" not in str(raised.value)


def test_another_programs_message_loses_only_the_secret():
    address = "https://anna:hunter%402@example.com/t0ken?key=abcdef"
    message = f"Request to {address}/api failed: example.com refuses hunter@2"
    said = secrets.redact(message, address)
    assert not any(part in said for part in ("hunter", "t0ken", "abcdef"))
    assert "failed: example.com refuses" in said
