"""A pretrained image tower: where its weights come from, and what a run keeps about it."""

import functools
import os
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from clickforest.pipeline.stored.manifest import Stored
from clickforest.runtime import progress
from clickforest.runtime.errors import UserError, quoted

_FILE = "model.safetensors"
_PINNED = {"timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf"}


class Tower(Stored):
    """Enough to build its layers again, for weights that are at hand."""

    commit: str | None
    """On the model hub; None for a folder."""
    kernels: dict[str, tuple[int, ...]]
    """Each convolution's shape: outputs, inputs, height and width."""


def fetch(source: str) -> tuple[Tower, dict[str, np.ndarray]]:
    """`source` is a folder, or NAME or NAME@REVISION on the model hub."""
    try:
        if os.path.isdir(source):
            path, commit = Path(source, _FILE), None
        else:
            path = _download(source)
            commit = path.parent.name  # the hub's cache has a folder for each commit
        weights = load_file(path)
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(
            f"the tower {quoted(source, 200)} is not `small`, `paper`, a folder with {_FILE} or a "
            f"model that can be downloaded: {str(error).splitlines()[0]}"
        ) from None
    kernels = {k.removesuffix(".weight"): w.shape for k, w in weights.items() if w.ndim == 4}
    return Tower(commit=commit, kernels=kernels), weights


@functools.cache
def _download(source: str) -> Path:
    """Once, so that a branch that moves cannot give a run's networks different weights."""
    from huggingface_hub import hf_hub_download

    name, _, revision = source.partition("@")
    revision = revision or _PINNED.get(name, "main")
    path = Path(hf_hub_download(name, _FILE, revision=revision))
    if path.parent.name != revision:
        progress.say(f"Note: to pin the tower's weights, write `tower: {name}@{path.parent.name}`")
    return path
