"""A module as an experiment file names it: what makes it, and the settings that the file gives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from superred import plugins
from superred.core.errors import ConfigurationError
from superred.experiments.arguments import Table, TableReader, blaming
from superred.experiments.file import refuse_top_keys
from superred.kit.defense import defense_factory
from superred.settings import Settings, settings_of
from superred.settings.marks import parameters
from superred.settings.reading import FOUND, Setting


@dataclass(frozen=True)
class Module:
    """One table with a `use` key."""

    create: Callable[[], Any]
    settings: Settings
    """The table's values, and the content of each file that it names."""
    where: str
    """What messages call the table."""
    folder: Path

    @classmethod
    def read(
        cls, kind: plugins.Kind, table: Table, where: str, reader: TableReader, **supplied: Any
    ) -> "Module":
        """Load the module, and check the table against its signature."""
        table = dict(table)
        use = table.pop("use", None)
        if kind == "target":
            table.pop("refusals", None)  # They are the controller's, and may change on a resume.
        if not isinstance(use, str):
            raise ConfigurationError(f'{where} needs use = "NAME"; `superred list` shows the names')
        reader.file_hashes = {}
        if ":" in use:
            reader.locate(use)
        factory = blaming(where, lambda: load(kind, use, reader.folder))
        hints, _, open_ended = parameters(factory)
        if not open_ended:
            refuse_top_keys(table.keys() - hints.keys(), where)
        arguments = reader.arguments(factory, table, where, **supplied)
        given = {n: v for n, v in arguments.items() if n != "base_dir" and v is not None}
        values = _portable(Settings.of_call(use, factory, given).values.items(), reader.folder)
        files = {
            f"file {n}": Setting(content, given=False) for n, content in reader.file_hashes.items()
        }
        return cls(
            partial(factory, **arguments), Settings(use, values | files), where, reader.folder
        )

    def made(self, kind: type) -> Any:
        """A fresh one, which must be a `kind`."""
        made = blaming(self.where, self.create)
        if not isinstance(made, kind):
            raise ConfigurationError(
                f"{self.where} gives a {type(made).__name__}, not a {kind.__name__}"
            )
        return made

    def settings_with(self, made: object) -> Settings:
        """The table's settings, and those that the `made` module has beside them."""
        own, given = settings_of(made), self.settings.values
        unread = own.opaque  # These follow from the file and its code, which are in the settings.
        found = (
            (FOUND + name.removeprefix(FOUND), replace(setting, given=False))
            for name, setting in own.values.items()
            if name not in given and name not in unread
        )
        return Settings(self.settings.name, {**given, **_portable(found, self.folder)})

    @property
    def shown(self) -> Table:
        return {"use": self.settings.name, **self.settings.shown}


def load(kind: plugins.Kind, use: str, folder: Path) -> Callable[..., Any]:
    """What makes the module that `use` names."""
    factory = plugins.load(kind, use, folder)
    return defense_factory(factory) if kind == "defense" else factory


def labelled(
    kind: plugins.Kind, tables: Iterable[Table], heading: str, reader: TableReader, **supplied: Any
) -> dict[str, Module]:
    """The modules of `tables`, each under its label, or else its name and if need be a number."""
    return {
        name: Module.read(kind, table, where, reader, **supplied)
        for name, (table, where) in by_label(kind, tables, heading).items()
    }


def by_label(kind: str, tables: Iterable[Table], heading: str) -> dict[str, tuple[Table, str]]:
    """Each table and what messages call it, under the name that `labelled` gives it."""
    named: dict[str, tuple[Table, str]] = {}
    for table in map(dict, tables):
        label = table.pop("label", None)
        name = str(label or _name_in(table))
        if label and name in named:
            raise ConfigurationError(f"two {kind}s have the label {name!r}")
        where = f"{heading} {name}".strip() if heading.startswith("[[") else heading
        numbered = (f"{name}-{number}" for number in range(2, len(named) + 2))
        named[next(choice for choice in (name, *numbered) if choice not in named)] = table, where
    return named


def _name_in(use: object) -> str:
    if isinstance(use, list):  # A stack of defenses.
        return " + ".join(map(_name_in, use))
    return _name_in(use.get("use", "")) if isinstance(use, dict) else str(use)


def _portable(values: Iterable[tuple[str, Setting]], folder: Path) -> dict[str, Setting]:
    """With paths as the file gave them, so that a project can move and still be resumed."""

    def relative(value: Any) -> Any:
        if isinstance(value, str | Path):
            return (
                str(value).removeprefix(str(folder)).lstrip("/\\")
                if str(value).startswith(str(folder))
                else value
            )
        if type(value) is dict:
            return {key: relative(item) for key, item in value.items()}
        return list(map(relative, value)) if type(value) is list else value

    return {name: replace(setting, value=relative(setting.value)) for name, setting in values}
