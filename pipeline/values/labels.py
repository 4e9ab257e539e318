"""Infers which of a label's two words means a click, for `init` and for training alike."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

_POSITIVE = ["1", "+1", "true", "yes", "y", "t"]
_NEGATIVE = ["0", "-1", "false", "no", "n", "f"]
_NEGATION = re.compile(r"(no|non|not|un|neg|false)([^a-z]|ative|click|$)|[nf0-]$")


def fold(texts: pa.Array) -> pa.Array:
    """In lower case and without spaces around, and with 1.0 and 1,00 as 1."""
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
    return pc.replace_substring_regex(texts, r"^([+-]?\d+)[.,]0+$", r"\1")


def by_frequency(counts: Mapping[str, int]) -> list[str]:
    return sorted(counts, key=lambda word: (-counts[word], word))


def are_standard(words: Collection[str]) -> bool:
    """Whether they are a pair such as 1 and 0, or yes and no, or one half of such a pair."""
    known = all(word in _POSITIVE + _NEGATIVE for word in words)
    return known and len({word in _POSITIVE for word in words}) == len(words)


def infer(counts: Mapping[str, int]) -> tuple[list[str], list[str]]:
    """The positive and the negative words, from the two commonest of the folded words."""
    words = by_frequency(counts)[:2]
    if are_standard(words):
        zero = [word for word in ("0", "-1") if word in words] or ["0"]
        return _POSITIVE, zero + _NEGATIVE[2:]
    # The rarer word is the click, unless it is a negation or the smaller of two numbers.
    if _NEGATION.match(words[-1]):
        words.reverse()
    with suppress(ValueError):
        words.sort(key=float)
    return words[1:], words[:1]
