import numpy as np
import pytest

import clickforest
from clickforest.job import load_job
from clickforest.models import registry
from clickforest.pipeline.measures import metrics
from clickforest.runtime.errors import UserError
from tests.models import logs

PLUGIN = """
from clickforest.models import layers
from clickforest.models.options import MLPOptions
from clickforest.models.registry import register


@register(MLPOptions)
def mine(fields, options):
    pairs = layers.PairwiseSum()(fields.vectors)
    return fields.linear + layers.mlp_logit(layers.join([pairs, fields.stacked]), options)
"""


@pytest.mark.parametrize(
    ("name", "features", "reason"),
    [
        ("mf", logs.FEATURES, "exactly two categorical"),
        ("mf", {"a": "categorical", "b": "numeric"}, "exactly two categorical"),
        ("din", logs.PAIR | {"history": "sequence"}, "`of` names the candidate"),
        *((name, logs.PAIR | {"ad": "image"}, "take the image .ad.") for name in ("lr", "mlr")),
        *((name, {"a": "set", "b": "vector"}, "at least two") for name in ("afm", "nfm", "ipnn")),
        ("deepfm", {"a": "vector"}, "a feature with ids"),
        ("deep_fm", logs.PAIR, "unknown model .*deepfm"),
    ],
)
def test_unsuitable_features_are_refused_before_any_file_is_read(name, features, reason):
    job = {"data": {"train": "absent.csv"}, "label": "y", "features": features, "model": name}
    with pytest.raises(UserError, match=reason):
        load_job(job)


def test_a_model_from_a_plugin_trains_and_is_served(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_MODELS", dict(registry.models()))
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    valid, model = logs.frame(400, 1), {"name": "mine", "width": 4, "hidden": [12]}
    job = logs.job(tmp_path, logs.frame(3000), valid, logs.PAIR, model=model)
    job["train"] = logs.settings(epochs=3)
    with pytest.raises(UserError, match="unknown model"):
        load_job(job)
    clickforest.train(job | {"plugins": str(plugin)}, tmp_path / "run")
    del registry.models()["mine"]
    scores = clickforest.load(tmp_path / "run", "savedmodel").score_many(valid)
    assert metrics.auc(valid.click.to_numpy(), scores, np.ones(len(valid))) > 0.8
