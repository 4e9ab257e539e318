"""Where training runs: one device, all local GPUs, or the workers that TF_CONFIG names."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import Literal

import keras
import llvmlite.binding
import tensorflow as tf

from clickforest.runtime.errors import UserError


@functools.cache
def strategy() -> tf.distribute.Strategy:
    """Made once, and before any other use of TensorFlow, as a cluster requires."""
    for gpu in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError, ValueError):  # the caller has set the GPUs up
            tf.config.experimental.set_memory_growth(gpu, True)
    if "TF_CONFIG" in os.environ:
        try:
            return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, TypeError, AttributeError, tf.errors.OpError) as error:
            reason = str(error).strip().splitlines()[0]
            raise UserError(f"cannot join the cluster in TF_CONFIG: {reason}") from None
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) > 1:
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    return tf.distribute.OneDeviceStrategy(devices[0].name)


def bfloat16() -> Literal["GPU", "CPU"] | None:
    """The device that training runs on, if it multiplies in bfloat16.

    NVIDIA's GPUs do from Ampere on, and CPUs with AVX-512 from Cooper Lake and Zen 4 on.
    """
    gpus = tf.config.list_physical_devices("GPU")
    if gpus:
        details = map(tf.config.experimental.get_device_details, gpus)
        oldest = min(gpu.get("compute_capability", (0, 0)) for gpu in details)
        return "GPU" if oldest >= (8, 0) else None
    return "CPU" if llvmlite.binding.get_host_cpu_features().get("avx512bf16") else None


@contextlib.contextmanager
def precision(mixed: bool) -> Iterator[None]:
    """For the layers made inside. bfloat16 has float32's range, so losses need no scaling."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if mixed else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


@contextlib.contextmanager
def failures() -> Iterator[None]:
    """Turns TensorFlow's errors about memory, XLA and lost workers into advice."""
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise UserError(
            "out of memory; lower `train.batch_size`, `width`, `max_size` or `hash_buckets`"
        ) from None
    except tf.errors.InvalidArgumentError as error:
        found = re.search(r"on XLA_\w+_JIT: (\w+)", error.message)
        if not found:
            raise
        raise UserError(
            f"XLA cannot compile the model's {found[1]}; set `train.xla: false`"
        ) from None
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
        if "TF_CONFIG" not in os.environ:
            raise
        raise UserError(
            "lost a worker; start all of them again, and they go on from the last checkpoint"
        ) from None


def worker(of: tf.distribute.Strategy) -> tuple[int, int]:
    """This process's number, and how many there are."""
    resolver = of.cluster_resolver
    if resolver is None or not resolver.cluster_spec():
        return 0, 1
    jobs = resolver.cluster_spec().as_dict()
    chiefs = len(jobs.get("chief", []))
    number = resolver.task_id + (chiefs if resolver.task_type == "worker" else 0)
    return number, chiefs + len(jobs.get("worker", []))


def agreed(of: tf.distribute.Strategy, value: float) -> float:
    """The mean over workers, so that all of them take the same decision."""
    if worker(of)[1] == 1:
        return value
    return float(of.reduce("mean", of.run(lambda: tf.constant(value, tf.float64)), None))
