"""A picture, named by a path relative to the data file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from clickforest.pipeline.features.base import FeatureLayout, Vocabulary
from clickforest.pipeline.features.categorical import OneId
from clickforest.pipeline.layout.table import Tensor
from clickforest.pipeline.layout.vocabulary import MISSING, UNKNOWN

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph


class Image(OneId):
    """A JPEG, PNG, GIF, BMP or WebP file. Records hold its name's id, and each picture once."""

    kind: Literal["image"] = "image"
    holds_images = True
    is_counted = False  # each run numbers its pictures anew

    tower: str = "small"
    """`small`, `paper` (Chen et al., 2016), or a pretrained ResNet in timm's layout, given as a
    folder or as a name on huggingface.co such as timm/resnet18.a1_in1k. NAME@COMMIT pins it."""
    fine_tune: bool = False
    """Train a pretrained tower too. The other towers are always trained."""
    size: int | None = Field(None, ge=16, le=1024)
    """The side in pixels to which pictures are resized; by default the tower's own."""

    def vocabularies(self) -> dict[str, Vocabulary]:
        return {self.name: Vocabulary(min_count=1, max_size=2**31)}

    def declare(self, layout: FeatureLayout) -> None:
        layout.reserve(self.name)
        layout.add_field(self.name, self)

    def blank_in_graph(self, given: Tensor) -> Tensor:
        return given

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        """The graph gets a picture's bytes, not its name, so its id only says if there is one."""
        import tensorflow as tf

        names = [feature.name for feature in features]
        graph.ids.append(
            tf.where(graph.matrix(names) == "", MISSING, UNKNOWN) + graph.firsts(names)
        )
