"""The least that any preparation does: parse, count and encode, on one core and in memory."""

import sys

import numpy as np
import pyarrow as pa
from pyarrow import csv


def main(source: str) -> None:
    pa.set_cpu_count(1)
    pa.set_io_thread_count(1)
    ids = [f"C{i}" for i in range(1, 27)]
    table = csv.read_csv(
        source,
        csv.ReadOptions(use_threads=False, block_size=16 << 20),
        convert_options=csv.ConvertOptions(column_types=dict.fromkeys(ids, pa.string())),
    )
    for name in ids:
        # One pass of hashing gives both the counts and the codes.
        codes = table[name].combine_chunks().dictionary_encode().indices.to_numpy()
        kept = np.bincount(codes) >= 2
        encoded = (kept.cumsum() * kept).astype(np.int32)[codes]
        print(name, encoded.max())


if __name__ == "__main__":
    main(*sys.argv[1:])
