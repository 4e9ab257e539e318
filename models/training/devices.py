"""Where training runs: one device, all local GPUs, or the workers that TF_CONFIG names."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import Any, Literal

import keras
import llvmlite.binding
import tensorflow as tf

from clickforest.models.training import cuda
from clickforest.runtime import imports, progress
from clickforest.runtime.errors import UserError

_OUT_OF_MEMORY = "out of memory; lower `train.batch_size`, `width`, `max_size` or `hash_buckets`"
_CUDA_FAILURE = re.compile(r".*(libdevice|ptxas|DNN library|cuDNN|cuBLAS|NCCL|CUDA_ERROR_).*", re.I)


@functools.cache
def strategy() -> tf.distribute.Strategy:
    """Made once, and before any other use of TensorFlow, as a cluster requires."""
    imports.tensorflow()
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


def announce(of: tf.distribute.Strategy) -> None:
    """Says which devices train, and why a GPU that is present does not."""
    specs = [tf.DeviceSpec.from_string(name) for name in of.extended.worker_devices]
    on_gpus = specs[0].device_type == "GPU"
    names = ", ".join(f"{spec.device_type}:{spec.device_index}" for spec in specs)
    if on_gpus:
        models = {gpu.get("device_name", "unknown model") for gpu in _gpu_details()}
        names += f" ({', '.join(sorted(models))})"
    number, workers = worker(of)
    place = f", as worker {number + 1} of {workers}" if workers > 1 else ""
    progress.say(f"Training on {names}{place}")
    if not on_gpus and cuda.has_gpu():
        progress.say(f"Note: this machine's GPU is not used: {_why_no_gpu()}")


def _why_no_gpu() -> str:
    if not tf.test.is_built_with_cuda():
        return "this TensorFlow was built without CUDA; install the `gpu` extra of clickforest"
    if tf.config.list_physical_devices("GPU") and not tf.config.get_visible_devices("GPU"):
        return "the program has hidden it with `tf.config.set_visible_devices`"
    return cuda.fault() or "TensorFlow passed it over, and says why with TF_CPP_MIN_LOG_LEVEL=0"


def _gpu_details() -> list[dict[str, Any]]:
    gpus = tf.config.get_visible_devices("GPU")
    return [tf.config.experimental.get_device_details(gpu) for gpu in gpus]


def bfloat16() -> Literal["GPU", "CPU"] | None:
    """The device that training runs on, if it multiplies in bfloat16.

    NVIDIA's GPUs do from Ampere on, and CPUs with AVX-512 from Cooper Lake and Zen 4 on.
    """
    if details := _gpu_details():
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
    """Turns TensorFlow's errors about memory, XLA, CUDA and lost workers into advice."""
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise UserError(_OUT_OF_MEMORY) from None
    except (
        tf.errors.InternalError,
        tf.errors.UnknownError,
        tf.errors.FailedPreconditionError,
        tf.errors.NotFoundError,
    ) as error:
        # The first is how a copy to a full GPU fails.
        if re.search("Dst tensor is not initialized|CUDA_ERROR_OUT_OF_MEMORY", error.message):
            raise UserError(_OUT_OF_MEMORY) from None
        if not (found := _CUDA_FAILURE.search(error.message)):
            raise
        raise UserError(
            f"CUDA failed: {found[0].strip()[:300]}; reinstall the `gpu` extra of clickforest, or "
            "set CUDA_VISIBLE_DEVICES=-1 to train on the CPU"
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
