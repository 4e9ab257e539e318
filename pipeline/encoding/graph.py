"""A schema as TensorFlow ops on raw values. Only the export imports this module."""

import itertools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features import KINDS
from clickforest.pipeline.layout.graph import Graph, token_keys
from clickforest.pipeline.layout.table import Tensor
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED
from clickforest.pipeline.values import tokens
from clickforest.runtime.errors import UserError, quoted


def lookup_tables(schema: Schema) -> tf.Module:
    """One table for all vocabularies, with every spelling of each id, so that a look-up is a hash
    and a probe. It and the letters are stored as variables, as a graph cannot pass 2 GB."""
    table, count = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int32, -1, -1, -2, 1024), 0
    for name in schema.vocabulary_sizes:
        (first, size, _), feature = schema.blocks[name], schema.fields[name].feature
        if feature.holds_images:
            continue
        known, rows = schema.tokens(name), np.arange(first + RESERVED, first + size, dtype=np.int32)
        ids = tf.constant(known.to_numpy(zero_copy_only=False), tf.string)
        spellings = [(tf.constant([""]), np.array([first + MISSING], np.int32)), (ids, rows)]
        if feature.holds_ids:
            whole = tf.strings.regex_full_match(ids, tokens.WHOLE_NUMBER).numpy()
            spellings.append((ids[whole] + ".0", rows[whole]))
            for spelling, word in tokens.BOOLEANS.items():
                found = rows[(ids == word).numpy()]
                spellings.append((tf.fill([len(found)], spelling), found))
        for some, their_rows in spellings:
            table.insert(token_keys(some, first), their_rows)
            count += len(their_rows)
        if table.size() != count:
            raise UserError(f"two ids of {quoted(name)} share a hash; change its `min_count`")
    tables = tf.Module()
    tables.ids, tables.folding = table, tf.Variable(schema.folding, trainable=False)
    return tables


def encode(
    schema: Schema, tables: tf.Module, inputs: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor, list[tuple[Tensor, Tensor]]]:
    """The ids, the values, and each list field's lengths and items."""
    blanked = {name: f.blank_in_graph(inputs[name]) for name, f in schema.inputs.items()}
    graph = Graph(schema, tables, blanked)
    for kind, features in itertools.groupby(schema.features.values(), lambda f: f.kind):
        KINDS[kind].graph(list(features), graph)
    checks = [
        tf.debugging.assert_equal(
            graph.lists[schema.fields[first].slot][0],
            graph.lists[schema.fields[name].slot][0],
            f"the parallel histories {quoted(first)} and {quoted(name)} differ in length",
        )
        for first, *others in schema.timelines
        for name in others
    ]
    rows = tf.shape(next(iter(blanked.values())))[0]
    with tf.control_dependencies(checks):
        ids = tf.concat(graph.ids or [tf.zeros([rows, 0], tf.int32)], 1)
    return ids, tf.concat(graph.values or [tf.zeros([rows, 0])], 1), graph.lists
