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

    def of_label(self, number: int) -> "Teacher":
        """For the rows in which the label's parent happened. It shares this one's functions."""
        other = Teacher(self.trained.of_label(number), self.records.of_label(number, True))
        vars(other).update(image_cache=self.image_cache, _predictors=self._predictors)
        return other

    def _outputs(self, encoded: Encoded) -> list[np.ndarray]:
        return [predict(encoded).astype(np.float64) for predict in self._predictors]

    def logits(self, encoded: Encoded) -> np.ndarray:
        """The networks' alone, without the count tower."""
        return self.trained.calibrated_logit(self._outputs(encoded))

    def label_scores(self, encoded: Encoded) -> np.ndarray:
        """[rows, labels], as the SavedModel gives them."""
        outputs, labels, scores = self._outputs(encoded), self.records.labels, []
        for number, task in enumerate(labels.tasks):
            own = self.trained.of_label(number)
            scores.append(task.link(own.with_counts(own.calibrated_logit(outputs), encoded)))
        return np.column_stack(labels.overall(scores))

    def table(self) -> np.ndarray:
        """The first network's table, with each known picture's vector in the row of its name.

        The unknown row, which a new picture gets, holds their mean.
        """
        network = self.trained.networks[0]
        table = np.array(network.table.numpy())
        if position := network.schema.position:  # all but its effects were never trained
            first, size, _ = network.schema.block(position.name)
            effects = np.arange(network.weight_columns - network.labels, network.weight_columns)
            table[first : first + size, np.delete(np.arange(table.shape[1]), effects)] = 0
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
