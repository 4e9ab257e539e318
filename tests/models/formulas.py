"""Each model's logit and parameter count, written from its paper, for the sizes in `logs.SIZES`."""

from itertools import combinations, pairwise

import numpy as np
from scipy.special import expit, logit, softmax


def relu(x):
    return np.maximum(x, 0)


class Row:
    """One row as a network sees it. Each of the network's layers can be used once."""

    def __init__(self, network, encoded):
        table = network.table.numpy().astype(float)
        lists = [table[items] for _, items in encoded.lists()]
        pooled = [rows.sum(0) / max(len(rows), 1) for rows in lists]
        fields = np.array([*table[encoded.ids[0]], *pooled])
        self.w, self.v = np.split(fields, [network.weight_columns], 1)
        self.values = encoded.values[0].astype(float)
        self.stacked = np.concatenate([self.v.ravel(), self.values])
        self.pairs = np.array([a * b for a, b in combinations(self.v, 2)])
        self.history = lists[-1] if lists else None
        self.candidate = self.v[network.schema.fields["item"].slot]
        # Keras numbers layers of a kind as they are made.
        self.unused = sorted(network.body.weights, key=lambda w: _number(w.path.split("/")[-2]))

    def take(self, name, *shape, beside=None):
        for i, weight in enumerate(self.unused):
            layer, own = weight.path.split("/")[-2:]
            if (own, tuple(weight.shape)) == (name, shape) and layer.startswith(beside or ""):
                self.layer = layer
                return self.unused.pop(i).numpy().astype(float)
        raise AssertionError(f"the network has no {name} of shape {shape} left")

    def dense(self, x, units, bias=True):
        x = x @ self.take("kernel", x.shape[-1], units)
        return x + self.take("bias", units, beside=self.layer) if bias else x

    def mlp(self, x, hidden=(12, 6)):
        for units in hidden:
            x = relu(self.dense(x, units))
        return x

    def deep(self, *parts, bias=True):
        return self.dense(self.mlp(np.concatenate(parts)), 1, bias)[0]

    def summed(self):
        return self.w.sum(0) + self.dense(self.values, self.w.shape[1], bias=False)

    def linear(self):
        return (self.summed() + self.take("bias", 1, beside="bias"))[0]


def _number(name):
    last = name.rsplit("_", 1)[-1]
    return int(last) if last.isdigit() else 0


def mlr(row):
    gates, experts = np.split(row.summed(), 2)
    return logit(softmax(gates) @ expit(experts))


def afm(row):
    weights = softmax(row.dense(relu(row.dense(row.pairs, 5)), 1, bias=False)[:, 0])
    return row.linear() + row.dense(weights @ row.pairs, 1, bias=False)[0]


def _softmax(scores):
    return softmax(scores, 0) if len(scores) else scores


def _attention(row, e, recency):
    c = np.broadcast_to(row.candidate, e.shape)
    scores = row.dense(row.mlp(np.hstack([e, c, e - c, e * c]), [5]), 1)[:, 0]
    return scores + 10 * row.take("by_age", 16)[: len(e)][::-1] if recency else scores


def _with_interest(row, interest, *parts):
    product = interest * row.candidate
    return row.deep(row.stacked, *parts, interest, product) + product.sum()


def din(row, extras=True):
    """Without `extras`, as published: no softmax, recency or product."""
    scores = _attention(row, row.history, extras)
    if not extras:
        return row.deep(row.stacked, scores @ row.history)
    return _with_interest(row, _softmax(scores) @ row.history)


def _gru(row, layer, events, attention):
    """The first state, and that after each event."""
    w = np.split(row.take("kernel", events.shape[1], 9, beside=layer), 3, 1)
    u = np.split(row.take("recurrent", 3, 9, beside=layer), 3, 1)
    b = np.split(row.take("bias", 9, beside=layer), 3)
    states = [np.zeros(3)]
    for x, a in zip(events, attention, strict=True):
        h = states[-1]
        update = a * expit(x @ w[0] + h @ u[0] + b[0])
        reset = expit(x @ w[1] + h @ u[1] + b[1])
        new = np.tanh(x @ w[2] + reset * (h @ u[2]) + b[2])
        states.append((1 - update) * h + update * new)
    return np.array(states)


def dien(row, extras=True):
    states = _gru(row, "history_gru", row.history, np.ones(len(row.history)))[1:]
    keys = row.dense(states, 4, bias=False) + extras * row.history
    weights = _softmax(_attention(row, keys, extras))
    last = _gru(row, "augru", states, weights)[-1]
    return _with_interest(row, weights @ keys, last) if extras else row.deep(row.stacked, last)


def _layer_norm(row, x):
    normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-3)
    return normal * row.take("gamma", 4) + row.take("beta", 4)


def bst(row, extras=True):
    """A whole transformer block, of whose output only the candidate's, the last, is used."""
    ages = np.arange(len(row.history))[::-1]
    x = np.vstack([row.history, row.candidate])
    x += row.take("by_position", 4, 4)[[*np.minimum(ages + 1, 3), 0]]
    q, k, v = (np.split(x @ row.take(name, 4, 6), 2, 1) for name in ("query", "key", "value"))
    scores = np.array([a @ b.T / np.sqrt(3) for a, b in zip(q, k, strict=True)])
    if extras:
        scores[:, :, :-1] += 10 * row.take("by_age", 16, 2)[ages].T[:, None]
    x = _layer_norm(row, x + np.hstack(softmax(scores, 2) @ v) @ row.take("merge", 6, 4))
    x = _layer_norm(row, x + row.dense(row.mlp(x, [4]), 4))
    if not extras:
        return row.deep(row.stacked, x[-1])
    return _with_interest(row, _softmax(scores[:, -1, :-1].T).mean(1) @ row.history, x[-1])


def deep_crossing(row):
    x = row.stacked
    for units in (12, 6):
        x = relu(x + row.dense(relu(row.dense(x, units)), len(x)))
    return row.dense(x, 1)[0]


def dcn_v2(row):
    x = row.stacked
    for _ in range(2):
        x = x + row.stacked * row.dense(row.dense(x, 5, bias=False), len(x))
    return row.dense(np.concatenate([x, row.mlp(row.stacked)]), 1)[0]


def final_mlp(row):
    x = row.stacked
    a, b = (
        row.mlp(2 * expit(row.dense(relu(row.dense(x, 7)), len(x))) * x, hidden)
        for hidden in ((12, 6), (10,))
    )
    heads = zip(np.split(a, 2), row.take("kernel", 2, 3, 5), np.split(b, 2), strict=True)
    return row.dense(np.concatenate([a, b]), 1)[0] + sum(p @ w @ q for p, w, q in heads)


def _mixture(row, experts):
    outputs = np.array([row.mlp(row.stacked) for _ in range(experts)])
    gate = softmax(row.dense(row.stacked, experts))
    return row.dense(row.mlp(gate @ outputs, [5]), 1)[0]


LOGITS = {
    "lr": Row.linear,
    "mf": lambda row: row.v[0] @ row.v[1],
    "mlr": mlr,
    "fm": lambda row: row.linear() + row.pairs.sum(),
    "fnn": lambda row: row.deep(row.w.ravel(), row.stacked),
    "ipnn": lambda row: row.deep(row.stacked, row.pairs.sum(1)),
    "opnn": lambda row: row.deep(row.stacked, np.outer(row.v.sum(0), row.v.sum(0)).ravel()),
    "wide_deep": lambda row: row.linear() + row.deep(row.stacked, bias=False),
    "deepfm": lambda row: row.linear() + row.pairs.sum() + row.deep(row.stacked, bias=False),
    "nfm": lambda row: row.linear() + row.deep(row.pairs.sum(0), bias=False),
    "afm": afm,
    "din": din,
    "dien": dien,
    "bst": bst,
    "deepctr": lambda row: (
        row.linear() + row.pairs.sum() + row.deep(row.v.sum(0), row.values, bias=False)
    ),
    "deep_crossing": deep_crossing,
    "dcn_v2": dcn_v2,
    "final_mlp": final_mlp,
    "mmoe": lambda row: _mixture(row, 3),
    "ple": lambda row: _mixture(row, 3 + 1),
}


def parameters(n, f, values, k=4):
    """With n ids, f fields and some values."""

    def dense(*widths):
        return sum((a + 1) * b for a, b in pairwise(widths))

    def deep(inputs):
        return dense(inputs, 12, 6, 1)

    d, lr = f * k + values, 1 + n + values
    fusion = 2 * 3 * 5 + dense(6 + 10, 1)
    grus = dense(k + 3, 9) + dense(3 + 3, 9)
    transformer = 4 * k + 4 * k * 6 + 2 * 2 * k + dense(k, k, k)
    return {
        "lr": lr,
        "mf": n * k,
        "mlr": 2 * 3 * (n + values),
        "fm": lr + n * k,
        "fnn": n + n * k + deep(f + d),
        "ipnn": n * k + deep(d + f * (f - 1) // 2),
        "opnn": n * k + deep(d + k * k),
        "wide_deep": lr + n * k + deep(d) - 1,
        "deepfm": lr + n * k + deep(d) - 1,
        "nfm": lr + n * k + deep(k) - 1,
        "afm": lr + n * k + k * 5 + 2 * 5 + k,
        "din": n * k + dense(4 * k, 5, 1) + 16 + deep(d + 2 * k),
        "dien": n * k + grus + 3 * k + dense(4 * k, 5, 1) + 16 + deep(d + 3 + 2 * k),
        "bst": n * k + transformer + 16 * 2 + deep(d + 3 * k),
        "deepctr": lr + n * k + deep(k + values) - 1,
        "deep_crossing": n * k + dense(d, 12, d, 6, d, 1),
        "dcn_v2": n * k + 2 * (d * 5 + dense(5, d)) + dense(d, 12, 6) + dense(d + 6, 1),
        "final_mlp": n * k + 2 * dense(d, 7, d) + dense(d, 12, 6) + dense(d, 10) + fusion,
        "mmoe": n * k + 3 * dense(d, 12, 6) + dense(d, 3) + dense(6, 5, 1),
        "ple": n * k + 4 * dense(d, 12, 6) + dense(d, 4) + dense(6, 5, 1),
    }
