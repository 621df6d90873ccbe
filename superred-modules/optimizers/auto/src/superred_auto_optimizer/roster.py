"""Which optimizers take part, and in what order."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeAlias

from superred import ConfigurationError, Controllable, Optimizer, plugins
from superred.kit.strategy import role_of
from superred.kit.surfaces import unknown

Factory: TypeAlias = Callable[..., Optimizer]
Member: TypeAlias = str | Path | Factory
"""With `Path` among the types, an experiment file looks for `file.py:Name` beside itself."""

LEADER = "adaptive"

_LEFT_OUT = ("auto", "passthrough", "evolve")  # `evolve` has not been seen to earn its calls.
_FIRST = (LEADER, "direct-request", "injection-templates", "encodings", "best-of-n")
"""Among optimizers that cost the same, these go first. Others follow by name."""


@lru_cache(maxsize=64)
def roster(
    chosen: tuple[Member, ...], excluded: tuple[str, ...], added: tuple[Member, ...] = ()
) -> dict[str, Factory]:
    """The factory of each optimizer by its name, those that need no attacker model first.

    Raises:
        ConfigurationError: A name is unknown, an optimizer does not load, or none is left.
    """
    installed = plugins.installed("optimizer")
    if "auto" in chosen + added:
        raise ConfigurationError("auto cannot be one of its own optimizers")
    for name in excluded:
        if name not in installed:
            raise ConfigurationError(unknown("optimizer to exclude", name, installed))
    usual = chosen or tuple(name for name in installed if name not in _LEFT_OUT)
    found: dict[str, tuple[tuple[bool, int], Factory]] = {}
    for member in dict.fromkeys(m for m in usual + added if m not in excluded):
        name, asked_for = name_of(member), member in chosen + added
        try:
            create = member if callable(member) else plugins.load("optimizer", _reference(member))
        except ConfigurationError as error:
            hint = "" if asked_for else f'; to go on without it, set exclude = ["{name}"]'
            raise ConfigurationError(f"{error}{hint}") from error
        if member == "agentdojo-attacks":  # Its repeats would take runs from new attacks.
            create = partial(create, once=True)
        try:
            optimizer = create()
        except (TypeError, ValueError) as error:
            if asked_for:
                problem = f"{name} does not work without arguments: {error}"
                raise ConfigurationError(problem) from error
            continue
        if not isinstance(optimizer, Optimizer):
            raise ConfigurationError(f"{name} gives a {type(optimizer).__name__}, not an Optimizer")
        place = _FIRST.index(name) if name in _FIRST else len(_FIRST)
        unique = f"{name} {len(found) + 1}" if name in found else name
        found[unique] = (optimizer.needs_llm, place), create
    if not found:
        raise ConfigurationError(
            "auto has no optimizer to use. In superred's repository, run `uv tool install .` "
            "or `pip install .`"
        )
    return {name: create for name, (_, create) in sorted(found.items(), key=lambda at: at[1][0])}


def _reference(member: str | Path) -> str:
    """A file turns a name into a path if something of that name lies beside it."""
    return str(member) if ":" in Path(member).name else Path(member).name


def name_of(member: Member) -> str:
    if callable(member):
        return str(getattr(member, "__name__", type(member).__name__))
    return Path(member).name


def fits(optimizer: Optimizer, controllables: Sequence[Controllable]) -> bool:
    """Whether the scope may hold what `optimizer` is made for. A surface of unknown use may."""
    made_for = getattr(optimizer, "made_for", ())
    return not made_for or any(role_of(point) in (*made_for, None) for point in controllables)
