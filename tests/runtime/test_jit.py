import numpy as np
import pyarrow as pa

from clickforest.pipeline.values.arrays import buffers


def test_a_null_reads_as_empty_even_where_it_kept_its_bytes():
    _, offsets, data = pa.array(["a", "bc", "d"], pa.large_string()).buffers()
    strings = pa.LargeStringArray.from_buffers(3, offsets, data, pa.py_buffer(bytes([0b101])))
    data, bounds = buffers(strings)
    assert [part.tobytes() for part in np.split(data, bounds)[1:-1]] == [b"a", b"", b"d"]
