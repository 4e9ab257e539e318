"""What a forest learns from: a trained model's logits and its table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clickforest.models import image_encoder
from clickforest.models.image_cache import ImageCache
from clickforest.models.predictor import Predictor
from clickforest.models.trained import Trained
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.layout.vocabulary import RESERVED, UNKNOWN
from clickforest.pipeline.stored.records import Records


@dataclass
class Teacher:
    """A trained model beside records, whose pictures it can see."""

    trained: Trained
    records: Records

    @cached_property
    def image_cache(self) -> ImageCache:
        return ImageCache(self.records, self.trained.networks[0])

    @cached_property
    def _predictors(self) -> list[Predictor]:
        return [Predictor(network, self.image_cache) for network in self.trained.networks]

    def logits(self, encoded: Encoded) -> np.ndarray:
        each = [predict(encoded) for predict in self._predictors]
        return self.trained.calibration(np.array(each, np.float64).mean(axis=0))

    def scores(self, encoded: Encoded) -> np.ndarray:
        return self.records.task.link(self.logits(encoded))

    def table(self) -> np.ndarray:
        """The first network's table, with each known picture's vector in the row of its name.

        The unknown row, which a new picture gets, holds their mean.
        """
        network = self.trained.networks[0]
        table = np.array(network.table.numpy())
        fields = image_encoder.fields_of(network.schema)
        for field, encoder, bank in zip(
            fields, network.image_encoders, self.image_cache.banks, strict=True
        ):
            first, size, _ = network.schema.block(field.name)
            seen = [encoder(np.asarray(bank[i : i + 64])).numpy() for i in range(0, len(bank), 64)]
            vectors = np.pad(np.concatenate(seen), [(0, 0), (network.weight_columns, 0)])
            table[first + RESERVED : first + size] = (
                table[first + UNKNOWN] + vectors[: size - RESERVED]
            )
            table[first + UNKNOWN] += vectors.mean(axis=0)
        return table
