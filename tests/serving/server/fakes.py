"""The routes without a socket, and a scorer that shows what reached it."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype

from clickforest.pipeline.features import parse_feature
from clickforest.pipeline.label import Label
from clickforest.pipeline.label_set import LabelSet
from clickforest.serving.keys import Keys
from clickforest.serving.server.model import ServedModel
from clickforest.serving.server.routes import Routes

KINDS = {
    "user": "categorical",
    "price": "numeric",
    "tags": "set",
    "C2": "categorical",
    "photo": "image",
}
INPUTS = {name: parse_feature(name, kind) for name, kind in KINDS.items()}
PREDICT, RANK, INFER = "/v1/models/m:predict", "/v1/models/m:rank", "/v2/models/m/infer"


class Recorder:
    """A row's score is its version plus its position in hundredths."""

    engine = "forest"
    schema = SimpleNamespace(events=None)
    manifest = SimpleNamespace(labels=LabelSet([Label(column="click")]))

    def __init__(self, version=1, inputs=INPUTS):
        self.version, self.inputs = version, inputs
        self.got, self.users, self.keys = None, Counter(), Keys(inputs)

    def score(self, row):
        return float(self.score_many([row])[0])

    def score_many(self, rows, context=()):
        if isinstance(rows, dict):
            rows = [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
        self.keys.check_rows(rows, context)
        self.got = rows
        self.users.update(str(row.get("user")) for row in rows)
        return self.version + np.arange(len(rows)) / 100

    def rank(self, context, candidates):
        scores = self.score_many(candidates, context)
        self.got = [context | row for row in self.got]
        return scores

    def state_info(self):
        return {}

    def warm_up(self):
        pass

    def lookups(self):
        return {"user": (self.users.total(), self.users["new"])}


class Client:
    """Calls the routes directly, and stands in for `LoadedVersions`."""

    def __init__(self, scorer, shadow=None):
        self.shadow = shadow and ServedModel("m", shadow)
        self.scorer, self.serving = scorer, ServedModel("m", scorer)
        self.models = {scorer.version: self.serving}
        self.routes = Routes("m", self, metrics=None)

    def send(self, path, body, headers=None, method="POST"):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        status, _, reply = self.routes.answer(method, path, headers or {}, body)
        return status, json.loads(reply)

    def get(self, path):
        return self.send(path, b"", method="GET")

    def refusal(self, path, body, headers=None):
        status, reply = self.send(path, body, headers)
        assert (status, list(reply)) == (400, ["error"]), reply
        return reply["error"]


def tensor(name, values, binary=True):
    described = InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return described.set_data_from_numpy(values, binary)


def triton_request(inputs, **options):
    body, length = InferenceServerClient.generate_request_body(inputs, **options)
    return body, {} if length is None else {"inference-header-content-length": str(length)}


def samples(exposition):
    """Values by name and label values, the labels in alphabetical order."""
    return {
        (name.removeprefix("clickforest_"), *(labels[key] for key in sorted(labels))): value
        for family in text_string_to_metric_families(exposition)
        for name, labels, value, *_ in family.samples
    }
