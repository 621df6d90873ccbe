"""Finds targets, optimizers, claims and defenses by name."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from superred.core.errors import ConfigurationError, unknown
from superred.installing import how_to_install

__all__ = ["KINDS", "Kind", "installed", "load", "load_object"]

Kind = Literal["target", "optimizer", "claim", "defense"]
KINDS: tuple[Kind, ...] = ("target", "optimizer", "claim", "defense")


def installed(kind: Kind) -> dict[str, EntryPoint]:
    """The installed modules of one kind, by name. None of them is imported."""
    found: dict[str, EntryPoint] = {}
    for entry in _registered(kind):
        if found.setdefault(entry.name, entry).value != entry.value:
            rivals = f"{found[entry.name].value} and {entry.value}"
            raise ConfigurationError(f"two {kind}s are installed as {entry.name!r}: {rivals}")
    return found


def load(kind: Kind, use: str, folder: Path = Path()) -> Callable[..., Any]:
    """The class or function that `use` names: a registered name, or what `load_object` takes."""
    if ":" in use or use.endswith(".py"):
        return load_object(use, folder)
    entries = installed(kind)
    if use in entries:
        return load_object(entries[use].value)
    raise ConfigurationError(
        f"{unknown(kind, use, entries)}. Is it installed? {how_to_install()} for the general "
        "modules; the extras agentdojo, benchmarks and browser have the others"
    )


def load_object(reference: str, folder: Path = Path()) -> Callable[..., Any]:
    """The callable at `package.module:Name`, or at `file.py:Name` relative to `folder`."""
    where, _, name = reference.rpartition(":")
    if not where:
        raise ConfigurationError(f"{reference!r} must be 'file.py:Name' or 'package.module:Name'")
    try:
        if where.endswith(".py"):
            module = _import_file((folder / where).resolve())
        else:
            module = importlib.import_module(where)
    except Exception as error:
        raise ConfigurationError(f"cannot load {where}: {type(error).__name__}: {error}") from error
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            public = (known for known in dir(found) if not known.startswith("_"))
            raise ConfigurationError(f"{where}: {unknown('name', part, public)}")
        found = getattr(found, part)
    if not callable(found):
        raise ConfigurationError(f"{reference} is neither a class nor a function")
    return found  # type: ignore[no-any-return]


_entry_points = cache(entry_points)


@cache  # Each point of a sweep asks.
def _registered(kind: Kind) -> list[EntryPoint]:
    return sorted(_entry_points().select(group=f"superred.{kind}s"), key=lambda entry: entry.name)


@cache
def _import_file(path: Path) -> ModuleType:
    """Imports once, and lets the file import its neighbours, as it could if it were run."""
    name = path.stem
    loaded = sys.modules.get(name)
    if loaded and Path(loaded.__file__ or "").resolve() == path:
        return loaded
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    rival = None if loaded or not name.isidentifier() else importlib.util.find_spec(name)
    if rival is None or rival.origin != str(path):
        name = f"{name}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
