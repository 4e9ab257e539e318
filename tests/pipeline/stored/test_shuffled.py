import shutil
import threading

import numpy as np
import pytest

from clickforest.pipeline.stored import ranges, shuffled, tfrecord
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError
from tests.models import logs

SLICES = np.array([[2, 0, 476], [0, 100, 300], [1, 7, 7], [1, 0, 512]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return logs.prepare(tmp_path_factory.mktemp("log"), logs.frame(1500), logs.frame(9, 1)).folder


def test_each_row_goes_to_its_place(folder, monkeypatch):
    monkeypatch.setattr("clickforest.pipeline.stored.blocks._GROUP_BLOCKS", 3)
    records = Records(folder)
    expected = records.slices(SLICES)
    places = np.random.default_rng(0).permutation(expected.rows)
    found = shuffled.read(records, SLICES, places).take(places)

    def arrays(rows):
        lists = [array for field in rows.encoded.lists() for array in field]
        return [rows.encoded.ids, rows.encoded.values, rows.label, rows.weight, *lists]

    logs.assert_close(arrays(found), arrays(expected), 0)
    assert found.encoded.hashes.size == 0


def test_blocks_in_a_store_are_read_at_the_same_time(folder):
    records, together = Records(folder), threading.Barrier(3)
    local, expected = records.shards, records.sample("train")

    class Store:
        location = "store://shards"

        def read(self, *where):
            together.wait(timeout=20)
            return local.read(*where)

    records.shards = Store()
    assert np.array_equal(records.sample("train").encoded.ids, expected.encoded.ids)
    found = shuffled.read(records, SLICES[[1, 3, 0]], np.arange(1188))
    assert np.array_equal(found.encoded.ids[200:], expected.encoded.ids[512:])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda record: record[:-9], "cut short"),
        (lambda record: record[:99] + b"spoilt" + record[105:], "checksum is wrong"),
        (lambda record: tfrecord.frame(b"\xff" * (len(record) - 16)), "not a block of rows"),
        (lambda record: tfrecord.frame(record[12:-4].replace(b"label", b"table")), "index lists"),
    ],
)
def test_a_damaged_block_is_refused_with_its_shard(spoil, reason, folder, tmp_path):
    records = Records(shutil.copytree(folder, tmp_path / "records"))
    shard, last = records.folder / "train-00000.tfrecord", records.index["train"][-1, 1]
    whole = shard.read_bytes()
    shard.write_bytes(whole[:last] + spoil(whole[last:]))
    with pytest.raises(UserError, match=rf"train-00000\.tfrecord is damaged: .*{reason}"):
        shuffled.read(records, SLICES, np.arange(1188))


def test_a_lost_shard_is_named(folder, tmp_path):
    records = Records(shutil.copytree(folder, tmp_path / "records"))
    (records.folder / "train-00000.tfrecord").unlink()
    with pytest.raises(FileNotFoundError, match="train-00000"):
        records.block("train", 0)


@pytest.mark.parametrize("fields", ["singles", "lists"])
def test_a_block_with_fewer_fields_than_the_schema_is_refused(fields, folder):
    records = Records(folder)
    setattr(records.schema, fields, 2 * getattr(records.schema, fields))
    with pytest.raises(UserError, match="lacks fields that its schema has"):
        shuffled.read(records, SLICES, np.arange(1188))


def test_ranges_of_several_files_are_read_together(tmp_path):
    paths = [tmp_path / "é", tmp_path / "longer"]
    for path in paths:
        path.write_text(f"<{path.name}>", "utf-8")
    assert ranges.read(list(map(str, paths)), [1, 2], [2, 3]).tobytes().decode() == "éong"


def test_features_of_any_size_are_located():
    sizes = (0, 1, 127, 128, 16_383, 16_384, 2**21)
    features = {f"f{size}": np.random.default_rng(size).bytes(size) for size in sizes}
    data = b"before" + tfrecord.pack(features) + b"after"
    found = tfrecord.locate(np.frombuffer(data, np.uint8), 6, len(data) - 5)
    assert {name: data[start:end] for name, (start, end) in found.items()} == features
