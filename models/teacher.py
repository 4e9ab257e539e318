"""What a forest learns from: a trained model's logits and its table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clickforest.models.image_cache import ImageCache
from clickforest.models.predictor import Predictor
from clickforest.models.trained import Trained
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.layout.vocabulary import RESERVED, UNKNOWN
from clickforest.pipeline.stored.records import Records


@dataclass
class Teacher:
    """A trained model, and the records that hold its pictures."""

    trained: Trained
    records: Records

    @cached_property
    def image_cache(self) -> ImageCache:
        return ImageCache(self.records, self.trained.networks[0])

    @cached_property
    def _predictors(self) -> list[Predictor]:
        return [Predictor(network, self.image_cache) for network in self.trained.networks]

    def logits(self, encoded: Encoded) -> np.ndarray:
        """The networks' alone, without the count tower."""
        outputs = [predict(encoded).astype(np.float64) for predict in self._predictors]
        return self.trained.calibrated_logit(outputs)

    def scores(self, encoded: Encoded) -> np.ndarray:
        """The SavedModel's."""
        return self.records.task.link(self.trained.with_counts(self.logits(encoded), encoded))

    def table(self) -> np.ndarray:
        """The first network's table, with each known picture's vector in the row of its name.

        The unknown row, which a new picture gets, holds their mean.
        """
        network = self.trained.networks[0]
        table = np.array(network.table.numpy())
        for field, encoder in network.image_fields():
            first, size, _ = network.schema.blocks[field.block]
            pictures = self.image_cache.prepared[field.name]
            chunks = (np.asarray(pictures[i : i + 64]) for i in range(0, len(pictures), 64))
            vectors = np.concatenate([encoder(chunk).numpy() for chunk in chunks])
            vectors = np.pad(vectors, [(0, 0), (network.weight_columns, 0)])
            known = slice(first + RESERVED, first + size)
            table[known] = table[first + UNKNOWN] + vectors[: size - RESERVED]
            table[first + UNKNOWN] += vectors.mean(axis=0)
        return table
