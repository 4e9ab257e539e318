"""A simulated site that changes from day to day, and the ways in which a day's log can break."""

import numpy as np
import pandas as pd

import clickforest
from clickforest.pipeline.measures.metrics import sigmoid

FEATURES = {"price": "numeric", **dict.fromkeys(["user", "item", "site"], "categorical")}
DAY_SECONDS = 86_400
FIRST_SECOND = 1_704_067_200  # a Monday
_NEW_ITEMS, _KEPT, _DAYS = 10, 0.98, 64


def _drifting(random, *shape):
    """Standard normal traits for each day, each close to the day before's."""
    days = [random.normal(size=shape)]
    for _ in range(_DAYS):
        days.append(_KEPT * days[-1] + (1 - _KEPT**2) ** 0.5 * random.normal(size=shape))
    return np.array(days)


class Site:
    """Tastes drift, and each day ten of the items make way for new ones."""

    def __init__(self, seed=0, users=2000, items=200):
        random = np.random.default_rng(seed)
        self.seed, self.users, self.items = seed, users, items
        self.user = _drifting(random, users, 3)
        self.item = _drifting(random, items + _NEW_ITEMS * _DAYS, 3)
        self.site = _drifting(random, 20)

    def day(self, number, rows, rate=0.15, draw=0):
        """With each row's true `chance`. Another `draw` gives other rows of the same day."""
        random = np.random.default_rng([self.seed, number, draw])
        user = (self.users * random.random(rows) ** 2).astype(int)
        item = random.integers(self.items, size=rows) + _NEW_ITEMS * number
        site, price = random.integers(20, size=rows), random.lognormal(3, 0.7, rows).round(2)
        taste, traits = self.user[number, user], self.item[number, item]
        logit = 0.5 * taste[:, 0] + 0.7 * traits[:, 0] + 0.3 * (taste * traits)[:, 1:].sum(axis=1)
        logit += 0.4 * self.site[number, site] - 0.5 * (np.log(price) - 3)
        for _ in range(30):
            logit += np.log(rate / sigmoid(logit).mean())
        return pd.DataFrame(
            {
                "click": (random.random(rows) < sigmoid(logit)).astype(int),
                "user": [f"u{n}" for n in user],
                "item": [f"i{n}" for n in item],
                "site": [f"s{n}" for n in site],
                "price": price,
                "time": FIRST_SECOND
                + DAY_SECONDS * number
                + np.sort(random.integers(DAY_SECONDS, size=rows)),
                "chance": sigmoid(logit),
            }
        )


def _shuffled(column):
    return np.random.default_rng(0).permutation(column.to_numpy())


FAULTS = {
    "no clicks": lambda log: log.assign(click=0),
    "few clicks": lambda log: log.assign(click=log.click * (log.index % 20 == 0)),
    "shuffled labels": lambda log: log.assign(click=_shuffled(log.click)),
    "reversed labels": lambda log: log.assign(click=1 - log.click),
    "a blank column": lambda log: log.assign(item=None),
    "renamed ids": lambda log: log.assign(user=log.user.str.upper()),
    "another unit": lambda log: log.assign(price=100 * log.price),
    "doubled rows": lambda log: pd.concat([log, log], ignore_index=True),
    "a leak": lambda log: log.assign(site=np.where(log.click, "s0", log.site.replace("s0", "s1"))),
}


def log_loss(scores, log):
    """The expected one, from the true chances."""
    return float(-np.mean(log.chance * np.log(scores) + (1 - log.chance) * np.log1p(-scores)))


def job(data, warm_start):
    """A quick one. `data` is the training rows, or the whole section."""
    return {
        "data": data if isinstance(data, dict) else {"train": data},
        "label": "click",
        "features": FEATURES,
        "model": {"name": "fm", "width": 4},
        "train": {
            "search": False,
            "epochs": 8,
            "batch_size": 128,
            "xla": False,
            "warm_start": warm_start,
        },
        "forest": {"trees": 12, "squares": 0, "fuzzify": False},
    }


def retrain(data, folder, warm=True, **changes):
    return clickforest.run(job(data, str(folder) if warm else None), folder, changes)
