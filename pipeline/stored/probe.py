"""A sample of a log's rows, by their places in its files. The gate judges a new version on them."""

import numpy as np

FILE = "probe.npy"
COLUMNS_FILE = "probe.arrow"
"""What their cells alone do not give: counters, histories and, for `labels`, the WEIGHTS."""
WEIGHTS = "\0weights"
ROWS_PER_SPLIT = 100_000
PROBE = np.dtype(
    [
        ("file", np.int32),  # its number in `Data.files()`
        ("row", np.int64),  # among the file's rows that could be split into cells
        ("split", np.int8),  # its place in SPLITS
        ("label", np.float32),
        ("time", np.float64),  # 0 in a log without times
    ]
)
