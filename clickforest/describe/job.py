"""`init`: writes the text of a job file from a sample of the log."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from clickforest.describe import counters, several_labels
from clickforest.describe.columns import Column, Guess
from clickforest.describe.entities import is_position, is_user
from clickforest.describe.kinds import guess_kind
from clickforest.describe.label import LabelGuess, guess_label
from clickforest.describe.leaks import LeakCheck, is_logged_score
from clickforest.describe.lists import with_candidate
from clickforest.describe.notation import missing_texts, with_plain_numbers
from clickforest.describe.outcomes import OutcomeCheck
from clickforest.describe.sample import Sample, from_files, from_table
from clickforest.describe.sessions import Session, find_sessions
from clickforest.describe.tables import SideTable, join_tables
from clickforest.describe.times import split_column
from clickforest.describe.yaml_lines import comment, entry, flow
from clickforest.pipeline.files.names import fold, locate
from clickforest.runtime.errors import UserError, quoted

if TYPE_CHECKING:
    import pandas

_INDENT = "  "


def describe(
    source: "str | os.PathLike[str] | pandas.DataFrame | pa.Table",
    label: str | Sequence[str],
    *,
    columns: Sequence[str] | None = None,
    encoding: str = "utf-8",
    tables: Sequence[str] = (),
) -> str:
    """A commented job file for the log. That of a table in memory lacks `data.train`.

    For a file with no header, give `columns`, or give the label's position (1, 2, ... or -1).
    `label` may be a list, whose first is the main one.
    `tables` are the files of side tables, whose keys it finds.
    """
    label, *others = map(str, label if isinstance(label, list | tuple) else [label])
    if isinstance(source, str | os.PathLike):
        sample = from_files(os.fspath(source), label, columns, encoding)
    else:
        sample = from_table(source, label, columns)
    _guess_notation(sample)
    target = guess_label(sample.label, sample.whole)
    labels = {sample.label: target} | _other_labels(sample, others)
    guesses = {column.name: guess_kind(column, sample) for column in sample.columns}
    times = [(column, guesses[column.name]) for column in _of_kind(sample, guesses, "time")]
    entries = several_labels.options(labels, times if _event_time(sample, guesses) else [])
    joined = join_tables(sample, [tables] if isinstance(tables, str) else tables, encoding)
    whole = replace(sample, columns=[*sample.columns, *(c for t in joined for c in t.columns)])
    for table in joined:
        guesses |= table.guesses
    for name in (name for table in joined for name in table.key):
        if guesses[name].kind == "numeric":
            guesses[name] = Guess("categorical", "a table's key")
    leaks = _leaks(whole, target, guesses)
    for column, guess in list(labels.items())[1:]:
        leaks |= _leaks(replace(whole, label=column), guess, guesses | leaks)
    for name, late in ((name, own["time"]) for name, own in entries.items() if "time" in own):
        leaks[str(late)] = Guess(None, f"the time of {quoted(name)}")
    guesses |= leaks
    sessions = find_sessions(sample, guesses)
    guesses |= {session.ids.column.name: Guess(None, session.note) for session in sessions}
    guesses |= _outcomes(sample, target, guesses, leaks)
    guesses = _linked(whole, guesses)
    if position := next(
        filter(is_position, _of_kind(sample, guesses, "numeric", "categorical")), None
    ):
        guesses[position.name] = Guess("position", "its bias is removed; scoring does not need it")
    if not any(guess.kind for guess in guesses.values()):
        reasons = [f"{quoted(name)}: {guess.note}" for name, guess in guesses.items()]
        raise UserError("; ".join(["no column can be a feature", *reasons[:5]]))
    roles = [*_labels(labels, entries), *_roles(sample, guesses, sessions)]
    if _event_time(sample, guesses):
        ids, own = _of_kind(whole, guesses, "categorical"), [c.name for c in sample.columns]
        proposed = counters.propose(ids, own, [*guesses, *entries])
        is_late = "time" in entries[sample.label.name]
        guesses |= {n: g for n, g in proposed.items() if g.kind != "history" or not is_late}
    sections = (_data(sample, joined), roles, _features(guesses), _model(guesses))
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _guess_notation(sample: Sample) -> None:
    missing = missing_texts(sample.columns, sample.label)
    if missing:
        sample.data["missing"] = missing
    columns = [column.without(missing) for column in (sample.label, *sample.columns)]
    (sample.label, *sample.columns), decimal = with_plain_numbers(columns, sample.separator)
    if decimal:
        sample.data["decimal"] = decimal


def _leaks(sample: Sample, label: LabelGuess, guesses: dict[str, Guess]) -> dict[str, Guess]:
    check = LeakCheck(label, sample.label.codes >= 0)
    reasons = {c.name: check.reason(c) for c in sample.columns if guesses[c.name].kind}
    return {name: Guess(None, f"a leak: {reason}") for name, reason in reasons.items() if reason}


def _outcomes(
    sample: Sample, label: LabelGuess, guesses: dict[str, Guess], leaks: dict[str, Guess]
) -> dict[str, Guess]:
    check = OutcomeCheck(sample.label, label, _of_kind(sample, guesses, "categorical"))
    columns = _of_kind(sample, guesses, "categorical", "numeric", "time")
    known = [c for c in sample.columns if c.name in leaks and not is_logged_score(c)]
    return {
        name: Guess(None, f"another outcome, unknown when scoring: {reason}")
        for name, reason in check.reasons(columns, known).items()
    }


def _linked(sample: Sample, guesses: dict[str, Guess]) -> dict[str, Guess]:
    """With histories tied to their candidates, and texts to one another."""
    guesses = dict(guesses)
    ids = _of_kind(sample, guesses, "categorical")
    for column in _of_kind(sample, guesses, "set", "sequence"):
        items = [other for other in ids if not is_user(other)]
        guesses[column.name] = with_candidate(column, guesses[column.name], items)
    texts = _of_kind(sample, guesses, "text")
    if len(texts) > 1:
        # The shortest text is most likely the query, and the next what it was matched with.
        texts.sort(key=lambda text: sum(map(len, text.examples)) / len(text.examples))
        name = "overlap"
        while name in map(fold, [*guesses, *sample.duplicate_names, sample.label.name]):
            name += "_"
        pair = [text.name for text in texts[:2]]
        guesses[name] = Guess("overlap", "what the two texts share", {"of": pair})
    duplicate = Guess(None, "several columns have this name")
    return guesses | dict.fromkeys(sample.duplicate_names, duplicate)


def _of_kind(sample: Sample, guesses: dict[str, Guess], *kinds: str) -> list[Column]:
    return [column for column in sample.columns if guesses[column.name].kind in kinds]


def _event_time(sample: Sample, guesses: dict[str, Guess]) -> Column | None:
    return split_column([(c, guesses[c.name]) for c in _of_kind(sample, guesses, "time")])


def _data(sample: Sample, tables: list[SideTable]) -> Iterator[str]:
    rows = f"{len(sample.label.codes):,} rows"
    if sample.whole:
        rows = f"all {rows}"
    else:
        rows = f"{rows} from all over the log" if sample.sorted_by_label else f"the first {rows}"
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
    if sample.data or tables:
        yield "data:"
    for key, value in sample.data.items():
        yield entry(key, value, notes.get(key, ""), _INDENT)
    if tables:
        yield f"{_INDENT}tables:"
    for table in tables:
        yield entry(
            table.name, table.entry, f"it has {table.found:.0%} of the rows' keys", 2 * _INDENT
        )


def _other_labels(sample: Sample, names: Sequence[str]) -> dict[Column, LabelGuess]:
    """Takes them out of the sample's columns."""
    places = locate("the log", [column.name for column in sample.columns], names).values()
    columns = [sample.columns[place] for place in places]
    sample.columns = [column for column in sample.columns if column not in columns]
    return {column: guess_label(column, sample.whole) for column in columns}


def _labels(
    labels: dict[Column, LabelGuess], entries: dict[str, dict[str, object]]
) -> Iterator[str]:
    [(main, guess), *others] = labels.items()
    if not others and "time" not in entries[main.name]:
        yield entry("label", main.name, guess.note)
        yield from (entry(key, value) for key, value in guess.settings.items())
        return
    yield "labels:"
    for column, guess in labels.items():
        yield entry(column.name, entries[column.name], guess.note, _INDENT)


def _roles(sample: Sample, guesses: dict[str, Guess], sessions: list[Session]) -> Iterator[str]:
    for column in filter(is_user, _of_kind(sample, guesses, "categorical")):
        if column.filled >= 2 * len(column.values) and not column.blanks:
            yield entry("group", column.name, "AUC is also reported within each of these")
            break
    if time := _event_time(sample, guesses):
        yield entry("time", time.name, "the latest rows are held out")
    # All the rows with a placeholder for an id would lie in one split.
    splitting = [session.ids.column for session in sessions if not session.ids.has_placeholder]
    if splitting:
        yield entry("session", splitting[0].name, "rows that share one lie in one split")
    elif sessions:
        name = flow(sessions[0].ids.column.name)
        yield comment(f"Warning: blank the commonest {name}, then add `session: {name}`.")


def _features(guesses: dict[str, Guess]) -> Iterator[str]:
    yield "features:"
    for name, guess in guesses.items():
        if guess.kind:
            spec = {"kind": guess.kind, **guess.options} if guess.options else guess.kind
            yield entry(name, spec, guess.note, _INDENT)
    left_out = {name: guess for name, guess in guesses.items() if not guess.kind}
    if left_out:
        yield _INDENT + comment("Left out:")
        for name, guess in left_out.items():
            yield _INDENT + comment(f"{flow(name)}: {guess.note}")


def _model(guesses: dict[str, Guess]) -> Iterator[str]:
    kinds = [guess.kind for guess in guesses.values() if guess.kind]
    if any(
        guess.kind in ("sequence", "history") and "of" in guess.options
        for guess in guesses.values()
    ):
        yield entry("model", "din", "weighs the history by the candidate")
    elif "image" in kinds:
        yield entry("model", "deepctr", "learns from the images")
    elif 2 * (kinds.count("text") + kinds.count("overlap")) > len(kinds):
        yield entry("model", "deep_crossing", "made for text")
    else:
        yield entry("model", "deepfm", "`clickforest compare` ranks the others")
