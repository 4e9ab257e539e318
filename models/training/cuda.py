"""Finds out why TensorFlow does not use a GPU that the machine has."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_DRIVER = "libcuda.so.1"
_LIBRARIES = (
    "libcudart.so.12",
    "libcublas.so.12",
    "libcublasLt.so.12",
    "libcufft.so.11",
    "libcusolver.so.11",
    "libcusparse.so.12",
    "libcudnn.so.9",
)
"""TensorFlow takes no GPU unless it can load all of these."""


def has_gpu() -> bool:
    """Whether an NVIDIA GPU is there, with or without a driver. WSL shows only the driver."""
    if any(_ROOT.glob("dev/nvidia[0-9]*")) or (_ROOT / "usr/lib/wsl/lib" / _DRIVER).exists():
        return True
    for device in _ROOT.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CLASS):
                return True
    return False


def fault() -> str | None:
    """The first thing that keeps CUDA from working, with its remedy.

    Ask after TensorFlow has looked for GPUs: a library that it found in a Python package is then
    loaded, and so is found by its name.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides it"
    driver = _load(_DRIVER)
    if driver is None:
        return (
            f"NVIDIA's driver ({_DRIVER}) cannot be loaded; install it, or start the container "
            "with `--gpus all`"
        )
    if status := driver.cuInit(0):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        error = name.value.decode() if name.value else f"error {status}"
        setting = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
        return f"NVIDIA's driver does not start{setting} ({error}); see what `nvidia-smi` says"
    if missing := [name for name in _LIBRARIES if _load(name) is None]:
        return f"{', '.join(missing)} cannot be loaded; install the `gpu` extra of clickforest"
    return None


def _load(library: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(library)
    except OSError:
        return None
