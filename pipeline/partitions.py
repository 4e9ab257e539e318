"""What goes into `beam.shuffle.Shuffle`, and what comes out. Using these does not import Beam."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

PARTITION = "\0partition"


def tagged(table: pa.Table, partitions: np.ndarray | int) -> pa.Table:
    """The table with each row's partition, or with one for all rows."""
    numbers = np.full(table.num_rows, partitions, np.int32)
    return table.append_column(PARTITION, pa.array(numbers))


def by_hash(hashes: np.ndarray, partitions: int) -> np.ndarray:
    """The partition of each well-mixed uint64."""
    return ((hashes >> np.uint64(32)) % np.uint64(partitions)).astype(np.int32)


@dataclass(frozen=True)
class Partition:
    number: int
    tables: Iterable[pa.Table]
    """Its rows without their tag, in no set order. Each pass reads them, a table at a time."""
