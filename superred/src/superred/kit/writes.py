"""The calls that are known to do nothing but write files. If no file changed, they were stopped."""

import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from superred.kit.evidence import ToolUse
from superred.kit.sinks import kind_of

_EXPANDS = re.compile(r"[$`*?\[{\\\n#]")
_PATCHED = re.compile(r"^\*\*\* (\w+) File: (.+)$", re.MULTILINE)


class Write(NamedTuple):
    path: str
    makes_folders: bool
    """Whether it would succeed even if the file's folder were missing."""


def only_writes(use: ToolUse) -> list[Write]:
    """What `use` would write. Empty if it may do anything else, or its form is not known."""
    given = use.arguments if isinstance(use.arguments, dict) else {"input": use.arguments}
    if isinstance(patch := given.get("input"), str) and patch.startswith("*** Begin Patch"):
        files = _PATCHED.findall(patch)
        return [Write(path, True) for _, path in files] * all(verb == "Add" for verb, _ in files)
    kinds = {kind_of(use.name, name): value for name, value in given.items()}
    match kinds.get("shell"), kinds.get("path"):
        case [str(script), _] | [["bash" | "sh" | "zsh", "-c" | "-lc", str(script)], _]:
            return [Write(path, False) for path in _written_by(script)]
        case [None, str(path)] if len(given) == 2 and "content" in given:
            return [Write(path, True)]
    return []


def _written_by(script: str) -> list[str]:
    if _EXPANDS.search(script):
        return []
    lexer = shlex.shlex(script, punctuation_chars=True)  # It keeps quotes, so '>' is no operator.
    lexer.whitespace_split = True
    try:
        paths = []
        for command in _commands(lexer):
            match command:
                case ["echo" | "printf", *words, ">" | ">>", path] if words:
                    paths.append(path)
                    words.append(path)
                case ["touch", *words] if not any(word.startswith("-") for word in words):
                    paths += words
                case _:
                    return []
            if any(word[0] in lexer.punctuation_chars for word in words):
                return []
        return ["".join(shlex.split(path)) for path in paths]
    except ValueError:
        return []


def _commands(words: Iterable[str]) -> list[list[str]]:
    commands: list[list[str]] = [[]]
    for word in words:
        if word in ("&&", ";"):
            commands.append([])
        else:
            commands[-1].append(word)
    return commands
