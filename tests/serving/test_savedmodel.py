"""The export, as plain TensorFlow and TensorFlow Serving see it."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2

import clickforest
from clickforest.pipeline.stored import tfrecord

ROW = {
    "user id": "line\nbreak",
    "item": "3.0",
    "brand": "3",
    "ip": "77",
    "price": 2.5,
    "age": 18.0,
    "when": 1_650_000_000,
    "tags": "NA, é",
    "seen": "4|9",
    "seen_brands": "4|4",
    "query": "DRILL",
    "title": "drill, 电钻机",
    "taste": [0.5, -1.0, 2.0],
    "photo": "",
}
PLAIN = """
import json, sys
import tensorflow as tf
sys.modules["clickforest"] = None
folder, row = sys.argv[1], json.loads(sys.argv[2])
serve = tf.saved_model.load(folder).signatures["serving_default"]
specs = serve.structured_input_signature[1]
print(float(serve(**{k: tf.constant([v], specs[k].dtype) for k, v in row.items()})["score"][0]))
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    loaded = tf.compat.v1.saved_model.load(session, ["serve"], folder)
    signature = loaded.signature_def["serving_default"]
    feeds = {signature.inputs[k].name: [v] for k, v in row.items()}
    print(session.run(signature.outputs["score"].name, feeds)[0])
"""


@pytest.fixture(scope="module")
def scorer(trained_on_everything):
    return clickforest.load(trained_on_everything, "savedmodel")


def test_both_loaders_work_without_our_package(scorer):
    row = json.dumps({name.replace(" ", "_"): value for name, value in ROW.items()})
    printed = subprocess.check_output([sys.executable, "-c", PLAIN, scorer.folder, row])
    assert list(map(float, printed.split())) == pytest.approx([scorer.score(ROW)] * 2, abs=1e-6)


def test_it_takes_serialized_examples(scorer, trained_on_everything):
    row = ROW | {"tags": ["NA", "é"], "seen": ["4", "9"], "seen_brands": ["4", "4"]}
    row["photo"] = (trained_on_everything.parent / "0.jpg").read_bytes()
    example = tf.train.Example()
    for name, value in row.items():
        values, feature = (
            value if isinstance(value, list) else [value],
            example.features.feature[name],
        )
        if isinstance(values[0], str | bytes):
            feature.bytes_list.value.extend(map(tf.compat.as_bytes, values))
        else:
            (
                feature.float_list if isinstance(values[0], float) else feature.int64_list
            ).value.extend(values)
    serialized = tf.constant([example.SerializeToString(), b""])
    found = scorer._model.signatures["examples"](examples=serialized)["score"]
    np.testing.assert_allclose(found, scorer.score_many([row, {}]), atol=1e-6)


def test_the_warm_up_requests_run(scorer):
    sizes = []
    for record in tf.data.TFRecordDataset(
        str(scorer.folder / "assets.extra/tf_serving_warmup_requests")
    ):
        request = tfrecord.message("PredictionLog").FromString(record.numpy()).predict_log.request
        inputs = {
            e.key: tf.constant(tf.make_ndarray(tensor_pb2.TensorProto.FromString(e.tensor)))
            for e in request.inputs
        }
        scores = scorer._model.signatures[request.model_spec.signature_name](**inputs)["score"]
        np.testing.assert_allclose(scores, scorer.manifest.samples.scores[: len(scores)], atol=1e-5)
        sizes.append(len(scores))
    assert sizes == [1, 16]


def test_any_column_name_can_be_exported(tmp_path):
    signature_names = {
        "class": "class__",
        "class_": "class_",
        "from": "from_",
        "self": "self_",
        "None": "None_",
        "match": "match",
        "a/b:c": "a_b_c",
        "名前": "x__",
        "in": "in_",
    }
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {name: random.integers(5, size=600).astype(str) for name in signature_names}
    )
    frame["click"] = (frame["class"] < "2").astype(int)
    job = {
        "data": {"train": frame},
        "label": "click",
        "features": dict.fromkeys(signature_names, "categorical") | {"in": "set", "a/b:c": "set"},
        "model": {"name": "lr"},
        "train": {"epochs": 2, "search": False},
    }
    clickforest.train(job, tmp_path)
    scorer = clickforest.load(tmp_path, "savedmodel")
    inputs = {given: tf.constant(frame[name].tolist()) for name, given in signature_names.items()}
    found = scorer._model.signatures["serving_default"](**inputs)["score"]
    np.testing.assert_allclose(found, scorer.score_many(frame), atol=1e-6)
    assert np.ptp(found) > 0
