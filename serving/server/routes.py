"""Which handler answers a path, with which version, and what its failures look like."""

import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import NamedTuple

from granian.rsgi import Headers

from clickforest.runtime.errors import UserError, quoted
from clickforest.serving.server import inference, tfserving
from clickforest.serving.server.board import Counts
from clickforest.serving.server.compression import decompress
from clickforest.serving.server.metrics import RouteCounts
from clickforest.serving.server.model import ServedModel
from clickforest.serving.server.replies import Refusal, Reply, failure
from clickforest.serving.server.shadow import Handler, ShadowQueue
from clickforest.serving.server.shelf import LoadedVersions

_MODEL_PATH = re.compile(r"(/v[12]/models/([^/:]*))(?:/versions/([0-9]{1,19}))?(.*)", re.DOTALL)


class _Route(NamedTuple):
    methods: tuple[str, ...]
    handler: Handler
    tally: RouteCounts


class Routes:
    def __init__(self, name: str, shelf: LoadedVersions, metrics: Callable[[], Reply]) -> None:
        self._name, self._shelf = name, shelf
        v1, v2 = f"/v1/models/{name}", f"/v2/models/{name}"
        get, post = ("GET", "HEAD"), ("POST",)
        status, health, about = (
            RouteCounts("status"),
            RouteCounts("health"),
            RouteCounts("metadata"),
        )
        scrape = _Route(get, lambda *_: metrics(), RouteCounts("metrics"))
        self._routes = {
            f"{v1}:predict": _Route(post, tfserving.predict, RouteCounts("predict")),
            f"{v1}:rank": _Route(post, tfserving.rank, RouteCounts("rank")),
            v1: _Route(get, lambda *_: tfserving.status(shelf.models), status),
            f"{v1}/metadata": _Route(get, tfserving.metadata, about),
            f"{v2}/infer": _Route(post, inference.infer, RouteCounts("infer")),
            v2: _Route(get, lambda model, *_: inference.metadata(model, shelf.models), about),
            f"{v2}/ready": _Route(get, inference.ready, health),
            "/v2": _Route(get, inference.server_metadata, about),
            "/v2/health/live": _Route(get, inference.live, health),
            "/v2/health/ready": _Route(get, inference.ready, health),
            "/metrics": scrape,
            "/monitoring/prometheus/metrics": scrape,
        }
        one_status = _Route(get, lambda model, *_: tfserving.status([model.version]), status)
        self._version_routes = self._routes | {v1: one_status}
        self._strays = RouteCounts("other")
        self.shadow_queue = ShadowQueue()

    def answer(self, method: str, path: str, headers: Headers, body: bytes | Refusal) -> Reply:
        """Never raises. In place of a body that was not kept, it takes the reason."""
        start, tally = perf_counter(), self._strays
        try:
            route, model = self._routes.get(path), self._shelf.serving
            if route is None or model is None:
                route, model = self._find(path)
            methods, handler, tally = route
            if method not in methods:
                allowed = [("allow", ", ".join(methods))]
                raise Refusal(405, f"{quoted(path)} takes {methods[0]}", allowed)
            if isinstance(body, Refusal):
                reply = failure(body)
            else:
                if encoding := headers.get("content-encoding"):
                    body = decompress(body, encoding.lower())
                reply = handler(model, body, headers)
                shadow = self._shelf.shadow
                if shadow is not None and method == "POST":
                    self.shadow_queue.add(shadow, handler, body, headers)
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
        counts = [count for tally in tallies for count in tally.counts()]
        return counts + self.shadow_queue.counts()

    def _find(self, path: str) -> tuple[_Route, ServedModel]:
        """The route of a path that names a version, or why there is none."""
        if match := _MODEL_PATH.fullmatch(path):
            base, name, version, rest = match.groups()
            if name != self._name:
                raise Refusal(404, f"no model {quoted(name)}; this one is {quoted(self._name)}")
            if version and (route := self._version_routes.get(base + rest)):
                if model := self._shelf.models.get(int(version)):
                    return route, model
                loaded = ", ".join(map(str, self._shelf.models))
                raise Refusal(404, f"version {version} is not served; loaded: {loaded}")
        raise Refusal(404, f"no route {quoted(path)}; try POST /v1/models/{self._name}:predict")
