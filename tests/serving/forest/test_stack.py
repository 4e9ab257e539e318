import numpy as np
import pytest

from clickforest.pipeline.stored.records import Records
from clickforest.serving.forest.stack import MEMORIES, Stack


def matches(events, candidate, repeats):
    each = events @ candidate
    weights = [memory ** np.arange(len(events))[::-1] for memory in MEMORIES]
    ends = [each[-1], each.max(), each.min()] if len(each) else [0, 0, 0]
    means = [value for w in weights for value in (w @ each, w @ each / max(w.sum(), 1))]
    recent = weights[1] @ events / max(weights[1].sum(), 1)
    return [*ends, repeats, np.log1p(len(events)), *means, *recent]


def columns(schema, stack, encoded, row):
    table = stack.table.astype(float)
    items = [encoded.items[start:end] for start, end in encoded.spans[row]]
    pooled = [table[some].sum(0) / max(len(some), 1) for some in items]
    fields = np.array([*table[encoded.ids[row]], *pooled])
    dots = fields[:, 1:] @ fields[:, 1:].T
    few = len(dots) <= 10
    products = dots[np.triu_indices(len(dots), 1)] if few else dots.sum(1) - dots.diagonal()
    x = [*fields.ravel(), *encoded.values[row], *products]
    for field in (field for field in schema.lists if field.block != field.name):
        events, candidate = items[field.slot], encoded.ids[row, schema.fields[field.block].slot]
        x += matches(table[events, 1:], table[candidate, 1:], (events == candidate).sum())
    x += list(([*x, 1] @ stack.projections) ** 2)
    return [*x, [*x, 1] @ stack.base]


@pytest.mark.parametrize("run", ["trained", "trained_on_everything"])
@pytest.mark.parametrize(("size", "squares"), [(4, 3), (32, 32), (33, 0), (70, 41)])
def test_the_stack_equals_its_formula(run, size, squares, request):
    records = Records(request.getfixturevalue(run) / "records")
    schema, random = records.schema, np.random.default_rng(0)
    encoded = records.sample("train").encoded.take(random.integers(60, size=150).repeat(2)[:150])
    stack = Stack.over(schema, random.normal(0, 0.3, (schema.rows, size)).astype("f4"), 1)
    projections = random.normal(0, 0.05, (len(stack.base), squares)).astype("f4")
    stack = stack.fitted(projections, random.normal(size=len(stack.base) + squares).astype("f4"))
    x = stack.embed(encoded)
    expected = [columns(schema, stack, encoded, row) for row in range(len(x))]
    np.testing.assert_allclose(x, expected, rtol=1e-4, atol=1e-3)
    for row in (0, 1, 149):
        np.testing.assert_array_equal(stack.embed(encoded.take([row]))[0], x[row])
