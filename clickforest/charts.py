"""Small charts, laid out in pixels. The report's template draws them as SVG, and `png` as PNG.

Matplotlib would add about a second to every run, most of it for its import.
"""

import math
from collections.abc import Sequence
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

WIDTH, HEIGHT = 360, 250
LEFT, RIGHT, TOP, BOTTOM = 54, WIDTH - 14, 10, HEIGHT - 40
_PNG_ZOOM, _PNG_COLOURS = 3, ("#17795a", "#8bc4b0", "#c2701a", "#e8bb8a")
Numbers = Sequence[float | None] | np.ndarray


class Series(NamedTuple):
    name: str
    x: Numbers
    y: Numbers
    draw: Literal["line", "dots", "bars"] = "line"
    colour: Literal["main", "second", "guide"] = "main"
    """`guide` is for a dashed reference."""
    margin: Numbers | None = None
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
        return np.arange(math.floor(low), max(math.ceil(high), math.floor(low) + 1) + 1.0)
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


class Scale:
    """An axis fitted to some values. `ticks` are pairs of a pixel and a label."""

    def __init__(self, axis: Axis, values: np.ndarray, pixels: tuple[int, int]) -> None:
        ticks = _ticks(axis, values)
        self.title, self._ends, self._pixels = axis.title, ticks[[0, -1]], pixels
        self.ticks = list(zip(self(ticks), _labels(axis, ticks), strict=True))

    def __call__(self, values: np.ndarray) -> list[float]:
        return np.interp(values, self._ends, self._pixels).round(1).tolist()


class Chart:
    """`drawn` has each series with its points (x, y) and error bars (x, low, high), in pixels.

    Points that are None or not finite are left out.
    """

    def __init__(self, title: str, caption: str, x: Axis, y: Axis, *series: Series) -> None:
        self.title, self.caption = title, caption
        tables = []
        for one in series:
            margin = np.zeros(len(one.x)) if one.margin is None else one.margin
            table = np.array([one.x, one.y, margin], float)
            logarithmic = [x.log, y.log, False]
            table[logarithmic] = np.log10(table[logarithmic])
            tables.append(table[:, np.isfinite(table).all(axis=0)])
        xs, ys, margins = np.hstack(tables)
        self.x = Scale(x, xs, (LEFT, RIGHT))
        self.y = Scale(y, np.append(ys - margins, ys + margins), (BOTTOM, TOP))
        self.drawn = []
        for one, (xs, ys, margins) in zip(series, tables, strict=True):
            points = list(zip(self.x(xs), self.y(ys), strict=True))
            bars = list(zip(self.x(xs), self.y(ys - margins), self.y(ys + margins), strict=True))
            if points:
                self.drawn.append((one, points, bars))

    def png(self, file: BinaryIO) -> None:
        """Draws up to four series as lines with dots. Pillow's own font has only ASCII."""
        from PIL import Image, ImageDraw

        image = Image.new("RGB", (_PNG_ZOOM * (WIDTH + 15), _PNG_ZOOM * (HEIGHT + 25)), "white")
        pen = ImageDraw.Draw(image)

        def at(x: float, y: float) -> tuple[float, float]:
            return _PNG_ZOOM * x, _PNG_ZOOM * (y + 20)  # below the y axis's title

        def write(x: float, y: float, text: str, anchor: str, colour: str = "#444") -> None:
            pen.text(at(x, y), text, colour, anchor=anchor, font_size=9 * _PNG_ZOOM)

        write(LEFT, TOP - 14, self.y.title, "lm")
        write((LEFT + RIGHT) / 2, BOTTOM + 20, self.x.title, "mm")
        for y, label in self.y.ticks:
            pen.line([at(LEFT, y), at(RIGHT, y)], "#ddd", 2)
            write(LEFT - 5, y, label, "rm")
        for x, label in self.x.ticks:
            write(x, BOTTOM + 9, label, "mm")
        for i, (series, points, _) in enumerate(self.drawn):
            pen.line([at(*point) for point in points], _PNG_COLOURS[i], 4)
            for point in points:
                pen.circle(at(*point), 7, _PNG_COLOURS[i])
            write(LEFT + 75 * i, HEIGHT - 7, series.name, "lm", _PNG_COLOURS[i])
        image.save(file, "PNG")
