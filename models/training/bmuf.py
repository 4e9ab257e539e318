"""Block-wise model-update filtering (Chen and Huo, 2016)."""

import tensorflow as tf

from clickforest.models.options import BMUF
from clickforest.models.training.step import Stepper
from clickforest.models.training.table import assign, scatter, zeros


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
        self.before, self.change = (
            [
                zeros(table.rows + 1, self.columns + 1),
                *(tf.Variable(tf.zeros(w.shape), trainable=False) for w in stepper.weights),
            ]
            for _ in range(2)
        )
        self.begin = tf.function(lambda: stepper.strategy.run(self._begin), autograph=False)
        self.merge = tf.function(lambda: stepper.strategy.run(self._merge), autograph=False)

    def _begin(self) -> None:
        state = self.stepper.table.state
        table = tf.concat([state[:, : self.columns], state[:, -1:]], 1)
        for before, change, now in zip(
            self.before, self.change, [table, *self.stepper.weights], strict=True
        ):
            assign(before, tf.identity(now))
            assign(change, tf.zeros_like(now))

    def _merge(self) -> None:
        replicas = tf.distribute.get_replica_context()
        table, step = self.stepper.table, self.stepper.step
        touched = tf.where(tf.identity(table.touched) > 0)[:, 0]
        rows = tf.unique(replicas.all_gather(tf.cast(touched, tf.int32), 0))[0]
        _, state, weights = table.rows_at(rows, step)
        own = [*weights, state[:, self.columns : -1]]
        slots = [slot for some in self.stepper.slots for slot in some]
        mean, *layers = replicas.all_reduce(
            "mean", [tf.concat(own, 1), *map(tf.identity, [*self.stepper.weights, *slots])]
        )
        for slot in reversed(slots):
            assign(slot, layers.pop())
        before = tf.concat(table.catch_up(tf.gather(self.before[0], rows), step), 1)
        change = (
            self.momentum * tf.gather(self.change[0], rows)[:, :-1]
            + mean[:, : self.columns]
            - before
        )
        clock = tf.ones_like(state[:, -1:]) * step
        table.write(rows, tf.concat([before + change, mean[:, self.columns :], clock], 1))
        for variable, value in ((self.before[0], before + change), (self.change[0], change)):
            scatter(variable, rows, tf.concat([value, clock], 1))
        scatter(table.touched, rows, tf.zeros_like(clock[:, 0]))
        for weight, mean, old, moved in zip(
            self.stepper.weights, layers, self.before[1:], self.change[1:], strict=True
        ):
            change = self.momentum * moved + mean - old
            for variable, value in ((weight, old + change), (old, old + change), (moved, change)):
                assign(variable, value)
