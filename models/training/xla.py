"""Compiles functions with XLA, whose sums by id are ten times as fast as TensorFlow's on a CPU."""

import functools
import os
from collections.abc import Callable

import tensorflow as tf

# XLA's own CPU kernels take a kernel's gradient in float32 only; oneDNN's also do in bfloat16.
_FLAGS = "--xla_cpu_experimental_onednn_custom_call=true"


@functools.cache
def _start() -> None:
    """XLA reads its flags once. They are then taken away, as another program's XLA may not know
    them, and would abort."""
    if "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = _FLAGS
        try:
            with tf.init_scope():
                tf.function(tf.negative, jit_compile=True, autograph=False)(tf.ones([]))
        finally:
            del os.environ["XLA_FLAGS"]


def compiled(function: Callable[..., object]) -> tf.types.experimental.PolymorphicFunction:
    """Compiling takes about a second, for each shape of the arguments."""
    _start()
    return tf.function(function, jit_compile=True, autograph=False)
