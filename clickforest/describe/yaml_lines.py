"""Writes lines of YAML with comments, in which any name or value of the user's stays text."""

import re

import yaml

_COMMENT_COLUMN = 44
_LONGEST_PLAIN_KEY = 1000


def flow(value: object) -> str:
    """A value on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if not isinstance(value, str):
        return str(value)
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII) and yaml.safe_load(value) == value:
        return value
    plain = value.isprintable()
    return yaml.safe_dump(value, default_style='"', allow_unicode=plain, width=1 << 30).rstrip()


def entry(key: str, value: object, note: str = "", indent: str = "") -> str:
    name = flow(key)
    name = name if len(name) < _LONGEST_PLAIN_KEY else f"? {name}\n{indent}"
    line = f"{indent}{name}: {flow(value)}"
    return f"{line:<{_COMMENT_COLUMN}}  {comment(note)}" if note else line


def comment(note: str) -> str:
    return "# " + "".join(char if char.isprintable() else ascii(char)[1:-1] for char in note)
