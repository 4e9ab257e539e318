import os
import pickle
from pathlib import Path

import pytest
from pyarrow import fs

from clickforest.runtime import object_store, storage
from clickforest.runtime.errors import UserError

NAMES = [
    "a.csv",
    "b.txt",
    ".c.csv",
    "x/a.csv",
    "x/y/b.csv",
    "x/.z/c.csv",
    "d=1/é +%.csv",
    "[k]/a.csv",
]
PATTERNS = ["a.csv", "x", "x/", "*", "*.csv", ".*", "**", "**/*.csv", "x/**", "x/**/*.csv", "*/"]
PATTERNS += ["*/*.csv", "?/*/b.csv", "d=?/*", "[k]/a.csv", "[[]k]/*", "**/y/*", "**/.z/*", "no/*"]


def write(path, data=b"some"):
    with storage.create(path) as file:
        file.write(data)


@pytest.fixture
def new_clients():
    object_store._client.cache_clear()
    yield
    object_store._client.cache_clear()


def test_a_glob_names_the_same_files_as_on_a_disk(bucket, tmp_path):
    for name in NAMES:
        write(f"{bucket}/{name}")
        write(f"{tmp_path}/{name}")
    client = fs.S3FileSystem(endpoint_override=object_store.endpoint())
    client.create_dir(f"{bucket.removeprefix('s3://')}/x/marked.csv")
    for pattern in PATTERNS:
        local = [
            path.replace(str(tmp_path), bucket) for path in storage.match(f"{tmp_path}/{pattern}")
        ]
        assert storage.match(f"{bucket}/{pattern}") == local, pattern


def test_a_glob_lists_no_folder_that_it_cannot_match(bucket, s3):
    write(f"{bucket}/day_1.csv")
    for number in range(20):
        write(f"{bucket}/other/{number}-{'x' * 200}")
    s3.reset()
    assert storage.match(f"{bucket}/day_*.csv") == [f"{bucket}/day_1.csv"]
    assert s3.downloaded() < 20 * 200


def test_an_object_reads_like_a_file(bucket):
    write(f"{bucket}/a.gz", b"0123456789")
    with storage.open_file(f"{bucket}/x/..//a.gz") as file:
        assert (file.read(2), file.seek(-3, os.SEEK_END), file.read()) == (b"01", 7, b"789")
        assert (file.seek(20), file.read(1), file.tell()) == (20, b"", 20)


def test_a_stamp_changes_with_the_content_alone(bucket):
    url, stamps = f"{bucket}/a", []
    for data in (b"one", b"two", b"one"):
        write(url, data)
        stamps.append(storage.stamps([url, f"{bucket}/missing"]))
    assert list(stamps[0]) == [url]
    assert stamps[0] == stamps[2] != stamps[1]


def test_a_process_makes_one_client(bucket, new_clients):
    object_store.each(lambda number: write(f"{bucket}/{number}"), range(8))
    storage.stamps(storage.match(f"{bucket}/*"))
    storage.remove_tree(bucket)
    assert storage.match(f"{bucket}/**") == []
    assert object_store._client.cache_info().misses == 1


def test_a_failed_write_leaves_the_store_as_it_was(bucket, s3):
    write(f"{bucket}/old", b"old")
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), storage.create(f"{bucket}/{name}") as file:
            file.write(b"half")
            raise KeyboardInterrupt
    for request in ("?uploads", "partNumber=2"):
        s3.drops = lambda method, path, request=request: request in path
        with pytest.raises(OSError, match="NETWORK_CONNECTION"):
            write(f"{bucket}/old", bytes(11 << 20))
    assert {name: entry.size for name, entry in object_store.objects(bucket).items()} == {"old": 3}


def test_a_network_failure_is_an_os_error(bucket, s3):
    write(f"{bucket}/a")
    file = storage.open_file(f"{bucket}/a")
    s3.drops = lambda method, path: True
    with pytest.raises(OSError) as caught:
        file.read()
    assert pickle.loads(pickle.dumps(caught.value)).filename == f"{bucket}/a"
    s3.reset()
    assert file.read() == b"some"


def test_a_missing_object_is_the_users_error(bucket):
    with pytest.raises(UserError, match=f"{bucket}/a does not exist"):
        storage.open_file(f"{bucket}/a")


@pytest.mark.parametrize("wrong", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_key_is_the_users_error(bucket, monkeypatch, new_clients, wrong):
    monkeypatch.setenv(wrong, "mistyped")
    for action in (storage.open_file, object_store.entries, write):
        with pytest.raises(UserError, match=f"{bucket}/a: access is denied") as caught:
            action(f"{bucket}/a")
        assert "mistyped" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "s3://id:hush@logs/a",
        "s3://id:hush/hush@logs/a",
        "s3://logs/a?key=hush",
        "ftp://hush@logs/a",
    ],
)
def test_a_url_with_keys_is_refused_and_not_shown(url, monkeypatch):
    monkeypatch.setattr(object_store, "_client", None)
    for action in (storage.open_file, storage.match, storage.create, storage.url_of, storage.local):
        with pytest.raises(UserError, match="URL") as caught:
            action(url)
        assert "hush" not in str(caught.value)


def test_a_url_that_went_through_path_is_no_local_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="not a URL"):
        write(str(Path("s3://logs/a")))
    assert not os.listdir()
