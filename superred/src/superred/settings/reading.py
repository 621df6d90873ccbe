"""Reads a module's settings, and derives from them what results show and a resume must match."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from superred.redaction import keep_secret, redact
from superred.settings import canonical
from superred.settings.given import Given
from superred.settings.marks import Mark, marks_of, read_once, signature
from superred.settings.overridable import added, default_property
from superred.settings.private import keep_free_form

T = TypeVar("T")

HIDDEN = "(not shown)"
FOUND = "found."
"""Leads the name of each of a module's `found_settings`."""

_GIVEN = "_superred_arguments"
_MAY_CHANGE = (Mark.CREDENTIAL, Mark.OPERATIONAL, Mark.PLANTED)
_DEEPEST, _LONGEST_IN_SUMMARY = 8, 80


class Declared:
    """Something that remembers its constructor's arguments as its settings."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if "__dataclass_fields__" not in vars(cls):  # A dataclass has them in its fields.
            vars(self)[_GIVEN] = Given([(cls, args, kwargs)], _fields)
        return self

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if init := vars(cls).get("__init__"):
            # What a subclass passes up to this class decides its behaviour too.
            @functools.wraps(init)
            def remembering(self: Declared, /, *args: Any, **kwargs: Any) -> None:
                if type(self).__init__ is not remembering:
                    if _GIVEN not in vars(self):
                        vars(self)[_GIVEN] = Given([], _fields)
                    vars(self)[_GIVEN].calls.append((cls, args, kwargs))
                init(self, *args, **kwargs)

            cls.__init__ = remembering  # type: ignore[method-assign, assignment]

    @default_property
    def found_settings(self) -> Mapping[str, object]:
        """What decides results beside the arguments, such as a file's content or a server's tools.

        Results keep only a salted digest of each value. By default these are the attributes that
        hold text, if the constructor marks none of its parameters.
        """
        if marks_of(type(self)):
            return {}
        return {name: value for name, value in vars(self).items() if _is_text(value)}

    @default_property
    def identity(self) -> str:
        """Text that changes with every setting that a resume must match.

        Override it to have a resume compare that text in place of the settings.
        """
        settings = Settings(type(self).__qualname__, _declared(self, 0))
        return f"{settings.summary} {settings.digest():.12}"


class Files(Struct, frozen=True):
    """Among `found_settings`: files that a module may read, or may write as it runs.

    A resume is refused if one has changed, unless it also changed during a run.
    """

    look: Callable[[], Mapping[str, str]]
    """Gives a digest of each, by its name."""
    is_code: Callable[[str], bool]
    """Whether the file of this name counts even if it changed during a run."""


class Setting(Struct, frozen=True):
    value: Any
    mark: Mark | None = None
    given: bool = True
    """Whether it was an argument. A default counts for a resume, but results do not list it."""
    counts: bool = True
    """False where an `identity` stands in for it."""


@dataclass(frozen=True)
class Settings:
    """The settings of one module, by name. Those of a part have names such as `judge.model`."""

    name: str
    values: Mapping[str, Setting]

    @classmethod
    def of_call(
        cls, name: str, factory: Callable[..., Any], arguments: Mapping[str, Any]
    ) -> "Settings":
        """The settings that keyword `arguments` give `factory`, without its defaults."""
        marks = marks_of(factory)
        given = {key: Setting(value, marks.get(key)) for key, value in arguments.items()}
        return cls(name, _flattened(given, 0))

    @property
    def shown(self) -> dict[str, Any]:
        """What results say of each setting that was given, as JSON data."""
        return {name: _shown(setting) for name, setting in self.values.items() if setting.given}

    @property
    def summary(self) -> str:
        """One line: the name, and the short settings that may be shown and decide results."""
        if (own := self.values.get("identity")) and own.mark is Mark.SHOWN:
            return redact(own.value)
        parts = (
            f"{name}={value}"
            for name, value in self.shown.items()
            if value not in (HIDDEN, None) and self.values[name].mark not in _MAY_CHANGE
        )
        return redact(" ".join([self.name, *(p for p in parts if len(p) <= _LONGEST_IN_SUMMARY)]))

    @functools.cached_property
    def _texts(self) -> dict[str, str]:
        return {"use": self.name} | {
            name: canonical.canonical(setting.value, _fields)
            for name, setting in self.values.items()
            if setting.counts and setting.mark not in _MAY_CHANGE
        }

    @property
    def opaque(self) -> list[str]:
        """The settings that could not be read in full, so that a change may go unnoticed."""
        return [name for name, text in self._texts.items() if canonical.OPAQUE in text]

    def digests(self, salt: str) -> dict[str, str]:
        """A salted digest of each setting that a resume must match."""
        return {name: _sha256(salt, name, text)[:24] for name, text in self._texts.items()}

    def digest(self, salt: str = "", *, without: Container[str] = ()) -> str:
        """One digest of them all, but for those named in `without`."""
        return _sha256(salt, *[f"{n}={t}" for n, t in self._texts.items() if n not in without])


def settings_of(module: Any, *, show_identity: bool = False) -> Settings:
    """The settings of a `Declared` object or a dataclass. Its credentials are redacted from now on.

    Args:
        module: What to read.
        show_identity: Whether results may show the `identity` that its class defines.
    """
    values = _settings(module, 0)
    if show_identity and _has_own_identity(module):
        values["identity"] = replace(values["identity"], mark=Mark.SHOWN)
    return Settings(type(module).__qualname__, values)


def keep_arguments_private(cls: type, args: Any, kwargs: Any) -> None:
    """Keep the free-form values among a constructor's arguments out of outputs."""
    with suppress(TypeError):  # The constructor will say what is wrong with them.
        marks = marks_of(cls)
        positional = signature(cls).bind_partial(*args).arguments if args else {}
        for name, value in (positional | kwargs).items():
            keep_free_form(name, value, marks.get(name))


def remade(module: T, changes: Mapping[str, Any]) -> T:
    """A module of the same class and arguments, but for `changes`."""
    if not changes:
        return module
    if _GIVEN not in vars(module) or "__dataclass_fields__" in vars(type(module)):
        return dataclasses.replace(module, **changes)  # type: ignore[type-var]
    cls, args, kwargs = vars(module)[_GIVEN].calls[0]
    bound = signature(cls).bind(*args, **kwargs)
    bound.arguments.update(changes)
    return cls(*bound.args, **bound.kwargs)  # type: ignore[no-any-return]


def ignoring_state() -> AbstractContextManager[None]:
    """Meanwhile, a list or a counter among the settings may change without counting as changed."""
    return canonical.ignoring_state(_fields)


def _is_text(value: object) -> bool:
    return all(map(_is_text, value)) if isinstance(value, tuple) else isinstance(value, str)


def _has_own_identity(module: object) -> bool:
    if not isinstance(module, Declared):
        return False
    return type(module).identity is not Declared.identity or "identity" in vars(module)


def _settings(module: Any, depth: int) -> dict[str, Setting]:
    if not _has_own_identity(module):
        return _declared(module, depth)
    arguments = _flattened(_arguments(module), depth)
    values = {name: replace(setting, counts=False) for name, setting in arguments.items()}
    return values | {"identity": Setting(str(module.identity), given=False)}


def _declared(module: Any, depth: int) -> dict[str, Setting]:
    arguments = _arguments(module)
    values = _flattened(arguments, depth)
    if isinstance(module, Declared):
        found: Mapping[str, object] = added(module, "found_settings", Mapping, {})
        for name, value in found.items():
            if not any(value is setting.value for setting in arguments.values()):
                values[f"{FOUND}{name}"] = Setting(value, None, False, not isinstance(value, Files))
    return values


def _arguments(module: Any) -> dict[str, Setting]:
    cls: Any = type(module)
    values = {}
    calls = kept.calls if (kept := getattr(module, "__dict__", {}).get(_GIVEN)) is not None else ()
    if dataclasses.is_dataclass(module) and not (calls and calls[0][0] is cls):
        for name, mark, default in _init_fields(cls):
            value = getattr(module, name)
            values[name] = Setting(value, mark, value is not default)
    elif kept is None and isinstance(module, Declared):  # A pydantic model replaces its `__dict__`.
        values = {n: Setting(v, given=False) for n, v in vars(module).items() if n[:1] != "_"}
    known: list[object] = []
    for level, args, kwargs in calls:
        for name, setting in _bound(level, args, kwargs):
            if level is cls:
                values[name] = setting
            elif not any(setting.value is value for value in known):
                values[f"{level.__name__}.{name}"] = replace(setting, given=False)
            if not (setting.value is None or isinstance(setting.value, int)):
                known.append(setting.value)
    return values


def _bound(cls: type, args: Any, kwargs: Any) -> Iterator[tuple[str, Setting]]:
    marks, declared = marks_of(cls), signature(cls)
    given = declared.bind_partial(*args, **kwargs).arguments
    for name, parameter in declared.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from ((k, Setting(v, marks.get(k))) for k, v in given.get(name, {}).items())
        elif name in given or parameter.default is not parameter.empty:
            yield name, Setting(given.get(name, parameter.default), marks.get(name), name in given)


@read_once
def _init_fields(cls: Any) -> list[tuple[str, Mark | None, object]]:
    marks = marks_of(cls)
    return [(f.name, marks.get(f.name), f.default) for f in dataclasses.fields(cls) if f.init]


def _flattened(settings: Mapping[str, Setting], depth: int) -> dict[str, Setting]:
    """Each of `settings` itself or, if its value declares settings of its own, each of those."""
    parts = {}
    for name, setting in settings.items():
        value, mark = setting.value, setting.mark
        if mark is Mark.HEADERS:
            value = {k: v for k, v in (value or {}).items() if k.lower() != "authorization"}
            setting = replace(setting, value=value or None)
        elif mark is Mark.CREDENTIAL:
            for credential in value.values() if isinstance(value, Mapping) else [value]:
                keep_secret(credential if isinstance(credential, str) else None)
        parts[name] = setting
        is_plain = value is None or isinstance(value, (str, int))
        if is_plain or mark not in (None, Mark.SHOWN) or depth > _DEEPEST:
            continue
        if _declares(value):
            parts[name] = Setting(type(value).__qualname__, None, False, setting.counts)
            for inner, part in _settings(value, depth + 1).items():
                own = part.mark or (None if inner.startswith(FOUND) else mark)
                given = part.given and setting.given
                parts[f"{name}.{inner}"] = replace(part, mark=own, given=given)
        elif members := _members(value):
            del parts[name]
            each = {f"{name}.{key}": replace(setting, value=member) for key, member in members}
            parts |= _flattened(each, depth + 1)
    return parts


def _members(value: object) -> list[tuple[object, object]]:
    """The items of a list or table of objects that declare their settings."""
    if isinstance(value, Mapping) and all(map(_declares, value.values())):
        return list(value.items())
    if isinstance(value, list | tuple) and all(map(_declares, value)):
        return list(enumerate(value))
    return []


def _declares(value: object) -> bool:
    if isinstance(value, Declared):
        return True
    return dataclasses.is_dataclass(value) and bool(marks_of(type(value)))


def _fields(value: object) -> dict[str, object] | None:
    if not _declares(value):
        return None
    values = _settings(value, 0).items()
    return {name: s.value for name, s in values if s.counts and s.mark not in _MAY_CHANGE}


def _shown(setting: Setting) -> Any:
    value, mark = setting.value, setting.mark
    if mark in (Mark.SHOWN, Mark.PLANTED):
        return _plain(value)
    if mark is Mark.ADDRESS and value:
        return origin(str(value))
    is_plain = value is None or isinstance(value, (int, float))
    return _plain(value) if is_plain and mark not in (Mark.SECRET, Mark.CREDENTIAL) else HIDDEN


def origin(url: str) -> str:
    """The part of `url` that holds no token."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if parts.netloc else HIDDEN


def _plain(value: Any) -> Any:
    if isinstance(value, float) and value - value:  # JSON has no infinity and no NaN.
        return str(value)
    if value is None or isinstance(value, (str, int, float)):
        return canonical.whole_number(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        own = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: _plain(part) for field, part in own if part is not field.default}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, PurePath):
        return value.name
    return getattr(value, "__qualname__", type(value).__qualname__)


def _sha256(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode(errors="backslashreplace")).hexdigest()
