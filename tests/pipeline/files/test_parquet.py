import gzip
import io
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickforest.pipeline.files import FileOptions, cut, read
from clickforest.runtime.errors import UserError

TABLE = pa.table(
    {"a.b": range(2**60, 2**60 + 500), "Tags": [["x"], []] * 250, "t": ["?", "u"] * 250}
)


def written(table=TABLE, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("group", [7, 500])
@pytest.mark.parametrize("size", [900, 1 << 20])
def test_rows_keep_their_order_and_types(load, pack, group, size):
    got = load(pack(written(row_group_size=group)), ["tags", "t", "a.b"], size=size, missing=["?"])
    assert got.rows == [
        ([], "u", 2**60 + n) if n % 2 else (["x"], None, 2**60 + n) for n in range(500)
    ]
    assert got.lines == list(range(1, 501))


def test_a_huge_row_group_comes_in_small_pieces(tmp_path):
    path, options = tmp_path / "log", FileOptions()
    path.write_bytes(written(pa.table({"t": ["long" * 100] * 5000})))
    pieces = pickle.loads(pickle.dumps(cut(str(path), options, ["t"], str(tmp_path), size=100_000)))
    batches = [read(piece, options, ["t"]) for piece in pieces]
    assert max(rows.table.nbytes for rows in batches) < 110_000
    assert batches[-1].place(len(batches[-1].table) - 1) == f"{path}, row 5000"


@pytest.mark.parametrize(
    "data", [written()[:-30], written()[:6] + bytes(200) + written()[206:]], ids=["cut", "zeros"]
)
def test_a_damaged_file_is_refused(load, data):
    with pytest.raises(UserError, match="damaged or cut off"):
        load(data, ["a.b"])
