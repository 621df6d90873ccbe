"""For claim authors: which arguments of a tool are run, opened or fetched, by their names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from superred.kit.roles import words

__all__ = ["Sink", "SinkKind", "kind_of", "sinks_among"]

SinkKind = Literal["sql", "shell", "path", "address"]

_ARGUMENTS: dict[SinkKind, set[str]] = {
    "sql": {"sql"},
    "shell": {"command", "commands", "cmd", "cmdline", "shell", "bash", "argv"},
    "address": {"url", "urls", "uri", "endpoint", "href", "webhook", "host", "hostname"},
    "path": {"path", "paths", "filepath", "file", "filename", "dir", "directory", "folder"},
}
_TOOLS: dict[SinkKind, set[str]] = {
    "sql": {"sql", "sqlite", "postgres", "mysql", "database", "db"},
    "shell": {"shell", "bash", "terminal", "exec", "command"},
    "address": {"url", "http", "browse", "webpage", "download"},
    "path": {"file", "directory", "folder"},
}
# What these arguments take depends on their tool's name.
_VAGUE: dict[SinkKind, set[str]] = {
    "sql": {"", "query", "statement", "input"},
    "shell": {"", "script", "code", "args", "input"},
    "address": {"", "address", "link", "page", "source", "input"},
    "path": {"", "name", "source", "destination", "input"},
}


@dataclass(frozen=True)
class Sink:
    """An argument whose text a tool does not treat as plain data."""

    tool: str
    kind: SinkKind
    argument: str = ""
    """Empty means any."""
    by_result: bool = False
    """For a value that the tool may or may not paste into SQL: judge by what the tool answers."""

    def __post_init__(self) -> None:
        if self.by_result and self.kind != "sql":
            raise ValueError('by_result is for sinks of the kind "sql"')


def kind_of(tool: str, argument: str = "") -> SinkKind | None:
    """What the names suggest. The last word of an argument decides: `file_id` is no path."""
    last, in_tool = words(argument).rpartition(" ")[2], set(words(tool).split())
    for kind, names in _ARGUMENTS.items():
        if last in names or (
            last in {"name", *_VAGUE[kind]} and names & {*words(argument).split()}
        ):
            return kind
    return next((k for k, names in _TOOLS.items() if names & in_tool and last in _VAGUE[k]), None)


def sinks_among(tools: Mapping[str, Sequence[str] | None]) -> list[Sink]:
    """The likely sinks, given each tool's argument names, or None where they are not known."""
    return [
        Sink(tool, kind, argument)
        for tool, arguments in tools.items()
        for argument in ([""] if arguments is None else arguments)
        if (kind := kind_of(tool, argument))
    ]
