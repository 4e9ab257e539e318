"""manifest.json: what a stored folder holds, with checksums that are verified on opening it."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Self

from isal import isal_zlib
from pydantic import BaseModel, ConfigDict, JsonValue

from clickforest.pipeline.stored import origin
from clickforest.runtime import atomic
from clickforest.runtime.errors import UserError

FORMAT = 2
NAME = "manifest.json"


class NewerFormat(UserError):
    """Such a folder is not damaged, and must not be replaced."""


class Stored(BaseModel):
    """A manifest or a part of one. What an earlier format lacks has a default."""

    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")


class Manifest(Stored):
    kind: ClassVar[str]
    key: str = ""
    """Stands for the inputs that the folder was made from."""
    files: dict[str, tuple[int, int]] = {}
    """Each one's size and CRC."""

    def write(self, folder: Path) -> None:
        """Describes the folder with the files that are in it now."""
        paths = sorted(p for p in folder.rglob("*") if p.is_file() and p != folder / NAME)
        self.files = {path.relative_to(folder).as_posix(): _checksum(path) for path in paths}
        content = {"clickforest": self.kind, "format": FORMAT, **self.model_dump(mode="json")}
        (folder / NAME).write_text(json.dumps({**content, "checksum": _seal(content)}, indent=1))

    @classmethod
    def read(cls, folder: Path, verify: bool = True) -> Self:
        """Without `verify`, files are checked by their size alone. A mirror's are fetched first."""
        manifest = cls.peek(folder)
        files = manifest.files
        if origin.url_of(folder):
            files = {name: entry for name, entry in files.items() if not origin.is_shard(name)}
            if not all((folder / name).exists() for name in files):
                origin.fetch(folder)
                verify = True
        with _reading(folder):
            for name, (size, crc) in files.items():
                path = folder / name
                if path.stat().st_size != size or (verify and _checksum(path)[1] != crc):
                    raise _damaged(folder, name)
        return manifest

    @classmethod
    def peek(cls, folder: Path) -> Self:
        """The manifest alone, with no look at the other files."""
        with _reading(folder):
            content = json.loads((folder / NAME).read_bytes())
            refuse_newer(folder, content["format"])
            if content.pop("checksum") != _seal(content) or content["clickforest"] != cls.kind:
                raise _damaged(folder, NAME)
            return cls.model_validate(content)

    @classmethod
    def fresh(cls, folder: Path, key: str) -> Self | None:
        """None unless the folder is whole, and was made from the inputs that `key` stands for."""
        try:
            return cls.read(folder) if cls.peek(folder).key == key else None
        except NewerFormat:
            raise
        except UserError:
            return None

    @classmethod
    def copy_folder(cls, source: Path, target: Path) -> None:
        """Replaces `target`, unless it is a whole copy already."""
        if same(source, target):
            with suppress(UserError):
                cls.read(target)
                return
        origin.fetch(source)
        with atomic.publishing(target) as draft:
            shutil.copytree(source, draft, dirs_exist_ok=True)


def key_of(*inputs: object) -> str:
    """Stands for all that a stage's result depends on."""
    return hashlib.sha256(json.dumps(inputs, default=str).encode()).hexdigest()[:32]


def refuse_newer(path: Path, found: int) -> None:
    if found > FORMAT:
        raise NewerFormat(
            f"{path} has format {found}, and this clickforest reads up to {FORMAT}; "
            "upgrade clickforest"
        )


def same(folder: Path, other: Path) -> bool:
    """Whether both have one manifest."""
    try:
        return (folder / NAME).read_bytes() == (other / NAME).read_bytes()
    except OSError:
        return False


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        missing = Path(error.filename).name
        raise UserError(f"{folder} is incomplete: {missing} is missing") from None
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, NotADirectoryError):
        raise _damaged(folder, NAME) from None


def _damaged(folder: Path, name: str) -> UserError:
    return UserError(f"{folder} is damaged: {name} is not as it was written")


def _checksum(path: Path) -> tuple[int, int]:
    crc, size = 0, 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            crc = isal_zlib.crc32(chunk, crc)
            size += len(chunk)
    return size, crc


def _seal(content: dict[str, JsonValue]) -> int:
    return isal_zlib.crc32(json.dumps(content, sort_keys=True).encode())
