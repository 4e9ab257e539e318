"""YAML in which every value is text until a setting gives it a type.

YAML's own guesses would turn a column named `no` into False, and `007` into 7.
"""

from collections.abc import Hashable
from pathlib import Path

import yaml

from clickforest.runtime import limits
from clickforest.runtime.errors import UserError, quoted

_MOST_BYTES, _MOST_VALUES = 4 << 20, 1_000_000


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, object]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    problem = f"the key {quoted(key.value)} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def _check_size(value: object, place: str) -> None:
    """Aliases can make a short file stand for an endless one."""
    level, count = [value], 0
    for _ in range(limits.NESTING):
        groups = [
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        ]
        count += sum(map(len, groups))
        if count > _MOST_VALUES:
            break
        level = [item for group in groups for item in group]
        if not level:
            return
    raise UserError(f"{place} is nested deeper than {limits.NESTING} levels, or is too large")


def parse(text: str | bytes, place: str) -> object:
    try:
        value = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem).replace(
            "'\\t' that cannot start any token", "tab; indent with spaces"
        )
        raise UserError(f"{place}{line}: {problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{place} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, KeyError, AttributeError) as error:  # from a tag such as !!int
        raise UserError(f"{place}: a value does not suit its tag: {error}") from None
    except RecursionError:
        raise UserError(f"{place} is nested deeper than {limits.NESTING} levels") from None
    _check_size(value, place)
    return value


def read(path: Path) -> dict[str, object]:
    with path.open("rb") as file:
        text = file.read(_MOST_BYTES + 1)
    if len(text) > _MOST_BYTES:
        raise UserError(f"{path} is over {_MOST_BYTES >> 20} MB, so it is not a job file")
    entries = parse(text, str(path))
    if not isinstance(entries, dict):
        raise UserError(f"{path} is not a job file: it needs `data`, `label` and `features`")
    return entries
