import gzip

import pytest

from clickforest.pipeline.files import FileOptions, delimited, scan
from clickforest.pipeline.files.formats import recognise
from clickforest.runtime.errors import UserError

CLEAN = "click,user,price\n1,007,2.5\n0,NA,\n1,10000169349117863715,-30\n"
BODY = CLEAN.partition("\n")[2]
NAMES = ["click", "user", "price"]
ROWS = [("1", "007", 2.5), ("0", "NA", None), ("1", "10000169349117863715", -30.0)]
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces around commas": CLEAN.replace(",", "  , "),
    "spaces after rows": CLEAN.replace("\n", " \n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "rows of separators": ",,\n" + CLEAN.replace("\n", "\n,,\n,\n"),
    "title": 'Clicks by "user", 5" screens\n\n' + CLEAN,
    "title that is a name": "user\n" + CLEAN,
    "padded title": "Report,,\nMade on,Monday,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "letter case": " CLICK ,User,Price\n" + BODY,
    "order": "price,click,user\n2.5,1,007\n,0,NA\n-30,1,10000169349117863715\n",
    "unnamed index": "," + CLEAN.rstrip().replace("\n", "\n0,"),
    "separator after rows": "click,user,price\n" + BODY.replace("\n", ",\n"),
    "unwanted twins": "a,a," + CLEAN.rstrip().replace("\n", "\n0,0,"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "two gzip members": gzip.compress(CLEAN[:22].encode(), mtime=0)
    + gzip.compress(CLEAN[22:].encode(), mtime=0),
}


@pytest.mark.parametrize("size", [7, 1 << 20])
@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_equal_the_clean_file(load, form, size):
    got = load(FORMS[form], NAMES, ["price"], size=size)
    assert (got.rows, got.rejected) == (ROWS, [])


@pytest.mark.parametrize(
    ("data", "settings", "first_line"),
    [
        (BODY, {"columns": NAMES}, 1),
        ("sep=,\n" + BODY, {"columns": NAMES}, 2),
        ("|1x3 Cross validator\n" + BODY.replace(",", ", "), {"columns": NAMES}, 2),
        ("Title\n" + CLEAN.title().replace("Na", "NA"), {"columns": NAMES}, 3),
        (FORMS["order"], {"columns": NAMES}, 2),
        ("a,b,c\n" + BODY, {"columns": NAMES, "skip_lines": 1}, 2),
        (CLEAN.replace(",", "\x01"), {"separator": "\x01"}, 2),
        (CLEAN.replace("NA,", "NA,?"), {"missing": ["?"]}, 2),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, 2),
        (gzip.compress(("Café\n" + CLEAN).encode("cp1252"), mtime=0), {"encoding": "cp1252"}, 3),
        (CLEAN.replace("2.5", '"2,5"'), {"decimal": ","}, 2),
    ],
)
def test_options(load, data, settings, first_line):
    got = load(data, NAMES, ["price"], size=9, **settings)
    assert (got.rows, got.lines) == (ROWS, [first_line + row for row in range(3)])


def test_short_and_long_rows_are_rejected_by_line(load):
    got = load('1\n1,"a\nb",2\n\n0,b\n,,\n0,c,3,4\n0,d,5\n', ["user"], columns=NAMES)
    assert (got.rows, got.lines) == ([("a\nb",), ("d",)], [2, 8])
    assert got.rejected == [
        (line, f"{n} cells instead of 3") for line, n in [(1, 1), (5, 2), (7, 4)]
    ]


def test_a_row_with_only_unwanted_cells_is_a_row(load):
    assert load(CLEAN + ",,\n", ["price"]).lines == [2, 3, 4]


def test_rows_that_resemble_the_given_names_are_not_a_header(load):
    assert len(load("1,0,5\n0,1,1\n", ["0", "1"], columns=["0", "1", "2"]).rows) == 2
    assert len(load(BODY + CLEAN, NAMES, columns=NAMES).rows) == 7


def test_spaces_in_an_id_stay(load):
    assert load("n,id\n1, a\n2,a\n3,b \n4,c\n", ["id"]).rows == [(" a",), ("a",), ("b ",), ("c",)]


@pytest.mark.parametrize(
    "cells", [['5" nail', '"Big" box', '"open', '12"'], ['"open', "b", "c"], ['"a" b', "c"]]
)
def test_quotes_in_a_tsv_without_quoting_are_characters(load, cells):
    text = "n\ttitle\n" + "".join(f"1\t{cell}\n" for cell in cells)
    assert load(text, ["title"]).rows == [(cell,) for cell in cells]


@pytest.mark.parametrize(("written", "meant"), [(r'"a \"b\", c"', 'a "b", c'), (r'"5\""', '5"')])
def test_quotes_as_spark_escapes_them(load, written, meant):
    assert load(f'n,t\n1,{written}\n2,"x,y"\n', ["t"]).rows == [(meant,), ("x,y",)]


@pytest.mark.parametrize(
    ("cells", "settings", "numbers"),
    [
        (["1,5", "1.234", "1.234,5", "2,000"], {}, [1.5, 1234, 1234.5, 2]),
        (["1,234", "1,234.5"], {"decimal": "."}, [1234, 1234.5]),
        (["1,5", "many"], {}, ["1.5", "many"]),
        (["1\u00a0234,5", "\u22122"], {}, [1234.5, -2]),
        (["2.5", "1,5"], {}, ["2.5", "1,5"]),
    ],
)
def test_decimal_marks(load, cells, settings, numbers):
    text = "n;x\n" + "".join(f"1;{cell}\n" for cell in cells)
    assert load(text, ["n", "x"], ["n", "x"], **settings).rows == [(1.0, x) for x in numbers]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        ("\ufeff\n \n", "is empty"),
        (CLEAN.replace("user", "usr"), "no column 'user'; did you mean 'usr'"),
        (BODY, "no header.*data.columns"),
        ("click,user,price,user\n1,2,3,4\n", "columns 2 and 4 are both named 'user'"),
        (CLEAN + '1,"open,2\n0,b,3\n', "line 5: a quote is not closed"),
        (CLEAN + '1,"open,2\n0,"b",3\n', "line 5: a quote is not closed"),
        (FORMS["tabs"] + '1\t"a\t2\n0\t5"\t3\n', "line 5: a quoted cell seems to hold whole rows"),
        (CLEAN + "1,a,2\n" * 99_999 + '1,"a \\"b\\" c",2\n', "line 100004: .*backslash"),
        (CLEAN + "1,a,2\n" * 99_999 + "1,caf\udce9,2\n", "line 100004: .*data.encoding"),
        ('click,user,price\n1,a,"1,234"\n', "line 2, field 'price': '1,234'.*data.decimal"),
        ("click;user;price\n1;a;1,234\n", "line 2, field 'price': '1,234'.*data.decimal"),
        (CLEAN.encode("utf-16"), "data.encoding"),
        ("a,b,c\n1,2,3\n".encode("utf-16-le"), "data.encoding"),
        (FORMS["gzip"][:-12], "cut off"),
        (FORMS["gzip"][:-8] + bytes(8), "damaged"),
        (b"PK\x03\x04" + bytes(40), "Excel"),
        ("x" * (17 << 20), "line 1: the row is longer than 16 MB"),
        (CLEAN + "1,a,2\n" * 99_999 + "x" * (17 << 20) + "\n", "line 100004: the row is longer"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_refusals_name_the_cause(load, data, message):
    data = data.encode(errors="surrogateescape") if isinstance(data, str) else data
    with pytest.raises(UserError, match=message):
        load(data, NAMES, ["price"])


def test_too_few_names(load):
    with pytest.raises(UserError, match=r"names 2 columns.*have 3"):
        load(BODY, ["a"], columns=["a", "b"])


@pytest.mark.parametrize("form", ["title", "padded title", "decimal commas", "separator hint"])
def test_the_header_is_found_with_no_name_to_look_for(tmp_path, form):
    (tmp_path / "log").write_text(FORMS[form])
    assert list(recognise(str(tmp_path / "log"), FileOptions(), ()).names) == NAMES


def test_optional_columns_come_only_if_the_file_has_them(tmp_path):
    (tmp_path / "log").write_text(CLEAN)
    (rows,) = scan(str(tmp_path / "log"), FileOptions(), ["user"], optional=["weight", "Click"])
    assert rows.table.column_names == ["user", "Click"]
    assert rows.place(1) == f"{tmp_path}/log, line 3"


@pytest.mark.parametrize("cell", ["x", '"x\ny"', '"x\r\ny"', 'x"y'])
def test_rows_and_lines_across_the_parsers_blocks(load, monkeypatch, cell):
    lines = [f"{cell},{i}" if i % 7 else "short" for i in range(1, 200)]
    text = "\n".join(["user,price", *lines, "x" * 300 + ",1"])
    whole = load(text, ["user", "price"]), load(text[:-303], ["user", "price"])
    for size in range(40, 60):
        monkeypatch.setattr(delimited, "BLOCK_BYTES", size)
        assert (load(text, ["user", "price"]), load(text[:-303], ["user", "price"])) == whole
    assert (len(whole[0].rows), len(whole[0].rejected)) == (172, 28)


@pytest.mark.parametrize("packed", [False, True])
def test_a_piece_gathers_many_blocks(load, monkeypatch, packed):
    monkeypatch.setattr("clickforest.pipeline.files.text.BLOCK_BYTES", 30)
    data = "\n".join(["user", *map(str, range(500))]).encode()
    found = load(gzip.compress(data, mtime=0) if packed else data, ["user"], size=200)
    assert (found.rows, found.lines) == ([(str(i),) for i in range(500)], list(range(2, 502)))
