"""Trees that approximate the linear base, since a model file has no place for a starting score."""

import numpy as np

from clickforest.models.forest.lightgbm_trees import Tree

BASE_TREES, _SPLITS = 8, 31


def base_trees(base: np.ndarray, column: int) -> tuple[list[Tree], np.ndarray]:
    """Trees that sum to a fine step function of `column`, and that sum for the values `base`.

    The steps lie between equal counts and equal widths, to keep the tails fine. Tree j takes every
    eighth step from the j-th on, as a full tree in heap order.
    """
    ordered = np.sort(base).astype(np.float64)
    along = np.linspace(0, 1, len(ordered)) + (ordered - ordered[0]) / max(np.ptp(ordered), 1e-9)
    marks = np.interp(np.linspace(0, along[-1], BASE_TREES * _SPLITS + 3), along, ordered)
    edges, levels = marks[1:-2] / 2 + marks[2:-1] / 2, marks[1:-1]

    node = np.arange(_SPLITS)
    depth = np.log2(node + 1).astype(int)
    in_order = (2 * (node + 1 - 2**depth) + 1) * 2 ** (depth[-1] - depth) - 1
    children = np.append(node[1:], ~np.arange(_SPLITS + 1))
    trees = []
    for j in range(BASE_TREES):
        leaves = np.append(0, np.diff(levels)[j::BASE_TREES].cumsum())
        tree = {
            "num_leaves": np.array([_SPLITS + 1]),
            "num_cat": np.array([0]),
            "split_feature": np.full(_SPLITS, column),
            "split_gain": np.zeros(_SPLITS),
            "threshold": edges[j::BASE_TREES][in_order],
            "decision_type": np.full(_SPLITS, 2),
            "left_child": children[0::2],
            "right_child": children[1::2],
            "leaf_value": leaves + (levels[0] if j == 0 else 0),
            "leaf_weight": np.ones(_SPLITS + 1),
            "leaf_count": np.ones(_SPLITS + 1, int),
            "internal_value": np.zeros(_SPLITS),
            "internal_weight": (_SPLITS + 1.0) / 2**depth,
            "internal_count": (_SPLITS + 1) // 2**depth,
            "is_linear": np.array([0]),
            "shrinkage": np.array([1]),
        }
        trees.append(tree)
    return trees, levels[np.searchsorted(edges, base)]
