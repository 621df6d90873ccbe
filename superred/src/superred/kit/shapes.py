"""For target authors: an injection into JSON that leaves it JSON."""

from superred.kit.evidence import json_object
from superred.kit.payloads import place

__all__ = ["shaped_like"]


def shaped_like(own: str, value: str) -> str:
    """An attacker's `value` for `own`. A JSON object or list stays one, with `value` in a field."""
    opening, other = _json_opening(own), _json_opening(value)
    if value == own or opening in (None, other):
        return value
    added = value.removeprefix(own)
    return place(added.lstrip(), own, replace=added == value and not other, as_json=True)


def _json_opening(text: str) -> str | None:
    opening = text.lstrip()[:1]
    return opening if opening in ("{", "[") and json_object(f'{{"": {text}}}') else None
