"""Logs in an object store."""

import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from clickforest.pipeline.files import FileOptions, content, cut, expand, read, scan
from clickforest.pipeline.values import images
from clickforest.runtime import storage
from clickforest.runtime.errors import BadValue, UserError

NAMES = ["a", "b", "c"]


def write(path, data):
    with storage.create(path) as file:
        file.write(data)


def stored(name, rows):
    random, sink = np.random.default_rng(0), io.BytesIO()
    table = pa.table({column: random.integers(1 << 62, size=rows) for column in NAMES})
    if name.endswith(".parquet"):
        parquet.write_table(table, sink, row_group_size=rows // 4)
    else:
        csv.write_csv(table, sink)
    return table, gzip.compress(sink.getvalue(), 1) if name.endswith(".gz") else sink.getvalue()


def joined(batches, like):
    return pa.concat_tables(rows.table for rows in batches).cast(like.schema)


def test_a_folder_has_the_same_files_however_it_is_named(bucket):
    for name in ("mix/a.csv", "mix/day=1/b.csv", "mix/_SUCCESS", "mix/_tmp/c.csv", "mixed/d.csv"):
        write(f"{bucket}/{name}", b"a\n1\n")
    write(f"{bucket}/mix/day=1_$folder$", b"")
    write(f"{bucket}/mix/part-0", b"")
    for pattern in ("mix", "mix/", "mix/**", "mix/**/*.csv", "mi[x]"):
        found = expand([f"{bucket}/{pattern}"])
        assert found == [f"{bucket}/mix/a.csv", f"{bucket}/mix/day=1/b.csv"], pattern
    with pytest.raises(UserError, match=f"no data file matches {bucket}/mi"):
        expand([f"{bucket}/mi"])


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
@pytest.mark.parametrize("rows", [100, 80_000])
def test_a_pass_downloads_at_most_twice_the_file(bucket, s3, monkeypatch, name, rows):
    monkeypatch.setattr(content, "_SMALL_OBJECT_BYTES", 1 << 20)
    (table, data), url, options = stored(name, rows), f"{bucket}/{name}", FileOptions()
    write(url, data)

    def one_pass(work):
        vars(content._last_object).clear()
        s3.reset()
        result = work()
        headers = 600 * len(s3.requests)
        assert s3.downloaded(name) < 2 * len(data) + headers
        assert len(s3.requests) < 40
        return result

    assert joined(one_pass(lambda: list(scan(url, options, NAMES))), table) == table
    pieces = one_pass(lambda: cut(url, options, NAMES, f"{bucket}/scratch", size=1 << 20))
    batches = one_pass(lambda: [read(piece, options, NAMES) for piece in pieces])
    assert joined(batches, table) == table


def test_text_is_downloaded_once_for_a_local_scratch(bucket, s3, tmp_path):
    table, data = stored("log.csv", 2000)
    write(f"{bucket}/log.csv", data)
    pieces = cut(f"{bucket}/log.csv", FileOptions(), NAMES, str(tmp_path))
    vars(content._last_object).clear()
    assert joined([read(piece, FileOptions(), NAMES) for piece in pieces], table) == table
    assert len(data) < s3.downloaded() < 1.1 * len(data)


def test_a_network_failure_is_not_taken_for_damaged_parquet(bucket, s3, monkeypatch):
    monkeypatch.setattr(content, "_SMALL_OBJECT_BYTES", 0)
    write(f"{bucket}/log.parquet", stored("log.parquet", 80_000)[1])
    batches = scan(f"{bucket}/log.parquet", FileOptions(), NAMES, size=1 << 19)
    next(batches)
    s3.drops = lambda method, path: True
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        list(batches)


def test_a_missing_image_is_a_bad_row_and_an_unreachable_one_is_not(bucket, s3):
    with pytest.raises(BadValue, match="does not exist"):
        images.check_column("picture", pa.array(["a.png"]), bucket, "run")
    s3.drops = lambda method, path: True
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        images.check_column("picture", pa.array(["b.png"]), bucket, "run")
