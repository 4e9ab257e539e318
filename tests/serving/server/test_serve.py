"""The whole server, started by its command on a real run."""

import gzip
import json
import os
import shutil
import signal
import socket
import time
from http.client import HTTPResponse

import numpy as np
import psutil
import pytest
from tritonclient.http import InferenceServerClient
from tritonclient.utils import InferenceServerException

import clickforest
from clickforest.runtime import limits
from clickforest.runtime.errors import UserError
from tests.serving.server.fakes import samples, tensor
from tests.serving.server.load_clients import EXPECTED, Load, malformed_requests, sound_requests
from tests.serving.server.process import HOST, PREDICT, RANK, ours
from tests.serving.server.swapped_versions import publish, variant


@pytest.fixture(scope="module")
def server(trained):
    with ours(trained, workers=2) as running:
        yield running


def post(server, path, document):
    status, reply = server.ask(path, json.dumps(document))
    return status, json.loads(reply)


def metrics(server):
    return samples(server.ask("/metrics")[1].decode())


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def by_hand(server, headers, body=b""):
    with socket.create_connection((HOST, server.port), timeout=30) as connection:
        connection.sendall(
            f"POST {PREDICT} HTTP/1.1\r\nhost: x\r\n{headers}\r\n\r\n".encode() + body
        )
        with HTTPResponse(connection) as reply:
            reply.begin()
            return reply.status


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_triton_client(server, scorer, rows):
    with InferenceServerClient(f"{HOST}:{server.port}") as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("model", "1") and not client.is_model_ready("model", "2")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        inputs = []
        for described in client.get_model_metadata("model")["inputs"]:
            dtype = {"BYTES": object, "FP64": float}[described["datatype"]]
            name = described["name"]
            inputs.append(tensor(name, np.array([row[name] for row in rows], dtype)))
        for packing in None, "gzip", "deflate":
            result = client.infer("model", inputs, "1", request_compression_algorithm=packing)
            assert result.as_numpy("score").tolist() == scorer.score_many(rows).tolist()
        with pytest.raises(InferenceServerException, match="row 1, field 'price'"):
            client.infer("model", [tensor("price", np.array(["1", "dear"], object))])


def test_unknown_ids_are_counted_over_all_workers(server, scorer):
    def counted():
        found = metrics(server)
        return [found[name, "site"] for name in ("ids_total", "unknown_ids_total")]

    time.sleep(0.6)  # Earlier tests' counts come in.
    seen, unknown = counted()
    known = scorer.schema.tokens("site")[0].as_py()
    for _ in range(20):
        post(server, RANK, {"candidates": {"site": [known, known, "new", None]}, "context": {}})
    eventually(lambda: counted() == [seen + 60, unknown + 20])


def test_the_size_limit(server):
    body = b'{"instances": [{}]}'.ljust(limits.REQUEST_BYTES)
    for whole in body, iter([body[:5], body[5:]]):
        assert server.ask(PREDICT, whole)[0] == 200
    for over in body + b" ", iter([body, b" ", bytes(8 << 20)]):
        assert server.ask(PREDICT, over)[0] == 413
    # Neither of these bodies ever ends.
    assert by_hand(server, f"content-length: {1 << 40}") == 413
    chunk = b"%x\r\n%b \r\n" % (len(body) + 1, body)
    assert by_hand(server, "content-length: 1\r\ntransfer-encoding: chunked", chunk) == 413
    assert by_hand(server, "transfer-encoding: chunked", b"not a size\r\n") == 400


def test_stalled_uploads_hold_up_nobody(server):
    stalled = [socket.create_connection((HOST, server.port)) for _ in range(50)]
    for connection in stalled:
        connection.sendall(f"POST {PREDICT} HTTP/1.1\r\ncontent-length: 9\r\n\r\n{{".encode())
    assert post(server, PREDICT, {"instances": [{}]})[0] == 200
    for connection in stalled:
        connection.close()


def test_the_forest_needs_no_heavy_library(server, scorer, rows):
    with Load(server, malformed_requests(scorer, rows)).running(4) as clients:
        eventually(lambda: clients.counts.total() > 100)
    for process in psutil.Process(server.process.pid), *server.workers():
        mapped = {part for entry in process.memory_maps() for part in entry.path.split(os.sep)}
        assert "granian" in mapped
        assert not mapped & {"tensorflow", "apache_beam", "pandas", "lightgbm"}


def test_swaps_and_kills_under_load(scorer, rows, tmp_path):
    models = [scorer.folder, variant(scorer.folder, tmp_path / "variant")]
    requests = sound_requests([clickforest.load(model) for model in models], rows)
    assert np.mean([not np.allclose(*request.scores) for request in requests]) > 0.5
    publish(models[1], tmp_path, 1)
    requests += malformed_requests(scorer, rows)
    with ours(tmp_path, workers=2) as server:
        with Load(server, requests).running(4) as clients:
            table = publish(models[0], tmp_path, 2, whole=False)
            eventually(lambda: ("version_refused", "2") in metrics(server))
            assert clients.versions == {1}
            shutil.copyfile(models[0] / table.name, table)
            eventually(lambda: metrics(server).get(("workers", "2")) == 2 and 2 in clients.versions)
            assert "lost in a killed worker" not in clients.counts
            clients.kill(server.workers()[-1])
            eventually(lambda: len(server.workers()) == 2)
            clients.kill(server.workers()[-1])  # Its replacement, at once.
            eventually(lambda: metrics(server)["workers", "2"] == 2)
        assert {"scored right", "refused as expected"} <= clients.counts.keys() <= EXPECTED

        workers = server.workers()
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert len(workers) == 2 and all(map(is_gone, workers))


@pytest.mark.parametrize("how", ["ctrl-c", "killed"])
def test_no_worker_is_left(trained, tmp_path, how):
    with open(tmp_path / "log", "w") as log, ours(trained, log, workers=1) as server:
        family = psutil.Process(server.process.pid).children()
        if how == "ctrl-c":
            os.killpg(server.process.pid, signal.SIGINT)
            assert server.process.wait(30) == 0
        else:
            server.process.kill()
        eventually(lambda: all(map(is_gone, family)))
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_previous_held_and_shadow_versions(scorer, rows, tmp_path):
    def move(source, target):
        (tmp_path / source).rename(tmp_path / target)

    def listed():
        statuses = json.loads(server.ask("/v1/models/model")[1])["model_version_status"]
        return [status["version"] for status in statuses]

    def named(version):
        status, reply = post(server, f"/v1/models/model/versions/{version}:predict", batch)
        return reply.get("predictions", status)

    models = [scorer.folder, variant(scorer.folder, tmp_path / "variant")]
    scorers = [clickforest.load(model) for model in models]
    even, odd = (one.score_many(rows).tolist() for one in scorers)
    batch = {"instances": rows}
    publish(models[1], tmp_path, 1)
    publish(models[0], tmp_path, 4)
    publish(models[1], tmp_path / "held", 7)
    with ours(tmp_path, workers=1, shadow="held") as server:
        assert listed() == ["4", "1"]
        assert json.loads(server.ask("/v2/models/model")[1])["versions"] == ["1", "4"]
        assert b'"4"' not in server.ask("/v1/models/model/versions/1")[1]
        assert [named(1), named(4), named(7)] == [odd, even, 404]
        eventually(lambda: metrics(server).get(("shadow_requests_total", "scored", "7")) == 2)
        found = metrics(server)
        assert found["score_sum", "served", "4"] == pytest.approx(sum(even))
        assert found["score_sum", "served", "1"] == pytest.approx(sum(odd))
        assert found["score_sum", "shadow", "7"] == pytest.approx(2 * sum(odd))
        assert found["rows_total",] == 2 * len(rows)

        with Load(server, sound_requests(scorers, rows)).running(2) as clients:
            move("held/forest/7", "forest/7")
            eventually(lambda: listed() == ["7", "4"] and 7 in clients.versions)
            move("forest/7", "held/forest/7")
            eventually(lambda: listed() == ["4", "1"])
            assert named(7) == 404
            shutil.rmtree(tmp_path / "forest/1")
            eventually(lambda: listed() == ["4"])
        assert set(clients.counts) == {"scored right"}


def test_a_versions_own_folder_is_served_alone(scorer, rows, tmp_path):
    publish(scorer.folder, tmp_path, 3)
    publish(variant(scorer.folder, tmp_path / "variant"), tmp_path, 4)
    with ours(tmp_path / "forest/3", workers=1) as server:
        reply = post(server, "/v1/models/model/versions/3:predict", {"instances": rows})[1]
        assert reply == post(server, PREDICT, {"instances": rows})[1]
        assert reply["predictions"] == scorer.score_many(rows).tolist()


def test_large_uploads_past_the_bound_are_shed(trained):
    body = b'{"instances": [{}]}'.ljust(limits.REQUEST_BYTES)
    head = f"POST {PREDICT} HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n".encode()
    with ours(trained, workers=1) as server:
        unfinished = [socket.create_connection((HOST, server.port)) for _ in range(2)]
        for connection in unfinished:
            connection.sendall(head + body[:-1])
        assert server.ask(PREDICT, body)[0] == 503
        small = gzip.compress(body[:100])
        assert (
            by_hand(server, f"content-encoding: gzip\r\ncontent-length: {len(small)}", small) == 200
        )
        for connection in unfinished:
            connection.close()
        eventually(lambda: server.ask(PREDICT, body)[0] == 200)


def test_the_savedmodel_engine(trained, rows):
    with ours(trained, engine="savedmodel", workers=1, name="ctr") as server:
        status, reply = post(server, "/v1/models/ctr:predict", {"instances": rows})
        assert status == 200
        expected = clickforest.load(trained, "savedmodel").score_many(rows)
        np.testing.assert_allclose(reply["predictions"], expected, atol=1e-6)
        status, reply = post(server, "/v1/models/ctr:predict", {"inputs": {"price": [1, "dear"]}})
        assert status == 400 and "row 1, field 'price'" in reply["error"]


def test_mistakes_at_the_start(server, trained, tmp_path):
    for directory, options, words in [
        (tmp_path, {}, "no model in"),
        (trained, {"port": server.port}, f"port {server.port}: Address already in use"),
        (trained, {"engine": "forrest"}, "did you mean 'forest'"),
        (trained, {"name": "a/b"}, "the name 'a/b'"),
        (trained, {"shadow": 2}, "no held forest version 2"),
        (trained / "forest/1", {"shadow": "held"}, "needs a run's folder"),
        (trained, {"port": 70_000}, "the port must be"),
    ]:
        with pytest.raises(UserError, match=words):
            clickforest.serve(directory, **{"port": 0} | options)


def test_no_sound_version_is_one_message(scorer, tmp_path):
    publish(scorer.folder, tmp_path, 1, whole=False)
    with open(tmp_path / "log", "w") as log, pytest.raises(RuntimeError), ours(tmp_path, log):
        pass
    message = (tmp_path / "log").read_text()
    assert message.count("damaged") == 1 and "Traceback" not in message
