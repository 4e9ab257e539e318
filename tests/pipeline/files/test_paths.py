import pytest

from clickforest.pipeline.errors import UserError
from clickforest.pipeline.files import expand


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
