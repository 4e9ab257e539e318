"""Cutting never loses, repeats or cuts a row; the csv module says what the rows are."""

import csv
import gzip
import io
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickforest.pipeline.files import quoting
from clickforest.pipeline.files.quoting import Dialect
from clickforest.runtime.errors import UserError

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
cells = st.text('ab,;\t"\n\r \\é\ufeff', max_size=6)
sizes = st.integers(4, 80)


def oracle(text, **dialect):
    """Each row that is not blank, with the line on which it starts."""
    reader, start = csv.reader(io.StringIO(text, newline=""), **dialect), 1
    for row in reader:
        if row:
            yield start, row
        start = reader.line_num + 1


@seeded
@given(
    st.lists(st.tuples(cells, cells), max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
    sizes,
)
def test_what_the_csv_module_writes_comes_back(load, rows, separator, style, packed, size):
    rows = [(f"r{number}", a, b, "end") for number, (a, b) in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=style).writerows([("n", "a", "b", "z"), *rows])
    data = text.getvalue().encode()
    rows.append(("last", "x", "y", "end"))
    data += separator.join(rows[-1]).encode()
    got = load(gzip.compress(data) if packed else data, "nabz", size=size, quotes="doubled")
    assert got.rows == [tuple(cell or None for cell in row) for row in rows]
    assert not got.rejected


@seeded
@given(st.lists(st.sampled_from(['"', '"', ",", ",", "\n", "\r\n", "a", "b"]), max_size=40), sizes)
def test_any_text_is_read_as_the_csv_module_reads_it_or_refused_for_a_quote(load, parts, size):
    text = "x,y\nfirst,row\n" + "".join(parts)
    try:
        got = load(text, "xy", size=size, separator=",")
    except UserError as error:
        assert "quote is not closed" in str(error)
        with pytest.raises(csv.Error):
            list(oracle(text, strict=True))
        return
    lines = text.splitlines()
    rows = [(line, row) for line, row in oracle(text) if lines[line - 1].strip(",")][1:]
    assert got.rows == [tuple(cell or None for cell in row) for _, row in rows if len(row) == 2]
    assert got.lines == [line for line, row in rows if len(row) == 2]
    assert [line for line, _ in got.rejected] == [line for line, row in rows if len(row) != 2]


@seeded
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=8), st.integers(1, 3), sizes)
def test_padding_goes_and_quoted_spaces_stay(load, rows, pad, size):
    gap = " " * pad
    lines = (
        f"{gap},{gap}".join('"' + cell.replace('"', '""') + '"' for cell in ("r", *row))
        for row in rows
    )
    got = load("n, a, b\n" + "\n".join(lines), "nab", size=size, separator=",", quotes="doubled")
    assert got.rows == [("r", a or None, b or None) for a, b in rows]


@seeded
@given(st.lists(st.tuples(cells, cells), max_size=8), sizes)
def test_quotes_escaped_by_backslash(load, rows, size):
    text = io.StringIO()
    writer = csv.writer(text, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL)
    writer.writerows([("n", "a", "b"), *(("r", *row) for row in rows)])
    got = load(text.getvalue(), "nab", size=size, separator=",", quotes="backslash")
    assert got.rows == [("r", a or None, b or None) for a, b in rows]


@seeded
@given(st.text('",\na', max_size=60), st.integers(1, 20))
def test_the_tail_tells_an_open_quote_as_the_whole_text_would(text, tail):
    text += "\n"
    ends_inside = list(csv.reader(io.StringIO(text + "END")))[-1] != ["END"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quoting, "_TAIL_BYTES", tail)
        assert (Dialect(",").open_quote(text.encode(), len(text)) is not None) == ends_inside


@seeded
@given(
    st.lists(st.sampled_from([*(bytes([c]) for c in b'",;\t|\r\n \\xy1{}[]:#\0\xff'), b"x,y\n"])),
    st.sampled_from([{}, {"columns": ["x", "y"]}, {"skip_lines": 1}, {"decimal": ","}]),
    sizes,
)
def test_noise_is_read_or_refused_with_a_message(load, parts, options, size):
    with suppress(UserError):
        got = load(b"".join(parts), "xy", "y", size=size, **options)
        assert len(got.lines) == len(got.rows)
        assert got.lines == sorted(got.lines)
