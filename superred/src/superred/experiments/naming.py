"""The name by which findings know their system. A fix, a port or a machine does not change it."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from superred.experiments.arguments import Table


def system_name(file: Path, target: Table, shown: Table) -> str:
    """Such as `shop (function bot.py:answer)`.

    Args:
        file: The one in which the `[target]` table stands.
        target: That table.
        shown: What results may show of it.
    """
    entry = ""
    if isinstance(function := target.get("function"), str):
        entry = _portable(function, file.parent)
    elif isinstance(url := shown.get("url"), str):
        entry = urlsplit(url).path.rstrip("/")
    elif isinstance(command := target.get("command"), list) and command:
        entry = _program([str(word) for word in command], file.parent)
    kind = _portable(str(target.get("use", "")), file.parent)
    return f"{file.stem} ({f'{kind} {entry}'.strip()})"


def _program(command: Sequence[str], folder: Path) -> str:
    """The script or module that `command` starts. Its other words may be settings or secrets."""
    words = [word.replace("{base_dir}", ".") for word in command]
    for before, word in pairwise(words):
        if before == "-m" and "python" in words[0]:
            return word
        if not before.startswith("--") and os.path.isfile(folder / word):
            return _portable(word, folder)
    return PurePath(words[0]).stem


def _portable(path: str, folder: Path) -> str:
    """`path` from `folder`, or only its last part if it is absolute and lies elsewhere."""
    own = PurePath(path)
    if own.is_relative_to(folder):
        return own.relative_to(folder).as_posix()
    return own.name if own.is_absolute() else own.as_posix()
