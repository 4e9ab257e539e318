"""A raw row gets the same features in Beam, in the row encoder and in the SavedModel's graph."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from clickforest.pipeline.counting import graph as count_graph
from clickforest.pipeline.counting.log import TrainingLog
from clickforest.pipeline.encoding import graph
from clickforest.pipeline.features import KINDS
from clickforest.pipeline.stored.records import Records
from clickforest.serving.encoder import Encoder
from tests import everything

letters = st.text(st.characters(codec="utf-8"), max_size=12)
whole = st.integers(-30, 30) | st.integers(-(2**63), 2**64 - 1)
spelled = st.integers(-3, 25).map("{}.0".format) | st.sampled_from(["True", "FALSE", "1e5", "-.0"])
ids = st.sampled_from(everything.ODD) | letters | whole | spelled | st.integers(0, 25).map(float)
ids |= st.booleans() | st.just("?")
numbers = st.sampled_from([0.1, 18, 65, -99, "-99", "18", "0.1", "-7.25"]) | st.floats() | whole
texts = st.lists(st.sampled_from(everything.WORDS) | letters, max_size=5).map(" ".join)
texts |= st.just("ab " * 400)
events = st.lists(st.integers(0, 30), max_size=7)


@st.composite
def rows(draw):
    def maybe(values):
        return draw(st.none() | values)

    seen = draw(events)
    return {
        **{name: maybe(ids) for name in ("user id", "item", "brand", "ip")},
        **{name: maybe(numbers) for name in ("price", "age")},
        **{name: maybe(texts) for name in ("query", "title")},
        "when": maybe(st.integers(-(10**10), 10**10) | st.floats(-1e10, 1e10)),
        "tags": maybe(st.lists(st.none() | ids, max_size=4)),
        "seen": draw(st.sampled_from([seen, [*seen, None, ""], "|".join(map(str, seen))])),
        "seen_brands": [i % 7 for i in seen],
        "taste": maybe(st.lists(st.floats(), min_size=3, max_size=3)),
    }


def as_text(value):
    return "" if value is None else str(value)


def padded(lists):
    lists = [items.split("|") if isinstance(items, str) else items or [] for items in lists]
    width = max(map(len, lists)) + 1
    return [[*map(as_text, items), *[""] * (width - len(items))] for items in lists]


def counts_of_everything(records):
    """Each source alone, and in a pair and a triple."""
    log = TrainingLog(records, 10_000, seed=0)
    sources = range(len(log.sources))
    return log.count(
        [tuple(sources[i : i + size]) for size in (1, 2, 3) for i in sources[:-2]]
        + [(s,) for s in sources[-2:]]
    )


@pytest.fixture(scope="module")
def routes(trained_on_everything):
    records = Records(trained_on_everything / "records")
    schema = records.schema
    encoder, table = Encoder(schema), graph.lookup_tables(schema)
    counts = counts_of_everything(records)
    words = count_graph.lookup_table(counts.table)

    def encode(inputs):
        ids, values, lists = graph.encode(schema, table, inputs)
        counted = count_graph.columns(words, counts.combinations, schema, inputs, ids, lists)
        return ids, values, lists, counted

    specs = {
        name: tf.TensorSpec(f.tensor_shape(), f.tensor_type) for name, f in schema.inputs.items()
    }
    traced = tf.function(encode, [specs], autograph=False)

    def in_tensorflow(batch):
        """From the raw values as a plain TensorFlow user would give them, not through our code."""
        inputs = {}
        for name, feature in schema.inputs.items():
            values = [row.get(name) for row in batch]
            if feature.kind in ("numeric", "time"):
                values = np.array([np.nan if v is None else float(v) for v in values])
            elif feature.kind == "vector":
                values = np.array([v or [0.0] * 3 for v in values])
            else:
                values = padded(values) if feature.holds_lists else list(map(as_text, values))
            with np.errstate(over="ignore"):
                inputs[name] = tf.constant(values, specs[name].dtype)
        return tf.nest.map_structure(np.array, traced(inputs))

    return encoder, in_tensorflow, counts.table


def assert_same(encoded, ids, values, lists):
    np.testing.assert_array_equal(encoded.ids, ids)
    np.testing.assert_allclose(encoded.values, values, atol=1e-5)
    for ours, theirs in zip(encoded.lists(), lists, strict=True):
        np.testing.assert_array_equal(ours[0], theirs[0])
        np.testing.assert_array_equal(ours[1], theirs[1])


def test_every_kind_is_covered(routes):
    """Positions, and those built from events, have their own tests."""
    kinds = {kind for kind, feature in KINDS.items() if not feature.is_live} - {"position"}
    assert {feature.kind for feature in routes[0].schema.features.values()} == kinds


@settings(max_examples=150)
@given(batch=st.lists(rows(), min_size=1, max_size=3))
def test_three_routes_agree(routes, batch):
    encoder, in_tensorflow, counts = routes
    arrow = encoder.schema.encode(encoder.clean(encoder.raw_columns(batch)))
    compiled = encoder.row_encoder().run(batch, {})
    assert compiled is not None, "the row encoder gave up on usual values"
    assert_same(compiled, arrow.ids, arrow.values, arrow.lists())
    np.testing.assert_array_equal(compiled.values, arrow.values)
    np.testing.assert_array_equal(compiled.hashes, arrow.hashes)
    *encoding, counted = in_tensorflow(batch)
    assert_same(arrow, *encoding)
    np.testing.assert_array_equal(counted, counts.look_up(arrow))


@settings(max_examples=60)
@given(context=rows(), batch=st.lists(rows(), min_size=1, max_size=3), data=st.data())
def test_a_shared_context_equals_whole_rows(routes, context, batch, data):
    encoder = routes[0]
    shared = data.draw(st.sets(st.sampled_from([n for n in context if n != "seen_brands"])))
    shared |= {"seen_brands"} if "seen" in shared else set()
    context = {name: context[name] for name in shared}
    batch = [{k: v for k, v in row.items() if k not in shared} | {"photo": None} for row in batch]
    whole = encoder.from_dicts([context | row for row in batch])
    columns = {
        name: column for name, column in encoder.raw_columns(batch).items() if name not in shared
    }
    for encoded in (encoder.from_context(context, batch), encoder.from_columns(columns, context)):
        assert_same(encoded, whole.ids, whole.values, whole.lists())
        np.testing.assert_array_equal(encoded.hashes, whole.hashes)


def test_records_hold_what_the_scorers_compute(trained_on_everything, routes, tmp_path):
    records, frame = Records(trained_on_everything / "records"), everything.frame(1500, tmp_path)
    stored = [records.sample(split).encoded for split in records.rows]

    def keys(encoded):
        lists = [np.split(items, lengths.cumsum()[:-1]) for lengths, items in encoded.lists()]
        return [
            b"/".join(map(bytes, row))
            for row in zip(encoded.ids, encoded.hashes, encoded.values, *lists, strict=True)
        ]

    scored = routes[0].from_dicts(frame.to_dict("records"))
    assert sorted(key for part in stored for key in keys(part)) == sorted(keys(scored))
