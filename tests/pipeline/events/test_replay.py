"""Counters and histories as of each row's time, against a slow oracle."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickforest.pipeline.events import buckets, replay
from clickforest.pipeline.events.data import EventData
from clickforest.pipeline.events.file_replay import FileReplay
from clickforest.pipeline.events.joining import Joiner
from clickforest.pipeline.events.rules import Rules
from clickforest.pipeline.events.side_tables import NO_ROWS
from clickforest.pipeline.events.state import State
from clickforest.pipeline.features import parse_feature
from clickforest.pipeline.features.counter import NO_STATE
from clickforest.pipeline.features.time import Time
from clickforest.pipeline.label import Label
from clickforest.pipeline.label_set import LabelSet
from clickforest.pipeline.values.arrays import raw_columns
from tests import events

SPANS, LENGTH = [100, 3000], 3
FEATURES = [
    parse_feature("item", "categorical"),
    parse_feature("pair", {"kind": "counter", "by": ["user", "item"], "spans": SPANS}),
    parse_feature("liked", {"kind": "history", "of": "item", "by": "user", "max_length": LENGTH}),
]
LABEL = LabelSet([Label(column="click", positive=["1"], negative=["0"])])
SCHEMA = pa.schema({"time": "f8", "user": "string", "item": "string", "click": "i8"})

rows = st.fixed_dictionaries(
    {
        "time": st.integers(0, 300) | st.floats(0, 300) | st.integers(0, 5000),
        "user": st.sampled_from(["a", "b", None]),
        "item": st.sampled_from(["x", "y", "7", ""]),
        "click": st.integers(0, 1),
    }
)
logs, delays = st.lists(rows, min_size=1, max_size=40), st.sampled_from([0, 10, 60])


def joiner_of(delay=60, expiry=1e9, most_bytes=1 << 30):
    rules = Rules(clock=Time(name="time"), delay=delay, expiry=expiry, most_bytes=most_bytes)
    return Joiner(FEATURES, rules)


def replayed(log, joiner, batch=7):
    whole, starts = (
        FileReplay(joiner, EventData(joiner.rules, NO_ROWS), LABEL, None),
        range(0, len(log), batch),
    )
    for number, start in enumerate(starts):
        whole.add(number, raw_columns(pa.Table.from_pylist(log[start : start + batch], SCHEMA)))
    whole.run()
    return [row for n in range(len(starts)) for row in pa.table(whole.live_columns(n)).to_pylist()]


def check(log, found, rules):
    for row, own in zip(log, found, strict=True):
        expected = events.counter(log, row, ["user", "item"], SPANS, rules.delay, rules.tick)
        np.testing.assert_allclose(own["pair"][:-1], expected, rtol=1e-5, atol=1e-9)
        events.assert_latest(own["liked"], events.history(log, row, rules.delay), LENGTH)


@settings(max_examples=120)
@given(logs, delays)
def test_a_row_sees_the_events_that_are_over_a_delay_older(log, delay):
    joiner = joiner_of(delay)
    found = replayed(log, joiner)
    check(log, found, joiner.rules)
    for row, own in zip(log, found, strict=True):
        known = [other["time"] for other in log if other["time"] < row["time"] - delay]
        silence = max(row["time"] - delay - max(known) - 600, 0) if known else NO_STATE
        assert own["pair"][-1] == pytest.approx(silence)


@settings(max_examples=60)
@given(logs, delays, st.data())
def test_neither_later_labels_nor_the_rows_order_change_a_feature(log, delay, data):
    joiner, row = joiner_of(delay), data.draw(st.sampled_from(log))
    flipped = [
        e | {"click": 1 - e["click"]} if e["time"] >= row["time"] - delay else e for e in log
    ]
    order = data.draw(st.permutations(range(len(log))))
    after = replayed([flipped[i] for i in order], joiner, batch=4)
    assert after[order.index(log.index(row))] == replayed(log, joiner)[log.index(row)]


def state_after(log, joiner, state=None):
    state = state or State(joiner.live, joiner.rules)
    raw = raw_columns(pa.Table.from_pylist(log, SCHEMA))
    click, items = raw["click"].to_numpy(), state.items.add_column(joiner.ids(raw, "item"))
    items[click == 0, 0] = -1
    amounts = np.stack([np.column_stack([np.ones(len(log)), click]), items], axis=1)
    state.add(np.column_stack(joiner.keys(raw)), joiner.times(raw), amounts)
    return state


def read(state, log, joiner):
    raw = raw_columns(pa.Table.from_pylist(log, SCHEMA))
    gaps = np.array([[1e9, np.inf]])
    return pa.table(replay.read(state, gaps, joiner.keys(raw), joiner.times(raw))).to_pylist()


@settings(max_examples=80)
@given(logs, logs, logs, delays)
def test_late_events_count_as_if_on_time_also_across_a_snapshot(first, second, asked, delay):
    joiner = joiner_of(delay)
    state = State(joiner.live, joiner.rules, state_after(first, joiner).snapshot())
    log, newest = first + second, max(event["time"] for event in first + second)
    asked = [row | {"time": newest + row["time"] / 10} for row in asked]
    for row, own in zip(
        asked, read(state_after(second, joiner, state), asked, joiner), strict=True
    ):
        expected = events.counter(log, row, ["user", "item"], SPANS, delay, joiner.rules.tick)
        np.testing.assert_allclose(own["pair"][:-1], expected, rtol=1e-5, atol=1e-9)
        events.assert_latest(own["liked"], events.history(log, row, delay), LENGTH)


def event(time, user="a"):
    return {"time": time, "user": user, "item": "x", "click": 1}


def test_an_old_row_gets_no_counter_from_its_own_future():
    joiner = joiner_of()
    state = state_after([event(0), event(1000), event(2000)], joiner)
    [old] = read(state, [event(1000)], joiner)
    assert old == {"pair": [0, 0, 0, 0, 0, 0, NO_STATE], "liked": ["x"]}


def test_a_hot_key_is_sorted_in_bounded_memory_and_keeps_a_small_state(monkeypatch):
    random, joiner = np.random.default_rng(0), joiner_of()
    times = np.append(random.uniform(0, 900, 500), np.full(300, 400.0))
    log = [event(time) | {"click": int(time) % 2} for time in random.permutation(times).tolist()]
    sizes, in_memory = [], buckets._sorted
    monkeypatch.setattr(buckets, "MOST_ROWS", 100)
    monkeypatch.setattr(buckets, "_SAMPLED", 10)
    monkeypatch.setattr(
        buckets, "_sorted", lambda t, c: sizes.append(sum(map(len, t))) or in_memory(t, c)
    )
    check(log, replayed(log, joiner, batch=50), joiner.rules)
    assert len(sizes) > 10
    assert max(sizes) <= 150
    many = [event(time) | {"click": 0} for time in np.linspace(0, 900, 50_000).tolist()]
    assert state_after(many, joiner).nbytes < 5000


def test_idle_keys_expire_and_the_idlest_go_at_the_cap():
    joiner = joiner_of(expiry=5000, most_bytes=40_000)
    state = state_after([event(10 * i, f"u{i}") for i in range(1000)], joiner)
    asked = [event(10_100, f"u{i}") for i in (400, 600, 999)]
    assert [bool(row["liked"]) for row in read(state, asked, joiner)] == [False, True, True]
    state.forget(10_000)
    assert 20_000 < state.nbytes <= 40_000
    assert [row["pair"][1] > 0 for row in read(state, asked, joiner)] == [False, False, True]
