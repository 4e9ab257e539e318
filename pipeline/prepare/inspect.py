"""Settles, from the first training rows, the options that a job left open."""

import itertools

import numpy as np

from clickforest.pipeline import cells, files
from clickforest.pipeline.errors import BadValue, UserError, quoted
from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.lists import History
from clickforest.pipeline.features.vector import Vector
from clickforest.pipeline.log import Log
from clickforest.pipeline.schema import one_array, timelines

_ROWS = 10_000


def _lengths(log: Log, paths: list[str], features: list[History | Vector]) -> list[np.ndarray]:
    found: list[list[np.ndarray]] = [[np.zeros(0, int)] for _ in features]
    names = [feature.name for feature in features]
    for rows in itertools.chain.from_iterable(files.scan(p, log.data, names) for p in paths):
        for feature, lengths in zip(features, found, strict=True):
            raw = one_array(rows.table[feature.name].slice(0, _ROWS))
            try:
                if isinstance(feature, History):
                    lengths.append(np.diff(feature.clean(raw).offsets))
                else:
                    lengths.append(cells.items(feature.name, raw, feature.separator)[0])
            except BadValue:  # the parse stage reports it, with its place
                lengths.append(np.zeros(len(raw), int))
        if sum(map(len, found[0])) >= _ROWS:
            break
    return [np.concatenate(lengths)[:_ROWS] for lengths in found]


def settle(log: Log, paths: list[str]) -> dict[str, Feature]:
    open_ = [
        feature
        for feature in log.features.values()
        if (isinstance(feature, History) and not feature.timeline)
        or (isinstance(feature, Vector) and not feature.size)
    ]
    settled: dict[str, Feature] = dict(log.features)
    leaders: dict[str, np.ndarray] = {}
    for feature, lengths in zip(open_, _lengths(log, paths, open_) if open_ else [], strict=True):
        if isinstance(feature, Vector):
            if not lengths.any():
                raise UserError(f"feature {quoted(feature.name)}: no vector found; give its `size`")
            size = int(np.bincount(lengths[lengths > 0]).argmax())
            settled[feature.name] = feature.model_copy(update={"size": size})
            continue
        timeline = next(
            (name for name, n in leaders.items() if _parallel(n, lengths)), feature.name
        )
        leaders.setdefault(timeline, lengths)
        settled[feature.name] = feature.model_copy(update={"timeline": timeline})
    for names in timelines(settled.values()):
        # Parallel histories keep the same events.
        limit = min(settled[name].model_dump()["max_length"] for name in names)
        settled |= {name: settled[name].model_copy(update={"max_length": limit}) for name in names}
    return settled


def _parallel(a: np.ndarray, b: np.ndarray) -> bool:
    either = (a > 0) | (b > 0)
    return bool(either.any() and (a == b)[either].mean() >= 0.9)
