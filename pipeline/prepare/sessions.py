"""Keeps a session together in a split by time: all its rows go to the latest split it reaches.

Each spill sends its sessions to their hash's partition, which sends the late ones back.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from clickforest.pipeline import partitions
from clickforest.pipeline.stored import learned
from clickforest.pipeline.values.tokens import scrambled

ROWS_PER_PARTITION = 2_000_000
_NO_SESSION = 0


def partition_count(rows: int) -> int:
    return rows // ROWS_PER_PARTITION + 1


def _latest(sessions: np.ndarray, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct sessions, each one's latest split, and each row's place among them."""
    found, places = np.unique(sessions, return_inverse=True)
    latest = np.zeros(len(found), np.int8)
    for split in (1, 2):
        latest[places[splits == split]] = split
    return found, latest, places


def of_spill(number: int, sessions: np.ndarray, splits: np.ndarray, count: int) -> pa.Table:
    """A spill's sessions with their latest split in it, tagged for `count` partitions."""
    named = sessions != _NO_SESSION
    found, latest, _ = _latest(sessions[named], splits[named])
    # This row always comes back, so a spill without late sessions is not left out.
    found, latest = np.append(found, np.uint64(_NO_SESSION)), np.append(latest, np.int8(0))
    spill = np.full(len(found), number, np.int32)
    table = pa.table({"session": found, "split": latest, "spill": spill})
    return partitions.tagged(table, partitions.by_hash(scrambled(found), count))


def late(tables: Iterable[pa.Table]) -> pa.Table:
    """The sessions of a partition that reach valid or test, tagged with the spills they are in."""
    table = pa.concat_tables(tables)
    sessions = table["session"].to_numpy()
    _, latest, places = _latest(sessions, table["split"].to_numpy())
    splits = latest[places]
    replies = partitions.tagged(
        pa.table({"session": sessions, "split": splits}), table["spill"].to_numpy()
    )
    return replies.filter((splits > 0) | (sessions == _NO_SESSION))


def move(sessions: np.ndarray, splits: np.ndarray, replies: Iterable[pa.Table]) -> None:
    """Sets `splits` for the rows of late sessions."""
    table = pa.concat_tables(replies)
    found, latest = table["session"].to_numpy(), table["split"].to_numpy()
    for split in (1, 2):
        splits[learned.among(sessions, np.sort(found[latest == split]))] = split
