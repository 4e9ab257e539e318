"""Tells from an id column's name whether it identifies a user, an item or a session."""

from clickforest.describe.columns import Column

_ID_SUFFIXES = ("uuid", "guid", "id", "key", "hash", "token", "idx")
_PEOPLE = {"user", "u", "customer", "member", "visitor", "viewer", "shopper"}
_USERS = _PEOPLE | {"client", "account"}
_LASTING = _USERS | set(
    """usr cust reader buyer player person device cookie ip item i product sku article movie film
    video song track book news doc document post ad advertiser campaign creative listing offer
    publisher site app domain brand shop store seller merchant author category city zip
    """.split()  # noqa: SIM905
)
_SESSIONS = {"session", "sess", "request", "req", "pageview", "pv", "auction", "slate", "serp"}
_MAYBE_SESSIONS = {"s", "r", "q", "visit", "search", "srch", "impression", "imp", "trace", "page"}
_POSITIONS = {"position", "pos", "slot", "rank"}
_OF_A_POSITION = {
    "ad",
    "banner",
    "display",
    "impression",
    "item",
    "list",
    "page",
    "result",
    "index",
}


def _subject(column: Column) -> str:
    """The last word before any `id`: userID, uid and ad_user_key give user, u and user."""
    words = [word for word in column.words if word not in _ID_SUFFIXES]
    last = words[-1] if words else ""
    if len(last) == 1 and last == column.words[-1]:  # A letter alone, as in I3, says nothing.
        return ""
    suffix = next((suffix for suffix in _ID_SUFFIXES if last.endswith(suffix)), "")
    return last.removesuffix(suffix)


def is_user(column: Column) -> bool:
    name = "".join(column.words)
    return name != "u" and name.removesuffix("id") in _USERS


def is_person(column: Column) -> bool:
    """A user beyond doubt. An account or a client may be an advertiser."""
    return _subject(column) in _PEOPLE


def is_lasting(column: Column) -> bool:
    """A user, an item, or another thing that will be in later logs too."""
    return _subject(column) in _LASTING


def is_session(column: Column) -> bool:
    return _subject(column) in _SESSIONS


def may_be_session(column: Column) -> bool:
    """A `sid` may also be a shop's id, and a `page_id` may name a page or one view of it."""
    return _subject(column) in _MAYBE_SESSIONS


def is_position(column: Column) -> bool:
    """The slot in which an item was shown: by its name, and by its few small whole numbers."""
    words, numbers = set(column.words), column.numbers
    if numbers is None or not (words & _POSITIONS and words <= _POSITIONS | _OF_A_POSITION):
        return False
    return (
        len(numbers) > 1
        and numbers.min() in (0, 1)
        and numbers.max() <= 1000
        and not (numbers % 1).any()
    )
