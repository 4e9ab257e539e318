"""The base of every section of a job file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from clickforest.runtime.errors import UserError, nearest, quoted


def _listed(given: object) -> list[str]:
    given = [] if given is None else given
    return [str(item) for item in (given if isinstance(given, list | tuple) else [given])]


Texts = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
"""A list of texts, or a single one."""


class Settings(BaseModel):
    """Frozen, and refuses a key that it does not know, naming the nearest one that it does."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: object) -> object:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                hint = nearest(str(key), cls.model_fields)
                raise ValueError(f"unknown key {quoted(key)}; {hint}")
        return given

    @staticmethod
    @contextmanager
    def within(place: str) -> Iterator[None]:
        """Turns a failed validation into one message that starts with its place."""
        try:
            yield
        except ValidationError as failure:
            error = failure.errors()[0]
            message = error["msg"].removeprefix("Value error, ")
            if error["type"] == "missing":
                message = "is required"
            elif error["type"] != "value_error":
                message = f"{message[0].lower()}{message[1:]}, not {quoted(error['input'])}"
            keys = ".".join(map(str, error["loc"]))
            raise UserError(": ".join(filter(None, [place, keys, message]))) from None
        except ValueError as error:
            raise UserError(": ".join(filter(None, [place, str(error)]))) from None
