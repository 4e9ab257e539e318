import numpy as np
import pandas as pd
import pytest
import yaml

from clickforest.describe import describe

SESSIONS = 1200


def sessions(even=False):
    """A week of sessions in order of time. `x` is their id, and `y` that of their requests."""
    random = np.random.default_rng(0)
    sizes = np.full(SESSIONS, 10) if even else 2 + random.poisson(8, SESSIONS)
    session = np.repeat(np.arange(SESSIONS), sizes)
    place = np.concatenate([np.arange(size) for size in sizes])
    starts = np.sort(random.integers(7 * 86400, size=SESSIONS))
    columns = {
        "click": 1 * (random.random(len(session)) < random.beta(2, 5, SESSIONS)[session]),
        "x": session,
        "y": [f"r{number}" for number in 100 * session + place // 4],
        "user": random.integers(200, size=SESSIONS)[session],
        "item": random.integers(300, size=len(session)),
        "time": 1_700_000_000 + starts[session] + 90 * place,
    }
    return pd.DataFrame(columns)


def anonymous(log):
    return log.rename(columns={"user": "a", "item": "b"})


def shuffled(log):
    return log.sample(frac=1, random_state=0)


def roles(log):
    job = yaml.safe_load(describe(log, "click"))
    return job.get("session"), [name for name in job["features"] if name in log and name != "time"]


ORDERS = {
    "by session": lambda log: log,
    "by time": lambda log: log.sort_values("time"),
    "by label": lambda log: log.sort_values("click", kind="stable"),
    "shuffled": shuffled,
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("text", [True, False])
def test_both_ids_are_left_out_and_the_coarser_splits(order, timed, text):
    log = ORDERS[order](sessions())
    log = log if timed else log.drop(columns="time")
    log = log.assign(x=[f"{n * 2654435761 % 2**32:x}" for n in log.x]) if text else log
    assert roles(log) == ("x", ["user", "item"])


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("timed", "even"), [(True, False), (False, True)])
def test_times_or_a_page_size_suffice_without_any_name(order, timed, even):
    log = ORDERS[order](sessions(even)).drop(columns=["y"] if timed else ["y", "time"])
    assert roles(anonymous(log)) == ("x", ["a", "b"])


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S.5+02:00", "%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M"])
def test_times_in_any_spelling(form):
    log = shuffled(anonymous(sessions().drop(columns="y")))
    log["time"] = pd.to_datetime(log.time, unit="s").dt.strftime(form)
    assert roles(log) == ("x", ["a", "b"])


def test_interleaved_sessions_without_times_or_names():
    log = anonymous(sessions().sort_values("time").drop(columns=["y", "time"]))
    assert "# x: a session's or request's id" in describe(log, "click")
    assert roles(log) == ("x", ["a", "b"])


def test_a_name_suffices_where_nothing_else_tells():
    log = shuffled(sessions()[["click", "x", "item"]])
    assert roles(log.rename(columns={"x": "userSessionID"})) == ("userSessionID", ["item"])
    assert roles(log) == (None, ["x", "item"])


def test_doubt_is_settled_on_the_safe_side_and_said():
    log = sessions()[["click", "x", "item"]]
    assert "# x: taken for a session's id, to be safe" in describe(log, "click")
    assert roles(log) == ("x", ["item"])
    assert roles(log.rename(columns={"x": "user_id"})) == (None, ["user_id", "item"])


@pytest.mark.parametrize("key", ["user", "item"])
@pytest.mark.parametrize("evidence", ["names", "times", "a long tail"])
def test_users_and_items_stay_in_a_file_sorted_by_them(key, evidence):
    random = np.random.default_rng(0)
    log = sessions()[["click", "user", "item", "time"]].copy()
    if evidence == "a long tail":
        log[key] = np.exp(random.uniform(0, 6, len(log))).astype(int)
    log["zone"] = [f"z{number // 3}" for number in log[key]]
    log = log.astype({"user": str, "item": str}).sort_values(["zone", key])
    log[["user", "item"]] = "n" + log[["user", "item"]]
    log = log if evidence == "times" else log.drop(columns="time")
    log = log if evidence == "names" else anonymous(log)
    assert roles(log) == (None, [name for name in log if name not in ("click", "time")])


def test_what_describes_a_session_stays():
    log = sessions().drop(columns="y")
    log = log.assign(session_type=log.x % 3, session_depth=log.groupby("x").cumcount())
    assert roles(log) == ("x", ["user", "item", "session_type", "session_depth"])


def test_a_placeholder_id_does_not_become_one_huge_session():
    log = sessions().drop(columns="y")
    log["x"] = np.where(log.x % 3, log.x.astype(str) + "s", "anonymous")
    assert roles(log) == (None, ["user", "item"])
    assert "then add `session: x`" in describe(log, "click")
