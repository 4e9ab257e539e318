"""Numba's cache of compiled code, keyed on all the source that went into a function.

Numba checks only the function's own file, and only after it has unpickled the index. Here the
files' names hold a digest of that file and of all that it imports from its package, directly or
not, so a stale file is never opened. Read-only folders are read too, and saving is optional.
"""

import functools
import hashlib
import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from numba.core import caching

# In Numba's order: NUMBA_CACHE_DIR, beside the source, and the user's cache folder.
_LOCATORS = (
    caching.UserProvidedCacheLocator,
    caching.InTreeCacheLocator,
    caching.UserWideCacheLocator,
)
# Compiled code sees only a module's globals. Parsing each file would slow every start.
_TOP_LEVEL_IMPORT = re.compile(r"\n(?:from (\.*)([\w.]*) )?import (\([^)]*\)|.*)")


class KernelCache(caching.NullCache):
    """One function's compiled versions, for a dispatcher's `_cache`."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function, self._source = function, inspect.getfile(function)
        # Now, since the files may be edited between the import and the first call.
        self._digest = _digest(Path(self._source), function.__module__)

    @functools.cached_property
    def _caches(self) -> dict[type[caching.InTreeCacheLocator], caching.FunctionCache]:
        caches = {}
        for locator in _LOCATORS:
            with suppress(RuntimeError):  # NUMBA_CACHE_DIR is not set
                caches[locator] = _cache_class(locator, self._digest)(self._function)
        return caches

    def load_overload(self, signature: object, context: object) -> object | None:
        for cache in self._caches.values():
            with suppress(OSError):
                if (found := cache.load_overload(signature, context)) is not None:
                    return found
        return None

    def save_overload(self, signature: object, compiled: object) -> None:
        """To the first folder that can be written to, where it replaces the stale files."""
        for locator, cache in self._caches.items():
            if locator.from_function(self._function, self._source):
                pattern = f"{Path(self._source).stem}.{self._function.__qualname__}-*.nb[ic]"
                with suppress(OSError):  # a full disk
                    cache.save_overload(signature, compiled)
                    for path in Path(cache.cache_path).glob(pattern):
                        if self._digest not in path.name:
                            path.unlink()
                return


@functools.cache
def _cache_class(locator: type, digest: str) -> type:
    """Numba's cache for one folder, without its test that the folder can be written to."""

    class Files(caching.CompileResultCacheImpl):
        _locator_classes = [type("Locator", (locator,), {"ensure_cache_path": lambda _: None})]

        def get_filename_base(self, name: str, abi_flags: str) -> str:
            return f"{super().get_filename_base(name, abi_flags)}.{digest}"

    return type("Cache", (caching.FunctionCache,), {"_impl_class": Files})


def _digest(source: Path, module: str) -> str:
    root = source.parents[module.count(".") + (source.stem == "__init__")]
    digests, waiting = {}, [str(source)]
    while waiting:
        path = waiting.pop()
        if path not in digests:
            with suppress(OSError):  # Without its source, Numba caches nothing.
                changed = os.stat(path).st_ctime_ns
                digests[path], imported = _scan(path, changed, root, module.partition(".")[0])
                waiting += imported
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()[:16]


@functools.cache
def _scan(path: str, _changed: int, root: Path, package: str) -> tuple[bytes, list[str]]:
    """A file's digest, and the files of `package` that it imports."""
    text = Path(path).read_text("utf-8")
    files: list[str] = []
    for dots, parent, names in _TOP_LEVEL_IMPORT.findall("\n" + text):
        folder = Path(path).parents[len(dots) - 1] if dots else root
        for name in "", *re.findall(r"[\w.]+", names):
            module = f"{parent}.{name}".strip(".")
            if dots or module.partition(".")[0] == package:
                stem = f"{folder}/{module.replace('.', '/')}"
                files += filter(os.path.isfile, [f"{stem}.py", f"{stem}/__init__.py"])
    return hashlib.sha256(text.encode()).digest(), files
