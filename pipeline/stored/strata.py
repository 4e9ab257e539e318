"""Chooses blocks of records so that a log sorted by its label is read as if it were shuffled.

Blocks with a similar mean label form a stratum. Every sample and every training buffer takes its
exact share of each stratum. In a log that is not sorted, nearly all blocks are in one.
"""

from typing import NamedTuple

import numpy as np

_FEWEST_SAMPLED_BLOCKS = 64
_FEWEST_SLICES_PER_BUFFER = 8
_MOST_SLICES_PER_BLOCK = 64


class Blocks(NamedTuple):
    """One item per block of a split."""

    shards: np.ndarray
    rows: np.ndarray
    strata: np.ndarray


def strata_of(means: np.ndarray, rows: np.ndarray, deviation: float) -> np.ndarray:
    """Each block's stratum, from its mean label. `deviation` is that of one row's label."""
    overall = np.average(means, weights=rows) if len(means) else 0.0
    distances = (means - overall) / (deviation or 1)
    return np.round(2 * np.arcsinh(distances)).astype(np.int64)


def sample_sizes(blocks: Blocks, limit: int) -> np.ndarray:
    """How many rows to take from each block, for about `limit` rows from all over the split."""
    share = limit / blocks.rows.sum()
    sizes = np.zeros(len(blocks.rows), np.int64)
    for stratum in np.unique(blocks.strata):
        members = np.flatnonzero(blocks.strata == stratum)
        count = max(int(1.1 * share * len(members)), _FEWEST_SAMPLED_BLOCKS)
        count = min(count, len(members))
        chosen = members[((np.arange(count) + 0.5) * len(members) / count).astype(int)]
        available = blocks.rows[chosen]
        kept_share = min(share * blocks.rows[members].sum() / available.sum(), 1)
        ends = np.round(available.cumsum() * kept_share).astype(np.int64)
        sizes[chosen] = np.minimum(np.diff(ends, prepend=0), available)
    if not sizes.any():
        sizes[0] = 1
    return sizes


def deal(blocks: Blocks, order: np.ndarray, buffers: int) -> list[np.ndarray]:
    """Shares the blocks in `order` out among buffers, evenly by stratum and by shard.

    A buffer is an array of [block, first row, end row]. The blocks of a stratum that has too few
    to go round are cut into slices.
    """
    order = order[np.lexsort((blocks.shards[order], blocks.strata[order]))]
    _, stratum, members = np.unique(blocks.strata[order], return_inverse=True, return_counts=True)
    wanted = _FEWEST_SLICES_PER_BUFFER * buffers if buffers > 1 else 1
    cuts = np.minimum(-(-wanted // members), _MOST_SLICES_PER_BLOCK)[stratum]
    block = np.repeat(order, cuts)
    slice_number = np.arange(len(block)) - np.repeat(cuts.cumsum() - cuts, cuts)
    rows, cuts = blocks.rows[block], np.repeat(cuts, cuts)
    slices = np.column_stack(
        [block, rows * slice_number // cuts, rows * (slice_number + 1) // cuts]
    )
    return [slices[number::buffers] for number in range(buffers)]
