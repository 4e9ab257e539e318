"""Routes each request to a handler and a version, and turns failures into replies."""

import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import NamedTuple

from granian.rsgi import Headers

from clickforest.runtime.errors import Unavailable, UserError, quoted
from clickforest.serving.server import inference, tfserving, writes
from clickforest.serving.server.compression import decompress
from clickforest.serving.server.histogram import RouteCounts
from clickforest.serving.server.loaded_versions import LoadedVersions
from clickforest.serving.server.model import ServedModel
from clickforest.serving.server.replies import HttpError, Reply, failure, success
from clickforest.serving.server.shadow import Handler, ShadowQueue
from clickforest.serving.server.worker_status import Counts

_MODEL_PATH = re.compile(r"(/v[12]/models/([^/:]*))(?:/versions/([0-9]{1,19}))?(.*)", re.DOTALL)


class _Route(NamedTuple):
    methods: tuple[str, ...]
    handler: Handler
    counter: RouteCounts
    writes: bool = False


def _write_route(handler: Handler, name: str, is_allowed: bool) -> _Route:
    return _Route(("POST",), handler if is_allowed else writes.refuse, RouteCounts(name), True)


class Routes:
    def __init__(
        self,
        name: str,
        versions: LoadedVersions,
        metrics: Callable[[], Reply],
        takes_writes: bool = False,
    ) -> None:
        self._name, self._versions = name, versions
        v1, v2 = f"/v1/models/{name}", f"/v2/models/{name}"
        get, post = ("GET", "HEAD"), ("POST",)
        status, health, about = map(RouteCounts, ("status", "health", "metadata"))
        scrape = _Route(get, lambda *_: metrics(), RouteCounts("metrics"))
        # A worker listens only once it has a model, so any that answers is ready.
        ready = _Route(get, lambda *_: success({"name": name, "ready": True}), health)
        self._routes = {
            f"{v1}:predict": _Route(post, tfserving.predict, RouteCounts("predict")),
            f"{v1}:rank": _Route(post, tfserving.rank, RouteCounts("rank")),
            f"{v1}:observe": _write_route(writes.observe, "observe", takes_writes),
            f"{v1}:update_table": _write_route(writes.update_table, "update_table", takes_writes),
            v1: _Route(get, lambda *_: tfserving.status(versions.models), status),
            f"{v1}/metadata": _Route(get, tfserving.metadata, about),
            f"{v2}/infer": _Route(post, inference.infer, RouteCounts("infer")),
            v2: _Route(get, lambda model, *_: inference.metadata(model, versions.models), about),
            f"{v2}/ready": ready,
            "/v2": _Route(get, lambda *_: success(inference.SERVER), about),
            "/v2/health/live": _Route(get, lambda *_: success({"live": True}), health),
            "/v2/health/ready": ready,
            "/metrics": scrape,
            "/monitoring/prometheus/metrics": scrape,
        }
        one_status = _Route(get, lambda model, *_: tfserving.status([model.version]), status)
        self._version_routes = self._routes | {v1: one_status}
        self._unknown_routes = RouteCounts("other")
        self.shadow_queue = ShadowQueue()

    def answer(self, method: str, path: str, headers: Headers, body: bytes | HttpError) -> Reply:
        """Never raises. In place of a body that was not kept, it takes the reason."""
        start, counter = perf_counter(), self._unknown_routes
        try:
            route, model = self._routes.get(path), self._versions.serving
            if route is None or model is None:
                route, model = self._find(path)
            methods, handler, counter, is_write = route
            if method not in methods:
                allowed = [("allow", ", ".join(methods))]
                raise HttpError(405, f"{quoted(path)} takes {methods[0]}", allowed)
            if isinstance(body, HttpError):
                reply = failure(body)
            else:
                if encoding := headers.get("content-encoding"):
                    body = decompress(body, encoding.lower())
                reply = handler(model, body, headers)
                shadow = self._versions.shadow
                if (
                    shadow is not None and method == "POST" and not is_write
                ):  # it follows the journal
                    self.shadow_queue.add(shadow, handler, body, headers)
        except UserError as error:
            reply = failure(error)
        except Unavailable as error:
            reply = failure(HttpError(503, str(error)))
        except Exception:
            with suppress(OSError):
                traceback.print_exc()
            reply = failure(HttpError(500, "the server failed; its log has the cause"))
        counter.add_request(reply[0], perf_counter() - start)
        return reply

    def counts(self) -> Counts:
        counters = {self._unknown_routes, *(route.counter for route in self._routes.values())}
        counts = [count for counter in counters for count in counter.request_counts()]
        return counts + self.shadow_queue.counts()

    def _find(self, path: str) -> tuple[_Route, ServedModel]:
        """The route of a path that names a version, or why there is none."""
        if match := _MODEL_PATH.fullmatch(path):
            base, name, version, rest = match.groups()
            if name != self._name:
                raise HttpError(404, f"no model {quoted(name)}; this one is {quoted(self._name)}")
            if version and (route := self._version_routes.get(base + rest)):
                if model := self._versions.models.get(int(version)):
                    return route, model
                loaded = ", ".join(map(str, self._versions.models))
                raise HttpError(404, f"version {version} is not served; loaded: {loaded}")
        raise HttpError(404, f"no route {quoted(path)}; try POST /v1/models/{self._name}:predict")
