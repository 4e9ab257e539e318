import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

import clickforest
from clickforest import UserError
from clickforest.models.image_encoder import ImageEncoder, decode
from clickforest.pipeline.features.image import Image

CONVOLUTIONS = {
    ("conv1", "bn1"): (4, 3, 7),
    ("layer1.0.conv1", "layer1.0.bn1"): (4, 4, 3),
    ("layer1.0.conv2", "layer1.0.bn2"): (4, 4, 3),
    ("layer2.0.conv1", "layer2.0.bn1"): (8, 4, 3),
    ("layer2.0.conv2", "layer2.0.bn2"): (8, 8, 3),
    ("layer2.0.downsample.0", "layer2.0.downsample.1"): (8, 4, 1),
}


def resnet_in(folder):
    random, weights = np.random.default_rng(0), {}
    for (conv, norm), (out, into, size) in CONVOLUTIONS.items():
        weights[f"{conv}.weight"] = random.normal(0, 1 / size, (out, into, size, size))
        for part in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{part}"] = random.uniform(0.5, 1.5, out)
    folder.mkdir()
    save_file({k: v.astype(np.float32) for k, v in weights.items()}, folder / "model.safetensors")
    return weights


def test_a_resnet_computes_what_its_weights_mean_in_pytorch(tmp_path):
    w, names = resnet_in(tmp_path / "net"), iter(CONVOLUTIONS)

    def windows(x, size, stride, fill=0.0):
        x = np.pad(x, [(size // 2,) * 2] * 2 + [(0, 0)], constant_values=fill)
        return sliding_window_view(x, (size, size), (0, 1))[::stride, ::stride]

    def layer(x, stride=1):
        conv, norm = next(names)
        x = np.einsum(
            "hwcij,ocij->hwo", windows(x, w[f"{conv}.weight"].shape[2], stride), w[f"{conv}.weight"]
        )
        x = (x - w[f"{norm}.running_mean"]) / np.sqrt(w[f"{norm}.running_var"] + 1e-5)
        return x * w[f"{norm}.weight"] + w[f"{norm}.bias"]

    pixels = np.random.default_rng(1).integers(256, size=(32, 32, 3), dtype=np.uint8)
    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = windows(layer(x, 2).clip(0), 3, 2, -np.inf).max(axis=(3, 4))
    x = (x + layer(layer(x).clip(0))).clip(0)
    x = (layer(layer(x, 2).clip(0)) + layer(x, 2)).clip(0)
    encoder = ImageEncoder(Image(tower=str(tmp_path / "net"), size=32), 2)
    np.testing.assert_allclose(encoder.prepare(pixels[None])[0], x.mean(axis=(0, 1)), rtol=1e-4)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_pretrained_tower_learns_and_travels_in_the_export(tmp_path, fine_tune):
    first = resnet_in(tmp_path / "net")["conv1.weight"].transpose(2, 3, 1, 0)
    log = clickforest.simulate(tmp_path / "log.csv", 6000, kind="images")
    picture = {"kind": "image", "tower": str(tmp_path / "net"), "size": 16, "fine_tune": fine_tune}
    job = {"data": {"train": log}, "label": "click", "features": {"picture": picture}}
    job |= {
        "model": {"name": "deepctr", "hidden": [8]},
        "train": {"epochs": 10, "search": not fine_tune},
    }
    summary = clickforest.train(job, tmp_path / "run")
    [network] = clickforest.networks(tmp_path / "run")
    # As good as logistic regression on what this small, random CNN sees.
    encoder, frame = network.image_encoders[0], pd.read_csv(log)
    names, shown = np.unique(frame.picture, return_inverse=True)
    pixels = np.stack([decode((tmp_path / name).read_bytes(), 16) for name in names])
    seen = scale(encoder.cnn(pixels).numpy().astype(float))[shown]
    oracle = roc_auc_score(
        frame.click, LogisticRegression().fit(seen, frame.click).decision_function(seen)
    )
    assert summary["engines"]["savedmodel"]["valid"]["auc"] > max(oracle - 0.05, 0.56)
    assert np.allclose(network.image_encoders[0].cnn.weights[0].numpy(), first) != fine_tune
    rows = clickforest.dataset(tmp_path / "run", "valid")
    network.save(tmp_path / "network.keras")
    shutil.rmtree(tmp_path / "net")
    reloaded = keras.saving.load_model(tmp_path / "network.keras")
    np.testing.assert_allclose(reloaded.predict(rows), network.predict(rows), atol=1e-6)
    assert len(reloaded.trainable_weights) == len(network.trainable_weights)
    scores = clickforest.predict(tmp_path / "run", frame[:20], "savedmodel", images=str(tmp_path))
    assert np.ptp(scores) > 0.05


def test_the_papers_tower_has_its_seventeen_convolutions():
    cnn = ImageEncoder(Image(tower="paper"), 128).cnn
    kernels = [layer.kernel.shape for layer in cnn.layers if hasattr(layer, "kernel")]
    assert [(k[0], k[3]) for k in kernels] == [
        (5, 32),
        *((3, c) for c in (32, 64, 128, 256) for _ in range(4)),
    ]
    assert cnn.get_layer(index=-1).input.shape[1:] == (7, 7, 256)


def test_a_folder_without_a_resnet_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"model\.safetensors"):
        ImageEncoder(Image(tower=str(tmp_path)), 2)
    save_file({"patch_embed.weight": np.zeros(3, np.float32)}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="not a plain ResNet"):
        ImageEncoder(Image(tower=str(tmp_path)), 2)
