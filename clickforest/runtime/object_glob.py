"""Globs on an object store, with the meaning that they have on a disk."""

import glob
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from clickforest.runtime import object_store


def match(pattern: str) -> list[str]:
    """The objects that a URL or a glob names, sorted."""
    scheme, _, path = object_store.checked(pattern).partition("://")
    bucket, *segments = path.split("/")
    if pattern.endswith("/") or not segments:
        return []
    if object_store.is_object(pattern):
        return [pattern]
    if not glob.has_magic(path):
        return []
    if segments[-1] == "**":
        segments.append("*")
    return sorted(_below(f"{scheme}://{bucket}", segments))


def _below(folder: str, segments: Sequence[str]) -> Iterator[str]:
    """Lists only the folders that the pattern leads into."""
    first, *rest = segments
    if first == "**":
        for path, entry in object_store.objects(folder).items():
            if _matches(path.split("/"), segments):
                yield entry.url
    elif rest and not glob.has_magic(first):
        yield from _below(f"{folder}/{first}", rest)
    else:
        for entry in object_store.entries(folder):
            if entry.is_folder == bool(rest) and _fits(entry.url.rpartition("/")[2], first):
                yield from _below(entry.url, rest) if rest else [entry.url]


def _matches(names: Sequence[str], segments: Sequence[str]) -> bool:
    if not names or not segments:
        return not names and not segments
    if segments[0] != "**":
        return _fits(names[0], segments[0]) and _matches(names[1:], segments[1:])
    return _matches(names, segments[1:]) or (_fits(names[0], "*") and _matches(names[1:], segments))


def _fits(name: str, segment: str) -> bool:
    return fnmatchcase(name, segment) and (segment.startswith(".") or not name.startswith("."))
