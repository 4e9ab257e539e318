import numpy as np
import pytest
import tensorflow as tf

from clickforest.models.layers.recurrent import AUGRU, HistoryGRU
from clickforest.models.training import xla
from tests.models import logs

LONGEST = 6


def timeline_of(lengths, random):
    rows = np.repeat(np.arange(len(lengths)), lengths)
    age = np.repeat(lengths.cumsum(), lengths) - 1 - np.arange(len(rows))
    items, candidates = random.normal(size=(len(rows), 3)), np.zeros((len(lengths), 3))
    return [*map(tf.constant, (np.float32(items), np.float32(candidates), *np.int32([rows, age])))]


def unrolled(layer, timeline, attention):
    """Every row a step at a time, with TensorFlow's own gradient."""
    items, candidates, rows, age = timeline
    h = tf.zeros([len(candidates), layer.units])
    for step in reversed(range(LONGEST)):
        now = tf.one_hot(rows, len(candidates), axis=0) * tf.cast(age == step, tf.float32)
        x, g = (
            tf.split(y, 3, 1)
            for y in (now @ items @ layer.kernel + layer.bias, h @ layer.recurrent)
        )
        update = now @ attention[:, None] * tf.sigmoid(x[0] + g[0])
        h = (1 - update) * h + update * tf.tanh(x[2] + tf.sigmoid(x[1] + g[1]) * g[2])
    return h


@pytest.mark.parametrize("compiled", [lambda function: function, xla.compiled], ids=["tf", "xla"])
def test_lanes_of_several_rows_and_a_padding_row_change_no_state_or_gradient(compiled):
    random = np.random.default_rng(0)
    timeline = timeline_of(np.append(random.integers(LONGEST + 1, size=200), 150), random)
    attention = tf.constant(np.float32(random.random(len(timeline[0]))))
    upstream = np.float32(random.normal(size=(200, 2)))
    layer = AUGRU(2, LONGEST)
    layer.build([(None, 3)])

    def results(last_states, items, attention):
        with tf.GradientTape() as tape:
            tape.watch([items, attention])
            states = last_states([items, *timeline[1:]], attention)[:-1]
        sources = [items, attention, *(weight.value for weight in layer.weights)]
        return [states, *tape.gradient(states, sources, tf.constant(upstream))]

    def ours(*inputs):
        return results(lambda events, weights: layer([*events, weights], training=True), *inputs)

    expected = results(lambda *inputs: unrolled(layer, *inputs), timeline[0], attention)
    logs.assert_close(compiled(ours)(timeline[0], attention), expected, 1e-4)


def test_the_events_of_a_padding_row_do_not_wait_for_each_other():
    items, *rest = timeline_of(np.array([2, 40]), np.random.default_rng(0))
    states = HistoryGRU(2, LONGEST)([tf.ones_like(items), *rest]).numpy()
    alone = np.isclose(states, states[0]).all(1)
    assert alone.tolist() == [True, False] + [True] * (41 - LONGEST) + [False] * (LONGEST - 1)
