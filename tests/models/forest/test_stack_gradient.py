import numpy as np
import pytest

from clickforest.models.counts import hidden
from clickforest.models.forest.stack_gradient import table_gradient
from clickforest.pipeline.counting.table import CountTable
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.runtime.jit import frozen
from clickforest.serving.forest.stack import MATCHES, Stack
from tests.models.forest.slopes import differences


@pytest.mark.parametrize("pairs", [[(0, 1), (0, 2), (1, 3)], [(f, -1) for f in range(4)], []])
def test_the_tables_gradient(pairs):
    """Two single fields, a set and a history, whose events may repeat or be the candidate."""
    random = np.random.default_rng(0)
    lengths = np.array([[2, 0, 1, 3, 1], [0, 4, 1, 2, 5]])
    rows = Encoded.of(
        random.integers(8, size=(5, 2), dtype=np.int32),
        random.normal(size=(5, 2)).astype(np.float32),
        [(n, random.integers(8, size=n.sum(), dtype=np.int32)) for n in lengths],
    )
    table = random.normal(size=(8, 4)).astype(np.float32)
    columns = 4 * 4 + 2 + len(pairs) + MATCHES + 3 + 1
    projections = random.normal(0, 0.03, (columns, 2)).astype(np.float32)
    base = random.normal(size=columns + 2).astype(np.float32)
    plan, no_linear = np.array([(1, 1), *pairs, (1, 0)]), frozen(np.zeros(0, np.float32))
    no_counts = CountTable.build(), no_linear, frozen(np.zeros((0, hidden.UNITS), np.float32))
    stack = Stack(*map(frozen, (table, plan, projections, base)), *no_counts)
    stack = stack.fitted(projections, base)
    x = stack.embed(rows)
    by_x = random.normal(size=x.shape).astype(np.float32)
    expected = differences(lambda: (stack.embed(rows) * by_x.astype(float)).sum(), table, 0.003)
    assert table_gradient(stack, rows, x, by_x) == pytest.approx(expected, abs=0.01)
