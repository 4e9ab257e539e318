"""Stored folders that appear whole or not at all, and are checked when they are opened."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from isal import isal_zlib

from clickforest.pipeline import storage
from clickforest.pipeline.errors import UserError

FORMAT = 1
NAME = "manifest.json"


class NewerFormat(UserError):
    """Such a folder is not damaged, and must not be replaced."""


def key_of(*inputs: object) -> str:
    """Stands for all that a stage's result depends on."""
    return hashlib.sha256(json.dumps(inputs, default=str).encode()).hexdigest()[:32]


def refuse_newer(path: Path, found: int) -> None:
    if found > FORMAT:
        raise NewerFormat(
            f"{path} has format {found}, and this clickforest reads up to {FORMAT}; "
            "upgrade clickforest"
        )


def _checksum(path: Path) -> list[int]:
    crc, size = 0, 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            crc, size = isal_zlib.crc32(chunk, crc), size + len(chunk)
    return [size, crc]


def _seal(content: Mapping[str, Any]) -> int:
    return isal_zlib.crc32(json.dumps(content, sort_keys=True).encode())


def write(folder: Path, kind: str, facts: Mapping[str, Any]) -> None:
    """Describes a folder, with the size and checksum of each file in it."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / NAME)
    files = {path.relative_to(folder).as_posix(): _checksum(path) for path in paths}
    content = json.loads(
        json.dumps({"clickforest": kind, "format": FORMAT, **facts, "files": files})
    )
    (folder / NAME).write_text(json.dumps({**content, "checksum": _seal(content)}, indent=1))


def read(folder: Path, kind: str, verify: bool = True) -> dict[str, Any]:
    """The facts given to `write`. Without `verify`, files are checked by size alone."""
    try:
        content = json.loads((folder / NAME).read_bytes())
        refuse_newer(folder, content["format"])
        whole = content.pop("checksum") == _seal(content) and content["clickforest"] == kind
        broken = [] if whole else [NAME]
        for name, (size, crc) in content["files"].items() if whole else ():
            path = folder / name
            if path.stat().st_size != size or (verify and _checksum(path)[1] != crc):
                broken.append(name)
    except FileNotFoundError as error:
        raise UserError(f"{folder} is incomplete: {Path(error.filename).name} is missing") from None
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, NotADirectoryError):
        broken = [NAME]
    if broken:
        raise UserError(f"{folder} is damaged: {broken[0]} is not as it was written")
    return content


def fresh(folder: Path | None, kind: str, key: str) -> dict[str, Any] | None:
    """Its facts, if the folder is whole and was made from the inputs that `key` stands for."""
    try:
        if folder is not None and read(folder, kind, verify=False).get("key") == key:
            return read(folder, kind)
    except NewerFormat:
        raise
    except UserError:
        pass
    return None


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """A draft folder that becomes `target` by one rename. The caller holds the run's lock."""
    draft, old = (target.with_name(f".{target.name}.{state}") for state in ("draft", "old"))
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _flush(path)
        if target.exists():
            shutil.rmtree(old, ignore_errors=True)
            target.rename(old)
        draft.rename(target)
        _flush(target.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)


def same(folder: Path, other: Path) -> bool:
    """Whether both have one manifest."""
    try:
        return (folder / NAME).read_bytes() == (other / NAME).read_bytes()
    except OSError:
        return False


def copy(source: Path, target: Path) -> None:
    """Replaces `target`, unless it is a whole copy already."""
    if same(source, target):
        with suppress(UserError):
            read(target, json.loads((source / NAME).read_bytes())["clickforest"])
            return
    with publishing(target) as draft:
        shutil.copytree(source, draft, dirs_exist_ok=True)


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
    _flush(target.parent)


def remove(folder: Path) -> None:
    """It disappears at once, so that no reader finds half of it."""
    if folder.exists():
        draft = folder.with_name(f".{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(folder.rename(draft))


def replace_file(path: Path, content: bytes) -> None:
    """Whole and lasting. A file that has this content is left alone."""
    if path.exists() and path.read_bytes() == content:
        return
    with storage.create(str(path)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    _flush(path.parent)
