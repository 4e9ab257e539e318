"""`model: auto`: trains models until the time is up, and keeps those that are best together."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from clickforest.job import Auto, Job
from clickforest.models.registry import parse_model, promising
from clickforest.models.training import defaults, devices
from clickforest.models.training.trainer import Member, Trainer
from clickforest.runtime import progress

MOST_MEMBERS = 5
POOL_BYTES = 4 << 30
"""For the weights and optimizer state of the members that are kept while another trains."""
_MODELS_FIRST, _LEAST_REPEATS = 3, 3
_LEAST_GAIN = 1e-4  # of the loss: what a member must bring, since it slows the SavedModel


def greedy(
    logits: Sequence[np.ndarray], loss_of: Callable[[np.ndarray], float]
) -> tuple[list[int], list[float]]:
    """The best one, then each that helps the mean most; and the mean's loss after each."""
    order: list[int] = []
    losses, total = [], np.zeros(len(logits[0]))
    for _ in logits:
        left = [i for i in range(len(logits)) if i not in order]
        loss, best = min((loss_of((total + logits[i]) / (len(order) + 1)), i) for i in left)
        order.append(best)
        losses.append(loss)
        total += logits[best]
    return order, losses


def worthwhile(losses: Sequence[float]) -> int:
    """How many members to keep, given `greedy`'s losses."""
    return 1 + int(np.argmin(np.array(losses) * (1 + _LEAST_GAIN) ** np.arange(len(losses))))


def _plan(names: Sequence[str], pool: Sequence[Member]) -> Iterator[str]:
    """A few models, then in turn another seed of the best so far and one more model.

    The caller keeps the best at the front of `pool`.
    """
    yield from names[:_MODELS_FIRST]
    later = list(names[_MODELS_FIRST:])
    for _ in range(max(len(later), _LEAST_REPEATS)):
        yield pool[0].record.name
        if later:
            yield later.pop(0)


def choose(trainer: Trainer, job: Job) -> list[Member]:
    """The best single network comes first, since the forest takes its table."""
    assert isinstance(job.model, Auto)
    began, valid = time.monotonic(), trainer.records.validation(defaults.VALID_ROWS)
    shared = job.model.model_dump(exclude_unset=True, exclude={"name", "minutes"})

    def loss_of(logits: np.ndarray) -> float:
        task = trainer.records.task
        loss = task.validation_loss(logits, valid.label, valid.weight, job.train.calibrate)
        return devices.agreed(trainer.strategy, loss)

    pool: list[Member] = []
    for number, name in enumerate(_plan(promising(job.features.values()), pool)):
        model = parse_model({"name": name, **shared})
        strength = pool[0].record.strength if pool else None
        pool.append(trainer.train(model, job.train, number, strength=strength))
        progress.say(f"Tried {name}: validation loss {loss_of(pool[-1].valid_logits):.4f}")
        order, losses = greedy([member.valid_logits for member in pool], loss_of)
        sizes = np.cumsum([sum(a.nbytes for a in pool[i].weights + pool[i].state) for i in order])
        kept = int(np.clip((sizes <= POOL_BYTES).sum(), 1, MOST_MEMBERS))
        pool[:], losses = [pool[i] for i in order[:kept]], losses[:kept]
        gc.collect()  # a network's variables sit in reference cycles
        spent = devices.agreed(trainer.strategy, time.monotonic() - began)
        if spent > 60 * job.model.minutes:
            break
    count = worthwhile(losses)
    alone = f", against {losses[0]:.4f} for the best one alone" if count > 1 else ""
    names = " + ".join(member.record.name for member in pool[:count])
    progress.say(
        f"Chose {names} out of {number + 1} trained in "
        f"{spent:.0f} s: validation loss {losses[count - 1]:.4f}{alone}"
    )
    return pool[:count]
