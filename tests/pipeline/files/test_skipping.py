import pytest

from clickforest.pipeline.files import FileOptions, for_another_file, scan
from clickforest.runtime.errors import UserError

ROWS = "a,1\nb,2\nc,3\n"
HEADLESS = {"columns": ["user", "price"]}


def users(folder, text, **options):
    (folder / "log").write_text(text, "latin-1")
    path, trained = str(folder / "log"), FileOptions(skip_lines=2, **options)
    (rows,) = scan(path, for_another_file(path, trained, ["user"]), ["user"])
    return rows.table["user"].to_pylist()


@pytest.mark.parametrize(
    ("above", "options"),
    [
        ("user,report\nx,y\nuser,price\n", {}),
        ("Report\nuser,price\n", {}),
        ("user,price\n", {}),
        ("Report\n2024,01,02\n", HEADLESS),
        ("Rapport\nde l'été\n", HEADLESS),
    ],
)
def test_no_row_is_lost(tmp_path, above, options):
    assert users(tmp_path, above + ROWS, **options) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "options", "line"),
    [(ROWS, HEADLESS, 1), ("Report\n" + ROWS, HEADLESS, 2), ('{"user": "a"}\n' * 3, {}, 1)],
)
def test_lines_that_may_be_rows_are_not_skipped(tmp_path, text, options, line):
    with pytest.raises(UserError, match=f"line {line} looks like a row.*--skip-lines"):
        users(tmp_path, text, **options)
