"""Runs a recurrence over sequences that lie end to end, at a cost that follows their total length.

The events are cut, between sequences, into lanes of about equal length. A step advances every lane
by one event, and a lane's state returns to zero where a sequence starts. So each tensor's shape
follows from the number of events, as XLA needs, and no sequence is padded to the longest.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

Step = Callable[[tf.Tensor, Sequence[tf.Tensor], tf.Tensor], tf.Tensor]
"""(state [lanes, units], inputs, kernel) -> the next state."""

# A lane ends up to one sequence later than the others. Long lanes waste less on that, and many
# lanes make a step's products large enough to be fast.
_LANE_EVENTS, _FEWEST_LANES = 128, 64


class _Lanes:
    def __init__(self, starts: tf.Tensor, sequences: tf.Tensor) -> None:
        self.size = tf.size(starts)
        count = tf.clip_by_value(self.size // _LANE_EVENTS, _FEWEST_LANES, 2**30)
        self.count = tf.maximum(tf.minimum(count, sequences), 1)
        cuts = tf.range(self.count + 1) * (self.size // self.count + 1)
        bounds = tf.gather(tf.concat([starts, [self.size]], 0), tf.minimum(cuts, self.size))
        self.first, self.end = bounds[:-1], bounds[1:]
        self.steps = tf.reduce_max(self.end - self.first)
        self.continues = tf.cast(starts < tf.range(self.size), tf.float32)[:, None]
        """[events, 1]: 0 where a sequence starts, and else 1."""

    def at(self, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The event that each lane reads, and the row of a `buffer` that it writes."""
        events = self.first + step
        written = tf.where(events < self.end, events, self.size)
        return tf.minimum(events, self.size - 1), written[:, None]

    def buffer(self, width: int) -> tf.Tensor:
        """A row for each event, and a spare one for the lanes that have ended."""
        return tf.zeros([self.size + 1, width])


def _forward(
    step: Step, lanes: _Lanes, inputs: Sequence[tf.Tensor], kernel: tf.Tensor
) -> tf.Tensor:
    # With the spare row, there is something to read even in a batch without events.
    padded = [tf.pad(x, [[0, 1], [0, 0]]) for x in (lanes.continues, *inputs)]

    def read(t: tf.Tensor) -> list[tf.Tensor]:
        _, written = lanes.at(t)
        return [tf.gather(x, written[:, 0]) for x in padded]

    # Each step reads the next one's inputs. Read in their own step, XLA would fuse the gathers
    # with the arithmetic, which it then does not vectorize.
    def advance(
        t: tf.Tensor, state: tf.Tensor, states: tf.Tensor, ahead: list[tf.Tensor]
    ) -> tuple[object, ...]:
        continues, *own = ahead
        _, written = lanes.at(t)
        after = step(state * continues, own, kernel)
        return t + 1, after, tf.tensor_scatter_nd_update(states, written, after), read(t + 1)

    units = kernel.shape[0]
    first = (0, tf.zeros([lanes.count, units]), lanes.buffer(units), read(0))
    return tf.while_loop(lambda t, *_: t < lanes.steps, advance, first)[2][:-1]


def _backward(
    step: Step,
    lanes: _Lanes,
    inputs: Sequence[tf.Tensor],
    kernel: tf.Tensor,
    states: tf.Tensor,
    upstream: tf.Tensor,
) -> list[tf.Tensor]:
    """The gradients of the kernel and of each input. Each step is taken again, from its state."""

    def retreat(
        t: tf.Tensor, of_state: tf.Tensor, of_kernel: tf.Tensor, of_inputs: list[tf.Tensor]
    ) -> tuple[object, ...]:
        events, written = lanes.at(t)
        continues = tf.gather(lanes.continues, events)
        before = tf.gather(states, tf.maximum(events - 1, 0)) * continues
        own = [tf.gather(x, events) for x in inputs]
        with tf.GradientTape() as tape:
            tape.watch([before, kernel, own])
            after = step(before, own, kernel)
        running = tf.cast(written < lanes.size, tf.float32)
        of_after = (of_state + tf.gather(upstream, events)) * running
        of_before, added, of_own = tape.gradient(after, [before, kernel, own], of_after)
        of_inputs = [
            tf.tensor_scatter_nd_update(whole, written, part)
            for whole, part in zip(of_inputs, of_own, strict=True)
        ]
        return t - 1, of_before * continues, of_kernel + added, of_inputs

    of_state = tf.zeros([lanes.count, kernel.shape[0]])
    buffers = [lanes.buffer(x.shape[1]) for x in inputs]
    last = (lanes.steps - 1, of_state, tf.zeros_like(kernel), buffers)
    _, _, of_kernel, of_inputs = tf.while_loop(lambda t, *_: t >= 0, retreat, last)
    return [of_kernel, *(gradient[:-1] for gradient in of_inputs)]


def scan(
    step: Step,
    inputs: Sequence[tf.Tensor],
    kernel: tf.Tensor,
    starts: tf.Tensor,
    sequences: tf.Tensor,
) -> tf.Tensor:
    """The state after each event [events, units].

    Each input is [events, columns], and the kernel [units, columns]. `starts` has the place of the
    first event of each event's sequence.
    """
    lanes = _Lanes(starts, sequences)

    # TensorFlow's own gradient of a loop adds up whole inputs at every step.
    @tf.custom_gradient
    def run(kernel: tf.Tensor, *inputs: tf.Tensor) -> tuple[tf.Tensor, object]:
        states = _forward(step, lanes, inputs, kernel)
        return states, lambda upstream: _backward(step, lanes, inputs, kernel, states, upstream)

    return run(kernel, *inputs)
