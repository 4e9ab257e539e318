"""Lets `keras.saving.load_model` find `Network` after a bare `import clickforest`.

Keras never imports the module that a file names, and `import clickforest` must not import Keras,
which takes seconds. So a stand-in is registered as soon as anyone else has imported Keras.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


class _LazyNetwork:
    @staticmethod
    def from_config(config: dict[str, object]) -> object:
        return importlib.import_module("clickforest.models.network").Network.from_config(config)


def _register(keras: ModuleType) -> None:
    keras.saving.get_custom_objects().setdefault("clickforest>Network", _LazyNetwork)


class _KerasLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register(module)


class _KerasFinder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "keras" else None
        if spec and spec.origin:
            spec.loader = _KerasLoader(name, spec.origin)
        return spec


def install() -> None:
    if "keras" in sys.modules:
        _register(sys.modules["keras"])
    else:
        sys.meta_path.insert(0, _KerasFinder())
