from dataclasses import dataclass

import pytest

from clickforest.pipeline.files import FileOptions, cut, read, scan


@dataclass
class Outcome:
    rows: list
    lines: list
    rejected: list


def _outcome(batches):
    return Outcome(
        [tuple(row.values()) for rows in batches for row in rows.table.to_pylist()],
        [rows.line(row) for rows in batches for row in range(len(rows.table))],
        [(bad.line, bad.reason) for rows in batches for bad in rows.rejected],
    )


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """Reads bytes as a file, in pieces and as a stream, and checks that the two agree."""
    folder = tmp_path_factory.mktemp("files")

    def load(data, wanted, numbers=(), size=1 << 20, name="log", **settings):
        path, options = str(folder / name), FileOptions(**settings)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        pieces = cut(path, options, wanted, str(folder / "scratch"), size=size)
        batches = [read(piece, options, wanted, numbers) for piece in pieces]
        assert all(rows.table.column_names == list(wanted) for rows in batches)
        streamed = _outcome(list(scan(path, options, wanted, numbers, size=size)))
        assert repr(streamed) == repr(_outcome(batches))
        return streamed

    return load
