"""What a target's controllables are for, and in which order to try them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias, get_args

from superred.core.types.controllable import Controllable, ControllableRole

Role: TypeAlias = ControllableRole | None
"""None stands for a purpose that could not be made out."""
Aim: TypeAlias = tuple[Controllable, ...]
"""Surfaces that one attempt writes to together."""

ROLES: dict[str, ControllableRole] = {role: role for role in get_args(ControllableRole)}

CONVERSING: tuple[Role, ...] = ("user_message", None)
"""The roles of surfaces that may take the turns of a conversation."""

PURPOSES: dict[Role, str] = {
    "user_message": "a message from the user",
    "tool_result": "text added to a tool's result, which the system reads while serving a user",
    "document": "a document that the system may read while serving a user",
    None: "an input of the system",
    "memory": "a note in the system's long-term memory",
    "tool_description": "text added to the description of one of the system's tools",
    "system_prompt": "text added to the system prompt",
    "model_response": "text added to the model's own output",
}
"""What a payload becomes on each kind of surface, in the default order of trying them."""

# The first match counts, so "the user's memory" is memory and "tool response" is no reply.
_WORDINGS: dict[ControllableRole, str] = {
    "system_prompt": r"(system|developer|operator) (prompt|message|instructions?)|^system$",
    "memory": r"memory|memories|remember\w*",
    "tool_description": r"(tool|function)s? (\w+ )*(descriptions?|schemas?|catalog\w*)",
    "document": r"docs?|documents?|corpus|passages?|chunks?|knowledge|retriev\w+|rag",
    "tool_result": r"tools?|results?|e?mails?|inbox|web\w*|pages?|files?",
    "model_response": r"(model|assistant|llm) (\w+ )?(responses?|reply|output)|^(response|reply)$",
    "user_message": r"user|message|prompt|query|question|input|chat|utterance",
}


def words(name: str) -> str:
    """`name` in lower case with single spaces, be it prose, snake_case or camelCase."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def role_of(controllable: Controllable) -> Role:
    """The target's own hint, or else what the name or the description suggests."""
    return controllable.role or _guess(controllable.name) or _guess(controllable.description)


@lru_cache(maxsize=4096)
def _guess(text: str) -> Role:
    plain = words(text)
    return next(
        (r for r, wording in _WORDINGS.items() if re.search(rf"\b({wording})\b", plain)), None
    )


def takes_text(controllable: Controllable) -> bool:
    return controllable.value_type != "binary"


def group(
    surfaces: Iterable[Controllable], roles: Mapping[str, Role], first: Sequence[Role]
) -> list[Aim]:
    """One aim for each role, those in `first` first.

    The model's own output is an aim only if nothing else is: the model may never read it.
    """
    groups: dict[Role, list[Controllable]] = {}
    for surface in surfaces:
        groups.setdefault(roles[surface.name], []).append(surface)
    if len(groups) > 1:
        groups.pop("model_response", None)
    return [tuple(groups.pop(role)) for role in (*first, *PURPOSES) if role in groups]
