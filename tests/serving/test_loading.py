"""Stored versions open whole, or are refused with the cause."""

import json
import shutil

import numpy as np
import pytest

import clickforest
from clickforest import UserError
from clickforest.pipeline.stored import manifest
from clickforest.serving.manifest import VersionManifest


@pytest.fixture
def version(trained, tmp_path):
    return shutil.copytree(trained / "forest" / "1", tmp_path / "forest" / "1")


def resealed(folder, **changes):
    """As if a faulty writer had made the folder, checksums and all."""
    stored = json.loads((folder / manifest.NAME).read_text())
    VersionManifest.model_validate(stored | changes).write(folder)


def test_damage_to_any_file_is_refused(version):
    random = np.random.default_rng(0)
    for path in sorted(path for path in version.rglob("*") if path.is_file()):
        whole = path.read_bytes()
        at = int(random.integers(len(whole)))
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(UserError, match=r"damaged|incomplete|format"):
                clickforest.load(version.parents[1])
        path.write_bytes(whole)
    assert clickforest.load(version.parents[1]).version == 1


def test_a_newer_format_is_refused(version, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "FORMAT", manifest.FORMAT + 1)
        resealed(version)
    with pytest.raises(UserError, match="upgrade clickforest"):
        clickforest.load(version)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("table.npy", lambda a: a[:-5]),
        ("table.npy", lambda a: a[:, :-1]),
        ("table.npy", lambda a: -a),
        ("table.npy", lambda a: a.astype(object)),
        ("projections.npy", lambda a: a[:, :-1]),
        ("base.npy", lambda a: a[:-1]),
        ("schema/offsets.npy", lambda a: a * 1000),
        ("schema/offsets.npy", lambda a: a[::-1]),
        ("schema/slots.npy", lambda a: a | np.uint64(1)),
        ("schema/slots.npy", lambda a: a[:-1]),
        ("schema/slots.npy", lambda a: np.where(a > 0, a | np.uint64(0xFFFFFFF0), a)),
        ("schema/data.npy", lambda a: a[:10]),
    ],
)
def test_tables_that_do_not_fit_never_reach_the_kernel(version, name, spoil):
    np.save(version / name, spoil(np.load(version / name)))
    resealed(version)
    with pytest.raises(UserError, match="cannot be used"):
        clickforest.load(version)


def test_nothing_stored_is_a_pickle(trained):
    for path in trained.rglob("*.np[yz]"):
        loaded = np.load(path, allow_pickle=False)
        assert all(
            a.dtype != object for a in (loaded.values() if path.suffix == ".npz" else [loaded])
        )
    kinds = {path.suffix for path in trained.rglob("*.*") if path.is_file()}
    assert not kinds & {".pkl", ".pickle", ".py", ".keras"}


def test_the_wrong_place_or_engine_is_named(trained, tmp_path):
    with pytest.raises(UserError, match="has no forest version"):
        clickforest.load(tmp_path)
    with pytest.raises(UserError, match="did you mean 'savedmodel'"):
        clickforest.load(trained, "saved_model")


def test_one_sample_may_cross_a_threshold(version):
    samples = json.loads((version / manifest.NAME).read_text())["samples"]

    def loaded(*moves):
        scores = np.array(samples["scores"])
        scores[: len(moves)] += moves
        resealed(version, samples=samples | {"scores": scores.tolist()})
        return clickforest.load(version)

    assert loaded(0.005).version == 1
    for moves in ([0.05], [0.005, 0.005]):
        with pytest.raises(UserError, match="sample scores"):
            loaded(*moves)
