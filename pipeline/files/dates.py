"""Detects dates of digits alone, such as 20240102, which would pass for seconds since 1970."""

from collections.abc import Sequence
from datetime import datetime

_FORMATS = ("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y%m%d", "%y%m%d%H")


def fits(texts: Sequence[str], pattern: str) -> bool:
    try:
        return all(1900 <= datetime.strptime(text, pattern).year < 2070 for text in texts)
    except ValueError:
        return False


def digit_format(texts: Sequence[str]) -> str | None:
    """The format that all of them have, if there is one."""
    sizes = set(map(len, texts))
    # strptime would also take a field that lacks its leading zero.
    whole = (form for form in _FORMATS if sizes == {len(datetime(2000, 1, 1).strftime(form))})
    return next((form for form in whole if fits(texts, form)), None)
