"""Numba's cache of compiled code, made to work on a read-only file system.

Numba looks in NUMBA_CACHE_DIR, beside the source and in the user's cache folder, takes the first
place that it can write to, and fails if there is none. This cache also reads the places that Numba
passes over, and goes without saving where it cannot.
"""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core import caching

_LOCATORS = (
    caching.UserProvidedCacheLocator,
    caching.InTreeCacheLocator,
    caching.UserWideCacheLocator,
)


class KernelCache(caching.NullCache):
    """One function's compiled versions, for a dispatcher's `_cache`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _caches(self) -> list[caching.FunctionCache]:
        """The read-only places in Numba's order, and then the one that Numba would take."""
        caches, source = [], inspect.getfile(self._function)
        for locator in _LOCATORS:
            if locator.from_function(self._function, source):
                break
            with suppress(RuntimeError):  # NUMBA_CACHE_DIR is not set
                caches.append(_read_only(locator)(self._function))
        with suppress(RuntimeError):  # no place can be written to
            caches.append(caching.FunctionCache(self._function))
        return caches

    def load_overload(self, signature: object, context: object) -> object | None:
        for cache in self._caches:
            with suppress(OSError):
                if (found := cache.load_overload(signature, context)) is not None:
                    return found
        return None

    def save_overload(self, signature: object, compiled: object) -> None:
        if self._caches:
            with suppress(OSError):  # a read-only or a full disk
                self._caches[-1].save_overload(signature, compiled)


@functools.cache
def _read_only(locator: type) -> type:
    """Numba's cache class for one place, without its test that the place can be written to."""
    unchecked = type("Locator", (locator,), {"ensure_cache_path": lambda _: None})
    files = type("Files", (caching.CompileResultCacheImpl,), {"_locator_classes": [unchecked]})
    return type("ReadOnlyCache", (caching.FunctionCache,), {"_impl_class": files})
