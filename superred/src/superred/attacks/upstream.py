"""The prompts of a method's authors, read out of their Python files, which are never run."""

import ast
import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from superred.attacks.prompts import read_once
from superred.core.errors import ConfigurationError
from superred.kit.downloads import PinnedFile


def upstream_texts(file: PinnedFile, upstream: bool | Path) -> dict[str, list[str]]:
    """The strings in each function and variable of `file`, in order, ready for `fill`.

    Args:
        file: A Python file in the authors' repository.
        upstream: A checkout of that repository, or True to download the file.

    Raises:
        ConfigurationError: The file cannot be had, or is not the pinned one.
    """
    if upstream is True:
        return _read(_downloaded(file), file)
    if not (path := Path(str(upstream), file.path).expanduser()).is_file():
        raise ConfigurationError(
            f"upstream must be true, or a checkout of {file.repository} at {file.commit[:12]}; "
            f"there is no {path}"
        )
    return _read(path, file)


def check_upstream(
    upstream: bool | Path, prompts_file: Path | None, targets: Path | None = None
) -> None:
    """Refuse the settings that would have no effect."""
    if upstream and prompts_file:
        raise ValueError("give either upstream or prompts_file")
    if targets and not upstream:
        raise ValueError("targets needs upstream = true")


@lru_cache
def _downloaded(file: PinnedFile) -> Path:
    return file.fetch()


@read_once
def _read(path: Path, file: PinnedFile) -> dict[str, list[str]]:
    source = path.read_text(encoding="utf-8-sig")  # Git on Windows changes the line ends.
    file.verify(str(path), source.encode(), file.sha256)
    with warnings.catch_warnings(action="ignore"):  # About the authors' escape sequences.
        tree = ast.parse(source)
    texts: dict[str, list[str]] = {}
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)], col_offset=0):
                texts.setdefault(name, list(_strings(node)))
    return texts


def _strings(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Constant(value=str(text)):
            yield text
        case ast.FormattedValue(value=value):
            yield f"{{{ast.unparse(value)}}}"
        case ast.JoinedStr(values=parts):
            yield "".join(text for part in parts for text in _strings(part))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _strings(child)
