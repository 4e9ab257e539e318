"""Composes model.txt, so that stock LightGBM alone gives the served score from `embed`'s matrix.

A model file has no place for a starting score or a calibration. So its first trees are a fine
staircase over the last column, the linear base, and the calibration is multiplied into the leaves.
"""

import re

import numpy as np

from clickforest.pipeline.measures.task import Calibration, Task

STAIR_TREES, _SPLITS = 8, 31


def line(name: str, values: np.ndarray) -> str:
    return f"{name}={' '.join(map(repr, values.tolist()))}\n"


class BaseScoreTrees:
    def __init__(self, base: np.ndarray, column: int) -> None:
        """Its steps lie between equal counts and equal widths, to keep the tails fine."""
        ordered, self.column = np.sort(base).astype(np.float64), column
        spread = max(np.ptp(ordered), 1e-9)
        along = np.linspace(0, 1, len(ordered)) + (ordered - ordered[0]) / spread
        marks = np.interp(np.linspace(0, along[-1], STAIR_TREES * _SPLITS + 3), along, ordered)
        self.edges = marks[1:-2] / 2 + marks[2:-1] / 2
        self.levels = marks[1:-1]

    def __call__(self, base: np.ndarray) -> np.ndarray:
        return self.levels[np.searchsorted(self.edges, base)]

    def trees(self) -> list[str]:
        """Tree j takes every eighth step from the j-th on, as a full tree in heap order."""
        node = np.arange(_SPLITS)
        depth = np.log2(node + 1).astype(int)
        in_order = (2 * (node + 1 - 2**depth) + 1) * 2 ** (depth[-1] - depth) - 1
        left, right = (
            np.where(c < _SPLITS, c, ~(c - _SPLITS)) for c in (2 * node + 1, 2 * node + 2)
        )
        trees = []
        for j in range(STAIR_TREES):
            leaves = np.append(0, np.diff(self.levels)[j::STAIR_TREES].cumsum())
            rows = {
                "split_feature": np.full(_SPLITS, self.column),
                "split_gain": np.zeros(_SPLITS),
                "threshold": self.edges[j::STAIR_TREES][in_order],
                "decision_type": np.full(_SPLITS, 2),
                "left_child": left,
                "right_child": right,
                "leaf_value": leaves + (self.levels[0] if j == 0 else 0),
                "leaf_weight": np.ones(_SPLITS + 1),
                "leaf_count": np.ones(_SPLITS + 1, int),
                "internal_value": np.zeros(_SPLITS),
                "internal_weight": (_SPLITS + 1.0) / 2**depth,
                "internal_count": (_SPLITS + 1) // 2**depth,
            }
            body = "".join(line(name, values) for name, values in rows.items())
            trees.append(f"num_leaves={_SPLITS + 1}\nnum_cat=0\n{body}is_linear=0\nshrinkage=1\n")
        return trees


def trees_of(model_txt: str) -> list[str]:
    body = model_txt.partition("\nend of trees")[0]
    return [tree.strip() + "\n" for tree in re.split(r"\nTree=\d+\n", body)[1:]]


def compose(trees: list[str], columns: int, task: Task, calibration: Calibration) -> str:
    def calibrated(tree: str, first: bool) -> str:
        def scaled(match: re.Match[str]) -> str:
            values = np.array(match[1].split(), float) * calibration.slope
            return line("leaf_value", values + (calibration.intercept if first else 0))

        return re.sub(r"(?m)^leaf_value=(.*)\n", scaled, tree)

    header = (
        "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0\n"
        f"max_feature_idx={columns - 1}\n"
        f"objective={task.model_file_objective}\n"
        f"feature_names={' '.join(f'Column_{i}' for i in range(columns))}\n"
        f"feature_infos={' '.join(['[-1e30:1e30]'] * columns)}\n\n"
    )
    body = "".join(f"Tree={i}\n{calibrated(tree, i == 0)}\n\n" for i, tree in enumerate(trees))
    return f"{header}{body}end of trees\n\npandas_categorical:null\n"
