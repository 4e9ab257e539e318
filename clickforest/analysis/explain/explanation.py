"""The result of `explain`: its tables, and the CSV and PNG files that it is saved as."""

import csv
import os
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from clickforest.analysis.explain.inputs import InputRows
from clickforest.analysis.explain.shapley import FeatureGroups
from clickforest.pipeline.measures.task import Task
from clickforest.runtime import storage
from clickforest.runtime.spreadsheets import escape_formula

_SIDE = 256


class Saliency(NamedTuple):
    row: int
    field: str
    picture: np.ndarray
    """uint8 [side, side, 3], as the network sees it."""
    map: np.ndarray
    """[side, side]: the logit's largest absolute gradient over a pixel's channels."""


@dataclass(frozen=True)
class Explanation:
    """`row` is a row's place in the source, from 0. In regression, logits are the target."""

    engine: str
    task: Task
    scores: pd.DataFrame
    """row, score, logit and baseline: the mean logit of the background rows."""
    contributions: pd.DataFrame
    """row, field, value and contribution. A row's contributions add up to logit - baseline."""
    attention: pd.DataFrame
    """row, history, position (0 is the oldest event), item and weight."""
    saliency: list[Saliency]
    notes: list[str]

    def save(self, folder: str | os.PathLike[str]) -> list[str]:
        """Writes each table as CSV and each saliency map as PNG, and gives their paths."""
        written = []
        for name in ("scores", "contributions", "attention"):
            table = getattr(self, name)
            if len(table):
                text = table.map(escape_formula).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
                written.append(os.path.join(folder, f"{name}.csv"))
                with storage.create(written[-1]) as file:
                    file.write(text.encode())
        fields = list(dict.fromkeys(saliency.field for saliency in self.saliency))
        for saliency in self.saliency:
            name = re.sub(r"[^A-Za-z0-9]+", "_", saliency.field)[:40]
            name += f"-{fields.index(saliency.field)}" if len(fields) > 1 else ""
            written.append(os.path.join(folder, f"saliency-{saliency.row}-{name}.png"))
            _draw(saliency, written[-1])
        return written


def tables(
    rows: InputRows, groups: FeatureGroups, logits: np.ndarray, shares: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`scores` and `contributions`. `logits` are the rows' and then the background's."""
    own, background = np.split(logits, [len(rows.cells)])
    scores = {"score": rows.scores, "logit": own, "baseline": background.mean()}
    contributions = [
        (row, name, " + ".join(_cell_text(cells.get(feature)) for feature in features), share)
        for row, cells, own_shares in zip(rows.positions, rows.cells, shares, strict=True)
        for name, features, share in zip(groups.names, groups.features, own_shares, strict=True)
    ]
    return (
        pd.DataFrame({"row": rows.positions, **scores}),
        pd.DataFrame(contributions, columns=["row", "field", "value", "contribution"]),
    )


def _cell_text(cell: object) -> str:
    if isinstance(cell, list):
        return "|".join(map(_cell_text, cell))
    if isinstance(cell, float):
        return "" if np.isnan(cell) else repr(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def _draw(saliency: Saliency, path: str) -> None:
    """The picture, and beside it the map glowing over a dimmed copy."""
    from PIL import Image

    heat = (saliency.map / (np.quantile(saliency.map, 0.99) or 1)).clip(0, 1)[:, :, None]
    glow = 255 * (3 * heat - np.arange(3)).clip(0, 1)
    grey = saliency.picture.mean(axis=2, keepdims=True)
    both = np.hstack([saliency.picture, 0.75 * glow + 0.25 * grey]).astype(np.uint8)
    side = max(_SIDE, len(both))
    with storage.create(path) as file:
        Image.fromarray(both).resize((2 * side, side), Image.Resampling.NEAREST).save(file, "PNG")
