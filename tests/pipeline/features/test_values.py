"""Each kind gives the right value, by a plain formula."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickforest import UserError
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features import parse_feature
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED, UNKNOWN
from clickforest.pipeline.values import cells, words
from clickforest.serving.encoder import Encoder


def encoder_of(features, sample=None, **vocabularies):
    parsed = [parse_feature(name, given) for name, given in features.items()]
    fitted = [f.fit(f.clean(pa.array(sample))) if f.needs_sample() else f for f in parsed]
    tokens = {k.replace("_", "."): pa.array(v, pa.string()) for k, v in vocabularies.items()}
    return Encoder(Schema.build(fitted, tokens, 1000))


def encode(encoder, **columns):
    return encoder.from_dicts(
        [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    )


@pytest.mark.parametrize(
    "column",
    [
        pa.array([123]),
        pa.array([123], pa.uint8()),
        pa.array([123.0]),
        pa.array([123.0], pa.float32()),
        pa.array(["123"]),
        pa.array(["123.0"]),
        pa.array([b"123"]),
        pa.array(["123.0"]).dictionary_encode(),
    ],
)
def test_one_id_has_one_spelling(column):
    assert cells.ids("x", column).to_pylist() == ["123"]


def test_large_ids_stay_distinct():
    large = [2**24, 2**24 + 1, 2**53, 2**53 + 1, 2**64 - 1, 2**70]
    encoder = encoder_of({"x": "categorical"}, x=list(map(str, large)))
    assert encode(encoder, x=large).ids[:, 0].tolist() == [RESERVED + i for i in range(6)]


@pytest.mark.parametrize(
    "value", [2.0**53, 1e19, np.float32(2**24), "1.00001E+18", "9007199254740992.0", 1e200]
)
def test_an_inexact_float_is_no_id(value):
    with pytest.raises(UserError, match=r"row 1, field 'x'.*exact id"):
        encode(encoder_of({"x": "categorical"}, x=["a"]), x=["a", value])


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), unique=True, max_size=40))
def test_the_lexicon_is_a_dict(tokens):
    known, other = tokens[::2], tokens[1::2]
    schema = encoder_of({"a": "categorical", "b": "categorical"}, a=known, b=other).schema
    expected = [RESERVED + known.index(t) if t in known else UNKNOWN for t in tokens]
    assert schema.lookup("a", pa.array([*tokens, "", None], pa.string())).tolist() == [
        *expected,
        MISSING,
        MISSING,
    ]
    assert schema.tokens("b").to_pylist() == other


def test_a_value_on_an_edge_goes_up():
    encoder = encoder_of({"x": {"kind": "numeric", "edges": [0.1, 5]}}, [1.0, 2.0, 9.0])
    below = float(np.nextafter(np.float32(0.1), np.float32(0)))
    found = encode(encoder, x=[below, 0.1, np.float32(0.1), "0.1", 5, None, -np.inf, np.inf])
    assert found.ids[:, 0].tolist() == [2, 3, 3, 3, 4, MISSING, 2, 4]
    assert np.isfinite(found.values).all()


def test_buckets_are_even_and_values_standard():
    x = np.random.default_rng(0).lognormal(0, 2, 4000) - 1
    encoder = encoder_of({"x": {"kind": "numeric", "buckets": 8}}, [*x, np.nan, np.inf])
    found = encode(encoder, x=x.tolist())
    assert np.bincount(found.ids[:, 0] - RESERVED).tolist() == [500] * 8
    assert (found.values.mean(), found.values.std()) == pytest.approx((0, 1), abs=0.02)


def test_a_word_is_no_number():
    with pytest.raises(UserError, match="row 1, field 'x': 'ten' is not a number"):
        encode(encoder_of({"x": "numeric"}, [1.0]), x=[" 1e1 ", "ten"])


def test_a_sequence_keeps_its_newest_items_however_it_is_written():
    features = {"x": "categorical", "h": {"kind": "sequence", "of": "x", "max_length": 2}}
    encoder = encoder_of(features, x=["1", "2", "3"])
    forms = [
        "1|2|3",
        [1, 2, 3.0],
        ["1", "2", "3", *[""] * 47],
        "|1|2|3||",
        "[1, 2, 3]",
        "['1' '2' '3']",
    ]
    for form in [*forms, np.array([1, 2, 3])]:
        assert encode(encoder, h=[form]).lists()[0][1].tolist() == [RESERVED + 1, RESERVED + 2]


@pytest.mark.parametrize(("value", "cause"), [(["1"] * 100_001, "limit"), ("[1 2 ... 9]", "whole")])
def test_bad_lists_are_refused(value, cause):
    with pytest.raises(UserError, match=cause):
        encode(encoder_of({"h": "set"}, h=["1"]), h=[value])


def test_parallel_histories_must_be_equally_long():
    entry = {"kind": "sequence", "timeline": "t"}
    encoder = encoder_of({"a": entry, "b": entry}, a=["1"], b=["1"])
    with pytest.raises(UserError, match=r"row 1, field 'b': has 1 items, but .* 'a' has 2"):
        encode(encoder, a=["1", "1|1"], b=["1", "1"])


@pytest.mark.parametrize(
    ("text", "found_words", "trigrams"),
    [
        ("Hi, CAT!", ["hi", "cat"], [" hi", "hi ", " ca", "cat", "at "]),
        ("ДА ｘ", ["да", "x"], [" да", "да ", " x "]),
        ("电钻a", ["电", "钻", "a"], [" 电钻", "电钻a", "钻a "]),
        ("नमस्ते", ["नमस्ते"], [" नम", "नमस", "मस्", "स्त", "्ते", "ते "]),
        ("?!", [], []),
    ],
)
def test_text_in_any_script(text, found_words, trigrams):
    feature, column = parse_feature("t", "text"), pa.array([text])
    assert feature.tokens(column, "t.words").to_pylist() == found_words
    assert feature.tokens(column, "t.trigrams").to_pylist() == trigrams


def test_overlap_counts_words_that_no_vocabulary_has():
    features = {"q": "text", "t": "text", "o": {"kind": "overlap", "of": ["q", "t"]}}
    encoder = encoder_of(features, q_words=[], q_trigrams=[], t_words=[], t_trigrams=[])
    values = (encode(encoder, q=["red saw"], t=["A big SAW blade"]).values[0] + 2) / 4
    found = dict(zip(words.OVERLAPS, values, strict=True))
    expected = {"words_found": 1 / 2, "words_covered": 1 / 4, "trigrams_found": 3 / 6}
    expected |= {"trigrams_covered": 3 / 12, "first_word": 0, "last_word": 1, "all_words": 0}
    assert found == pytest.approx(expected | {"length": np.log(3) / 2})


def test_times_in_every_form():
    moment = datetime.datetime(2024, 2, 29, 23, 30, tzinfo=datetime.UTC)
    forms = [moment, moment.timestamp(), "2024-02-29 23:30:00", "2024-03-01T01:30:00+02:00"]
    encoder = encoder_of({"t": "time"})
    expected = [
        RESERVED + 23,
        encoder.schema.block("t.weekday").first + RESERVED + moment.weekday(),
    ]
    last = pd.Timestamp("2024-02-29 23:59:59.999999999")
    for form in [*forms, last, np.datetime64("2024-02-29T23:30")]:
        assert encode(encoder, t=[form]).ids[0].tolist() == expected
        assert encoder.from_columns(encoder.raw_columns([{"t": form}])).ids[0].tolist() == expected
    assert encoder.from_columns({"t": pa.array([moment])}).ids[0].tolist() == expected
    formatted = encoder_of({"t": {"kind": "time", "format": "%y%m%d%H"}})
    assert encode(formatted, t=[24022923]).ids[0].tolist() == expected
    with pytest.raises(UserError, match="unit"):
        encode(encoder, t=[moment.timestamp() * 1000])
    with pytest.raises(UserError, match="format"):
        encode(encoder, t=["01/02/2024"])


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M:%S", "%y%m%d%H", "%H:%M", "%m-%d", "%d %b %Y"])
def test_times_with_a_format_are_what_python_reads(form):
    moments = pd.to_datetime(np.random.default_rng(0).integers(-(2**31), 2**32, 300), unit="s")
    texts = [text for text in moments.strftime(form) if text != "02-29"]
    texts += [text.removeprefix("0") for text in texts if "%y" not in form]
    read = [datetime.datetime.strptime(text, form).replace(tzinfo=datetime.UTC) for text in texts]
    found = parse_feature("t", {"kind": "time", "format": form}).clean(pa.array([*texts, None]))
    np.testing.assert_array_equal(found, [*(moment.timestamp() for moment in read), np.nan])


def test_a_day_that_does_not_exist_is_refused():
    with pytest.raises(UserError, match="30/02/2024"):
        parse_feature("t", {"kind": "time", "format": "%d/%m/%Y"}).clean(pa.array(["30/02/2024"]))


def test_a_cross_spreads_its_pairs():
    tokens = list(map(str, range(30)))
    features = {"a": "categorical", "b": "categorical", "c": {"kind": "cross", "of": ["a", "b"]}}
    a, b = np.indices((30, 30)).reshape(2, -1).tolist()
    encoder = encoder_of(features, a=tokens, b=tokens)
    buckets = encoder.schema.block("c").size - RESERVED
    by_chance = buckets * (1 - (1 - 1 / buckets) ** 900)
    assert len(set(encode(encoder, a=a, b=b).ids[:, 2])) > 0.97 * by_chance


def test_a_vector_of_the_wrong_size_is_refused():
    encoder = encoder_of({"v": {"kind": "vector", "size": 2}}, [[2.0, -2.0]])
    assert encode(encoder, v=[[1, np.nan], "4|2", None]).values.tolist() == [
        [0.5, 0],
        [2, 1],
        [0, 0],
    ]
    with pytest.raises(UserError, match="3 numbers, not 2"):
        encode(encoder, v=[[1, 2, 3]])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[np.int64(2), np.str_('a b')]", ["2", "a b"]),
        ("('x', 'w')", ["x", "w"]),
        ("{'x'}", ["x"]),
        ('["a", "\\ud83d\\ude42", null]', ["a", "🙂"]),
        ("[a]|x|[b]", ["[a]", "x", "[b]"]),
        ("(no genres listed)", ["(no genres listed)"]),
        ("(1995)", ["(1995)"]),
    ],
)
def test_lists_as_python_prints_them(cell, expected):
    for column in (pa.array([cell, None]), pa.array([cell, None]).dictionary_encode()):
        assert parse_feature("h", "set").clean(column).to_pylist() == [expected, []]


def test_a_timestamp_is_one_id_in_every_form():
    moment = datetime.datetime(2024, 1, 2)
    encoder = encoder_of({"x": "categorical"}, x=[moment.isoformat()])
    for form in (moment, np.datetime64(moment, "ns")):
        assert encode(encoder, x=[form]).ids[0, 0] == RESERVED
    assert encoder.from_columns({"x": pa.array([moment])}).ids[0, 0] == RESERVED
