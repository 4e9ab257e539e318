"""Tells whole numbers that are ids from those that are counts or amounts."""

import numpy as np

from clickforest.describe.columns import Column

_ID_WORDS = frozenset(
    """id idx index key code sku hash zip zipcode postal postcode fips phone ip type kind class
    category cat cate segment cluster group user customer member visitor account session item
    product article movie video song ad advertiser campaign creative publisher site app brand shop
    store seller merchant device os browser channel country region state city area slot placement
    hour weekday month""".split()  # noqa: SIM905
)
_MEASURE_WORDS = frozenset(
    """count cnt num total sum avg mean min max age price cost bid amount income salary revenue
    spend gain loss score rating duration length size weight height width distance depth rank
    quantity qty views clicks visits impressions purchases seconds minutes hours days weeks months
    years year""".split()  # noqa: SIM905
)
_NOT_IDS = ("paid", "valid", "grid", "android", "liquid", "acid")
_FEW = 12


def named_as_id(column: Column) -> bool | None:
    """None if the name does not tell. Its last word tells most, as in user_age and age_id."""
    if column.words[:1] in (["n"], ["num"], ["count"], ["total"]):
        return False
    if column.words[-1:] in (["no"], ["nr"], ["number"]):
        return True
    for distance, word in enumerate(reversed(column.words)):
        if word in _MEASURE_WORDS:
            return False
        # In user_activity, the user is only whom the number is about.
        joined = word.endswith("id") and not word.endswith(_NOT_IDS)
        if word in ("id", "zip") or (not distance and (word in _ID_WORDS or joined)):
            return True
    return None


def are_ids(column: Column, numbers: np.ndarray) -> bool:
    if column.like(r"^0\d").any() or np.abs(numbers).max() >= 1e14:
        return True
    named = named_as_id(column)
    if named is not None:
        return named
    order = np.argsort(numbers)
    numbers, counts = numbers[order], column.counts[order]
    if len(numbers) <= _FEW:
        return not (len(numbers) > 3 and numbers[0] <= 1 and (np.diff(counts[1:]) <= 0).all())
    if numbers[0] < -1 or counts[numbers == 0].sum() > column.filled / 2:
        return False
    # Neighbouring amounts are about equally common; neighbouring ids have nothing in common.
    shares = np.log(counts)
    if shares[1:].std() and shares[:-1].std() and np.corrcoef(shares[1:], shares[:-1])[0, 1] > 0.6:
        return False
    if column.filled >= 3 * len(numbers):
        return True
    return len(f"{numbers[0]:.0f}") == len(f"{numbers[-1]:.0f}") >= 7
