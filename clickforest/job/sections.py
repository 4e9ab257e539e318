"""The job's sections and their checks, and the job file's JSON Schema."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import PositiveFloat, SerializeAsAny, field_validator, model_validator

from clickforest.models.forest.options import ForestOptions
from clickforest.models.options import ModelOptions, TrainOptions
from clickforest.models.registry import check_features, models, parse_model
from clickforest.pipeline.features import KINDS
from clickforest.pipeline.log import Log, Texts
from clickforest.pipeline.measures.task import TASKS
from clickforest.pipeline.runner import BeamSettings
from clickforest.runtime.settings import Settings


class Auto(ModelOptions):
    """Chooses models on validation rows, and combines them where that helps."""

    minutes: PositiveFloat = 5
    """No further model is started after this long."""


def parse_choice(given: object) -> ModelOptions:
    """A model or `auto`, from its name or from a mapping with `name` and options."""
    entry = given if isinstance(given, Mapping) else {"name": given}
    return Auto.model_validate(entry) if entry.get("name") == "auto" else parse_model(given)


class Job(Log):
    model: SerializeAsAny[ModelOptions] = "deepfm"  # type: ignore[assignment]
    train: TrainOptions = TrainOptions()
    forest: ForestOptions = ForestOptions()
    gate: bool = True
    """Hold a version back if it is clearly worse than the one in service, or its data is broken."""
    beam: BeamSettings = BeamSettings()
    plugins: Texts = []
    """Python files that register models of your own. They are run when the job is read."""

    model_config = Log.model_config | {"validate_default": True}

    @field_validator("model", mode="before")
    @classmethod
    def _parse_model(cls, given: object) -> ModelOptions:
        with Settings.within(""):
            return parse_choice(given)

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if not isinstance(self.model, Auto):
            check_features(self.model.name, self.features.values())
        if len(self.labels) > 1 and self.train.loss:
            raise ValueError("train.loss is for one label; with several, each has its task's")
        if len(self.labels) > 1 and self.forest.fuzzify:
            raise ValueError("forest.fuzzify is for one label, since several share their table")
        if self.train.loss not in (None, *TASKS[self.task].losses):
            raise ValueError(
                "train.loss: `log` is for clicks; regression takes `squared` or `power`"
            )
        return self


def json_schema() -> dict[str, Any]:
    """For editors. It lists the kinds and the models, which `Job` looks up as it reads."""
    schema = Job.model_json_schema()

    def choices(key: str, options: Mapping[str, type[Settings]]) -> dict[str, object]:
        forms: list[dict[str, object]] = [{"enum": list(options)}]
        for name, settings in options.items():
            form = settings.model_json_schema()
            form["properties"][key] = {"const": name}
            forms.append(form | {"required": [key, *form.get("required", [])]})
        return {"anyOf": forms}

    every_model = {name: model.options for name, model in models().items()} | {"auto": Auto}
    schema["properties"]["model"] = choices("name", every_model)
    schema["properties"]["features"] = {
        "type": "object",
        "additionalProperties": choices("kind", KINDS),
    }
    labels = schema["properties"]["labels"]
    labels["additionalProperties"] = {"anyOf": [labels["additionalProperties"], {"type": "null"}]}
    schema["required"].remove("label")
    schema["anyOf"] = [{"required": ["label"]}, {"required": ["labels"]}]
    optimizer = schema["$defs"]["OptimizerOptions"]
    schema["$defs"]["OptimizerOptions"] = {
        "anyOf": [{"enum": optimizer["properties"]["name"]["enum"]}, optimizer]
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
