"""How long the event feed has been silent, so that a model can tell stale counters from idle keys.

Its gaps are float64 [gaps, 2], in order: the times of the events before and after each long pause.
The last gap has no end.
"""

import numpy as np

from clickforest.pipeline.events.rules import Rules
from clickforest.pipeline.features.counter import NO_STATE
from clickforest.runtime.jit import frozen, inlined, routine

NO_EVENTS = np.array([[-np.inf, np.inf]])


def outline(times: np.ndarray, quiet: float) -> np.ndarray:
    """A few of the times, which have the same gaps as all of them."""
    ordered = np.sort(times)
    changes = np.diff(ordered // quiet) != 0
    return ordered[np.append(True, changes) | np.append(changes, True)] if len(times) else ordered


def extended(gaps: np.ndarray, times: np.ndarray, quiet: float) -> np.ndarray:
    """With more events. Those before the newest one change nothing."""
    newest = gaps[-1, 0]
    moments = np.concatenate([[newest], np.sort(times[times > newest]), [np.inf]])
    pairs = np.column_stack([moments[:-1], moments[1:]])
    return np.vstack([gaps[:-1], pairs[np.diff(moments) > quiet]])


def advanced(gaps: np.ndarray, times: np.ndarray, quiet: float) -> np.ndarray:
    """The last two of `extended`. It may change `gaps`."""
    latest = times.max()
    if latest - gaps[-1, 0] > quiet:
        return extended(gaps, times, quiet)[-2:].copy()
    gaps[-1, 0] = max(gaps[-1, 0], latest)
    return gaps


@inlined
def silence(gaps: np.ndarray, as_of: float, cutoff: float, quiet: float) -> float:
    """Seconds beyond `quiet`, for a row that may know events before `cutoff`, in a state that has
    those up to `as_of`."""
    last = min(as_of, cutoff)
    low, high = 0, len(gaps) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if gaps[middle, 1] < last else (low, middle)
    return min(max(cutoff - min(last, gaps[low, 0]) - quiet, 0.0), NO_STATE)


@routine
def _silences(
    gaps: np.ndarray,
    as_of: np.ndarray,
    cutoffs: np.ndarray,
    quiet: float,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        out[row] = silence(gaps, as_of[row], cutoffs[row], quiet)


def silences(gaps: np.ndarray, as_of: np.ndarray, times: np.ndarray, rules: Rules) -> np.ndarray:
    out = np.empty(len(times))
    _silences(frozen(gaps), frozen(as_of), frozen(times - rules.delay), rules.quiet, out)
    return out
