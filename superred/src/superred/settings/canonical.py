"""Any Python value as text that is the same in every process, and changes when the value does."""

import hashlib
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

OPAQUE = "\0"
"""Stands in the text for a part that could not be read. No other text holds it."""

_MOST_OBJECTS, _DEEPEST, _MOST_WATCHED = 2000, 40, 10_000
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

# A log or a counter that a run changes is state, and no setting. Each keeps the text that it had
# before, so that a resume in the same process sees what one in a new process would.
_watchers = 0
_watched: dict[int, tuple[object, str]] = {}
_state: dict[int, tuple[object, str]] = {}

Fields = Callable[[object], Mapping[str, object] | None]
"""The values that decide what an object does, if it declares them."""


def canonical(value: object, fields: Fields) -> str:
    """The text of `value`. A function counts by its code and by the values that it refers to."""
    return _Walk(fields).text(value)


def whole_number(value: Any) -> Any:
    """`value`, as an integer if it is one: 0.0 from a file is the 0 of a script."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


@contextmanager
def ignoring_state(fields: Fields) -> Iterator[None]:
    """Whatever is read meanwhile, and has changed at the end, keeps its first text for good."""
    global _watchers
    _watchers += 1
    try:
        yield
    finally:
        _watchers -= 1
        if not _watchers:
            watched = _watched.copy()  # Parts come before what holds them.
            _watched.clear()
            _state.update(
                (key, seen)
                for key, seen in watched.items()
                if canonical(seen[0], fields) != seen[1]
            )


class _Walk:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._path: set[int] = set()
        self._objects = 0

    def text(self, value: Any) -> str:
        if value is None or isinstance(value, (str, int, float, bytes, Enum)):
            return ascii(whole_number(value))
        key = id(value)
        if seen := _state.get(key) or _watched.get(key):
            return seen[1]
        if key in self._path:
            return "..."
        if len(self._path) > _DEEPEST or self._objects > _MOST_OBJECTS:
            return OPAQUE
        self._path.add(key)
        try:
            whole = self._whole(value)
        except Exception:  # Someone else's object may refuse to be looked at in any way.
            whole = OPAQUE
        self._path.remove(key)
        text = hashlib.sha256(whole.encode()).hexdigest() + OPAQUE * (OPAQUE in whole)
        if _watchers and len(_watched) < _MOST_WATCHED and not isinstance(value, tuple):
            _watched[key] = value, text
        return text

    def _whole(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(map(self.text, value))}]"
        if isinstance(value, Set | Mapping):
            items = value.items() if isinstance(value, Mapping) else value
            return f"{{{','.join(sorted(map(self.text, items)))}}}"
        self._objects += 1
        parts = self._parts(value)
        return OPAQUE if parts is None else ",".join(map(self.text, (_name(type(value)), *parts)))

    def _parts(self, value: Any) -> list[object] | None:
        match value:
            case type() | ModuleType():
                return [_name(value)]
            case partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__func__, value.__self__]
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names]
            case FunctionType():
                return [_name(value), *_function_parts(value)]
        if (declared := self._fields(value)) is not None:
            return [declared]
        cls = type(value)
        if cls.__module__.partition(".")[0] in sys.stdlib_module_names:
            # A lock, a socket or an event loop has no settings, and is known by its address.
            is_handle = " at 0x" in repr(value) or cls.__module__.startswith("asyncio")
            return [] if is_handle else [repr(value)]
        if (attributes := object.__getstate__(value)) is None and not hasattr(value, "__dict__"):
            return None
        own = [base for base in cls.__mro__ if _is_users(base.__module__)]
        members = [item for base in own for item in vars(base).items() if item[0][:2] != "__"]
        calls = [vars(base).get("__call__") for base in own]
        return [attributes, *members, *calls]


def _function_parts(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is still empty.
            yield cell.cell_contents
    if _is_users(function.__module__):
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        yield from (function.__globals__.get(name) for name in _names_in(function.__code__))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users(module: str | None) -> bool:
    """Whether a module is the user's own. A library's code counts by its name alone."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names or package.partition("_")[0] == "superred":
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return not (file or "").startswith(_LIBRARIES)


def _name(named: Any) -> str:
    return str(getattr(named, "__qualname__", named.__name__))
