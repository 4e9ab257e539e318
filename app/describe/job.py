"""From a sample to the text of a job file."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from clickforest.describe.columns import Column
from clickforest.describe.guess import Guess
from clickforest.describe.kinds import guess_kind
from clickforest.describe.label import Label, read_label
from clickforest.describe.leaks import LeakCheck
from clickforest.describe.lists import with_candidate
from clickforest.describe.sample import Sample, from_files, from_table
from clickforest.describe.spelling import missing_texts, with_plain_numbers
from clickforest.describe.times import split_column
from clickforest.describe.writing import comment, entry, flow
from clickforest.pipeline.errors import UserError, quoted

if TYPE_CHECKING:
    import pandas

_USERS = {"user", "uid", "customer", "member", "visitor", "client", "account", "viewer", "shopper"}
_INDENT = "  "


def describe(
    source: "str | os.PathLike[str] | pandas.DataFrame | pa.Table",
    label: str,
    *,
    columns: Sequence[str] | None = None,
    encoding: str = "utf-8",
) -> str:
    """A commented job file for the log. That of a table in memory lacks `data.train`.

    For a file with no header, give `columns`, or give the label's position (1, 2, ... or -1).
    """
    if isinstance(source, str | os.PathLike):
        sample = from_files(os.fspath(source), str(label), columns, encoding)
    else:
        sample = from_table(source, str(label), columns)
    _learn_spelling(sample)
    target = read_label(sample.label, sample.whole)
    guesses = _guesses(sample, target)
    if not any(guess.kind for guess in guesses.values()):
        reasons = [f"{quoted(name)}: {guess.note}" for name, guess in guesses.items()]
        raise UserError("; ".join(["no column can be a feature", *reasons[:5]]))
    sections = (_data(sample), _roles(sample, target, guesses), _features(guesses), _model(guesses))
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _learn_spelling(sample: Sample) -> None:
    if missing := missing_texts(sample.columns, sample.label):
        sample.data["missing"] = missing
    columns = [column.without(missing) for column in (sample.label, *sample.columns)]
    (sample.label, *sample.columns), decimal = with_plain_numbers(columns, sample.separator)
    if decimal:
        sample.data["decimal"] = decimal


def _guesses(sample: Sample, label: Label) -> dict[str, Guess]:
    leaks = LeakCheck(label, sample.label.codes >= 0)
    guesses = {}
    for column in sample.columns:
        guess = guess_kind(column, sample)
        reason = leaks.reason(column) if guess.kind else None
        guesses[column.name] = Guess(None, f"a leak: {reason}") if reason else guess
    ids = _of_kind(sample, guesses, "categorical")
    for column in _of_kind(sample, guesses, "set", "sequence"):
        items = [other for other in ids if not _is_user(other)]
        guesses[column.name] = with_candidate(column, guesses[column.name], items)
    if len(texts := _of_kind(sample, guesses, "text")) > 1:
        # The shortest text is most likely the query, and the next what it was matched with.
        texts.sort(key=lambda text: sum(map(len, text.examples)) / len(text.examples))
        name = "overlap"
        while name in {known.casefold() for known in (*guesses, *sample.twins, sample.label.name)}:
            name += "_"
        pair = [text.name for text in texts[:2]]
        guesses[name] = Guess("overlap", "what the two texts share", {"of": pair})
    return guesses | dict.fromkeys(sample.twins, Guess(None, "several columns have this name"))


def _of_kind(sample: Sample, guesses: dict[str, Guess], *kinds: str) -> list[Column]:
    return [column for column in sample.columns if guesses[column.name].kind in kinds]


def _is_user(column: Column) -> bool:
    name = "".join(column.words)
    return name in _USERS or name.removesuffix("id") in _USERS


def _data(sample: Sample) -> Iterator[str]:
    rows = f"{'all' if sample.whole else 'the first'} {len(sample.label.codes):,} rows"
    yield comment(f"Guessed from {rows}. Check it, then: clickforest run THIS_FILE --out DIR")
    for bad in sample.rejected[:1]:
        count = f"{len(sample.rejected):,} of the lines cannot be read, which stops a run"
        yield comment(f"Warning: {count}. The first is line {bad.line}: {bad.reason}.")
    if sample.label.blanks:
        yield comment(f"Warning: {sample.label.blanks:,} of the rows have no label.")
    notes = {
        "train": "valid and test are split off it, unless you name their files",
        "missing": "these cells count as blank",
    }
    if sample.data:
        yield "data:"
    for key, value in sample.data.items():
        yield entry(key, value, notes.get(key, ""), _INDENT)


def _roles(sample: Sample, label: Label, guesses: dict[str, Guess]) -> Iterator[str]:
    yield entry("label", sample.label.name, label.note)
    for key, value in label.settings.items():
        yield entry(key, value)
    for column in filter(_is_user, _of_kind(sample, guesses, "categorical")):
        if column.filled >= 2 * len(column.values) and not column.blanks:
            yield entry("group", column.name, "AUC is also reported within each of these")
            break
    times = [(column, guesses[column.name]) for column in _of_kind(sample, guesses, "time")]
    if time := split_column(times):
        yield entry("time", time.name, "the latest rows are held out")


def _features(guesses: dict[str, Guess]) -> Iterator[str]:
    yield "features:"
    for name, guess in guesses.items():
        if guess.kind:
            spec = {"kind": guess.kind, **guess.options} if guess.options else guess.kind
            yield entry(name, spec, guess.note, _INDENT)
    if left_out := {name: guess for name, guess in guesses.items() if not guess.kind}:
        yield _INDENT + comment("Left out:")
        for name, guess in left_out.items():
            yield _INDENT + comment(f"{flow(name)}: {guess.note}")


def _model(guesses: dict[str, Guess]) -> Iterator[str]:
    kinds = [guess.kind for guess in guesses.values() if guess.kind]
    if any(guess.kind == "sequence" and "of" in guess.options for guess in guesses.values()):
        yield entry("model", "din", "weighs the history by the candidate")
    elif "image" in kinds:
        yield entry("model", "deepctr", "learns from the images")
    elif 2 * (kinds.count("text") + kinds.count("overlap")) > len(kinds):
        yield entry("model", "deep_crossing", "made for text")
    else:
        yield entry("model", "deepfm", "`clickforest compare` ranks the others")
