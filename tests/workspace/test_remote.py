"""A workspace with DVC's own commands, and in a fresh clone."""

import json
import shutil

import pytest

from tests.support.workspaces import Driver, program

pytestmark = pytest.mark.slow


@pytest.fixture
def folder_remote(tmp_path):
    return {"url": tmp_path / "storage"}


@pytest.fixture
def s3_remote(monkeypatch, tmp_path):
    import httpx
    from moto.server import ThreadedMotoServer

    # Made-up keys, so that the client looks for none on this machine or the network.
    for name, value in {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        address = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        httpx.put(f"{address}/bucket").raise_for_status()
        yield {"url": "s3://bucket/store", "endpointurl": address}
    finally:
        server.stop()


def answers(user, row):
    return [
        user.json(*question) for question in (["lineage"], ["lineage", row], ["labels", "list"])
    ]


@pytest.mark.parametrize("remote", ["folder_remote", "s3_remote"])
def test_a_fresh_clone_verifies_answers_and_goes_on(finished, remote, request, tmp_path):
    options = "".join(f"    {k} = {v}\n" for k, v in request.getfixturevalue(remote).items())
    config = finished.root / ".dvc/config"
    core = config.read_text().replace("[core]\n", "[core]\n    remote = store\n")
    config.write_text(f"{core}['remote \"store\"']\n{options}")
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    program("git", *identity, "commit", "-m", "Add a remote", config, cwd=finished.root)
    program("git", "init", "--bare", "-b", "main", "origin", cwd=tmp_path)
    program("git", "push", tmp_path / "origin", "HEAD:main", cwd=finished.root)
    program("dvc", "push", cwd=finished.root)
    earlier = {row["id"] for row in finished.json("labels", "list")}
    expected = answers(finished, min(earlier))
    shutil.rmtree(finished.root)

    program("git", "clone", "origin", "clone", cwd=tmp_path)
    clone = Driver(finished.cli, tmp_path / "clone", finished.truth)
    assert "data/base/model is missing" in clone("verify", status=1).out
    program("dvc", "pull", cwd=clone.root)
    clone("verify")
    assert answers(clone, min(earlier)) == expected
    clone("report")

    clone("run")
    assert not earlier & set(clone.ids())
    clone.answer()
    clone("run")
    status = clone.status()
    assert (status["round"], status["state"], status["labels"]) == (3, "done", 60)
    clone("verify")


def test_gc_loses_nothing(finished):
    cache = finished.root / ".dvc/cache"
    expected, objects = finished.json("lineage", "--model", 2), len(list(cache.rglob("*.dir")))
    program("dvc", "gc", "--workspace", "--force", cwd=finished.root)
    # The ledger's earlier versions go.
    assert len(list(cache.rglob("*.dir"))) < objects
    for name in ("labels", "base/model", "rounds/0001/pool", "rounds/0001/model"):
        shutil.rmtree(finished.root / "data" / name)
    program("dvc", "checkout", cwd=finished.root)
    finished("verify")
    assert finished.json("lineage", "--model", 2) == expected


def test_dvc_shows_metrics_and_plots(finished):
    shown = json.loads(program("dvc", "metrics", "show", "--json", cwd=finished.root).stdout)
    for name in ("base", "rounds/0001", "rounds/0002"):
        metrics = shown[""]["data"][f"data/{name}/metrics.json"]["data"]
        assert metrics == finished.read(f"{name}/metrics.json")
    program("dvc", "plots", "show", cwd=finished.root)
    page = (finished.root / "dvc_plots/index.html").read_text()
    assert all(part in page for part in ("0001/confusion.csv", "0002/confusion.csv", "weather"))
