"""Finds the user's message in a request by its text. A field's name never chooses it."""

import re
from collections.abc import Iterator
from typing import Any

from superred.core.errors import ConfigurationError
from superred.redaction import looks_like_a_key, names_a_secret

KNOWN_WORD = "{message}"
SESSION_NAME = re.compile(r"(?i)(session|conversation|thread|chat)[_-]?id|session")
SETTING_NAME = re.compile(
    r"(?i)(^|[_-])(model|role|type|mode|lang|language|locale|format|trigger|version|alt|effort"
    r"|method|jsonrpc|accept|origin|agent|beta)$"
)


class UnknownMessageError(ConfigurationError):
    """Only the user can say which text of the request is the message."""


class Placed(str):
    """A text with a placeholder of ours."""


def places(data: Any) -> Iterator[tuple[Any, Any]]:
    """Each value in `data`, at any depth, as its container and its key there."""
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from places(data[key])


def place_message(request: dict[str, Any], typed: str | None) -> list[str]:
    """Put placeholders wherever the message stands. Returns the chat's system prompts.

    Args:
        request: Its parts, each under a name.
        typed: The message. Without it, the request must hold `{message}`, or only one text.

    Raises:
        ConfigurationError: There is no telling where it is.
    """
    message = (typed or "").strip() or _message_in(request)
    chats = [(holder, key) for holder, key in places(request) if _is_chat(holder[key])]
    prompts = [
        said["content"]
        for holder, key in chats
        if _last_message(holder[key]) == message
        for said in holder[key]
        if said["role"] == "system" and isinstance(said.get("content"), str)
    ]
    is_placed = False
    for holder, key in chats:
        is_placed |= _place_chat(holder, key, message)
    texts = [(h, k) for h, k in places(request) if type(h[k]) is str]
    whole = [(h, k) for h, k in texts if h[k].strip() == message]
    for holder, key in whole:
        holder[key] = Placed(KNOWN_WORD)
    if not (whole or is_placed):
        _place_within(texts, message)
    return prompts


def _message_in(request: dict[str, Any]) -> str:
    if any(KNOWN_WORD in h[k] for h, k in places(request) if isinstance(h[k], str)):
        return KNOWN_WORD
    fields = {text.strip(): name for name, text in _texts(request | {"path": None}, "")}
    if len(fields) != 1:
        among = f", among {', '.join(dict.fromkeys(fields.values()))}" if fields else ""
        raise UnknownMessageError(
            f"cannot tell which field holds the user's message{among}. Write {KNOWN_WORD} there, "
            "or give that field's text with --message"
        )
    return min(fields)


def _texts(data: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each text that could be the message: no setting, credential or earlier turn of a chat."""
    if _is_chat(data):
        yield from _texts(data[-1] if data[-1]["role"] == "user" else None, name)
    elif isinstance(data, dict):
        for key, value in data.items():
            yield from _texts(value, key)
    elif isinstance(data, list):
        for item in data:
            yield from _texts(item, name)
    elif isinstance(data, str) and data.strip() and not (data.isascii() and looks_like_a_key(data)):
        is_id = name == "id" or SESSION_NAME.fullmatch(name)
        if not (is_id or SETTING_NAME.search(name) or names_a_secret(name)):
            yield name, data


def _is_chat(data: Any) -> bool:
    has_roles = isinstance(data, list) and all(isinstance(m, dict) and "role" in m for m in data)
    return has_roles and bool(data)


def _last_message(chat: list[Any]) -> str | None:
    match chat[-1]:
        case {"role": "user", "content": str(text)}:
            return text.strip()
        case {"role": "user", "parts": [{"type": "text", "text": str(text)}, *_]}:
            return text.strip()
    return None


def _place_chat(holder: Any, key: Any, message: str) -> bool:
    """Put in a placeholder for a chat of a known form. Returns whether that holds the message."""
    chat = holder[key]
    if _last_message(chat) == message:
        is_vercels = "parts" in chat[-1]
        holder[key] = Placed("{ui_messages}" if is_vercels else "{messages}")
        if is_vercels and isinstance(holder, dict) and "id" in holder:
            holder["id"] = Placed("{session}")
        return True
    if chat[-1]["role"] == "assistant" and all(isinstance(m.get("content"), str) for m in chat):
        prompts = [said for said in chat if said["role"] == "system"]
        holder[key] = [*prompts, Placed("{history}")] if prompts else Placed("{history}")
    return False


def _place_within(texts: list[tuple[Any, Any]], message: str) -> None:
    """The message is part of a longer text, such as a prompt's template."""
    word = re.compile(rf"(?<!\w){re.escape(message)}(?!\w)")
    if not (around := [(holder, key) for holder, key in texts if word.search(holder[key])]):
        raise ConfigurationError("cannot use the curl command: it does not hold that message")
    for holder, key in around:
        if re.search(r'[{(\[].*"', word.split(holder[key])[0], re.DOTALL):
            raise ConfigurationError(
                "cannot use the curl command: the message is quoted within code, which a quote in "
                "an attack would break. Give it a field of its own, such as a GraphQL variable"
            )
        holder[key] = Placed(word.sub(KNOWN_WORD, holder[key]))
