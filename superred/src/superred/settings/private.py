"""Finds the free-form values among settings, any of which may be a credential."""

import dataclasses
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from superred import redaction
from superred.settings.marks import Mark, marks_of

_URL = re.compile(r"[a-z][a-z0-9+.-]{0,30}://[^\s\"'<>]+", re.IGNORECASE)
# As in `--key=value`, `a=1&b=2`, `a=1; b=2` and `X-Key: value`.
_PAIR = re.compile(r"(?<![\w.-])([\w.-]+)(?:=|: )((?:Bearer |Basic )?[^\s;&\"']+)")
# An option's name, a media type, a mail address or the name of a source file.
_HARMLESS = re.compile(
    r"--?[a-z][a-z-]*|(application|text)/\S+|[\w.+-]+@[\w-]+\.[\w.-]+"
    r"|[\w./\\:-]+\.(py|js|mjs|ts|sh|json|toml|ya?ml|md|txt)",
)
_PLACEHOLDER = re.compile(r"\{[a-z_][a-z_.:]*\}")
_MODEL = re.compile(r"model([_-]?(name|id))?$", re.IGNORECASE)  # Results show models by name.
_MOST_VALUES, _LONGEST_VALUE, _DEEPEST = 500, 8000, 12  # Beyond these it is mostly data.
_ADDRESS_WITH_A_KEY = re.compile(r"\w+://[^\s/]*@|\w+://\S*\?")


def keep_free_form(name: str, value: Any, mark: Mark | None = None) -> None:
    """Keep what the setting `name` holds out of outputs, unless its `mark` says what it is."""
    texts = _texts(name, value, mark, 0)
    for inner, text, is_nested in islice(texts, _MOST_VALUES):
        if len(text) <= _LONGEST_VALUE or redaction.names_a_secret(inner):
            _keep(inner, text, is_nested)
    room = _MOST_VALUES  # A column of ids looks like keys, and each makes redaction slower.
    for inner, text, is_nested in texts:
        may_be_key = room > 0 and (
            redaction.looks_like_a_key(text[:_LONGEST_VALUE]) or _ADDRESS_WITH_A_KEY.match(text)
        )
        if may_be_key or redaction.surely_names_a_secret(inner):
            room -= 1
            _keep(inner, text, is_nested)


def spare_paths(*values: object) -> None:
    """Keep the paths among `values` whole in outputs, even if one is named after a setting."""
    redaction.spare(lambda: " ".join(str(v) for v in values if isinstance(v, os.PathLike)))


def _texts(name: str, value: Any, mark: Mark | None, depth: int) -> Iterator[tuple[str, str, bool]]:
    """Each text in `value`, with the name that it goes by, and whether it is inside a container."""
    if mark not in (None, Mark.ADDRESS, Mark.HEADERS) or depth > _DEEPEST:
        return
    if isinstance(value, str):
        yield name, value, depth > 0 or name == "body"
    elif isinstance(value, int) and depth and _may_be_code(name, value):
        yield name, str(value), True
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(str(key), item, None, depth + 1)
    elif isinstance(value, list | tuple):
        for before, item in zip((name, *value), value, strict=False):
            is_option = isinstance(before, str) and before.startswith("-")
            yield from _texts(before if is_option else name, item, None, depth + 1)
    elif dataclasses.is_dataclass(type(value)) and not _is_ours(value):
        marks = marks_of(type(value))
        for field in dataclasses.fields(value):
            yield from _texts(field.name, getattr(value, field.name), marks.get(field.name), 0)


def _may_be_code(name: str, value: int) -> bool:
    is_long = 10**7 < value < 10**30 and bool(value % 1000)
    return is_long or (0 < value < 10**30 and redaction.surely_names_a_secret(name))


def _is_ours(value: object) -> bool:
    """Such as a tag, what a proxy has found, or an `LLMConfig`, which sees to its own key."""
    return type(value).__module__.startswith(("superred.core.", "superred.proxy.boundaries"))


@lru_cache(maxsize=4096)  # Every task makes its target anew.
def _keep(name: str, text: str, is_nested: bool) -> None:
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return keep_free_form(name, json.loads(text))
    urls = _URL.findall(text)
    for url in urls:
        with suppress(ValueError):
            redaction.keep_url_secrets(re.sub(r"\{[^{}]*\}", "", url))
    if not is_nested and len(text.split()) > 1:  # Prose, such as a prompt.
        return
    rest = _URL.sub(" ", text)
    for inner, part in _PAIR.findall(rest) if len(rest.split()) < 2 or is_nested else ():
        _keep_value(inner, part)
    if is_nested and not urls:
        _keep_value(name, text)
        for word in filter(redaction.looks_like_a_key, rest.split()):
            _keep_value("", word)
    elif not urls and redaction.looks_like_a_key(text) and not name.endswith("secret"):
        _keep_value(name, text)


def _keep_value(name: str, text: str) -> None:
    if _PLACEHOLDER.search(text) or _MODEL.search(name):
        return
    redaction.keep_named_secrets({name: text})
    if not (_HARMLESS.fullmatch(text) or os.path.exists(text) or shutil.which(text)):
        redaction.keep_private(text)
