"""What a forest learns from: a trained model's logits and its table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clickforest.models import towers
from clickforest.models.gallery import Gallery
from clickforest.models.predictor import Predictor
from clickforest.models.trained import Trained
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.lexicon import RESERVED, UNKNOWN
from clickforest.pipeline.measures import calibration
from clickforest.pipeline.stored.records import Records


@dataclass
class Teacher:
    """A trained model beside records, whose pictures it can see."""

    trained: Trained
    records: Records

    @cached_property
    def gallery(self) -> Gallery:
        return Gallery(self.records, self.trained.networks[0])

    @cached_property
    def _predictors(self) -> list[Predictor]:
        return [Predictor(network, self.gallery) for network in self.trained.networks]

    def logits(self, encoded: Encoded) -> np.ndarray:
        each = [predict(encoded) for predict in self._predictors]
        return self.trained.calibration(np.mean(each, axis=0, dtype=np.float64))

    def scores(self, encoded: Encoded) -> np.ndarray:
        return calibration.scores(self.logits(encoded), self.records.regression)

    def table(self) -> np.ndarray:
        """The first network's table, with each known picture's vector in the row of its name.

        The unknown row, which a new picture gets, holds their mean.
        """
        network = self.trained.networks[0]
        table = np.array(network.table.numpy())
        fields = towers.of(network.schema)
        for field, tower, bank in zip(fields, network.towers, self.gallery.banks, strict=True):
            first, size, _ = network.schema.block(field.name)
            seen = [tower(np.asarray(bank[i : i + 64])).numpy() for i in range(0, len(bank), 64)]
            vectors = np.pad(np.concatenate(seen), [(0, 0), (network.weight_columns, 0)])
            table[first + RESERVED : first + size] = (
                table[first + UNKNOWN] + vectors[: size - RESERVED]
            )
            table[first + UNKNOWN] += vectors.mean(axis=0)
        return table
