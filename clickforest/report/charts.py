"""Lays out small charts, which the template draws as SVG."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

WIDTH, HEIGHT = 360, 250
LEFT, RIGHT, TOP, BOTTOM = 54, WIDTH - 14, 10, HEIGHT - 40


class Series(NamedTuple):
    name: str
    x: Any
    y: Any
    draw: str = "line"
    """Any of line, dots and bars."""
    colour: str = "main"
    """main, second, or guide for a dashed reference."""
    margin: Any = None
    """Half of each point's error bar."""


class Axis(NamedTuple):
    title: str
    span: tuple[float, float] | None = None
    percent: bool = False
    log: bool = False


def _ticks(axis: Axis, values: np.ndarray) -> np.ndarray:
    """Round numbers that enclose the values; on a logarithmic axis, their exponents."""
    low, high = axis.span or ((values.min(), values.max()) if len(values) else (0, 1))
    if axis.log:
        return np.arange(math.floor(low), math.floor(high) + 2.0)
    if high - low <= 1e-6 * abs(high):
        low, high = low - (abs(low) / 20 or 1), high + (abs(high) / 20 or 1)
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * n for n in (1, 2, 5, 10) if unit * n * 5.001 >= high - low)
    return np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step


def _labels(axis: Axis, ticks: np.ndarray) -> list[str]:
    if axis.log:
        return [f"{10**tick:,.9g}" for tick in ticks]
    shown = ticks * (100 if axis.percent else 1)
    digits = max(-math.floor(math.log10(shown[1] - shown[0]) + 1e-9), 0)
    form = f"z,.{digits}f" if digits < 6 and np.abs(shown).max() < 1e5 else "z.3g"
    return [format(tick, form) + "%" * axis.percent for tick in shown]


def chart(title: str, caption: str, x: Axis, y: Axis, series: Sequence[Series]) -> dict[str, Any]:
    """Points that are None or not finite are left out."""
    tables = []
    for one in series:
        columns = [one.x, one.y, np.zeros(len(one.x)) if one.margin is None else one.margin]
        table = np.array(columns, float)
        table[0] = np.log10(table[0]) if x.log else table[0]
        tables.append(table[:, np.isfinite(table).all(axis=0)])
    xs, ys, margins = np.hstack(tables)
    across, up = _ticks(x, xs), _ticks(y, np.append(ys - margins, ys + margins))

    def left(values: Any) -> Any:
        return np.interp(values, across[[0, -1]], [LEFT, RIGHT]).round(1).tolist()

    def top(values: Any) -> Any:
        return np.interp(values, up[[0, -1]], [BOTTOM, TOP]).round(1).tolist()

    drawn = [
        {
            **one._asdict(),
            "points": list(zip(left(a), top(b), strict=True)),
            "whiskers": list(zip(left(a), top(b - margin), top(b + margin), strict=True)),
        }
        for one, (a, b, margin) in zip(series, tables, strict=True)
        if len(a)
    ]
    return {
        "title": title,
        "caption": caption,
        "x": {"title": x.title, "ticks": list(zip(left(across), _labels(x, across), strict=True))},
        "y": {"title": y.title, "ticks": list(zip(top(up), _labels(y, up), strict=True))},
        "zero": top(0),
        "series": drawn,
    }
