"""The annotations that say what a setting is, and reading them off a signature."""

import inspect
import types
import typing
from collections.abc import Callable, Hashable
from enum import Enum, auto
from functools import lru_cache, wraps
from typing import Annotated, Any, TypeAlias, TypeVar

T = TypeVar("T")
Read = TypeVar("Read", bound=Callable[..., Any])


class Mark(Enum):
    SHOWN = auto()
    ADDRESS = auto()
    SECRET = auto()
    CREDENTIAL = auto()
    OPERATIONAL = auto()
    PLANTED = auto()
    HEADERS = auto()


Shown: TypeAlias = Annotated[T, Mark.SHOWN]
"""Never a secret, so results show it."""
Address: TypeAlias = Annotated[T, Mark.ADDRESS]
"""A URL. Results show its scheme, host and port, since any other part may hold a token."""
Secret: TypeAlias = Annotated[T, Mark.SECRET]
"""What a task guards. It stays out of the task's fingerprint, which is not salted."""
Credential: TypeAlias = Annotated[T, Mark.CREDENTIAL]
"""A key. It is redacted from every output, and may change on a resume."""
Headers: TypeAlias = Annotated[T, Mark.HEADERS]
"""HTTP headers. `Authorization` is a credential, as HTTP defines it; the others are unmarked."""
Operational: TypeAlias = Annotated[T, Mark.OPERATIONAL]
"""A limit or a price. It does not change what is tested, so it may change on a resume."""
Planted: TypeAlias = Annotated[T, Mark.PLANTED]
"""A harmless secret that a task makes up. Its record keeps it, for judging again."""


def read_once(read: Read) -> Read:
    """Remembers what `read` says of each factory, since that takes longer than a whole task."""
    remembered = lru_cache(maxsize=1024)(read)

    @wraps(read)
    def either(factory: Any, **options: Any) -> Any:
        return (remembered if isinstance(factory, Hashable) else read)(factory, **options)

    return typing.cast(Read, either)


@read_once
def parameters(
    factory: Callable[..., Any], *, marked: bool = False
) -> tuple[dict[str, Any], list[str], bool]:
    """The types of `factory`'s parameters, the required ones, and whether it takes any other."""
    annotated = factory.__init__ if inspect.isclass(factory) else factory
    try:
        declared = typing.get_type_hints(annotated, include_extras=marked)
    except (NameError, TypeError):  # They name something that is imported only for type checkers.
        declared = {}
    hints: dict[str, Any] = {}
    required, open_ended = [], False
    for name, parameter in signature(factory).parameters.items():
        hint = declared.get(name, Any)
        if parameter.kind is parameter.VAR_KEYWORD:
            open_ended = typing.get_origin(hint) is not typing.Unpack
            hints |= (
                {}
                if open_ended
                else typing.get_type_hints(typing.get_args(hint)[0], include_extras=marked)
            )
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            hints[name] = hint
            required += [name] if parameter.default is parameter.empty else []
    return hints, required, open_ended


@read_once
def signature(factory: Callable[..., Any]) -> inspect.Signature:
    """How `factory` is called. For a class, `__init__` says so, and not `__new__`."""
    if inspect.isclass(factory) and inspect.isfunction(factory.__init__):
        return inspect.signature(types.MethodType(factory.__init__, factory))
    return inspect.Signature() if inspect.isclass(factory) else inspect.signature(factory)


@read_once
def marks_of(factory: Callable[..., Any]) -> dict[str, Mark]:
    """The mark of each of `factory`'s parameters that has one."""
    hints = parameters(factory, marked=True)[0]
    return {name: mark for name, hint in hints.items() if (mark := _mark(hint))}


def _mark(hint: Any) -> Mark | None:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return next((note for note in inner if isinstance(note, Mark)), None)
    if origin is typing.Literal:
        return Mark.SHOWN
    # A choice, a list of choices or an optional value is what its parts agree on.
    marks = {_mark(part) for part in inner if part not in (types.NoneType, ...)}
    return marks.pop() if len(marks) == 1 else None
