"""Builds the row kernel's program for the columns that a request has, and runs it."""

import threading
from collections.abc import Collection, Sequence

import numpy as np

from clickforest.pipeline.events.joining import Joiner
from clickforest.runtime.jit import frozen
from clickforest.serving.live.row_kernel import NO_CELL, Buffers, Live, Program

_FIRST_BYTES = 1 << 16


def decided_by(joiner: Joiner, varying: Collection[str]) -> set[str]:
    """The columns that are the same for all rows, if the rows differ only in `varying` ones."""
    varying, clock = set(varying), joiner.rules.clock
    time = [clock.name] if clock else []
    for join in joiner.rules.joins:
        if varying.intersection([*join.key, *join.columns, *(time if join.time else [])]):
            varying.update(join.columns)
    varying.update(f.name for f in joiner.live if varying.intersection([*f.by, *time]))
    return joiner.inputs.keys() - varying


def program(
    joiner: Joiner,
    context: Sequence[str],
    own: Sequence[str],
    wanted: tuple[Sequence[str], Sequence[str]],
    more_keys: Sequence[str] = (),
) -> Program:
    """For a context and rows with those cells. `more_keys` are hashed after the features' keys."""
    cells = {name: number for number, name in enumerate({**joiner.inputs, **dict.fromkeys(own)})}
    shared, joins, clock = decided_by(joiner, own), joiner.rules.joins, joiner.rules.clock

    def matrix(lines: Sequence[Sequence[str]]) -> np.ndarray:
        found = np.full((len(lines), max(map(len, lines), default=0)), NO_CELL)
        for line, names in zip(found, lines, strict=True):
            line[: len(names)] = [cells[name] for name in names]
        return found

    sides = np.array([not shared.issuperset(join.columns) for join in joins], int)
    live_of = np.full(len(cells), NO_CELL)
    live_of[[cells[feature.name] for feature in joiner.live]] = range(len(joiner.live))
    arrays = (
        matrix([context, own]),
        matrix(wanted),
        matrix([join.key for join in joins]),
        np.column_stack([sides, matrix([join.columns for join in joins])]),
        matrix([*(feature.by for feature in joiner.live), *([name] for name in more_keys)]),
        live_of,
    )
    return Program(*map(frozen, arrays), cells[clock.name] if clock else NO_CELL)  # type: ignore[call-arg, arg-type]


class ThreadBuffers(threading.local):
    """Each thread's buffers for one program."""

    def __init__(self, program: Program, live: Live) -> None:
        self.now = Buffers.of(program, live, _FIRST_BYTES)

    def grow(self, program: Program, live: Live) -> None:
        self.now = Buffers.of(program, live, 4 * len(self.now.out))
