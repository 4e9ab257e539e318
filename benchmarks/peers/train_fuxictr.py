"""FuxiCTR, through its data loader and its training step.

Its package holds the layers but not these three models, so they are put together here.
"""

import itertools
import time
from typing import Any

import torch
from fuxictr.features import FeatureMap
from fuxictr.pytorch import layers
from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader
from fuxictr.pytorch.models import BaseModel

from benchmarks.peers.steps import ATTENTION, BATCH, HIDDEN, WIDTH, Rows, Steps, serve


def feature_map(rows: Rows) -> FeatureMap:
    described = FeatureMap("benchmark", "")
    described.labels, features = ["label"], described.features
    for name, size in rows.sizes.items():
        features[name] = {"type": "categorical", "vocab_size": size, "padding_idx": 0}
    for (name, longest), of in zip(rows.histories.items(), rows.candidates, strict=True):
        features[name] = {"type": "sequence", "max_len": longest, "share_embedding": of}
    # As `numeric`, each number would get an embedding, which is more work than the others do.
    features.update({name: {"type": "meta"} for name in rows.numbers})
    described.num_fields = described.get_num_fields()
    described.set_column_index()
    return described


class Model(BaseModel):
    def __init__(self, name: str, rows: Rows, optimizer: str) -> None:
        super().__init__(feature_map(rows), verbose=0, model_root="", metrics=[])
        self.name, self.rows, self._max_gradient_norm = name, rows, 10.0
        self.embed = layers.FeatureEmbeddingDict(self.feature_map, WIDTH)
        inputs = WIDTH * self.feature_map.num_fields + len(rows.numbers)
        self.mlp = layers.MLP_Block(inputs, list(HIDDEN), output_dim=1)
        if name == "din":
            width = WIDTH * len(rows.histories)
            self.attend = layers.DIN_Attention(width, list(ATTENTION), use_softmax=True)
        else:
            wide = layers.FactorizationMachine if name == "deepfm" else layers.LogisticRegression
            self.wide = wide(self.feature_map)
        self.compile(optimizer, "binary_crossentropy", 0.001)
        self.reset_parameters()

    def forward(self, batch: dict[str, Any]) -> dict[str, Any]:
        rows, ids = self.rows, self.get_inputs(batch)
        embedded = self.embed(ids)
        vectors = torch.stack([embedded[name] for name in rows.sizes], 1)
        parts = [vectors.flatten(1), *(batch[name].float()[:, None] for name in rows.numbers)]
        if self.name == "din":
            candidate, history = (
                torch.cat([embedded[name] for name in names], -1)
                for names in (rows.candidates, rows.histories)
            )
            parts.append(self.attend(candidate, history, ids[next(iter(rows.histories))] != 0))
        logit = self.mlp(torch.cat(parts, 1))
        if self.name != "din":
            logit = logit + (self.wide(ids, vectors) if self.name == "deepfm" else self.wide(ids))
        return {"y_pred": self.output_activation(logit)}


def build(name: str, data: str, tuned: bool) -> Steps:
    model = Model(name, Rows(data), "Adagrad" if tuned else "adam").train()
    loader = NpzDataLoader(model.feature_map, data, BATCH, shuffle=True)
    stream = itertools.chain.from_iterable(itertools.repeat(loader))

    def steps(batches: int) -> float:
        began = time.perf_counter()
        for batch in itertools.islice(stream, batches):
            model.train_step(batch).item()
        return time.perf_counter() - began

    return steps


if __name__ == "__main__":
    serve(build)
