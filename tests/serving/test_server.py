import base64
import errno
import io
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from deepstate import DeepStateError, Workspace
from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers.read import read_rows
from deepstate.serving import app
from tests.support.workspaces import texts

pytestmark = pytest.mark.slow

TEXTS = [text for _, text, _ in texts(40, 7, "n")]
CLIENT = httpx.Client(trust_env=False, timeout=60)


def ask(address, rows, **options):
    return CLIENT.post(f"{address}/predict", json={"rows": rows}, **options)


def assert_same(predictions, expected):
    found = pd.DataFrame(predictions)
    assert found["label"].tolist() == expected["label"].tolist()
    assert np.allclose(found["confidence"], expected["confidence"], atol=1e-5)


def until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("It did not happen.")


def test_requests_that_share_a_batch_get_their_own_answers(text_server):
    address, workspace = text_server
    with ThreadPoolExecutor(16) as clients:
        replies = list(clients.map(lambda text: ask(address, [text]).json(), [*TEXTS, " "]))
    assert {reply["model"] for reply in replies[:-1]} == {1}
    assert_same([reply["predictions"][0] for reply in replies[:-1]], workspace.predict(TEXTS))
    assert replies[-1] == {"error": "Row 0: the text is empty."}
    assert ask(address, []).json() == {"model": 1, "predictions": []}
    families = text_string_to_metric_families(CLIENT.get(f"{address}/metrics").text)
    samples = {(x.name, *x.labels.values()): x.value for f in families for x in f.samples}
    assert samples["deepstate_model",] == 1
    assert samples["deepstate_rows_total", "1", "answered"] >= len(TEXTS)
    assert samples["deepstate_requests_total", "/predict", "400"] >= 1


def test_mlflows_client(text_server):
    client = pytest.importorskip("mlflow.pyfunc.scoring_server.client")
    address, workspace = text_server
    server, expected = client.ScoringServerClient(*address[7:].split(":")), workspace.predict(TEXTS)
    server.ping()
    table = pd.DataFrame({"id": range(len(TEXTS)), "text": TEXTS})
    for data in (table, table[["text"]].set_axis(["body"], axis=1), TEXTS, np.array(TEXTS)):
        assert_same(server.invoke(data).get_predictions(), expected)
    csv = {"content": table.to_csv(index=False), "headers": {"Content-Type": "text/csv"}}
    for request in (csv, {"json": {"dataframe_records": table.to_dict("records")}}):
        reply = CLIENT.post(f"{address}/invocations", **request)
        assert_same(reply.json()["predictions"], expected)
    for table in ("id;text\n1;rain\n", "text\nrain, or sun\n"):
        assert CLIENT.post(f"{address}/invocations", **csv | {"content": table}).status_code == 400


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_of_the_open_inference_protocol(text_server, binary):
    triton = pytest.importorskip("tritonclient.http")
    address, workspace = text_server
    with triton.InferenceServerClient(address[7:]) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("intents", "1") and not client.is_model_ready("intents", "0")
        assert client.get_server_metadata()["name"] == "deepstate"
        (described,) = client.get_model_metadata("intents")["inputs"]
        rows = triton.InferInput(described["name"], [len(TEXTS)], described["datatype"])
        rows.set_data_from_numpy(np.array(TEXTS, object), binary_data=binary)
        result = client.infer("intents", [rows], request_id="r7")
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("r7", "1")
    columns = {name: result.as_numpy(name) for name in ("label", "confidence", "abstain")}
    assert_same(columns, workspace.predict(TEXTS))


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"rows", 400, "not JSON"),
        (b'["a"]', 400, '"rows"'),
        (b'{"rows": "a"}', 400, "must be a list"),
        (b'{"rows": ["a", 7]}', 400, "Row 1"),
        (b'{"rows": ["\\ud800"]}', 400, "not JSON"),
        (b"[" * 100_000 + b"]" * 100_000, 400, "nested"),
        (b"[" + b"[]," * 400_000 + b"[]]", 413, "300,000 lists"),
        (json.dumps({"rows": ["a"] * 10_001}).encode(), 413, "10,000"),
        (json.dumps({"rows": ["a " * 50_001]}).encode(), 413, "length"),
        (b" " * (app.MOST_BYTES + 1), 413, "bytes"),
        ([b" " * 2**20] * 5, 413, "bytes"),
    ],
    ids=range(11),
)
def test_a_bad_request_is_told_the_cause(text_server, body, status, cause):
    reply = CLIENT.post(f"{text_server[0]}/predict", content=body)
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True)


KEYS = "rows inputs instances dataframe_split dataframe_records data columns shape datatype outputs"
JSON = st.recursive(
    st.none() | st.integers(-2, 3) | st.sampled_from(["a", "BYTES", "FP32", "text", 0.5]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
)
TENSOR = st.fixed_dictionaries(dict.fromkeys(["shape", "datatype", "data"], JSON))


@given(body=JSON | TENSOR.map(lambda tensor: {"inputs": [tensor]}))
def test_no_json_is_the_servers_fault(text_server, body):
    for path in ("predict", "invocations", "v2/models/m/infer"):
        assert CLIENT.post(f"{text_server[0]}/{path}", json=body).status_code in (200, 400)


def test_past_the_backlog_it_refuses_at_once_and_recovers(text_server, monkeypatch):
    address = text_server[0]
    monkeypatch.setattr(app, "MOST_WAITING", 2)
    with ExitStack() as stack:
        for _ in range(2):
            slow = stack.enter_context(socket.create_connection(tuple(address[7:].split(":"))))
            slow.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{")
        until(lambda: "deepstate_waiting 2" in CLIENT.get(f"{address}/metrics").text)
        assert ask(address, ["rain"]).status_code == 429
        assert CLIENT.get(f"{address}/ping").status_code == 200
    until(lambda: ask(address, ["rain"]).status_code == 200)


def test_the_token(text_server, converted):
    assert ask(text_server[0], ["rain"], headers={"Origin": "http://a.example"}).status_code == 403
    workspace, token = Workspace(converted("text-rolled-back").root), "a-long-enough-token"
    for short in (None, "short"):
        with pytest.raises(DeepStateError, match="DEEPSTATE_SERVE_TOKEN"):
            workspace.serve_model(host="0.0.0.0", token=short)
    with workspace.serve_model(token=token) as server:
        sent = [{}, {"Authorization": "Bearer other"}, {"Authorization": f"Bearer {token}"}]
        statuses = [ask(server.address, ["rain"], headers=own).status_code for own in sent]
        assert statuses == [401, 401, 200]
        assert CLIENT.get(f"{server.address}/metrics").status_code == 401
        assert CLIENT.get(f"{server.address}/v2/health/ready").status_code == 200


def test_it_follows_the_workspace_and_drops_no_request(converted, caplog):
    workspace = Workspace(converted("text-rolled-back").root)
    replies, done = [], threading.Event()

    def keep_asking():
        while not done.wait(0.01):
            replies.append(ask(server.address, ["play jazz"]))

    def serving(model):
        return replies and replies[-1].json().get("model") == model

    with workspace.serve_model() as server, ThreadPoolExecutor(1) as client, ExitStack() as stack:
        asking = client.submit(keep_asking)
        stack.callback(done.set)
        until(lambda: serving(1))
        workspace.rollback(0)
        until(lambda: serving(0))
        (graph,) = workspace.path.glob(".deepstate/served/model-1-*/model.onnx")
        whole = graph.read_bytes()
        graph.write_bytes(b"damaged")
        workspace.rollback(1)
        until(lambda: "Model 0 stays in service" in caplog.text)
        assert ask(server.address, ["rain"]).json()["model"] == 0
        graph.write_bytes(whole)
        (workspace.path / "params.yaml").touch()
        until(lambda: serving(1))
    asking.result()
    assert {reply.status_code for reply in replies} == {200}


def test_the_command_loads_no_framework_and_collects_masked_rows(converted):
    user = converted("text-rolled-back")
    user.set("data.mask", ["email"])
    code = (
        "import sys; from deepstate.cli.main import main\n"
        "main(['serve', '--port=0', '--collect'])\n"
        "print({'tensorflow', 'keras', 'torch', 'pandas', 'prefect'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, cwd=user.root, stdout=subprocess.PIPE, text=True) as server:
        try:
            reply = ask(server.stdout.readline().strip(), ["play jazz for ana@example.org"])
        finally:
            server.send_signal(signal.SIGTERM)
        assert (reply.status_code, server.stdout.read(), server.wait()) == (200, "set()\n", 0)
    (file,) = user.root.rglob("collected/*.jsonl")
    row = json.loads(file.read_text())
    assert (row["text"], pd.Timestamp(row["time"]).year > 2000) == ("play jazz for [EMAIL]", True)
    user("run")
    assert user.json("lineage", row["id"])["rows"][0]["set"] == "pool"


def test_a_full_disk_does_not_stop_the_answers(converted, monkeypatch, caplog):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    workspace = Workspace(converted("text-rolled-back").root)
    with workspace.serve_model(collect=True) as server:
        with monkeypatch.context() as patch:
            patch.setattr("deepstate._files.sync", full)
            ask(server.address, ["lost"])
            until(lambda: "No space left" in caplog.text)
        assert ask(server.address, ["kept"]).status_code == 200
    (file,) = workspace.path.rglob("collected/[!.]*")
    assert json.loads(file.read_text())["text"] == "kept"


def test_images_as_numbers_and_as_pictures(finished_images):
    user = finished_images
    workspace, images = Workspace(user.root), np.load(user.root / "input/pool.npz")["x"][:5]
    pictures = []
    for image in images:
        Image.fromarray(image).save(file := io.BytesIO(), "png")
        pictures.append(base64.b64encode(file.getvalue()).decode())
    with workspace.serve_model(collect=True) as server:
        for rows in (images.tolist(), images.reshape(5, -1).tolist(), pictures):
            assert_same(ask(server.address, rows).json()["predictions"], workspace.predict(images))
        bad = {"pixels": images / 255, "shape": images[:, 1:], "broken": np.array(["bm8gcG5n"])}
        for cause, rows in bad.items():
            assert cause in ask(server.address, rows.tolist()).json()["error"]
    collected = [np.load(file)["x"] for file in user.root.rglob("collected/*.npz")]
    assert np.array_equal(np.concatenate(collected), np.tile(images, (3, 1, 1)))


def test_series_of_unequal_length_with_a_cut(converted):
    user, rng = converted("series-open"), np.random.default_rng(0)
    user.set("serving.precision", 0.5)
    workspace = Workspace(user.root)
    with workspace.serve_model(collect=True) as server:
        channels = CLIENT.get(f"{server.address}/v2/models/m").json()["inputs"][0]["shape"][-1]
        series = [rng.normal(size=(steps, channels)) for steps in (12, 5, 9)]
        series.append(np.full((7, channels), 1e4))
        found = ask(server.address, [row.tolist() for row in series]).json()["predictions"]
        assert "missing" in ask(server.address, [[[None] * channels]]).json()["error"]
    assert_same(found, workspace.predict(series))
    assert found[-1]["abstain"]
    # The last is in another scale, for which the pool would be refused.
    collected = next(user.root.rglob("collected"))
    chunks = read_rows(collected, DataOptions(values_key="x", kind="series"), labeled=False)
    assert sorted(n for chunk in chunks for n in chunk.rows.table["length"]) == [5, 9, 12]
