"""Which handler answers a path, with which version, and what its failures look like."""

import re
import traceback
import zlib
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import NamedTuple

from granian.rsgi import Headers

from clickforest.pipeline import limits
from clickforest.pipeline.errors import UserError, quoted
from clickforest.serving.server import inference, tfserving
from clickforest.serving.server.metrics import Counts, Tally
from clickforest.serving.server.model import Model
from clickforest.serving.server.replies import Refusal, Reply, failure
from clickforest.serving.server.shelf import Shelf

Handler = Callable[[Model, bytes, Headers], Reply]

_MODEL_PATH = re.compile(r"(/v[12]/models/([^/:]*))(?:/versions/([0-9]{1,19}))?(.*)", re.DOTALL)


class _Route(NamedTuple):
    methods: tuple[str, ...]
    handler: Handler
    tally: Tally


class Routes:
    def __init__(self, name: str, shelf: Shelf, metrics: Callable[[], Reply]) -> None:
        self._name, self._shelf = name, shelf
        v1, v2 = f"/v1/models/{name}", f"/v2/models/{name}"
        get, post = ("GET", "HEAD"), ("POST",)
        status, health, about = Tally("status"), Tally("health"), Tally("metadata")
        scrape = _Route(get, lambda *_: metrics(), Tally("metrics"))
        self._routes = {
            f"{v1}:predict": _Route(post, tfserving.predict, Tally("predict")),
            f"{v1}:rank": _Route(post, tfserving.rank, Tally("rank")),
            v1: _Route(get, tfserving.status, status),
            f"{v1}/metadata": _Route(get, tfserving.metadata, about),
            f"{v2}/infer": _Route(post, inference.infer, Tally("infer")),
            v2: _Route(get, inference.metadata, about),
            f"{v2}/ready": _Route(get, inference.ready, health),
            "/v2": _Route(get, inference.server_metadata, about),
            "/v2/health/live": _Route(get, inference.live, health),
            "/v2/health/ready": _Route(get, inference.ready, health),
            "/metrics": scrape,
            "/monitoring/prometheus/metrics": scrape,
        }
        self._strays = Tally("other")

    def answer(self, method: str, path: str, headers: Headers, body: bytes | None) -> Reply:
        """Never raises. A `body` of None was too large to keep."""
        start, tally = perf_counter(), self._strays
        try:
            route, model = self._routes.get(path), self._shelf.serving
            if route is None or model is None:
                route, model = self._find(path)
            methods, handler, tally = route
            if method not in methods:
                allowed = [("allow", ", ".join(methods))]
                raise Refusal(405, f"{quoted(path)} takes {methods[0]}", allowed)
            if body is not None and (encoding := headers.get("content-encoding")):
                body = _decompress(body, encoding.lower())
            if body is None:
                raise Refusal(413, f"the request is over {limits.REQUEST_BYTES:,} bytes; split it")
            reply = handler(model, body, headers)
        except UserError as error:
            reply = failure(error)
        except Exception:
            with suppress(OSError):
                traceback.print_exc()
            reply = failure(Refusal(500, "the server failed; its log has the cause"))
        tally.add(reply[0], perf_counter() - start)
        return reply

    def counts(self) -> Counts:
        tallies = {self._strays, *(route.tally for route in self._routes.values())}
        return [count for tally in tallies for count in tally.counts()]

    def _find(self, path: str) -> tuple[_Route, Model]:
        """The route of a path that names a version, or why there is none."""
        if match := _MODEL_PATH.fullmatch(path):
            base, name, version, rest = match.groups()
            if name != self._name:
                raise Refusal(404, f"no model {quoted(name)}; this one is {quoted(self._name)}")
            if version and (route := self._routes.get(base + rest)):
                if model := self._shelf.models.get(int(version)):
                    return route, model
                loaded = ", ".join(map(str, self._shelf.models))
                raise Refusal(404, f"version {version} is not served; loaded: {loaded}")
        raise Refusal(404, f"no route {quoted(path)}; try POST /v1/models/{self._name}:predict")


def _decompress(body: bytes, encoding: str) -> bytes | None:
    """None if it would be too large."""
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise Refusal(415, f"the content-encoding {quoted(encoding)} is not gzip or deflate")
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        whole = stream.decompress(body, limits.REQUEST_BYTES + 1)
    except zlib.error as error:
        raise UserError(f"the body is not {encoding} data: {error}") from None
    if len(whole) > limits.REQUEST_BYTES:
        return None
    if not stream.eof or stream.unused_data:
        raise UserError(f"the body is not one whole {encoding} stream")
    return whole
