"""Trees as LightGBM's own arrays: read from a booster, laid out to score, written as model.txt."""

import numpy as np

from clickforest.pipeline.measures.task import Calibration, Task
from clickforest.serving.forest.trees import FIELDS, Trees

Tree = dict[str, np.ndarray]
"""One array for each line of a tree in a model file, such as `threshold` and `leaf_value`."""

_FLOAT_LINES = ("_gain", "threshold", "_value", "_weight", "shrinkage")
_ZERO = np.float32(1e-35)  # LightGBM reads any value this close to zero as zero


def parse(model_txt: str) -> list[Tree]:
    """Trees that we fitted: numerical splits, constant leaves, and no missing value."""
    trees = []
    for block in model_txt.partition("\nend of trees")[0].split("\nTree=")[1:]:
        tree = {}
        for line in block.strip().splitlines()[1:]:
            name, numbers = line.split("=")
            tree[name] = np.array(numbers.split(), float if name.endswith(_FLOAT_LINES) else int)
        trees.append(tree)
    return trees


def serialize(trees: list[Tree], columns: int, task: Task) -> str:
    """model.txt, from which stock LightGBM alone gives the served score of `embed`'s matrix."""
    lines = [
        "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0",
        f"max_feature_idx={columns - 1}",
        f"objective={task.model_file_objective}",
        f"feature_names={' '.join(f'Column_{i}' for i in range(columns))}",
        f"feature_infos={' '.join(['[-1e30:1e30]'] * columns)}\n",
    ]
    for number, tree in enumerate(trees):
        lines.append(f"Tree={number}")
        lines += [f"{name}={' '.join(map(repr, array.tolist()))}" for name, array in tree.items()]
        lines.append("\n")
    return "\n".join([*lines, "end of trees\n\npandas_categorical:null\n"])


def calibrated(trees: list[Tree], calibration: Calibration) -> list[Tree]:
    """A model file has no place for a calibration, so it is multiplied into the leaves."""
    trees = [tree | {"leaf_value": tree["leaf_value"] * calibration.slope} for tree in trees]
    for tree in trees[:1]:
        tree["leaf_value"] += calibration.intercept
    return trees


def for_scoring(trees: list[Tree], columns: int, logistic: bool = False) -> Trees:
    arrays = {
        "shape": np.array([columns, logistic]),
        "leaves": np.array([len(tree["leaf_value"]) for tree in trees], int),
    }
    by_leaf = list(map(_by_leaf, trees))
    for name in FIELDS.keys() - arrays.keys():
        pieces = [np.empty(0), *(tree[name] for tree in by_leaf)]
        arrays[name] = np.concatenate(pieces).astype(FIELDS[name])
    return Trees(arrays)


def logits(trees: list[Tree], x: np.ndarray) -> np.ndarray:
    return for_scoring(trees, x.shape[1]).predict(x) if trees else np.zeros(len(x))


def _by_leaf(tree: Tree) -> dict[str, np.ndarray]:
    """LightGBM lists splits as it made them. In `FIELDS` a left side keeps its leaf's number."""
    threshold = tree["threshold"]
    leaf_of = {0 if len(threshold) else -1: 0}
    sides = zip(tree["left_child"].tolist(), tree["right_child"].tolist(), strict=True)
    for split, (left, right) in enumerate(sides):
        leaf_of[left] = leaf_of[split]
        leaf_of[right] = split + 1
    value = np.empty_like(tree["leaf_value"])
    value[[leaf_of[~leaf] for leaf in range(len(value))]] = tree["leaf_value"]
    return {
        "parent": np.append(0, [leaf_of[split] for split in range(len(threshold))]),
        "column": np.append(0, tree["split_feature"]),
        "threshold": np.append(0, _last_left(threshold)),
        "nan_right": np.append(False, threshold < 0),
        "value": value,
    }


def _last_left(threshold: np.ndarray) -> np.ndarray:
    """The largest float32 that goes left of each double; the nearest one would misroute rows."""
    down = np.float32(-np.inf)
    with np.errstate(over="ignore"):
        nearest = threshold.astype(np.float32)
        floor = np.where(nearest > threshold, np.nextafter(nearest, down), nearest)
    edge_of_zero = np.where(threshold < 0, np.nextafter(-_ZERO, down), _ZERO)
    return np.where(np.abs(threshold) <= _ZERO, edge_of_zero, floor)
