"""A small event log with a side table, and a slow oracle for its counters and histories."""

import math

import numpy as np
import pandas as pd

from clickforest.pipeline.measures.metrics import sigmoid

START, DAY = 1_700_000_000, 86_400
ITEMS = pd.DataFrame({"item": range(400), "topic": [f"t{i % 5}" for i in range(400)]})
ITEMS["price"] = (ITEMS.item % 7) * 1.5
LIVE = {
    "item_counts": {"kind": "counter", "by": "item"},
    "taste": {"kind": "counter", "by": ["user", "topic"]},
    "liked": {"kind": "history", "of": "item", "by": "user", "max_length": 5},
}
PLAIN = {"user": "categorical", "item": "categorical", "topic": "categorical", "price": "numeric"}


def log(day, rows=6000):
    """One day of pages of three. An item is shown for some hours, and its quality decides."""
    effects, random = np.random.default_rng(99), np.random.default_rng(day)
    second = np.sort(random.integers(day * DAY, (day + 1) * DAY, rows // 3)).repeat(3)
    user = random.integers(60, size=rows // 3).repeat(3)
    item = second // 1800 + random.integers(6, size=len(second))
    logit = 1.5 * effects.normal(size=400)[item] + effects.normal(size=(60, 5))[user, item % 5] / 2
    click = random.random(len(item)) < sigmoid(logit - 1)
    columns = {"time": START + second, "user": [f"u{u}" for u in user], "item": item}
    return pd.DataFrame(columns | {"click": click.astype(int)})


def job(data, items=ITEMS, **changes):
    """A quick one. `data` is the training rows, or the whole section."""
    data = data if isinstance(data, dict) else {"train": data}
    return {
        "data": data | {"tables": {"items": {"path": items, "key": "item"}}},
        "label": "click",
        "time": "time",
        "features": PLAIN | LIVE,
        "model": {"name": "din", "width": 4, "hidden": [16], "attention": [4]},
        "train": {"search": False, "epochs": 4, "batch_size": 128, "xla": False},
        "forest": {"trees": 30, "rate": 0.2, "fuzzify": False},
    } | changes


def counter(events, row, by, spans, delay, tick):
    """The sums by span, the age and the idle time. Events and the row are dicts."""
    if any(row[name] in (None, "") for name in by):
        return [0.0] * (2 * len(spans) + 2)
    seen = [
        (math.ceil(event["time"] / tick) * tick if tick else event["time"], event["click"])
        for event in events
        if all(event[name] == row[name] for name in by)
    ]
    ages = [(row["time"] - time, click) for time, click in seen if time < row["time"] - delay]
    shown = [sum(0.5 ** (age / span) for age, _ in ages) for span in spans]
    clicks = [sum(click * 0.5 ** (age / span) for age, click in ages) for span in spans]
    return [*shown, *clicks, max(ages, default=[0])[0], min(ages, default=[0])[0]]


def history(events, row, delay):
    """The times and items of all the user's known clicks, oldest first."""
    return sorted(
        (event["time"], str(event["item"]))
        for event in events
        if event["click"] and event["time"] < row["time"] - delay
        if event["user"] == row["user"] and event["user"] and event["item"] not in (None, "")
    )


def assert_latest(found, known, length):
    """`found` are the latest of `history`'s items. Those of one moment may be in any order."""
    assert len(found) == min(len(known), length)
    for item, (time, _) in zip(found, known[len(known) - len(found) :], strict=True):
        assert (time, item) in known
