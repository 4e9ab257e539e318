"""The attention that a network pays to each event of a row's histories."""

from collections.abc import Iterator

import keras
import numpy as np

from clickforest.analysis.explain.inputs import InputRows
from clickforest.analysis.explain.networks import NetworksOnRows
from clickforest.models.fields import Timeline, attended
from clickforest.models.layers.attention import HistoryAttention
from clickforest.models.layers.self_attention import CandidateSelfAttention
from clickforest.pipeline.features.lists import History

_ATTENTION = (HistoryAttention, CandidateSelfAttention)
"""Each takes a `Timeline`, and its second output is the events' weights."""


def _weights(networks: NetworksOnRows) -> Iterator[tuple[list[str], np.ndarray]]:
    """Each timeline's names and its events' weights, in the first network that has any."""
    timelines = {f"rows{i}": names for i, names in enumerate(attended(networks.schema))}
    for network, cnn_outputs in zip(networks.trained.networks, networks.cnn_outputs, strict=True):
        body = network.body
        layers = [layer for layer in body.layers if isinstance(layer, _ATTENTION)]
        if layers:
            model = keras.Model(body.input, [body.outputs[0], *(one.output[1] for one in layers)])
            inputs = network.body_inputs(networks.batch(networks.encoded, cnn_outputs))
            for layer, weights in zip(layers, model(inputs, training=False)[1:], strict=True):
                if names := timelines.get(Timeline(*layer.input).rows.name):
                    yield names, weights.numpy()
            return


def events(networks: NetworksOnRows, rows: InputRows) -> Iterator[tuple[int, str, int, str, float]]:
    """The rows of `Explanation.attention`."""
    for names, weights in _weights(networks):
        histories = []
        for name in names:
            feature = networks.schema.features[name]
            assert isinstance(feature, History)
            column = feature.clean(feature.from_python([cells[name] for cells in rows.cells]))
            lengths, items = feature.newest(column)
            histories.append(items.to_pylist())
        places = [(r, i) for r, n in zip(rows.positions, lengths, strict=True) for i in range(n)]
        for (row, i), weight, *event in zip(places, weights.tolist(), *histories, strict=True):
            yield row, " + ".join(names), i, " + ".join(event), weight
