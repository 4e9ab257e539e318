"""Resolves the features' open options, such as a vector's size, from the first training rows."""

import itertools
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from clickforest.pipeline import files
from clickforest.pipeline.encoding.schema import timelines
from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.lists import History, lengths_of
from clickforest.pipeline.features.time import Time
from clickforest.pipeline.features.vector import Vector
from clickforest.pipeline.files import dates, rejects
from clickforest.pipeline.log import Log
from clickforest.pipeline.values import cells
from clickforest.pipeline.values.arrays import one_array
from clickforest.runtime.errors import UserError, quoted

_ROWS = 10_000


def _measured(
    log: Log, paths: list[str], features: list[History | Vector]
) -> Iterator[tuple[History | Vector, np.ndarray]]:
    """Each with the lengths in the first rows of the log, or of the side table that has it."""
    joined = log.joined_columns()
    sources: list[tuple[files.FileOptions, list[str], Collection[str]]] = [
        (log.data, paths, [name for name in log.features if name not in joined])
    ]
    for join in log.joins:
        table = log.data.tables[join.name]
        sources.append((table, files.expand(table.path), join.columns))
    for options, own_paths, names in sources:
        if own := [feature for feature in features if feature.name in names]:
            yield from zip(own, _lengths(log, options, own_paths, own), strict=True)


def _lengths(
    log: Log, options: files.FileOptions, paths: list[str], features: list[History | Vector]
) -> list[np.ndarray]:
    def measure(table: pa.Table) -> list[np.ndarray]:
        return [
            lengths_of(feature.clean(one_array(table[feature.name])))
            if isinstance(feature, History)
            else cells.items(feature.name, one_array(table[feature.name]), feature.separator)[0]
            for feature in features
        ]

    found = [np.zeros((len(features), 0), int)]
    names = [feature.name for feature in features]
    for rows in itertools.chain.from_iterable(files.scan(p, options, names) for p in paths):
        rows.table = rows.table.slice(0, _ROWS)
        found.append(np.array(rejects.sift(rows, measure, log.data.max_bad_rows)[0]))
        if sum(part.shape[1] for part in found) >= _ROWS:
            break
    return list(np.hstack(found)[:, :_ROWS])


def _refuse_digit_dates(log: Log, path: str) -> None:
    """Read as seconds, they would all fall within a few days of 1970."""
    times = [f for f in log.features.values() if isinstance(f, Time) and not f.format]
    if log.keys() and (clock := log.clock) and not clock.format:
        times.append(clock)
    names = [*{t.name for t in times if "unit" not in t.model_fields_set} - {*log.joined_columns()}]
    for rows in itertools.islice(files.scan(path, log.data, names), 1) if names else ():
        for name in names:
            given = rows.table[name][:_ROWS].drop_null().to_pylist()
            texts = sorted({str(cell).strip().removesuffix(".0") for cell in given} - {"", "nan"})
            if form := dates.digit_format(texts):
                raise UserError(
                    f"feature {quoted(name)}: {texts[0]} in {path} may be a date or seconds since "
                    f'1970; give it `format: "{form}"`, or `unit: s`'
                )


def resolve(log: Log, paths: list[str]) -> dict[str, Feature]:
    _refuse_digit_dates(log, paths[0])
    open_ = [
        feature
        for feature in log.features.values()
        if (isinstance(feature, History) and not feature.timeline and not feature.is_live)
        or (isinstance(feature, Vector) and not feature.size)
    ]
    missing = {"missing": log.data.missing}
    resolved = {name: feature.model_copy(update=missing) for name, feature in log.features.items()}
    leaders: dict[str, np.ndarray] = {}
    for feature, lengths in _measured(log, paths, open_):
        if isinstance(feature, Vector):
            if not lengths.any():
                raise UserError(f"feature {quoted(feature.name)}: no vector found; give its `size`")
            size = int(np.bincount(lengths[lengths > 0]).argmax())
            resolved[feature.name] = feature.model_copy(update={"size": size, **missing})
            continue
        timeline = next(
            (name for name, n in leaders.items() if _parallel(n, lengths)), feature.name
        )
        leaders.setdefault(timeline, lengths)
        resolved[feature.name] = feature.model_copy(update={"timeline": timeline, **missing})
    for names in timelines(resolved.values()):
        # Parallel histories keep the same events.
        limit = min(resolved[name].model_dump()["max_length"] for name in names)
        resolved |= {
            name: resolved[name].model_copy(update={"max_length": limit}) for name in names
        }
    return resolved


def _parallel(a: np.ndarray, b: np.ndarray) -> bool:
    if len(a) != len(b):
        return False
    either = (a > 0) | (b > 0)
    return bool(either.any() and (a == b)[either].mean() >= 0.9)
