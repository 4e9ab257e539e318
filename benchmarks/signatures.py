"""A run's SavedModel against the same network exported from stock Keras, on one core.

python -m benchmarks.signatures DIR FILE

The run may have categorical and numeric features. Both are called in a session, as TensorFlow
Serving does, and as Python functions, which spend most of a small call on their named inputs.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import clickforest
from benchmarks.scorers import on_one_core, race
from clickforest import scoring
from clickforest.cli.terminal import show
from clickforest.pipeline.encoding import feeds
from clickforest.pipeline.layout.vocabulary import RESERVED
from clickforest.runtime import imports

tf = imports.tensorflow()
Inputs = dict[str, np.ndarray]
Caller = tuple[Callable[[Any], Any], Callable[[Inputs], Any]]
"""A call, and what makes its argument before the clock starts."""


def stock_keras(directory: Path, folder: str) -> None:
    """The run's network as Keras's guides would export it: a lookup and an embedding per field."""
    import keras
    from keras import layers, ops

    network = clickforest.networks(directory)[0]
    schema, table, inputs, found, values = network.schema, network.table.numpy(), {}, [], []
    names = feeds.input_names(schema)
    for field in schema.singles:
        (first, size, _), feature = schema.block(field.name), field.feature
        kind = "float32" if feature.kind == "numeric" else "string"
        x = inputs[names[field.name]] = keras.Input((), dtype=kind, name=names[field.name])
        rows = np.arange(first, first + size)
        if feature.kind == "numeric":
            median, spread, mean, deviation = feature.scaling
            ids = ops.where(ops.isnan(x), 0, layers.Discretization(feature.edges)(x) + RESERVED)
            scaled = (
                ops.sign(x - median) * ops.log1p(ops.abs(x - median) / spread) - mean
            ) / deviation
            values.append(ops.where(ops.isnan(x), 0.0, ops.clip(scaled, -6, 6)))
        else:
            ids = layers.StringLookup(
                vocabulary=schema.tokens(field.name).to_pylist(), mask_token=""
            )(x)
        found.append(layers.Embedding(*table[rows].shape, weights=[table[rows]])(ids))
    stacked, split = ops.stack(found, 1), network.weight_columns
    given = {"weights": stacked[:, :, :split], "vectors": stacked[:, :, split:]}
    given |= {"values": ops.stack(values, 1)} if values else {}
    logit = network.body({name: given[name] for name in network.body_keys})[:, 0] + network.shift
    keras.Model(inputs, logit).export(folder, verbose=False)


def in_session(folder: str, name: str) -> Caller:
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    with tf.Graph().as_default():
        session = tf.compat.v1.Session()
        signature = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def[name]
    names = sorted(signature.inputs)
    options = CallableOptions(
        feed=[signature.inputs[key].name for key in names],
        fetch=[output.name for output in signature.outputs.values()],
    )
    call = session._make_callable_from_options(options)
    return lambda given: call(*given)[0], lambda inputs: [inputs[key] for key in names]


def as_function(folder: str, name: str) -> Caller:
    signature = (model := tf.saved_model.load(folder)).signatures[name]
    return (
        lambda given, model=model: next(iter(signature(**given).values())),
        lambda inputs: {key: tf.constant(array) for key, array in inputs.items()},
    )


def main() -> None:
    given = on_one_core(__doc__)
    scorer = clickforest.load(given.directory, "savedmodel")
    schema, lines = scorer.schema, []
    columns = scorer.encoder.clean(
        scorer.encoder.raw_columns(scoring.first_rows(scorer, given.file, 4000))
    )
    arrays = {name: feature.to_tensor(columns[name]) for name, feature in schema.inputs.items()}
    names = feeds.input_names(schema)
    with tempfile.TemporaryDirectory() as stock:
        stock_keras(given.directory, stock)
        for way, opened in {"in a session": in_session, "from Python": as_function}.items():
            callers = [opened(str(scorer.folder), name) for name in ("serving_default", "packed")]
            callers.append(opened(stock, "serving_default"))
            for size in (100, 1):
                starts = range(0, min(40 * size, len(arrays[min(arrays)])), size)
                parts = [{k: v[i : i + size] for k, v in arrays.items()} for i in starts]
                named = [{names[k]: v for k, v in part.items()} for part in parts]
                packed = [
                    {f"part{i}": v for i, v in enumerate(feeds.packed(schema, part))}
                    for part in parts
                ]
                contenders = [
                    (call, list(map(prepare, inputs)))
                    for (call, prepare), inputs in zip(callers, (named, packed, named), strict=True)
                ]
                if size > 1:
                    score, _, logit = (np.array(call(inputs[0])) for call, inputs in contenders)
                    assert np.corrcoef(np.log(score / (1 - score)), logit)[0, 1] > 0.9999
                *ours, theirs = race(*contenders, seconds=given.seconds)
                cells = [f"{time:,.0f}, {theirs / time:.1f}x" for time in ours]
                lines.append([way, str(size), *cells, f"{theirs:,.0f}"])
    show(["called", "rows", "serving_default", "packed", "stock Keras"], lines, "µs a call")


if __name__ == "__main__":
    main()
