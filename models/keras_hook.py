"""Lets `keras.saving.load_model` find `Network` after a bare `import clickforest`.

Keras never imports the module that a file names, and `import clickforest` must not import Keras,
which takes seconds. So a stand-in is registered as soon as anyone else has imported Keras.
"""

import importlib
from types import ModuleType

from clickforest.runtime import imports


class _LazyNetwork:
    @staticmethod
    def from_config(config: dict[str, object]) -> object:
        return importlib.import_module("clickforest.models.network").Network.from_config(config)


def _register(keras: ModuleType) -> None:
    keras.saving.get_custom_objects().setdefault("clickforest>Network", _LazyNetwork)


def install() -> None:
    imports.after_import("keras", _register)
