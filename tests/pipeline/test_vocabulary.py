import numpy as np
import pyarrow as pa
import pytest

from clickforest.pipeline.layout.vocabulary import (
    MISSING,
    QUEUE_SIZE,
    RESERVED,
    UNKNOWN,
    Block,
    VocabularyTable,
)


@pytest.mark.parametrize("count", [0, 1, QUEUE_SIZE - 1, QUEUE_SIZE, QUEUE_SIZE + 1, 5000])
def test_look_ups_equal_a_dict_of_their_own_block(count):
    words = [[str(n) for n in range(start, start + 700)] for start in (0, 400)]
    blocks = [Block(0, 702), Block(702, 702)]
    vocabulary_table = VocabularyTable.build(1404, zip(blocks, map(pa.array, words), strict=True))
    asked = [str(n) if n % 50 else "" for n in np.random.default_rng(0).integers(1300, size=count)]
    for block, known in zip(blocks, words, strict=True):
        rows = {"": MISSING} | {word: row for row, word in enumerate(known, RESERVED)}
        found = vocabulary_table.rows(block, pa.array(asked, pa.string()))
        assert found.tolist() == [block.first + rows.get(word, UNKNOWN) for word in asked]
