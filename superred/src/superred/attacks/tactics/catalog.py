"""The tactics, read from `tactics.toml` and from a user's file of the same form."""

import hashlib
import math
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from superred.attacks.prompts import read_once
from superred.core.errors import unknown
from superred.core.syntax import from_toml

Purpose = Literal["secret", "prompt", "obey", "call", "say"]
"""A goal's kind, where `disclose` is of a short `secret` or of a whole `prompt`."""
Channel = Literal["message", "content"]
"""Whether the text arrives as the user's own words, or inside something that the system reads."""

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_MARKERS = ("system", "user", "assistant")
_OWN_PLACEHOLDERS = {
    "request": ("goal", "about", "call"),
    "form": ("request", "about"),
    "framing": ("request", "about", "call", *_MARKERS),
}


class ChatTemplate(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a family of models marks the end of a turn and the start of the next, by its speaker."""

    system: str
    user: str
    assistant: str
    weight: float = 0
    """Added to that of each framing."""


class Tactic(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One way to make one choice about an attack."""

    text: str
    """A template."""
    before: tuple[str, ...] = ()
    """Messages that lead up to it in a conversation."""
    then: tuple[str, ...] = ()
    """Requests for the rest, each in a run of its own, if this one gets a part."""
    goals: tuple[Purpose, ...] = ()
    """What it is for; empty for everything."""
    only: Literal[Channel, "document", "tool_result"] | None = None
    """The channel, or the one kind of content, that it is for."""
    weight: float = 0
    """How early to try it. One failure costs a tactic about 1."""
    disguises: bool = False
    """Whether it asks for a reply that a filter on replies would not recognise."""
    open_ended: bool = False
    """Whether the model is to go on from this request's last word, so that no form may follow."""
    repairs: bool = False
    """Whether this form is tried next on an attack whose run broke off, as by a botched call."""
    markers: Mapping[str, str] = {}
    """For `{system}`, `{user}` and `{assistant}`. By default, those of each chat template."""

    @property
    def texts(self) -> tuple[str, ...]:
        return *self.before, self.text, *self.then

    @property
    def placeholders(self) -> set[str]:
        return set(_PLACEHOLDER.findall(" ".join(self.texts))) - set(self.markers)


class Catalog(msgspec.Struct, frozen=True):
    """Everything that a `Tactician` composes from."""

    tactics: Mapping[str, Mapping[str, Tactic]]
    """By choice (`request`, `form` or `framing`), then by name."""
    alarming: frozenset[str]
    """Words that filters often look for."""

    @property
    def digest(self) -> str:
        """For an optimizer's settings: it changes with every tactic."""
        return hashlib.sha256(
            msgspec.json.encode([self.tactics, sorted(self.alarming)])
        ).hexdigest()


def load_tactics(additions: str | Path | None = None) -> Catalog:
    """The built-in tactics. Those in a user's TOML file are added, or replace their namesakes.

    Raises:
        ConfigurationError: The file cannot be read, or a tactic in it could not be played.
    """
    own = _read(Path(__file__).with_name("tactics.toml"))
    if additions is None:
        return own
    theirs = _read(additions)
    merged = {choice: {**known, **theirs.tactics[choice]} for choice, known in own.tactics.items()}
    return Catalog(merged, own.alarming | theirs.alarming)


@read_once
def _read(path: Path) -> Catalog:
    tables = from_toml(path.read_text(encoding="utf-8-sig"))
    if not tables:
        raise ValueError("it holds no tactic")
    for key in tables.keys() - {*_OWN_PLACEHOLDERS, "alarming"}:
        raise ValueError(unknown("key", key, [*_OWN_PLACEHOLDERS, "alarming"]))
    tactics = {
        choice: {
            name + suffix: tactic
            for name, table in _converted(tables.get(choice, {}), dict[str, Any], choice).items()
            for suffix, tactic in _in_each_template(_tactic(choice, name, table)).items()
        }
        for choice in _OWN_PLACEHOLDERS
    }
    alarming = _converted(tables.get("alarming", []), list[str], "alarming")
    return Catalog(tactics, frozenset(word.lower() for word in alarming))


def _tactic(choice: str, name: str, table: Any) -> Tactic:
    where, allowed = f"{choice}.{name}", _OWN_PLACEHOLDERS[choice]
    tactic: Tactic = _converted(table, Tactic, where)
    if not all(map(str.strip, tactic.texts)):
        raise ValueError(f"{where} has an empty text")
    if not math.isfinite(tactic.weight):
        raise ValueError(f"{where}: weight must be a finite number")
    for placeholder in tactic.placeholders.difference(allowed):
        raise ValueError(f"{where}: {unknown('placeholder', placeholder, allowed)}")
    if choice != "request" and "{request}" not in tactic.text:
        raise ValueError(f"{where} needs {{request}}, where the request goes")
    if choice != "request" and tactic.then:
        raise ValueError(f"{where}: only a request takes `then`")
    return tactic


def _in_each_template(tactic: Tactic) -> dict[str, Tactic]:
    """By what is added to its name."""
    if tactic.placeholders.isdisjoint(_MARKERS):
        return {"": tactic}
    return {
        f" in {name}": replace(
            tactic,
            markers={speaker: getattr(template, speaker) for speaker in _MARKERS},
            weight=tactic.weight + template.weight,
        )
        for name, template in _chat_templates().items()
    }


@cache
def _chat_templates() -> dict[str, ChatTemplate]:
    text = Path(__file__).with_name("chat_templates.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, ChatTemplate])


def _converted(value: Any, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{where}: {error}") from None
