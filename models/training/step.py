"""One training step, on any number of replicas."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from clickforest.models import heads
from clickforest.models.fields import Tensor
from clickforest.models.network import ROW_TYPE, Batch, Network
from clickforest.models.options import TrainOptions
from clickforest.models.training import xla
from clickforest.models.training.optimizers import Optimizer
from clickforest.models.training.table import Table, TouchedRows
from clickforest.models.training.variables import assign, is_seed


def _indices_as(kind: tf.DType, batch: Batch, convert: Callable[..., object] = tf.cast) -> Batch:
    """A batch's ids and lists, which the feeder gives as uint32, and layers take as int32."""
    indices = {key: batch[key] for key in ("ids", "lists")}
    return tf.nest.map_structure(lambda tensor: convert(tensor, kind), indices)


class Stepper:
    """Create it in the strategy's scope. `options` have no open defaults left."""

    def __init__(
        self, network: Network, options: TrainOptions, rows: int, offset: float = 0.0
    ) -> None:
        self.network, self.options, self.offset = network, options, offset
        self.strategy = tf.distribute.get_strategy()
        self.batch_size = options.batch_size or 1
        self.epochs_per_step = self.batch_size / rows
        replicas = self.strategy.num_replicas_in_sync
        self.alone = options.bmuf is not None or replicas == 1
        """Whether a replica's step needs nothing from the others."""
        self.own_rows = self.batch_size // (replicas if self.alone else 1)
        self.optimizer = Optimizer(options.dense, self.batch_size)
        wide = Optimizer(options.wide, self.batch_size)
        embeddings = Optimizer(options.embeddings, self.batch_size)
        self.table = Table(network, wide, embeddings, self.epochs_per_step)
        self.weights = [w.value for w in network.layer_weights if w.trainable]
        self.slots = [
            [tf.Variable(tf.zeros(w.shape), trainable=False) for _ in range(self.optimizer.slots)]
            for w in self.weights
        ]
        self.step = tf.Variable(0.0, trainable=False)
        self.earlier_steps = tf.Variable(0.0, trainable=False)
        layers = (network.body, *network.image_encoders)
        self.layer_variables = [v for layer in layers for v in layer.variables]
        self.seeds = [(v.value, int(v.numpy()[0])) for v in self.layer_variables if is_seed(v)]
        # Batch statistics would count the row that pads lists, and they talk across replicas.
        normalises = bool(network.body.non_trainable_weights)
        unsuited = normalises and (network.schema.lists or replicas > 1)
        # Each batch has its own number of pictures.
        self.compiles = bool(options.xla and not unsuited and not network.image_encoders)
        inputs, label, weight = network.example_spec()
        inputs |= _indices_as(tf.uint32, inputs, lambda spec, kind: tf.TensorSpec(spec.shape, kind))
        rows_spec = tf.TensorSpec([None], ROW_TYPE)
        self.spec = inputs | {"rows": rows_spec, "label": label, "weight": weight}
        self.traced: Callable[[Sequence[Batch]], Tensor] | None = None

    def variables(self) -> list[tf.Variable]:
        """All that a step changes, but the table."""
        layers = [variable.value for variable in self.layer_variables]
        slots = [slot for slots in self.slots for slot in slots]
        return [*layers, *slots, self.earlier_steps, self.step]

    def __call__(self, batches: Sequence[Batch]) -> Tensor:
        """Takes one batch per replica of this machine, and gives the mean loss."""
        if self.traced is None:
            function = tf.function(self._all_replicas, autograph=False)
            self.traced = function.get_concrete_function([self.spec] * len(batches))
        return self.traced(batches)

    def _all_replicas(self, batches: Sequence[Batch]) -> Tensor:
        remaining = iter(batches)
        spread = self.strategy.experimental_distribute_values_from_function(
            lambda _: next(remaining)
        )
        losses = self.strategy.run(self._one_replica, (spread,))
        return self.strategy.reduce("mean" if self.alone else "sum", losses, None)

    def _one_replica(self, batch: Batch) -> Tensor:
        replicas = tf.distribute.get_replica_context()
        for variable, seed in self.seeds if replicas.num_replicas_in_sync > 1 else ():
            # Copies of one generator would drop the same units on every replica.
            own = seed + tf.cast(replicas.replica_id_in_sync_group, variable.dtype)
            assign(variable, tf.stack([own, variable[1]]))
        compiled = xla.compiled if self.compiles else lambda function: function
        if self.alone:
            return compiled(self._step_alone)(batch)
        rows = self.table.rows_at(batch["rows"], self.step + 1)
        loss, row_gradients, gradients = compiled(self._gradients)(batch, rows)
        gradients = replicas.all_reduce("sum", gradients) if gradients else []
        own = tf.identity(batch["rows"])  # what is gathered needs a device, and inputs have none
        touched, index = tf.unique(replicas.all_gather(own, 0))
        row_gradients = [
            tf.math.unsorted_segment_sum(replicas.all_gather(g, 0), index, tf.size(touched))
            if g.shape[1]
            else tf.zeros([tf.size(touched), 0])
            for g in row_gradients
        ]
        self._update(self.table.rows_at(touched, self.step + 1), row_gradients, gradients)
        return loss

    def _step_alone(self, batch: Batch) -> Tensor:
        rows = self.table.rows_at(batch["rows"], self.step + 1)
        loss, row_gradients, gradients = self._gradients(batch, rows)
        self._update(rows, row_gradients, gradients)
        return loss

    def _gradients(
        self, batch: Batch, rows: TouchedRows
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The loss, and its gradients for the rows' weights and for the layers'."""
        sharing = 1 if self.alone else self.strategy.num_replicas_in_sync
        batch = batch | _indices_as(tf.int32, batch)
        with tf.GradientTape() as tape:
            tape.watch(rows.weights)
            inputs = self.network.look_up(rows.weights, batch, training=True)
            logits = self.network.run_body(inputs, training=True)
            losses = self._losses(logits + self.offset, batch["label"])
            loss = (
                tf.reduce_sum(losses * tf.reshape(batch["weight"], [-1, self.network.labels]))
                / self.own_rows
            )
            loss += sum(self.network.body.losses) / sharing
        found = tape.gradient(loss, [rows.weights, self.weights], unconnected_gradients="zero")
        return loss, *tf.nest.map_structure(tf.convert_to_tensor, found)

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """[rows, tasks]. Regression errors are in deviations, so the target's unit is free."""
        if self.network.heads:
            return heads.losses(self.network.heads, logits, labels)
        if self.options.loss == "log":
            return tf.nn.softplus(logits) - labels * logits
        scores = keras.activations.get(self.network.task.activation)(logits)
        error = (scores - labels) / self.network.scale
        if self.options.loss == "squared":
            return tf.square(error)
        return tf.abs(error) ** self.options.power

    def _update(
        self, rows: TouchedRows, row_gradients: list[Tensor], gradients: list[Tensor]
    ) -> None:
        step = self.step + 1
        age = step + self.earlier_steps
        self.table.update(rows, row_gradients, step, age)
        for weight, gradient, slots in zip(self.weights, gradients, self.slots, strict=True):
            # Biases and scales are few, and are not penalised.
            share = self.epochs_per_step * (len(weight.shape) > 1)
            decayed = self.optimizer.decayed(weight, share)
            new, new_slots = self.optimizer(decayed, gradient, slots, age, share)
            for variable, value in zip([weight, *slots], [new, *new_slots], strict=True):
                assign(variable, value)
        assign(self.step, step)
