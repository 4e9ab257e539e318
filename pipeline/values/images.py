"""Image files: finding them, checking them, and keeping each once beside the records."""

import functools
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from clickforest.runtime import limits, storage
from clickforest.runtime.errors import BadValue, quoted

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")
_SCHEMA = pa.schema([("image", pa.large_binary())])


def check(data: bytes) -> bytes:
    """Raises ValueError, with the end of a sentence about the image, unless it decodes."""
    from PIL import Image

    if len(data) > limits.IMAGE_BYTES:
        raise ValueError(f"is over the limit of {limits.IMAGE_BYTES >> 20} MB")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        pixels = image.width * image.height * getattr(image, "n_frames", 1)
        if image.format == "BMP" and image.mode not in ("RGB", "RGBA"):
            raise NotImplementedError
        if pixels <= limits.IMAGE_PIXELS:
            image.draft("RGB", (1, 1))
            image.load()
            return data
    except NotImplementedError:  # TensorFlow would refuse it, or ignore its palette
        raise ValueError("is a BMP file with a palette; save it as PNG") from None
    except Image.DecompressionBombError:
        pass
    except (OSError, SyntaxError, ValueError, EOFError):
        raise ValueError(f"is not a whole {', '.join(_FORMATS[:-1])} or WEBP image") from None
    raise ValueError(f"is over the limit of {limits.IMAGE_PIXELS:,} pixels")


def read(path: str) -> bytes:
    try:
        with storage.open_file(path) as file:
            return file.read(limits.IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and storage.is_remote(path):
            raise  # The network's failure may pass, and must not reject the row.
        raise ValueError(f"cannot be read ({getattr(error, 'strerror', error)})") from None


@functools.lru_cache(maxsize=1 << 18)
def _problem(path: str, run: str) -> str:
    try:
        check(read(path))
    except ValueError as error:
        return f"the image {quoted(path, 300)} {error}"
    return ""


def check_column(name: str, column: pa.Array, folder: str, run: str) -> dict[str, str]:
    """Each name's path. A file is checked once per worker for each value of `run`."""
    entries = column.unique().to_pylist()
    paths = {entry: os.path.join(folder, entry) for entry in entries if entry}
    problems = {entry: _problem(path, run) for entry, path in paths.items()}
    if any(problems.values()):
        reasons = [problems.get(entry) for entry in column.to_pylist()]
        rows = [row for row, reason in enumerate(reasons) if reason]
        raise BadValue(name, rows, list(filter(None, reasons)))
    return paths


def store_path(records: Path, first_row: int) -> Path:
    return records / f"images-{first_row}.arrow"


def store(target: Path, paths: Iterable[str]) -> None:
    with pa.ipc.new_file(str(target), _SCHEMA) as writer:
        for path in paths:
            writer.write_batch(pa.record_batch([[read(path)]], _SCHEMA))


def stored(source: Path) -> Iterator[bytes]:
    """The images, in the order of their table rows."""
    with pa.ipc.open_file(str(source)) as reader:
        for number in range(reader.num_record_batches):
            yield reader.get_batch(number)[0][0].as_py()
