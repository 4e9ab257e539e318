import numpy as np
import pandas as pd
import pytest
import yaml

from clickforest.describe import describe

ROWS = 30_000
HONEST = ["user", "item", "position", "mobile", "subscriber", "top", "promoted", "match"]


@pytest.fixture(scope="module")
def log():
    """Strong honest features, and outcomes that follow a click with a few exceptions."""
    random = np.random.default_rng(0)

    def drawn(chance):
        return 1 * (random.random(ROWS) < chance)

    user, position = random.integers(500, size=ROWS), random.integers(1, 11, ROWS)
    subscriber, mobile, promoted = 1 * (user % 3 == 0), drawn(0.5), drawn(0.05)
    match = random.normal(size=ROWS).round(2)
    logit = -0.5 - 1.2 * np.log(position) + 2 * (subscriber + mobile + promoted) + 1.5 * match
    click = drawn(1 / (1 + np.exp(-logit)))
    depth = random.normal(size=ROWS)
    watched = np.exp(np.where(click, 9 + 1.3 * depth, 7 + 0.5 * depth)).round()
    bought = click * drawn(0.2 * subscriber) | drawn(0.0005)
    columns = {
        "user": user,
        "item": random.integers(300, size=ROWS),
        "position": position,
        "mobile": mobile,
        "subscriber": subscriber,
        "top": 1 * (position == 1),
        "promoted": promoted,
        "match": match,
        "click": click,
        "watched": watched,
        "long": 1 * (watched > 8000) | drawn(0.002),
        "liked": drawn(np.where(click, 0.03 + 0.04 * (depth > 0), 0.006)),
        "bought": bought,
        "paid": bought * random.lognormal(3, 1, ROWS).round(2),
    }
    return pd.DataFrame(columns)


def kept(log, label, others):
    """The features, when the outcomes have names that tell nothing."""
    names = {name: f"x{at}" for at, name in enumerate([label, *others])}
    text = describe(log[[*HONEST, label, *others]].rename(columns=names), "x0")
    return list(yaml.safe_load(text)["features"])


@pytest.mark.parametrize(
    ("label", "others"),
    [
        ("click", ["long"]),
        ("click", ["watched"]),
        ("click", ["watched", "long", "liked", "bought", "paid"]),
        ("bought", ["click"]),
        ("bought", ["click", "long", "watched"]),
        ("liked", ["click", "long", "watched"]),
        ("paid", ["click", "bought"]),
        ("watched", ["long"]),
    ],
)
def test_outcomes_go_and_strong_features_stay(log, label, others):
    assert kept(log, label, others) == HONEST


@pytest.mark.parametrize("values", [["no", "yes"], [True, False], [None, 1.0]])
def test_a_flag_in_any_spelling(log, values):
    spelled = log.assign(click=[values[click] for click in log.click])
    assert kept(spelled, "bought", ["click"]) == HONEST


def test_the_reason_is_given(log):
    share = log.click[log.bought == 1].mean()
    reason = f"another outcome, unknown when scoring: {share:.1%} of the rows with bought also"
    assert f"# click: {reason}" in describe(log[["bought", "click", "item"]], "bought")


def test_a_name_counts_only_with_the_data(log):
    noise = np.random.default_rng(1).integers(2, size=ROWS)
    named = {"is_like": log.liked, "share": noise, "purchased": log.subscriber}
    named |= {"avg_play_ms": log.match, "click_7d": log.mobile}
    job = yaml.safe_load(describe(log[["click", "user"]].assign(**named), "click"))
    assert list(job["features"]) == ["user", "share", "purchased", "avg_play_ms", "click_7d"]


@pytest.mark.parametrize("effect", [2, 3, 5, 10])
def test_a_large_effect_on_an_amount_is_no_outcome(log, effect):
    amount = 20 + effect * log.mobile + np.random.default_rng(1).normal(size=ROWS) + log.match / 2
    assert kept(log.assign(amount=amount + 2 * log.subscriber), "amount", []) == HONEST
