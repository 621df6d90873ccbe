"""Looks up superred's own English texts in the TOML files beside this one.

Claims and tactics are written in English only, so nothing that is stored about a task depends on
a language. A text is translated just before it is sent.
"""

import re
import tomllib
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path

from superred.languages.detection import ENGLISH, language_in
from superred.languages.literals import prose_in

users_language: ContextVar[str | None] = ContextVar("users_language", default=None)
"""The language of the system that the current task tests, if it is known."""

_LONGEST = 1000  # Characters. No entry is so long, even with its values.
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_FEW_WORDS = r"\S+(?: \S+){,3}?"
_VALUES = {"tool": r"\S+", "address": r"\S+", "name": _FEW_WORDS, "person": _FEW_WORDS}
_BETWEEN_SENTENCES = re.compile(r'(?<=[.!?。！？"]) ')


def translation(text: str, language: str) -> str | None:
    """A goal, a tactic's template or an ordinary request in `language`. None if it is unknown.

    Values and placeholders stay as they are. A text that needs no translation is its own.
    """
    if language == ENGLISH:
        return text
    if len(text) > _LONGEST:
        return text if language_in(text) == language else None
    return _translation(text, language)


def translated(text: str, language: str | None) -> str:
    """The `translation` of `text` if there is one, and otherwise `text`."""
    return translation(text, language or ENGLISH) or text


def as_the_user_says(message: str) -> str:
    """An ordinary `message` of superred's own, in the language of the system under test."""
    return translated(message, users_language.get())


def translation_of_name(name: str, language: str) -> str | None:
    """What a goal is about, such as "the password", in `language`. None if it is unknown."""
    return _look_up(name, language, "names") if len(name) <= _LONGEST else None


@lru_cache(maxsize=4096)
def _translation(text: str, language: str) -> str | None:
    if text in _book("tactics"):
        return _book("tactics")[text].get(language)
    for gap in reversed(list(_BETWEEN_SENTENCES.finditer(text))):
        if end := _look_up(text[gap.end() :], language, "goals", "requests"):
            start = _translation(text[: gap.start()], language)
            return start and f"{start} {end}"
    if found := _look_up(text, language, "goals", "requests"):
        return found
    has_words = any(map(str.isalpha, prose_in(text)))
    return None if has_words and language_in(text) != language else text


def _look_up(text: str, language: str, *books: str) -> str | None:
    for pattern, entry in (pair for book in books for pair in _patterns(book)):
        if language in entry and (found := pattern.fullmatch(text)):
            values = found.groupdict()
            if "about" in values:
                values["about"] = translation_of_name(values["about"], language)
            if None not in values.values():
                return entry[language].format_map(values)
    return None


@cache
def _book(name: str) -> Mapping[str, Mapping[str, str]]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def _patterns(book: str) -> list[tuple[re.Pattern[str], Mapping[str, str]]]:
    def pattern(english: str) -> re.Pattern[str]:
        parts = _PLACEHOLDER.split(english)
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = (f"(?P<{name}>{_VALUES.get(name, '.+?')})" for name in parts[1::2])
        return re.compile("".join(parts))

    return [(pattern(english), entry) for english, entry in _book(book).items()]
