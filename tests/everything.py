"""A log with every feature kind, for the tests that hold the three routes equal."""

import numpy as np
import pandas as pd
from PIL import Image

ODD = [
    "a b",
    " a",
    "NA",
    "line\nbreak",
    'q"uote',
    "x|y",
    "007",
    "7",
    "1.50",
    "é",
    "日本",
    "\0",
    "true",
]
WORDS = [
    "Drill",
    "drills",
    "SAW",
    "straße",
    "ÉCOLE",
    "дрель",
    "电钻机",
    "ＷＩＤＥ",
    "3/4",
    "مثقاب",
    "🙂",
]
FEATURES = {
    "user id": "categorical",
    "item": "categorical",
    "brand": {"kind": "categorical", "min_count": 1},
    "ip": {"kind": "categorical", "hash_buckets": 97},
    "price": "numeric",
    "age": {"kind": "numeric", "edges": [0.1, 18, 65]},
    "when": "time",
    "tags": {"kind": "set", "separator": ", ", "hash_buckets": 31},
    "seen": {"kind": "sequence", "of": "item", "max_length": 4},
    "seen_brands": {"kind": "sequence", "of": "brand"},
    "query": "text",
    "title": "text",
    "taste": "vector",
    "photo": "image",
    "match": {"kind": "overlap", "of": ["query", "title"]},
    "item_x_price": {"kind": "cross", "of": ["item", "price", "ip"]},
}


def frame(rows, folder, seed=0):
    random = np.random.default_rng(seed)
    for number, mode in enumerate(["RGB", "L", "RGBA", "P"]):
        noise = np.random.default_rng(number).integers(0, 255, (9, 12, 3), np.uint8)
        Image.fromarray(noise).convert(mode).save(folder / f"{number}.{'png' if number else 'jpg'}")

    def some(values, most):
        return [
            list(random.choice(np.array(values, object), n))
            for n in random.integers(most, size=rows)
        ]

    item, seen = random.integers(20, size=rows), some(range(25), 7)
    made = pd.DataFrame(
        {
            "click": (random.random(rows) < 0.15 + 0.6 * (item % 2)).astype(int),
            "user id": random.choice(np.array(ODD, object), rows),
            "item": item,
            "brand": item % 5,
            "ip": random.integers(1000, size=rows),
            "price": np.where(
                random.random(rows) < 0.1, np.nan, random.normal(5, 20, rows).round(1)
            ),
            "age": random.integers(100, size=rows),
            "when": random.integers(1_600_000_000, 1_700_000_000, rows),
            "tags": some(ODD, 4),
            "seen": seen,
            "seen_brands": [[i % 5 for i in items] for items in seen],
            "query": [" ".join(words) for words in some(WORDS, 3)],
            "title": [", ".join(words) for words in some(WORDS, 7)],
            "taste": list(random.normal(size=(rows, 3))),
            "photo": random.choice(np.array(["0.jpg", "1.png", "2.png", "3.png", None]), rows),
        }
    )
    # Counts cannot see a text, so the network keeps some weight beside the count tower.
    return made.assign(click=made.click.mask(made["query"].str.contains("rill"), 1))


def job(folder, rows=1500):
    return {
        "data": {"train": frame(rows, folder), "images": str(folder), "missing": ["?", "-99"]},
        "label": "click",
        "features": FEATURES,
        "model": {"name": "din", "width": 4, "hidden": [8], "attention": [4]},
        "train": {"epochs": 4, "search": False},
        "forest": {"trees": 6, "fuzzify": False},
    }
