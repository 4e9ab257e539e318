"""Guesses a column's feature kind from its values and, where they leave doubt, its name."""

import os
import re

import numpy as np
import pyarrow as pa

from clickforest.describe.columns import Column, Guess
from clickforest.describe.integers import are_ids, named_as_id
from clickforest.describe.lists import as_list
from clickforest.describe.sample import Sample
from clickforest.describe.times import as_time
from clickforest.pipeline.values.arrays import is_list
from clickforest.pipeline.values.canonical import NUMBER
from clickforest.runtime import storage
from clickforest.runtime.errors import quoted

_IMAGE = r"(?i)\.(jpe?g|png|gif|webp|bmp)$"
_TEXT_WORDS = {"query", "title", "text", "description", "headline", "review", "comment", "keyword"}
_UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_FEWEST_ROWS = 20


def guess_kind(column: Column, sample: Sample) -> Guess:
    seen = "" if sample.whole else " in the sample"
    if not column.name.strip() or re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", column.name):
        return Guess(None, "it has no name of its own, like a table's index")
    if not column.usable:
        return Guess(None, f"no feature kind takes {quoted(str(column.stored))}")
    if not column.filled:
        return Guess(None, f"always blank{seen}")
    if len(column.values) == 1 and not column.blanks:
        return Guess(None, f"always {quoted(column.examples[0], 30)}{seen}")
    if is_list(column.stored):
        return as_list(column) or _as_id(column)
    return (
        as_time(column)
        or _as_number(column)
        or _as_image(column, sample.folder)
        or as_list(column)
        or _as_text(column)
        or _as_id(column)
    )


def _is_unique(column: Column) -> bool:
    return len(column.values) >= max(_FEWEST_ROWS, 0.99 * column.filled)


def _as_id(column: Column) -> Guess:
    if _is_unique(column):
        return Guess(None, "a row id: its values do not repeat")
    note = f"{len(column.values):,} values"
    if column.numbers is None and len(column.values) > 50:
        words = column.values.filter(~column.like(NUMBER))
        if len(words) <= 3:
            note += f"; all are numbers but {', '.join(map(quoted, words.to_pylist()))}"
    return Guess("categorical", note)


def _as_number(column: Column) -> Guess | None:
    if column.numbers is None:
        return None
    finite = column.numbers[np.isfinite(column.numbers)]
    if not len(finite):
        return Guess(None, "it has no finite number")
    if len(finite) == len(column.numbers) and not (finite % 1).any():
        # A blank makes pandas write ids as floats; with no blank, floats are meant as numbers.
        floats = pa.types.is_floating(column.stored) or column.all_like(r"\.")
        if floats and not column.blanks and not named_as_id(column):
            return _numeric(finite)
        steps = np.diff(column.by_row(finite))
        counter = (steps > 0).all() or (steps < 0).all() or np.ptp(finite) < len(finite)
        is_row_number = _is_unique(column) and counter and named_as_id(column) is None
        if is_row_number or are_ids(column, finite):
            return _as_id(column)
    return _numeric(finite)


def _numeric(numbers: np.ndarray) -> Guess:
    return Guess("numeric", f"from {numbers.min():.8g} to {numbers.max():.8g}")


def _as_image(column: Column, folder: str) -> Guess | None:
    if not column.all_like(_IMAGE) or column.like("://").any():
        return None
    for path in column.examples[: 3 if storage.is_remote(folder) else 200]:
        try:
            storage.open_file(os.path.join(folder, path)).close()
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and storage.is_remote(folder):
                raise  # the network's failure says nothing of the column
            return Guess(None, f"images, but {quoted(path)} is not found from the data's folder")
    return Guess("image", f"{len(column.values):,} files")


def _as_text(column: Column) -> Guess | None:
    cells = [cell[:2000] for cell in column.examples]
    # In scripts without spaces, a word has about two characters.
    words = np.mean(
        [len(cell.split()) + len(_UNSPACED_SCRIPTS.findall(cell)) / 2 for cell in cells]
    )
    named = bool(column.words) and column.words[-1] in _TEXT_WORDS
    varied = len(cells) > min(50, column.filled / 2)
    if varied and words >= (1 if named else 2.2):
        return Guess("text", f"about {words:.0f} word{'s' if words >= 1.5 else ''}")
    return None
