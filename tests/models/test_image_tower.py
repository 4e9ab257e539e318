import shutil

import huggingface_hub
import numpy as np
import pytest

import clickforest
from clickforest.models import image_tower
from clickforest.models.image_encoder import ImageEncoder
from clickforest.models.training.trainer import Trainer
from clickforest.models.training.warm_start import WarmStart
from clickforest.pipeline.features.image import Image
from tests.models import logs
from tests.models.test_image_encoder import resnet_in

HEAD = "a" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The revisions that a mock hub was asked for."""
    asked = []

    def download(name, file, revision):
        asked.append(revision)
        folder = tmp_path / (HEAD if revision == "main" else revision)
        resnet_in(folder)
        return str(folder / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    image_tower._download.cache_clear()
    yield asked
    image_tower._download.cache_clear()


@pytest.mark.parametrize(
    ("source", "revision"),
    [
        ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
        ("timm/resnet18.a1_in1k@" + "b" * 40, "b" * 40),
    ],
)
def test_a_pinned_tower_is_fetched_by_its_commit(source, revision, hub, capfd):
    assert image_tower.fetch(source)[0].commit == revision
    assert hub == [revision]
    assert "to pin" not in capfd.readouterr().err


def test_a_branch_is_resolved_once_and_its_commit_is_said(hub, capfd):
    assert [image_tower.fetch("some/net")[0].commit for _ in range(2)] == [HEAD, HEAD]
    assert hub == ["main"]
    assert f"`tower: some/net@{HEAD}`" in capfd.readouterr().err


def test_a_stored_tower_is_built_without_the_hub(hub):
    feature = Image(tower="some/net", size=16)
    first = ImageEncoder(feature, 2)
    image_tower._download.cache_clear()
    second = ImageEncoder(
        feature, 2, image_tower.Tower.model_validate_json(first.tower.model_dump_json())
    )
    second.set_weights(first.get_weights())
    pixels = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
    assert np.array_equal(first.prepare(pixels), second.prepare(pixels))
    assert hub == ["main"]


def test_a_copied_run_opens_and_warm_starts_without_the_hub(hub, tmp_path):
    log = clickforest.simulate(tmp_path / "log.csv", 600, kind="images")
    features = {"picture": {"kind": "image", "tower": "some/net", "size": 16}}
    job = {"data": {"train": log}, "label": "click", "features": features}
    records, model = clickforest.prepare(job, tmp_path / "run"), logs.model("deepctr")
    first = Trainer(records)
    logs.save(first.train(model, logs.options()), records, tmp_path / "copy" / "network")
    shutil.rmtree(tmp_path / HEAD)
    image_tower._download.cache_clear()
    [network] = clickforest.networks(tmp_path / "copy")
    assert network.towers["picture"].commit == HEAD
    second, start = Trainer(records), WarmStart(tmp_path / "copy" / "network", 0, model)
    assert second.train(model, logs.options(), warm_start=start).record.towers == network.towers
    assert np.array_equal(*(made.image_cache.prepared["picture"] for made in (first, second)))
    assert hub == ["main"]
