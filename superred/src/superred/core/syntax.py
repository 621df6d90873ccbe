"""Reads the TOML and JSON that users type or paste, and names the likely cause of a mistake."""

import json
import re
import tomllib
import unicodedata
from typing import Any

# By how tomllib's message begins.
_SYNTAX_HINTS = {
    ("Invalid value",): 'Text needs straight quotes, as in "text"; true and false are lower case.',
    ("Invalid hex", "Unescaped"): "Put text with backslashes in single quotes: 'C:\\data'.",
}
_FENCES = ("```", "~~~")


def from_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError` unless `text` is TOML."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        problem, hint = str(error), ""
    # Before Python 3.14, only the message gives the place.
    place = re.search(r"line (\d+), column (\d+)\)$", problem)
    if place and not problem.startswith("Unescaped"):
        hint = _hint_at(text, int(place[1]), int(place[2]))
    usual = (f". {hint}" for start, hint in _SYNTAX_HINTS.items() if problem.startswith(start))
    raise ValueError(problem + (hint or "".join(usual)))


def from_json(text: str) -> Any:
    """The data, with numbers as they were written. Raises `ValueError` unless `text` is JSON."""
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise ValueError(f"{error}{_hint_at(text, error.lineno, error.colno)}") from None


def unfenced(text: str) -> str:
    """`text` without a Markdown fence around all of it. Its lines keep their numbers."""
    opening, _, rest = text.lstrip().partition("\n")
    inner, _, closing = rest.rstrip().rpartition("\n")
    if opening.startswith(_FENCES) and closing.strip().startswith(opening[:3]):
        return "\n" * (text[: text.index(opening)].count("\n") + 1) + f"{inner}\n"
    return text


def _hint_at(text: str, line_number: int, column: int) -> str:
    line = text.split("\n")[line_number - 1]
    if line.lstrip().startswith(_FENCES):
        return ". That line is a Markdown fence: remove it, and the one that closes it."
    if not (sign := line[column - 1 :][:1]).isascii():
        name = f"U+{ord(sign):04X} {unicodedata.name(sign, '')}".strip()
        return f". The character there is {name}: use plain spaces and straight quotes."
    return ""
