import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickforest.runtime.errors import UserError

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
scalars = [st.integers(), st.integers(-9, 9), st.floats(allow_nan=False), st.text(), st.booleans()]
values = [*scalars, *(st.lists(st.none() | one, max_size=3) for one in scalars)]


def column(load, cells, **options):
    text = "".join(json.dumps({"n": 1, "x": cell}) + "\n" for cell in cells)
    return [x for (x,) in load(text, ["x"], **options).rows]


def same(got, written):
    if isinstance(got, list):
        written = written if isinstance(written, list) else [written]
        return len(got) == len(written) and all(map(same, got, written))
    return got == written or (
        isinstance(got, str) and json.loads(got.replace("inf", "1e999")) == written
    )


@seeded
@given(st.data(), st.integers(10, 400))
def test_every_value_comes_back_exactly(load, data, size):
    kinds = data.draw(st.lists(st.sampled_from(values), min_size=1, max_size=2))
    cells = data.draw(st.lists(st.one_of(st.none(), *kinds), min_size=1, max_size=10))
    assert same(column(load, cells, size=size), cells)


@seeded
@given(
    st.lists(
        st.lists(st.sampled_from([*'{}[]",:1 \\', '"x":', '{"x":1', "null", "\\ud800"]), max_size=7)
    )
)
def test_a_line_is_a_row_if_python_reads_it_as_an_object(load, parts):
    lines = ['{"x":1}', *map("".join, parts)]

    def is_object(line):
        try:
            return isinstance(json.loads(line), dict) and "ud800" not in line
        except ValueError:
            return False

    got = load("\n".join(lines), ["x"])
    assert got.lines == [at for at, line in enumerate(lines, 1) if is_object(line)]
    assert len(got.rows) + len(got.rejected) == sum(bool(line.strip()) for line in lines)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([123, "123", 123.0, None, True], ["123", "123", "123.0", None, "true"]),
        ([2**64 + 1, 1], ["18446744073709551617", "1"]),
        ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        (["2024-01-02", "2024-01-02T03:04:05"], ["2024-01-02", "2024-01-02T03:04:05"]),
        ([[1, "a"], [], None, "b"], [["1", "a"], [], None, ["b"]]),
        ([1] * 9000 + ["1"], ["1"] * 9001),
        ([0.5] * 9000 + [2**53 + 1], ["0.5"] * 9000 + ["9007199254740993"]),
    ],
)
def test_mixed_columns_become_text(load, cells, expected):
    assert column(load, cells) == expected


def test_absent_keys_blank_lines_and_letter_case(load):
    got = load('\ufeff{"A":"?","b":2}\r\n\r\n{"A":"u"}\r\n{"A":\r\n', ["a", "b"], missing=["?"])
    assert (got.rows, got.lines) == ([(None, 2), ("u", None)], [1, 3])
    assert got.rejected[0][0] == 4


def test_a_key_may_first_appear_late(load):
    assert load('{"a":1}\n' * 70_000 + '{"b":"x"}\n', ["b"]).rows[-2:] == [(None,), ("x",)]


@pytest.mark.parametrize(("depth", "kept"), [(31, 2), (32, 1), (1_000_000, 1)])
def test_nesting_is_limited(load, depth, kept):
    text = '{"x":"' + "[" * 99 + '"}\n{"x":"a","y":' + "[" * depth + "]" * depth + "}\n"
    got = load(text, ["x"])
    assert got.rejected == [(2, "JSON nested more than 32 deep")] * (2 - kept)
    assert len(got.rows) == kept


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"user": 1}]', "one JSON array"),
        ('{\n "user": 1\n}', "one whole object per line"),
        ('{"usr": 1}', "did you mean 'usr'"),
    ],
)
def test_refusals(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text, ["user"])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_across_the_parsers_blocks(load, monkeypatch, end):
    monkeypatch.setattr("clickforest.pipeline.files.jsonl.BLOCK_BYTES", 50)
    rows = [("x" * (i % 90), i / 2 if i > 100 else None) for i in range(200)]
    text = "".join(json.dumps({"user": user, "price": price}) + end for user, price in rows)
    found = load(text, ["user", "price"], ["price"])
    assert (found.rows, found.lines) == (rows, list(range(1, 201)))
