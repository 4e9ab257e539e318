"""Block-wise model-update filtering (Chen and Huo, 2016)."""

import tensorflow as tf

from clickforest.models.options import BMUF
from clickforest.models.training.step import Stepper
from clickforest.models.training.table import assign


class BlockUpdate:
    """Replicas train alone for a block of steps. Then, with W the weights before the block,

        change = momentum * change + (the replicas' mean - W), and W += change.

    Only table rows that some replica touched are exchanged and moved. Their optimizer slots are
    averaged too. Blocks end at each check, where the momentum starts afresh, so that a checkpoint
    need not hold it.
    """

    def __init__(self, stepper: Stepper, options: BMUF) -> None:
        self.stepper, self.length = stepper, options.block
        replicas = stepper.strategy.num_replicas_in_sync
        self.momentum = 1 - 1 / replicas if options.momentum is None else options.momentum
        table = stepper.table
        self.columns = sum(table.widths)
        shapes = [[table.rows + 1, self.columns + 1], *(w.shape for w in stepper.weights)]
        self.before, self.change = (
            [tf.Variable(tf.zeros(shape), trainable=False) for shape in shapes] for _ in range(2)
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
        touched = tf.where(table.state[:, -1] > self.before[0][:, -1])[:, 0]
        rows = tf.unique(replicas.all_gather(tf.cast(touched, tf.int32), 0))[0]
        state = table.read(rows)
        own = [table.catch_up(state, step, table.strength), state[:, self.columns : -1]]
        own = [tf.concat([*own[0], own[1]], 1), *map(tf.identity, self.stepper.weights)]
        mean, *layers = replicas.all_reduce("mean", own)
        before = tf.concat(table.catch_up(tf.gather(self.before[0], rows), step, table.strength), 1)
        change = (
            self.momentum * tf.gather(self.change[0], rows)[:, :-1]
            + mean[:, : self.columns]
            - before
        )
        clock = tf.ones_like(state[:, -1:]) * step
        table.write(rows, tf.concat([before + change, mean[:, self.columns :], clock], 1))
        for variable, value in ((self.before[0], before + change), (self.change[0], change)):
            update = tf.concat([value, clock], 1)
            tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=update)
        for weight, mean, old, moved in zip(
            self.stepper.weights, layers, self.before[1:], self.change[1:], strict=True
        ):
            change = self.momentum * moved + mean - old
            for variable, value in ((weight, old + change), (old, old + change), (moved, change)):
                assign(variable, value)
