"""Turns a table of an experiment file into checked arguments for a class or function."""

import hashlib
import os
import re
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from superred import plugins
from superred.core.errors import ConfigurationError, unknown
from superred.redaction import keep_named_secrets, keep_secret, names_a_secret, redact_error
from superred.settings.marks import parameters

T = TypeVar("T")
Table = dict[str, Any]

# A long name in mixed case is a key that was pasted in, and must not be repeated in an error.
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*|[A-Za-z_]+|[A-Za-z_]\w{0,19}")
_SHELL_VARIABLE = re.compile(r"^(Bearer )?\$[A-Z][A-Z_]{2,}$|\$\{[A-Za-z_]\w*\}")


@dataclass
class TableReader:
    """Reads the tables of one file.

    Args:
        folder: Where the file is. Paths in it are relative to this.
        need_environment: Refuse a `NAME_env` whose variable is unset, instead of faking a value.
    """

    folder: Path
    need_environment: bool = True
    file_hashes: dict[str, str] = field(default_factory=dict)
    """The contents of each file or folder that the tables have named so far."""
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """The environment variables that they have named."""

    def build(self, factory: Callable[..., T], table: Table, where: str, **supplied: Any) -> T:
        """Call `factory` with `arguments(...)`, reporting its refusal as one of the file."""
        arguments = self.arguments(factory, table, where, **supplied)
        return blaming(where, lambda: factory(**arguments))

    def arguments(
        self, factory: Callable[..., Any], table: Table, where: str, **supplied: Any
    ) -> Table:
        """The keyword arguments that `table` gives `factory`, checked against its signature.

        Each of `supplied`, and `base_dir`, is passed if the factory has a parameter of that name.
        """
        hints, required, open_ended = parameters(factory)
        supplied = {n: v for n, v in {"base_dir": self.folder, **supplied}.items() if n in hints}
        arguments = {}
        for name, value in self.with_environment(table, where, keep=set(hints)).items():
            if name not in hints and not open_ended:
                raise ConfigurationError(
                    f"{where}: {unknown('key', name, hints.keys() - supplied)}"
                )
            arguments[name] = self._convert(value, hints.get(name, Any), f"{where} {name}")
        arguments = supplied | arguments
        if missing := [name for name in required if name not in arguments]:
            raise ConfigurationError(f"{where} needs {' and '.join(missing)}")
        return arguments

    def with_environment(
        self, table: Table, where: str, keep: typing.Container[str] = (), secret: bool = False
    ) -> Table:
        """`table` with each `NAME_env` key, at any depth, replaced by `NAME` and its value."""
        result: Table = {}
        for key, value in table.items():
            name = key if key in keep else key.removesuffix("_env")
            hidden = secret or names_a_secret(name)
            if name != key:
                value = self._variable(value, f"{where} {key}", hidden or name == "headers")
            elif isinstance(value, dict):
                value = self.with_environment(value, f"{where} {key}", secret=hidden)
            elif isinstance(value, str) and hidden and _SHELL_VARIABLE.search(value):
                # Taken as it stands, it would be a secret that can never leak.
                raise ConfigurationError(
                    f'{where} {key}: $NAME is not expanded; write {key}_env = "NAME"'
                )
            elif isinstance(value, str) and hidden and name != "secret":
                keep_named_secrets({"key": value})
            if name in result:
                if not (isinstance(value, dict) and isinstance(result[name], dict)):
                    raise ConfigurationError(f"{where} has both {name} and {name}_env")
                value = result[name] | value
            result[name] = value
        return result

    def locate(self, text: str) -> str:
        """`text` as an absolute path, if it (or its part before `:name`) is beside the file."""
        for name in (text, text.rpartition(":")[0]):
            path = self.folder / os.path.expanduser(name)
            if name and os.path.exists(path):
                self.file_hashes[name] = _digest(b"".join(_file_digests(path, set())))
                return f"{path}{text[len(name) :]}"
        return text

    def _variable(self, name: Any, where: str, secret: bool) -> Any:
        if isinstance(name, dict):
            return {key: self._variable(item, where, secret) for key, item in name.items()}
        if not isinstance(name, str) or not _VARIABLE_NAME.fullmatch(name):
            raise ConfigurationError(f"{where} takes a variable's name, not its value, and no $")
        value = self.variables[name] = os.environ.get(name, "").strip()
        if not value and self.need_environment:
            raise ConfigurationError(f"{where}: the environment variable {name} is not set")
        if secret:
            keep_secret(value)
        # The stand-in is valid as a key, a name and a URL.
        return value or f"http://unset.invalid/{name}"

    def _convert(self, value: Any, hint: Any, where: str) -> Any:
        options = _options(hint)
        if (reference := _callable_named(value, options)) is not None:
            return blaming(where, lambda: plugins.load_object(self.locate(reference), self.folder))
        if isinstance(value, str) and Path in options:
            return self.locate(value) if str in options else Path(self.folder, self.locate(value))
        for option in options:
            inner = typing.get_args(option)
            if isinstance(value, dict) and isinstance(option, type) and is_dataclass(option):
                return self.build(option, value, where)
            if isinstance(value, list) and len(inner) == 1 and _is_structured(inner[0]):
                return [self._convert(v, inner[0], f"{where}[{n}]") for n, v in enumerate(value)]
            if isinstance(value, dict) and len(inner) == 2 and _is_structured(inner[1]):
                return {k: self._convert(v, inner[1], f"{where}.{k}") for k, v in value.items()}
        problems = []
        for option in options:
            try:
                return msgspec.convert(value, option)
            except msgspec.ValidationError as error:
                problems.append(_problem(value, option, error))
            except TypeError:  # A type that msgspec cannot check.
                return value
        raise ConfigurationError(f"{where}: {problems[0]}")


def blaming(where: str, action: Callable[[], T]) -> T:
    """The result of `action`. Its errors become configuration errors about `where`."""
    try:
        return action()
    except ValueError as error:
        raise ConfigurationError(f"{where}: {error}") from error
    except Exception as error:
        raise ConfigurationError(
            f"{where}: {type(error).__name__}: {redact_error(str(error))}"
        ) from error


def _options(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _callable_named(value: Any, options: tuple[Any, ...]) -> str | None:
    """The `file.py:name` that `value` gives, if it stands for a function or a class."""
    if isinstance(value, dict) and value.keys() == {"callable"}:
        return str(value["callable"])
    kinds = {typing.get_origin(option) or option for option in options}
    is_code = kinds & {Callable, type} and not kinds & {str, Path}
    return value if is_code and isinstance(value, str) else None


def _is_structured(hint: Any) -> bool:
    return any(option is Path or is_dataclass(option) for option in _options(hint))


def _problem(value: Any, hint: Any, error: msgspec.ValidationError) -> str:
    if typing.get_origin(hint) is typing.Literal:
        return unknown("value", str(value), map(str, typing.get_args(hint)))
    if isinstance(value, list) and typing.get_origin(hint) in (list, tuple, Sequence):
        item = next(iter(typing.get_args(hint)), Any)
        if typing.get_origin(item) is typing.Literal:
            wrong = next((v for v in value if v not in typing.get_args(item)), None)
            return str(error) if wrong is None else _problem(wrong, item, error)
    if isinstance(value, str) and str(error).startswith("Expected `array`"):
        return f'{error}; write a list, in brackets: ["..."]'
    return str(error)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _file_digests(path: Path, seen: set[Path]) -> Iterator[bytes]:
    """The digests of the files under `path`. `seen` keeps a linked folder from being read twice."""
    if path.is_file():
        with path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()
    elif path.is_dir() and not (path / ".lock").exists():  # Not a results folder.
        real = path.resolve()
        is_above = path.is_symlink() and real in path.parent.resolve().parents
        children = [] if real in seen or is_above else sorted(path.iterdir())
        seen.add(real)
        for child in children:
            if not child.name.startswith((".", "__")) and (
                inner := list(_file_digests(child, seen))
            ):
                yield from (os.fsencode(child.name), *inner)
