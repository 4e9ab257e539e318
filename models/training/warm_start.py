"""Starting from an earlier run's weights and optimizer state."""

from pathlib import Path

import numpy as np

from clickforest.models.manifest import Head, NetworkManifest
from clickforest.models.options import ModelOptions
from clickforest.models.registry import parse_model
from clickforest.models.trained import load_arrays, set_weights
from clickforest.models.training.loop import Loop, StoredLayers
from clickforest.models.training.variables import chunks
from clickforest.pipeline.encoding.remap import row_map
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError


class WarmStart:
    """One network of an earlier run."""

    def __init__(self, folder: Path, number: int, model: ModelOptions) -> None:
        self.folder, self.number = folder, number
        self.manifest = NetworkManifest.read(folder)
        self.record = self.manifest.members[number]
        # Options that the job leaves open stay as they were, whatever their defaults are today.
        stated = model.model_dump(mode="json", exclude_unset=True)
        if any(self.record.model.get(key) != value for key, value in stated.items()):
            raise UserError(f"cannot warm-start: {folder} holds another model, or other options")
        self.model = parse_model(self.record.model)

    def stored_layers(self, records: Records) -> StoredLayers | None:
        """None without a pretrained tower."""
        if not self.record.towers:
            return None
        self._row_map(records)  # refuses other features, for which the layers would not fit
        _, *layers = load_arrays(self.folder / f"weights-{self.number}.npz")
        return StoredLayers(self.record.towers, layers)

    def heads_for(self, records: Records) -> list[Head]:
        then = [other.label for other in self.manifest.by_label]
        shapes = [
            [(la.column, la.task, la.after) for la in each]
            for each in (then, records.labels.labels)
        ]
        if shapes[0] != shapes[1] and max(map(len, shapes)) > 1:
            raise UserError("cannot warm-start: the earlier run had other `labels`")
        return self.record.heads

    def _row_map(self, records: Records) -> tuple[np.ndarray, np.ndarray]:
        if self.manifest.label.task != records.task.name:
            raise UserError("cannot warm-start: the earlier run had another `task`")
        return row_map(records.schema, Schema.load(self.folder / "schema"))

    def carry_over(self, loop: Loop) -> None:
        """Every id scores as it did. A new one starts from the unknown row, with empty slots."""
        rows, known = self._row_map(loop.records)
        for group in ("wide", "embeddings", "dense"):
            name = getattr(self.record.train, group).name
            if getattr(loop.options, group).name != name:
                raise UserError(f"cannot warm-start: train.{group} was {name} in the earlier run")
        table, *layers = load_arrays(self.folder / f"weights-{self.number}.npz")
        state, *variables = load_arrays(self.folder / f"state-{self.number}.npz")
        for chunk in chunks(len(rows)):
            carried = state[rows[chunk]] * known[chunk, None]
            carried[:, : table.shape[1]], carried[:, -1] = table[rows[chunk]], 0
            loop.table.put(chunk, carried)
        set_weights(loop.stepper.variables(), variables)
        set_weights(loop.network.layer_weights, layers)
        loop.stepper.earlier_steps.assign(variables[-2] + variables[-1])
        loop.stepper.step.assign(0)

    def table_for(self, schema: Schema) -> np.ndarray:
        """The earlier weights of each of the schema's rows."""
        rows, _ = row_map(schema, Schema.load(self.folder / "schema"))
        return load_arrays(self.folder / f"weights-{self.number}.npz")[0][rows]
