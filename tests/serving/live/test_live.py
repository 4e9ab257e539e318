"""A model with a side table, counters and a history: offline, live, and on the next night.

One file, so that one process trains the run that these tests share.
"""

import json
import os
import pickle
import shutil
import signal
import socket
import time

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import clickforest
from clickforest.pipeline.encoding import graph
from clickforest.serving.live import journal, seen_ids
from tests import events, servers
from tests.serving.server import process

TRAIN, TEST = pd.concat([events.log(0), events.log(1)]), events.log(2, 3000)
ROWS = TEST.to_dict("records")
LATER = {"time": ROWS[99]["time"] + 100, "user": ROWS[99]["user"], "item": ROWS[99]["item"]}


@pytest.fixture(scope="module")
def shared_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    return folder, clickforest.run(events.job({"train": TRAIN, "test": TEST}), folder)


@pytest.fixture
def run(shared_run, tmp_path):
    return shutil.copytree(shared_run[0], tmp_path / "run")


@pytest.fixture
def scorer(shared_run):
    return clickforest.load(shared_run[0], state="memory")


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    [port], folder = servers.free_ports(1), tmp_path_factory.mktemp("valkey")
    command = [servers.program("valkey-server"), "--bind", "127.0.0.1", "--port", str(port)]
    with servers.running(
        command, folder, lambda: socket.create_connection(("127.0.0.1", port)).close()
    ):
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture(params=["folder", "valkey"])
def state(request, tmp_path):
    if request.param == "folder":
        return tmp_path / "state"
    return f"{request.getfixturevalue('valkey')}#{tmp_path.name}"


def eventually(function, expected):
    """Another machine's events take a moment."""
    deadline = time.monotonic() + 20
    while function() != expected and time.monotonic() < deadline:
        time.sleep(0.01)
    assert function() == expected


def shown(scorer, row=LATER):
    return float(scorer.model_inputs([row])["item_counts"][0, 3])


@pytest.mark.parametrize("engine", ["forest", "savedmodel"])
def test_predict_and_evaluate_replay_as_the_backfill_did(shared_run, engine):
    (folder, summary), shuffled = shared_run, TEST.sample(frac=1, random_state=0)
    expected = summary["engines"][engine]["test"]["auc"]
    assert expected > 0.75  # every item is new
    scores = clickforest.predict(folder, shuffled, engine)
    assert roc_auc_score(shuffled.click, scores) == pytest.approx(expected, abs=1e-4)
    evaluation = clickforest.evaluate(folder, TEST, engine)
    assert evaluation.metrics["auc"] == pytest.approx(expected, abs=1e-4)
    assert not (folder / "state").exists()


def test_a_replay_through_score_and_observe_gives_the_same(shared_run, scorer):
    expected, found = clickforest.predict(shared_run[0], TEST), []
    for number, row in enumerate(ROWS[:600]):
        found.append(scorer.score(row))
        scorer.observe(TEST[number : number + 1] if number % 50 == 0 else [row])
    np.testing.assert_allclose(found, expected[:600], atol=1e-6)


def test_an_old_file_is_not_scored_from_its_future(shared_run):
    old = TRAIN[:2000]
    flipped = old.assign(
        click=np.where(old.time >= old.time.iloc[1000] - 60, 1 - old.click, old.click)
    )
    scores = [clickforest.predict(shared_run[0], rows) for rows in (old, flipped)]
    np.testing.assert_array_equal(scores[0][:1001], scores[1][:1001])
    assert (scores[0][1100:] != scores[1][1100:]).mean() > 0.5
    unlabelled = clickforest.predict(shared_run[0], old.drop(columns="click"))
    assert roc_auc_score(old.click, unlabelled) < 0.99


def test_without_a_feed_the_level_holds(scorer):
    assert scorer.score_many(TEST).mean() == pytest.approx(TEST.click.mean(), rel=0.2)
    assert scorer.state_info()["age_seconds"] == pytest.approx(
        time.time() - TRAIN.time.max(), abs=60
    )


@pytest.mark.parametrize("engine", ["forest", "savedmodel"])
def test_every_interface_agrees(shared_run, engine):
    scorer = clickforest.load(shared_run[0], engine, state="memory")
    scorer.observe(TEST[:100])
    context, items = {"time": LATER["time"], "user": LATER["user"]}, [*range(94, 104), 9999, None]
    rows = [context | {"item": item} for item in items]
    expected = [scorer.score(row) for row in rows]
    frame = pd.DataFrame(rows).astype({"item": "Int16"})
    for found in (
        scorer.score_many(rows),
        scorer.score_many(frame),
        scorer.rank(context, [{"item": item} for item in items]),
        scorer.rank(context, frame[["item"]]),
        scorer.rank(context, frame[["item"]].astype(float)),
        scorer.rank(context | {"item": 5}, {"item": items}),
        pickle.loads(pickle.dumps(scorer)).score_many(rows),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    if engine == "savedmodel":
        signature = tf.saved_model.load(scorer.folder).signatures["serving_default"]
        inputs = {name: tf.constant(each) for name, each in scorer.model_inputs(rows).items()}
        np.testing.assert_allclose(signature(**inputs)["score"], expected, atol=1e-6)


@settings(max_examples=40)
@given(st.none() | st.lists(st.floats(width=32) | st.floats(0, 9), min_size=11, max_size=11))
def test_a_counters_three_routes_agree(shared_run, counter):
    model = clickforest.serving.loading.load_model(shared_run[0])
    encoder, schema, rows = model.encoder, model.schema, [{"item_counts": counter}]
    arrow = schema.encode(encoder.clean(encoder.raw_columns(rows))).values
    np.testing.assert_allclose(encoder.row_encoder().run(rows, {}).values, arrow, atol=1e-5)
    inputs = {name: tf.constant(each) for name, each in model.model_inputs(rows).items()}
    inputs["item_counts"] = tf.constant([counter or [np.nan] * 11], tf.float32)
    np.testing.assert_allclose(
        graph.encode(schema, graph.lookup_tables(schema), inputs)[1], arrow, atol=1e-5
    )


def test_a_requests_value_wins_and_tables_take_new_rows(scorer):
    def seen(row):
        inputs = scorer.model_inputs([LATER | row])
        return inputs["topic"][0], str(inputs["price"][0])

    assert seen({"item": 3}) == (b"t3", "4.5")
    assert seen({"item": 3, "topic": "t1", "price": None}) == (b"t1", "4.5")
    assert seen({"item": "new"}) == (b"", "nan")
    expected = [
        scorer.score(LATER | {"item": item, "topic": "t1", "price": 9}) for item in ("new", 3)
    ]
    scorer.update_table("items", pd.DataFrame({"item": ["new"], "topic": "t1", "price": 9}))
    scorer.update_table("items", [{"item": 3.0, "topic": "t1"}])
    assert seen({"item": 3}) == (b"t1", "4.5")
    scorer.update_table("items", [{"item": "3", "price": 9}])
    assert [scorer.score(LATER | {"item": item}) for item in ("new", 3)] == expected


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda s: s.observe([ROWS[99], LATER]), "row 1, field 'click'"),
        (lambda s: s.observe([ROWS[99] | {"time": None}]), "field 'time'.*no time"),
        (lambda s: s.observe([ROWS[99] | {"click": 2}]), "not a value that the label had"),
        (lambda s: s.observe([ROWS[99] | {"time": 5e9}]), "30 days in the future"),
        (lambda s: s.observe([{"time": 0, "click": 1, "usr": "a"}]), "did you mean 'user'"),
        (lambda s: s.observe(TEST.drop(columns="item")), "no column 'item'"),
        (lambda s: s.update_table("item", []), "did you mean 'items'"),
        (lambda s: s.update_table("items", [{"item": 1}, {"price": 1}]), "row 1, field 'item'"),
        (lambda s: s.update_table("items", [{"item": 1, "price": "x"}]), "not a number"),
    ],
)
def test_a_bad_write_changes_nothing(scorer, write, message):
    before = scorer.score(LATER)
    with pytest.raises(clickforest.UserError, match=message):
        write(scorer)
    assert scorer.score(LATER) == before


def test_an_event_id_makes_a_retry_safe(scorer, monkeypatch):
    scorer.observe([ROWS[99] | {"event_id": 1}] * 2)
    once = shown(scorer)
    scorer.observe(TEST[99:100].assign(event_id="1"))
    assert shown(scorer) == once
    scorer.observe([ROWS[99]] * 2)
    assert shown(scorer) > once + 1.9
    monkeypatch.setattr(seen_ids, "GENERATION", 3)
    seen = seen_ids.SeenIds(np.arange(1, 9, dtype=np.uint64))
    assert seen.add(np.array([8, 4, 0, 0, 1], np.uint64)).tolist() == [
        False,
        False,
        True,
        True,
        True,
    ]


def test_scorers_share_the_state_which_outlives_its_journal(shared_run, scorer, state, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1000)
    monkeypatch.setattr(journal, "KEPT_SEGMENTS", 2)
    writer, reader = (clickforest.load(shared_run[0], state=state) for _ in range(2))
    for each in (scorer, writer):
        each.update_table("items", [{"item": LATER["item"], "price": 99}])
    for number, row in enumerate(ROWS[:100]):
        for each in (scorer, writer):
            each.observe([row | {"event_id": number}])
        eventually(lambda: reader.state_info()["counted"], number + 1)
    expected = scorer.score(LATER), shown(scorer)
    assert (reader.score(LATER), shown(reader)) == expected
    assert len(writer.follower.journal.read("events", journal.START)) < 60
    eventually(lambda: shown(clickforest.load(shared_run[0], state=state)), expected[1])
    restarted = clickforest.load(shared_run[0], state=state)
    restarted.observe([ROWS[0] | {"event_id": 0}])
    assert restarted.state_info()["counted"] < 60
    assert (restarted.score(LATER), restarted.state_info()["repeated"]) == (expected[0], 1)


def test_workers_share_events_which_outlive_a_kill(run, scorer):
    def post(route, request):
        return server.ask(f"/v1/models/model:{route}", json.dumps(request))

    def scores():
        replies = [post("predict", {"instances": [LATER]})[1] for _ in range(12)]
        return {round(json.loads(reply)["predictions"][0], 5) for reply in replies}

    change = [{"item": LATER["item"], "price": 99}]
    before = scorer.score(LATER)
    scorer.observe(ROWS[:100])
    scorer.update_table("items", change)
    expected = {round(scorer.score(LATER), 5)}
    assert expected != {round(before, 5)}
    with process.ours(run, workers=2) as server:
        assert post("observe", {"instances": [LATER]})[0] == 400
        assert post("observe", {"instances": ROWS[:100]})[0] == 200
        assert post("update_table", {"table": "items", "instances": change})[0] == 200
        assert scores() == expected
        eventually(lambda: b"\nclickforest_state_counted 100" in server.ask("/metrics")[1], True)
        assert b"\nclickforest_state_age_seconds " in server.ask("/metrics")[1]
        os.killpg(server.process.pid, signal.SIGKILL)
    with process.ours(run, workers=1, flags=["--no-writes"]) as server:
        assert post("observe", {"instances": ROWS[:1]})[0] == 403
        assert scores() == expected


def test_a_server_that_is_away_is_named_without_its_password(shared_run):
    with pytest.raises(OSError, match=r"at 127\.0\.0\.1:\d+") as raised:
        clickforest.load(
            shared_run[0], state=f"redis://:secret@127.0.0.1:{servers.free_ports(1)[0]}"
        )
    assert "secret" not in str(raised.value)


def test_the_next_night_goes_on_and_counts_each_event_once(run):
    night, morning = events.log(2), events.log(3)[:300]
    served = clickforest.load(run)
    served.observe(pd.concat([night, morning]))
    changes = [
        {"item": 0, "topic": "kept"},
        {"item": 1, "topic": "outdated"},
        {"item": -1, "topic": "new"},
    ]
    served.update_table("items", changes)
    items = events.ITEMS.assign(topic=events.ITEMS.topic.mask(events.ITEMS.item == 1, "edited"))
    summary = clickforest.forest(events.job(night, items), run, {"train.warm_start": str(run)})
    assert (summary["version"], summary["published"]) == (2, True)
    assert summary["comparison"]["rows"] > 500
    assert summary["comparison"]["loss_in_service"] < 1.1 * summary["comparison"]["loss"]

    swapped, rows = clickforest.load(run), morning.assign(time=morning.time.max() + 100)
    assert swapped.state_info()["in_log"] == len(night)
    ours, theirs = swapped.model_inputs(rows), served.model_inputs(rows)
    assert ours["item_counts"] == pytest.approx(theirs["item_counts"], rel=1e-5)
    np.testing.assert_array_equal(ours["liked"], theirs["liked"])
    topics = swapped.model_inputs([{"item": item} for item in (0, 1, -1)])["topic"]
    assert topics.tolist() == [b"kept", b"edited", b"new"]


def test_explain_and_the_report_name_the_counters(shared_run):
    folder = shared_run[0]
    explanation = clickforest.explain(folder, TEST[:400], rows=400 // 100)
    np.testing.assert_allclose(explanation.scores["score"], clickforest.predict(folder, TEST)[:4])
    assert {"item_counts", "liked", "topic"} <= set(explanation.contributions["field"])
    assert "item_counts" in (folder / "report.html").read_text()
