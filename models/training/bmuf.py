"""Block-wise model-update filtering (Chen and Huo, 2016)."""

import tensorflow as tf

from clickforest.models.options import BMUF
from clickforest.models.training.step import Stepper
from clickforest.models.training.variables import assign, scatter, zeros


class BlockUpdate:
    """Replicas train alone for a block of steps. Then, with W the weights before the block,

        change = momentum * change + (the replicas' mean - W), and W += change.

    Only table rows that some replica touched are exchanged and moved. Optimizer slots are
    averaged. Blocks end at each check, where the momentum starts afresh, so that a checkpoint
    need not hold it.
    """

    def __init__(self, stepper: Stepper, options: BMUF) -> None:
        self.stepper, self.length = stepper, options.block
        replicas = stepper.strategy.num_replicas_in_sync
        self.momentum = 1 - 1 / replicas if options.momentum is None else options.momentum
        table = stepper.table
        self.columns = sum(table.widths)
        table.touched = zeros(table.rows + 1)
        self.before, self.change = self._zeros_like_weights(), self._zeros_like_weights()
        self.begin = tf.function(lambda: stepper.strategy.run(self._begin), autograph=False)
        self.merge = tf.function(lambda: stepper.strategy.run(self._merge), autograph=False)

    def _zeros_like_weights(self) -> list[tf.Variable]:
        """For the table's weights, with the step that last wrote each row; then for the layers'."""
        layers = [tf.Variable(tf.zeros(w.shape), trainable=False) for w in self.stepper.weights]
        return [zeros(self.stepper.table.rows + 1, self.columns + 1), *layers]

    def _begin(self) -> None:
        state = self.stepper.table.state
        table = tf.concat([state[:, : self.columns], state[:, -1:]], 1)
        weights = [table, *self.stepper.weights]
        for before, change, now in zip(self.before, self.change, weights, strict=True):
            assign(before, tf.identity(now))
            assign(change, tf.zeros_like(now))

    def _merge(self) -> None:
        replicas = tf.distribute.get_replica_context()
        table, weights = self.stepper.table, self.stepper.weights
        touched = tf.where(tf.identity(table.touched) > 0)[:, 0]
        rows, _ = tf.unique(replicas.all_gather(touched, 0))
        own = table.rows_at(rows, self.stepper.step)
        own_rows = tf.concat([*own.weights, own.state[:, self.columns : -1]], 1)
        slots = [slot for slots in self.stepper.slots for slot in slots]
        own_layers = [tf.identity(variable) for variable in (*weights, *slots)]
        mean_rows, *means = replicas.all_reduce("mean", [own_rows, *own_layers])
        self._merge_rows(rows, mean_rows)
        for slot, mean in zip(slots, means[len(weights) :], strict=True):
            assign(slot, mean)
        for i, weight in enumerate(weights):
            before, last_change = self.before[i + 1], self.change[i + 1]
            change = self.momentum * last_change + means[i] - before
            merged = before + change
            assign(weight, merged)
            assign(before, merged)
            assign(last_change, change)

    def _merge_rows(self, rows: tf.Tensor, mean: tf.Tensor) -> None:
        table, step = self.stepper.table, self.stepper.step
        mean_weights, mean_slots = mean[:, : self.columns], mean[:, self.columns :]
        before = tf.concat(table.catch_up(tf.gather(self.before[0], rows), step), 1)
        last_change = tf.gather(self.change[0], rows)[:, :-1]
        change = self.momentum * last_change + mean_weights - before
        merged = before + change
        steps = tf.ones_like(rows, tf.float32)[:, None] * step
        table.write(rows, tf.concat([merged, mean_slots, steps], 1))
        scatter(self.before[0], rows, tf.concat([merged, steps], 1))
        scatter(self.change[0], rows, tf.concat([change, steps], 1))
        scatter(table.touched, rows, tf.zeros_like(rows, tf.float32))
