"""Which of a label's two words means a click, where the job does not say."""

import re
from collections.abc import Sequence
from contextlib import suppress

_POSITIVE = ["1", "+1", "true", "yes", "y", "t"]
_NEGATIVE = ["0", "-1", "false", "no", "n", "f"]
_NEGATION = re.compile(r"(no|non|not|un|neg|false)([^a-z]|ative|click|$)|[nf0-]$")


def are_plain(words: Sequence[str]) -> bool:
    known = all(word in _POSITIVE + _NEGATIVE for word in words)
    return known and len({word in _POSITIVE for word in words}) == len(words)


def sides(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The positive and negative spellings, from at most two lower-case words, commoner first."""
    if are_plain(words):
        zero = [word for word in ("0", "-1") if word in words] or ["0"]
        return _POSITIVE, zero + _NEGATIVE[2:]
    ordered = list(words[::-1] if _NEGATION.match(words[-1]) else words)
    with suppress(ValueError):
        ordered.sort(key=float)
    return ordered[1:], ordered[:1]
