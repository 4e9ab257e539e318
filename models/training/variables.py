"""Reads and writes large or mirrored variables. All of training's uses of variable handles, of
replicas' copies and of Keras's private names are here."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from clickforest.models.network import ROW_TYPE

CHUNK = 1 << 15


def assign(variable: tf.Variable, value: tf.Tensor) -> None:
    """Sets this replica's copy alone; `assign` would make the replicas exchange whole values."""
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


def scatter(variable: tf.Variable, rows: tf.Tensor, values: tf.Tensor) -> None:
    """Likewise, for some rows."""
    tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=values)


def copies(variable: tf.Variable) -> Sequence[tf.Variable]:
    """Those of this machine's replicas."""
    return getattr(variable, "values", [variable])


def zeros(rows: int, *columns: int) -> tf.Variable:
    """A large variable. It starts small, as the chief sends a first value to every worker."""
    variable = tf.Variable(tf.zeros([1, *columns]), trainable=False, shape=[None, *columns])
    for copy in copies(variable):
        with tf.device(copy.device):
            copy.assign(tf.zeros([rows, *columns]))
    return variable


def chunks(rows: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK, rows)) for start in range(0, rows, CHUNK))


def indices(rows: slice) -> tf.Tensor:
    return tf.range(rows.start, rows.stop, dtype=ROW_TYPE)


def write_rows(variable: tf.Variable, rows: slice, values: np.ndarray | tf.Tensor) -> None:
    """On all of this machine's replicas."""
    for copy in copies(variable):
        scatter(copy, indices(rows), values)


def read_rows(variable: tf.Variable, rows: slice) -> tf.Tensor:
    return copies(variable)[0].sparse_read(indices(rows))


def read_into(array: np.ndarray, variable: tf.Variable) -> np.ndarray:
    """`numpy()` would copy a large variable twice, into new memory each time."""
    for rows in chunks(len(array)):
        array[rows] = read_rows(variable, rows)
    return array


def is_seed(variable: keras.Variable) -> bool:
    """Whether it is the [seed, calls] of a layer's random generator."""
    return variable.name == "seed_generator_state"
