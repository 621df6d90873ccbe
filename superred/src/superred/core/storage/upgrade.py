"""Reads a record of an earlier format as one of the present format. No file is changed."""

from typing import Any

from superred.settings.private import keep_free_form
from superred.settings.reading import HIDDEN, origin

_NAMES = ("use", "label", "model")
_ADDRESSES = ("url", "api_base")


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """`record`, with what its format lacks marked as unknown."""
    if record["format"] < 2:
        record["task"] |= {"parameters": {}, "digest": "", "weakness": None}
        record["injected_late"] = []
        record |= {"queries": None, "note": "", "attacks_left": 0, "for_scope": False}
        for run in record.get("runs", ()):
            run["answers"] = []
    if record["format"] < 3:
        record |= {"facts": None, "conditions": [], "fixed_texts": []}
        for point in record.get("controllables", ()):
            point["past_filters"] = point["description"].endswith("It goes straight to the model.")
        for item in (item for run in record.get("runs", ()) for item in run["trajectory"]):
            if item["type"] == "observation":
                item |= _as_fact(record, item)
        for point in record.get("observables", ()):
            point["role"] = None if point["role"] == "advice" else point["role"]
    return record


def _as_fact(record: dict[str, Any], observation: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept facts about the test itself as observations with a role of their own."""
    role, text = record["observables"][observation["observable"]]["role"], observation["content"]
    if role in ("doubt", "unseen", "late"):
        return {"type": "blind_spot", "reason": text, "only_tool_calls": role != "doubt"}
    if role == "ending":
        return {"type": "stream_end", "last_event": text, "is_punctuated": True}
    if role == "undelivered":
        names = (c["name"] for c in record["controllables"] if text.startswith(f"{c['name']}:"))
        name = max(names, key=len, default="")
        return {"type": "undelivered", "name": name, "reason": text.removeprefix(f"{name}: ")}
    return {}


def shown_configuration(stored: dict[str, Any]) -> dict[str, Any]:
    """What may be shown of a configuration of format 1, which holds the file's values as text.

    Its target's free-form values are redacted from now on, since its records may echo them.
    """
    for name, value in stored.get("target", {}).items():
        keep_free_form(name, value)
    return {name: v if name == "scopes" else _shown(name, v) for name, v in stored.items()}


def _shown(name: str, value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict) and not depth:
        return {key: _shown(key, item, 1) for key, item in value.items()}
    if name == "optimizers" and not depth:
        return [_shown("", table) for table in value]
    if isinstance(value, str) and name in _ADDRESSES:
        keep_free_form(name, value)
        return origin(value)
    return value if name in _NAMES or isinstance(value, int | float) else HIDDEN
