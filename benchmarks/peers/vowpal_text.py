"""Writes the wide log in Vowpal Wabbit's format, with counts in logarithmic buckets."""

import sys

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv


def main(source: str, target: str) -> None:
    ids = {f"C{i}": pa.string() for i in range(1, 27)}
    reader = csv.open_csv(source, convert_options=csv.ConvertOptions(column_types=ids))
    layout = csv.WriteOptions(include_header=False, quoting_style="none")
    with open(target, "wb") as out:
        for batch in reader:
            parts = [pc.if_else(pc.equal(batch["click"], 1), "1 |", "-1 |")]
            for name in (f"I{i}" for i in range(1, 14)):
                bucket = pc.floor(pc.multiply(pc.log1p(batch[name]), 3)).cast(pa.int32())
                parts += [f" {name}=", bucket.cast(pa.string()).fill_null("")]
            for name in ids:
                parts += [f" {name}=", batch[name]]
            csv.write_csv(
                pa.table([pc.binary_join_element_wise(*parts, "")], ["line"]), out, layout
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
