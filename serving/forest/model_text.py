"""Reads LightGBM's model text into flat arrays, without LightGBM."""

import numpy as np

from clickforest.runtime.errors import UserError

# A tree is the story of its growth: it starts as leaf 0, and leaf k takes from leaf `parent[k]`
# the rows whose `column[k]` is above `threshold[k]`. Any such story is a tree, with no cycle.
FIELDS: dict[str, np.dtype] = {
    "shape": np.dtype(np.int64),  # the number of columns; 1 if the sum is a logit, else 0
    "leaves": np.dtype(np.int64),  # per tree; the rest are per leaf, tree after tree
    "parent": np.dtype(np.int32),
    "column": np.dtype(np.int32),
    "threshold": np.dtype(np.float32),
    "nan_right": np.dtype(np.bool_),  # whether it takes NaN too
    "value": np.dtype(np.float64),
}

# The bits of LightGBM's `decision_type`.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8

# LightGBM reads any value this close to zero as zero.
_ZERO = np.float32(1e-35)


def read_model(text: str) -> dict[str, np.ndarray]:
    """The arrays of `FIELDS`, for a model with numerical splits and one output."""
    body, end, _ = text.partition("\nend of trees")
    if not end:
        raise UserError("the model is cut short or is not LightGBM's: it has no 'end of trees'")
    header, *blocks = (
        dict(line.strip().partition("=")[::2] for line in block.split("\n"))
        for block in body.split("\nTree=")
    )
    place = "the model's header"
    try:
        if header["num_tree_per_iteration"] != "1":
            raise ValueError("multiclass models are not supported")
        objective, *options = header.get("objective", "custom").split(" ")
        logistic = objective in ("binary", "cross_entropy")
        scale = float(dict(option.partition(":")[::2] for option in options).get("sigmoid", 1))
        shape = [int(header["max_feature_idx"]) + 1, logistic]
        trees = []
        for number, block in enumerate(blocks):
            place = f"tree {number} of the model"
            trees.append(_read_tree(block))
    except KeyError as error:
        raise UserError(f"{place} has no {error}") from None
    except (ValueError, IndexError, OverflowError) as error:
        raise UserError(f"{place} cannot be used: {error}") from None

    arrays = {"shape": np.array(shape), "leaves": np.array([len(t["value"]) for t in trees], int)}
    for name in FIELDS.keys() - arrays.keys():
        arrays[name] = np.concatenate([np.empty(0, FIELDS[name]), *(t[name] for t in trees)])
    arrays["value"] *= scale / len(trees) if trees and "average_output" in header else scale
    return arrays


def _read_tree(block: dict[str, str]) -> dict[str, np.ndarray]:
    def numbers(key: str, dtype: type, count: int) -> np.ndarray:
        found: np.ndarray = np.array(block[key].split(), dtype)
        if len(found) != count:
            raise ValueError(f"{key} has {len(found)} items instead of {count}")
        return found

    splits = int(block["num_leaves"]) - 1
    kind = numbers("decision_type", np.int32, splits)
    if block.get("is_linear", "0") != "0":
        raise ValueError("linear trees are not supported")
    if np.any(kind & _CATEGORICAL):
        raise ValueError("categorical splits are not supported")
    if np.any(kind & _ZERO_IS_MISSING):
        raise ValueError("zero_as_missing is not supported")

    # LightGBM lists splits as it made them. A left side keeps its leaf's number here.
    left, right = (numbers(f"{side}_child", int, splits).tolist() for side in ("left", "right"))
    if splits and sorted([0, *left, *right]) != list(range(-splits - 1, splits)):
        raise ValueError("its nodes do not form a tree")
    leaf_of = {0 if splits else -1: 0}
    parent = [0]
    for split in range(splits):
        if split not in leaf_of:
            raise ValueError(f"split {split} comes before its parent")
        parent.append(leaf_of[split])
        leaf_of[left[split]], leaf_of[right[split]] = leaf_of[split], split + 1
    value = np.empty(splits + 1)
    value[[leaf_of[~i] for i in range(splits + 1)]] = numbers("leaf_value", float, splits + 1)

    threshold = numbers("threshold", float, splits)
    # Where NaN is not the missing value, it counts as zero.
    nan_right = np.where(kind & _NAN_IS_MISSING, (kind & _DEFAULT_LEFT) == 0, threshold < 0)
    return {
        "parent": np.array(parent, np.int32),
        "column": np.append(np.int32(0), numbers("split_feature", np.int32, splits)),
        "threshold": np.append(np.float32(0), _last_left(threshold)),
        "nan_right": np.append(False, nan_right),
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
