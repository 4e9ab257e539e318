"""The base of every section of a job file."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from clickforest.pipeline.errors import nearest, quoted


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
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(
                    f"unknown key {quoted(key)}; {nearest(str(key), cls.model_fields)}"
                )
        return given
