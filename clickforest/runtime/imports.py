"""Imports the large libraries with the settings that we need, and keeps unused ones unloaded."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace

hidden_from_keras: list[str] = []
"""Optional libraries that Keras is not to find. Only who owns the process may name any."""


@contextmanager
def _muted() -> Iterator[None]:
    """TensorFlow's C++ code logs before it reads any setting, straight to standard error."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    kept = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)


def tensorflow() -> ModuleType:
    """Imports it, and with it Keras, and sets up its GPUs. TF_CPP_MIN_LOG_LEVEL shows its log."""
    if not is_imported("tensorflow"):
        os.environ["KERAS_BACKEND"] = "tensorflow"
        hidden = [name for name in hidden_from_keras if name not in sys.modules]
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
        with nullcontext() if "TF_CPP_MIN_LOG_LEVEL" in os.environ else _muted():
            import tensorflow

            tensorflow.config.list_physical_devices()
        for name in hidden:
            del sys.modules[name]
    import tensorflow

    _set_up_gpus(tensorflow.config)
    return tensorflow


def _set_up_gpus(config: ModuleType) -> None:
    # TF32 rounds a product's inputs to ten bits. Scores would then differ from a CPU's by about
    # as much as loading a version allows.
    config.experimental.enable_tensor_float_32_execution(False)
    # Without growth, the first process to use a GPU takes all of its memory.
    gpus = config.list_physical_devices("GPU")
    if all(config.experimental.get_memory_growth(gpu) is None for gpu in gpus):
        for gpu in gpus:
            with suppress(RuntimeError, ValueError):  # the caller has used or divided it already
                config.experimental.set_memory_growth(gpu, True)


def lightgbm() -> ModuleType:
    """Imports it. By default its threads spin while they wait for each other, which makes it ten
    times as slow when another process has one of the cores."""
    spins = "GOMP_SPINCOUNT"
    is_ours = not {spins, "OMP_WAIT_POLICY"} & os.environ.keys()
    if is_ours:
        os.environ[spins] = "300"
    try:
        import lightgbm
    finally:
        if is_ours:
            del os.environ[spins]
    return lightgbm


def is_imported(name: str) -> bool:
    return name in sys.modules


def forbid(module: str) -> None:
    """From now on, this process acts as if the module were not installed."""

    def find_spec(name: str, *_: object) -> None:
        if name == module:
            raise ModuleNotFoundError(f"this process does without {name}", name=name)

    sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))


def beam() -> ModuleType:
    """Imports it. It warns, on the root logger, about cloud libraries that we do not use."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        import apache_beam
    finally:
        logging.disable(before)
    logging.getLogger("apache_beam").setLevel(logging.ERROR)
    return apache_beam


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Calls back with a top-level package as soon as anyone has imported it."""

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            callback(module)

    class Finder:
        def find_spec(self, wanted: str, path: object, target: object = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name) if wanted == name else None
            if spec and spec.origin:
                spec.loader = Loader(name, spec.origin)
            return spec

    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, Finder())
