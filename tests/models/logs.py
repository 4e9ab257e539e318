"""Tiny logs with planted signals, and training settings that leave nothing to the defaults."""

import numpy as np
import pandas as pd
from PIL import Image

import clickforest
from clickforest.models.options import TrainOptions
from clickforest.models.registry import models, parse_model
from clickforest.models.trained import LabelOutput
from clickforest.models.training import defaults, devices, saving
from clickforest.models.training.calibration import calibration_of
from clickforest.models.training.loop import Loop
from clickforest.pipeline.measures import metrics

PAIR = {name: {"kind": "categorical", "min_count": 1} for name in ("user", "item")}
FEATURES = PAIR | {
    "price": {"kind": "numeric", "buckets": 2},
    "tags": {"kind": "set", "min_count": 1},
    "history": {"kind": "sequence", "of": "item"},
}
PLAIN = {"rate": 0.1, "prior": 1, "l1": 0, "l2": 0, "l21": 0, "l2_by_count": False, "decay": 0}
SIZES = {
    "width": 4,
    "init": 0.1,
    "hidden": [12, 6],
    "second_hidden": [10],
    "activation": "relu",
    "dropout": 0,
    "batch_norm": False,
    "experts": 3,
    "crosses": 2,
    "rank": 5,
    "gate": 7,
    "heads": 2,
    "head_width": 3,
    "positions": 3,
    "units": 3,
    "softmax": True,
    "recency": True,
    "product": True,
    "attention_l2": 0,
}


def sign(numbers):
    return np.asarray(numbers) % 2 * 2 - 1


def frame(rows, seed=0, users=8, shift=0.0):
    """The logit is `single + pair + seen`; `pair` is a pure interaction of user and item."""
    random = np.random.default_rng(seed)
    user, item = random.integers(users, size=rows), random.integers(8, size=rows)
    histories = [random.integers(8, size=n) for n in random.integers(5, size=rows)]
    log = pd.DataFrame(
        {
            "user": [f"u{n}" for n in user],
            "item": [f"i{n}" for n in item],
            "price": random.normal(size=rows).round(3),
            "tags": random.choice(["", "a", "b|c", "a|c|d"], rows),
            "history": ["|".join(f"i{n}" for n in history) for history in histories],
            "single": 1.0 * sign(user // 2),
            "pair": 1.5 * sign(user) * sign(item),
            "seen": [1.5 * (n in history) for n, history in zip(item, histories, strict=True)],
        }
    )
    log["logit"] = log.single + log.pair + log.seen + shift
    log["click"] = (random.random(rows) < metrics.sigmoid(log.logit.to_numpy())).astype(int)
    return log


def job(folder, train, valid, features=FEATURES, **more):
    folder.mkdir(parents=True, exist_ok=True)
    paths = {"train": folder / "train.csv", "valid": folder / "valid.csv"}
    train.to_csv(paths["train"], index=False)
    valid.to_csv(paths["valid"], index=False)
    data = {split: str(path) for split, path in paths.items()} | {"test_fraction": 0}
    return {"data": data, "label": "click", "features": features, **more}


def prepare(folder, train, valid, features=FEATURES, **more):
    return clickforest.prepare(job(folder, train, valid, features, **more), folder / "run")


def with_pictures(folder, features=PAIR):
    """Records in which the brightness of a row's picture decides its label."""
    log, random = frame(600), np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    for number in range(6):
        pixels = random.integers(60, size=(16, 16, 3)) + 180 * (number % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    shown = random.integers(7, size=len(log))
    log["picture"] = [f"{number}.png" if number < 6 else "" for number in shown]
    log["click"] = shown % 2
    features = features | {"picture": {"kind": "image", "tower": "small", "size": 16}}
    return prepare(folder, log[:500], log[500:], features)


def model(name, **changes):
    sizes = SIZES | {"attention": 5 if name == "afm" else [5]}
    sizes |= {"tower": [5]} if name in ("mmoe", "ple") else {}
    known = models()[name].options.model_fields
    return parse_model({"name": name} | {k: v for k, v in sizes.items() if k in known} | changes)


def settings(**changes):
    """A job's `train` section."""
    plain = {
        "batch_size": 64,
        "epochs": 1,
        "checks_per_epoch": 1,
        "patience": 100,
        "search": False,
        "forget": 0,
        "average": 0,
        "calibrate": True,
        "xla": False,
        "mixed_precision": False,
        "wide": PLAIN | {"name": "adagrad"},
        "embeddings": PLAIN | {"name": "adagrad"},
        "dense": PLAIN | {"name": "adam", "rate": 0.01},
    }
    merged = {k: plain[k] | v for k, v in changes.items() if isinstance(plain.get(k), dict)}
    return plain | changes | merged


def options(**changes):
    return TrainOptions.model_validate(settings(**changes))


def loop(records, model, given, strategy=None):
    """Ready for its first step."""
    resolved = defaults.resolve(given, model, records.rows, records.schema, records.task)
    made = Loop(records, model, resolved, 0, strategy or devices.strategy())
    made.reset()
    return made


def steps(loop, count):
    """Takes the next steps, and gives their losses."""
    stream = loop.stream.batches(int(loop.stepper.step.numpy()))
    return [float(loop.stepper(loop.feeder(next(stream)))) for _ in range(count)]


def assert_close(ours, theirs, tolerance=1e-5):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def save(member, records, folder):
    saving.save(
        [member],
        [LabelOutput(calibration_of(lambda _: member.valid_logits, records))],
        records,
        folder,
    )


def save_run(member, records, folder):
    """Makes `folder` enough of a run for `clickforest.networks` and `clickforest.dataset`."""
    save(member, records, folder / "network")
    (folder / "records").symlink_to(records.folder)
