"""A forest's trees as plain arrays: checked, and laid out for the kernel."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from clickforest.runtime.errors import UserError
from clickforest.serving.forest import kernel

# A tree is stored in the order of its growth: it starts as leaf 0, and leaf k takes from leaf
# `parent[k]` the rows whose `column[k]` is above `threshold[k]`. No such list can hold a cycle.
FIELDS: dict[str, np.dtype] = {
    "shape": np.dtype(np.int64),  # the number of columns; 1 if the sum is a logit, else 0
    "leaves": np.dtype(np.int64),  # per tree; the rest are per leaf, tree after tree
    "parent": np.dtype(np.int32),
    "column": np.dtype(np.int32),
    "threshold": np.dtype(np.float32),
    "nan_right": np.dtype(np.bool_),  # whether it takes NaN, which counts as zero
    "value": np.dtype(np.float64),
}

# A record has 16 bits for its column and 16 for its link.
MAX_COLUMNS = 1 << 16
MAX_LEAVES = 1 << 15

# Replaying one split for a block costs about as much as this many steps of one row's walk.
_STEPS_PER_SPLIT = 6

_RECORD = np.dtype([("column", np.uint16), ("link", np.uint16), ("threshold", np.int32)])


class Trees:
    """A forest that scores float32 rows as LightGBM does. Threads may share one.

    `tables` is the first argument of `kernel.predict`.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = _checked(arrays)
        self.columns = int(self._arrays["shape"][0])
        self.logistic = bool(self._arrays["shape"][1])
        self.count = len(self._arrays["leaves"])
        self.tables = _pack(self._arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        """All there is to store; `FIELDS` describes it."""
        return {name: array.copy() for name, array in self._arrays.items()}

    def predict(self, matrix: ArrayLike) -> np.ndarray:
        """Each row's probability if `logistic`, else its raw sum. Values are read as float32."""
        try:
            x = np.ascontiguousarray(matrix, np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(f"the trees take a matrix of numbers: {error}") from None
        if x.ndim != 2 or x.shape[1] != self.columns:
            raise UserError(f"the trees take rows of {self.columns} columns, not shape {x.shape}")
        out = np.empty(len(x))
        kernel.predict_unchecked(self.tables, x, out)
        return out


def _checked(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A checked copy of the arrays, which a later change to a mapped file cannot reach."""

    def require(valid: object, name: str, fault: str) -> None:
        if not valid:
            raise UserError(f"the trees cannot be used: array '{name}' {fault}")

    arrays = {}
    for name, dtype in FIELDS.items():
        require(name in stored, name, "is missing")
        array = arrays[name] = np.array(stored[name])
        require(array.dtype == dtype and array.ndim == 1, name, f"is not a list of {dtype}")
    shape, leaves = arrays["shape"], arrays["leaves"]
    require(len(shape) == 2 and shape[1] in (0, 1), "shape", "is not a width and a flag")
    require(1 <= shape[0] <= MAX_COLUMNS, "shape", f"must give 1 to {MAX_COLUMNS} columns")
    sizes_fit = np.all((leaves >= 1) & (leaves <= MAX_LEAVES))
    require(sizes_fit, "leaves", f"must give each tree 1 to {MAX_LEAVES} leaves")
    for name in FIELDS.keys() - {"shape", "leaves"}:
        require(len(arrays[name]) == leaves.sum(), name, "does not have one item per leaf")
    column, parent = arrays["column"], arrays["parent"]
    number = np.arange(leaves.sum()) - np.repeat(leaves.cumsum() - leaves, leaves)
    require(np.all((column >= 0) & (column < shape[0])), "column", "points outside the row")
    require(np.all((parent >= 0) & (parent < number.clip(1))), "parent", "is not an earlier leaf")
    require(not np.isnan(arrays["threshold"]).any(), "threshold", "holds NaN")
    require(np.isfinite(arrays["value"]).all(), "value", "is not finite")
    return arrays


def _pack(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """The tables that `kernel` describes."""
    # Trees of one leaf, worth 0, fill the last group of the walk.
    spare = -len(arrays["leaves"]) % kernel.ABREAST
    leaves = np.pad(arrays["leaves"], (0, spare), constant_values=1)
    column, threshold, parent, value = (
        np.pad(arrays[name], (0, spare)) for name in ("column", "threshold", "parent", "value")
    )
    trees, starts = len(leaves), leaves.cumsum() - leaves
    first_node = (kernel.HEADER + kernel.ENTRY * trees + 1) // 2
    first_split = first_node + 2 * len(value) - trees
    size = first_split + len(value)

    records = np.zeros(size, _RECORD)
    records["threshold"] = -1  # No key is above all ones, so a leaf leads to itself.
    bits = (threshold + 0).view(np.int32)  # Adding zero leaves no -0.0, whose key differs.
    key = kernel.sort_key(bits)
    values = np.zeros(size)

    # Grow all trees together. Leaf k's split turns its parent's node into a fork, whose two
    # sides are the tree's nodes 2k - 1 and 2k.
    roots = first_node + 2 * starts - np.arange(trees)
    node, depth = np.repeat(roots, leaves), np.zeros(len(value), np.int64)
    for k in range(1, leaves.max(initial=0)):
        new, left = starts[leaves > k] + k, roots[leaves > k] + 2 * k - 1
        old = new - k + parent[new]
        fork = node[old]
        records["threshold"][fork], records["column"][fork] = key[new], column[new]
        records["link"][fork] = left - fork
        node[old], node[new] = left, left + 1
        depth[old] = depth[new] = depth[old] + 1
    values[node] = values[first_split:] = value
    splits = records[first_split:]
    splits["threshold"], splits["column"], splits["link"] = bits, column, parent

    steps = np.maximum.reduceat(depth, starts[:: kernel.ABREAST]).repeat(kernel.ABREAST)
    tables = np.concatenate([records.view(np.uint32), values.view(np.uint32)])
    entries = tables[kernel.HEADER :][: kernel.ENTRY * trees].reshape(trees, kernel.ENTRY)
    entries[:, kernel.ROOT], entries[:, kernel.DEPTH] = roots, steps
    entries[:, kernel.FIRST_SPLIT], entries[:, kernel.LEAVES] = first_split + starts, leaves
    tables[kernel.TREES], tables[kernel.LOGISTIC] = trees, arrays["shape"][1]
    tables[kernel.VALUES] = size
    replay_from = _STEPS_PER_SPLIT * len(value) / (steps.sum() + trees + 1)
    tables[kernel.REPLAY_FROM] = max(replay_from, 2)
    return tables
