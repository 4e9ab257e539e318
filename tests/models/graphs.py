"""What TensorFlow's kernel registry says about a traced step."""

import functools

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels


def nodes(function):
    graph = function.graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


@functools.cache
def _gpu_kernels(op):
    found = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in found if kernel.device_type in ("GPU", "DEFAULT")]


def _types(attribute):
    return {attribute.type, *attribute.list.type} - {0}


def off_gpu(function):
    """The ops that take strings, or that have no GPU kernel for their types."""
    if not _gpu_kernels("MatMul"):
        pytest.skip("this build of TensorFlow registers no GPU kernels")

    def placed(node):
        return not any(tf.string.as_datatype_enum in _types(a) for a in node.attr.values()) and any(
            all(_types(node.attr[c.name]) <= _types(c.allowed_values) for c in kernel.constraint)
            for kernel in _gpu_kernels(node.op)
        )

    return {
        (node.op, *(tf.as_dtype(a.type).name for _, a in sorted(node.attr.items()) if a.type))
        for node in nodes(function)
        if not placed(node)
    }
