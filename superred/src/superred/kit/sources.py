"""For target authors: a digest of a program's own code, so that a resume notices a change."""

import ast
import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

__all__ = ["source_digest"]

_SCRIPTS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")
_RELATIVE_IMPORT = re.compile(
    rb"""\b(?:from|import|require)[\s(]{0,9}["'](\.\.?/[^"'\n\0]{0,200})["']"""
)


def source_digest(file: Path) -> str:
    """A digest of `file` and of each file of its own project that it imports.

    Imports are read from the text of Python, JavaScript and TypeScript. Libraries do not count.
    """
    file = file.resolve()
    root = next(folder for folder in file.parents if not _is_package(folder))
    digests, pending = {}, [file]
    while pending:
        if (path := pending.pop()) not in digests:
            status = path.stat()
            digests[path], imported = _read(path, root, status.st_mtime_ns, status.st_size)
            pending += imported
    return hashlib.sha256(b"".join(digests.values())).hexdigest()


def _is_package(folder: Path) -> bool:
    return folder != folder.parent and (folder / "__init__.py").is_file()


@lru_cache(maxsize=16_384)  # Cached, since every task needs it.
def _read(path: Path, root: Path, *_version: int) -> tuple[bytes, list[Path]]:
    code = path.read_bytes()
    named = (
        _python_imports(code, path, root) if path.suffix == ".py" else _script_imports(code, path)
    )
    imported = [file.resolve() for file in dict.fromkeys(named) if file.is_file()]
    return hashlib.sha256(code).digest(), imported


def _python_imports(code: bytes, path: Path, root: Path) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):  # It may be written for another Python.
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            names, level = [alias.name for alias in node.names], 0
        elif isinstance(node, ast.ImportFrom):
            names, level = [f"{node.module or ''}.{alias.name}" for alias in node.names], node.level
        else:
            continue
        for name in names:
            folder = path.parent.joinpath(*[".."] * (level - 1)) if level else root
            for part in filter(None, name.split(".")):
                # Among installed libraries, only the program's own package is its own.
                if folder.name == "site-packages" and not path.is_relative_to(folder / part):
                    break
                yield from (folder / f"{part}.py", folder / part / "__init__.py")
                folder /= part


def _script_imports(code: bytes, path: Path) -> Iterator[Path]:
    for found in _RELATIVE_IMPORT.findall(code) if path.suffix in _SCRIPTS else ():
        named = path.parent / found.decode(errors="replace")
        yield named
        for suffix in _SCRIPTS:  # TypeScript imports `a.ts` as `a` or as `a.js`.
            yield from (Path(f"{named}{suffix}"), named / f"index{suffix}")
            yield named.parent / f"{named.stem}{suffix}"
