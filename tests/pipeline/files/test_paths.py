import pytest

from clickforest.pipeline.files import expand
from clickforest.runtime.errors import UserError


@pytest.fixture
def root(tmp_path):
    names = ["b.csv", "a.csv", "_own.csv", "out[1]/part-1", "out[1]/part-0", "out[1]/_SUCCESS"]
    for name in [*names, "out[1]/.part-0.crc", "out[1]/_temporary/0/part-9", "day=1/part-0"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    (tmp_path / "out[1]/part-2").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["b.csv", "a.csv", "_own.csv"], ["b.csv", "a.csv", "_own.csv"]),
        (["?.csv"], ["a.csv", "b.csv"]),
        (["out[1]/"], ["out[1]/part-0", "out[1]/part-1"]),
        (["day=*"], ["day=1/part-0"]),
    ],
)
def test_patterns(root, patterns, expected):
    assert expand([f"{root}/{one}" for one in patterns]) == [f"{root}/{one}" for one in expected]


def test_every_pattern_must_match(root):
    with pytest.raises(UserError, match=r"no data file matches .*c\.csv"):
        expand([f"{root}/a.csv", f"{root}/c.csv"])


def planted(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")


ROWS = ["_logs/_day=1/0", "_logs/day=2/0"]
LEFTOVERS = ["_tmp.-ext-10000/0", "day=2/_temporary/0", ".hive-staging/0", "_tmp.day=2/0"]
LEFTOVERS += ["_logs/0", "day=2/1._COPYING_", "day=2_$folder$", "_SUCCESS"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        *((pattern, ROWS) for pattern in ["_logs", "_logs/*", "_logs/*/0", "_logs/**/0", "_l*"]),
        ("_logs/../_logs//day=2", ["_logs/../_logs//day=2/0"]),
        ("_logs/_tmp.-ext-10000", ["_logs/_tmp.-ext-10000/0"]),
        ("_logs/.hive*/*", ["_logs/.hive-staging/0"]),
        ("_logs/**/_temporary/*", ["_logs/day=2/_temporary/0"]),
    ],
)
def test_hidden_folders_are_skipped_unless_spelled_out(tmp_path, pattern, expected):
    planted(tmp_path, *ROWS, *(f"_logs/{name}" for name in LEFTOVERS))
    assert expand([f"{tmp_path}/{pattern}"]) == [f"{tmp_path}/{name}" for name in expected]


@pytest.mark.parametrize("pattern", ["t[1]", ".", "t*/**/*.parquet", "t*/data/day=1/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/00000000000000000000.json", "a Delta"),
        ("metadata/00001-9c12d441.metadata.json", "an Iceberg"),
        (".hoodie/hoodie.properties", "a Hudi"),
    ],
)
def test_table_formats_are_refused_by_name(tmp_path, monkeypatch, pattern, marker, name):
    planted(tmp_path / "t[1]", marker, "data/day=1/old.parquet", "data/day=1/new.parquet")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=rf"t\[1\] is {name} table"):
        expand([pattern])
    assert expand(["t[1]/data/day=1/new.parquet"]) == ["t[1]/data/day=1/new.parquet"]


def test_a_folder_beside_a_table_is_read(tmp_path):
    planted(tmp_path, "t/_delta_log/0.json", "metadata/log.metadata.json", "log/0.parquet")
    assert expand([f"{tmp_path}/log"]) == [f"{tmp_path}/log/0.parquet"]
