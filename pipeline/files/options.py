"""What a job file may say about how its data files are written."""

from typing import Literal

from pydantic import NonNegativeInt, field_validator

from clickforest.runtime.errors import quoted
from clickforest.runtime.settings import Settings

Quotes = Literal["doubled", "backslash", "none"]


class FileOptions(Settings):
    columns: list[str] | None = None
    """The names of the columns, for delimited files with no header."""
    separator: str | None = None
    """One character. Comma, tab, semicolon and pipe are found without it."""
    skip_lines: NonNegativeInt | None = None
    """Lines above the header, or above the first row. A title is found without it."""
    encoding: str = "utf-8"
    missing: list[str] = []
    """Cell texts that mean a missing value, such as "?"."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark; the other one may then group thousands."""
    quotes: Quotes | None = None
    """How a quoted cell holds a quote; `none` if quotes are ordinary characters."""

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        given = "\t" if given in ("\\t", "tab") else given
        if given is not None and (len(given) != 1 or not given.isascii() or given in '"\r\n\0'):
            raise ValueError(f"{quoted(given)} is not one ASCII character that can separate cells")
        return given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str) -> str:
        try:
            "a".encode(given)
        except LookupError:
            raise ValueError(f"unknown encoding {quoted(given)}; try cp1252 or utf-16") from None
        return given
