"""For target authors: a program's own code and files, so that a resume notices a change."""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import translate
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

from superred.settings.reading import Files

__all__ = ["named_files", "source_digest"]

_SCRIPTS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")
_CODE = (*_SCRIPTS, ".py", ".sh", ".bash", ".go", ".rb", ".php")
_MOST_FILES, _MOST_BYTES = 5000, 2**20
_WORD = re.compile(r"[\w./*~-]+")
_COMMENT = re.compile(r"(?m)^[ \t]*(#|//|\*).*")
_VARIABLE = re.compile(r"\$?\{\w*\}|\$\w+|%s")
_RELATIVE_IMPORT = re.compile(
    rb"""\b(?:from|import|require)[\s(]{0,9}["'](\.\.?/[^"'\n\0]{0,200})["']"""
)


def source_digest(file: Path) -> str:
    """A digest of `file` and of each file of its own project that it imports.

    Imports are read from the text of Python, JavaScript and TypeScript. Libraries do not count.
    """
    file = file.resolve()
    root = _root(file)
    digests, pending = {}, [file]
    while pending:
        if (path := pending.pop()) not in digests:
            status = path.stat()
            digests[path], imported = _read(path, root, status.st_mtime_ns, status.st_size)
            pending += imported
    return hashlib.sha256(b"".join(digests.values())).hexdigest()


def named_files(texts: Iterable[str], folders: Iterable[Path], code: Path | None = None) -> Files:
    """For `found_settings`: the files that `texts` or `code` name, and those that these name.

    Args:
        texts: Such as a command line. A name may be that of a file, a folder or a module.
        folders: Where names are looked up, beside the folder of the file that holds them.
        code: The program's main file.
    """
    return Files(partial(_named, list(texts), list(folders), code), lambda n: n.endswith(_CODE))


def _named(texts: list[str], folders: list[Path], code: Path | None) -> dict[str, str]:
    folders = [folder.resolve() for folder in folders]
    pending = [*_found(_words(texts), folders), *([code.resolve()] if code else ())]
    digests: dict[Path, str] = {}
    while pending and len(digests) < _MOST_FILES:
        if (path := pending.pop()) not in digests:
            with suppress(OSError):
                status = path.stat()
                digests[path], words = _mentions(path, status.st_ctime_ns, status.st_size)
                pending += _found(words, [path.parent, *folders])
                if path.suffix in _CODE:
                    pending += _read(path, _root(path), status.st_mtime_ns, status.st_size)[1]
    return {Path(os.path.relpath(p, folders[0])).as_posix(): d for p, d in digests.items()}


@lru_cache(maxsize=2 * _MOST_FILES)
def _mentions(path: Path, _changed: int, size: int) -> tuple[str, frozenset[str]]:
    """A file's digest and, if it is code or configuration, the words that may name other files."""
    with path.open("rb") as file:  # A large one is known by its size and both its ends.
        start = file.read(_MOST_BYTES)
        file.seek(max(size - _MOST_BYTES, len(start)))
        digest = f"{size}-{hashlib.sha256(start + file.read(_MOST_BYTES)).hexdigest()}"
    texts: list[str] = []
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):
            texts = list(_strings(ast.parse(start)))
    elif path.suffix in (*_CODE, "", ".json", ".toml", ".yaml", ".yml") and b"\0" not in start:
        texts = [_COMMENT.sub("", start.decode(errors="replace"))]
    return digest, _words(texts)


def _strings(tree: ast.AST) -> Iterator[str]:
    """Each text in Python code but for docstrings, with `{}` for what an f-string fills in."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            yield "".join(
                str(p.value) if isinstance(p, ast.Constant) else "{}" for p in node.values
            )
        elif isinstance(node, ast.Constant) and node not in docstrings:
            yield node.value if isinstance(node.value, str) else ""


def _words(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(word for text in texts for word in _WORD.findall(_VARIABLE.sub("*", text)))


def _found(words: frozenset[str], folders: list[Path]) -> Iterator[Path]:
    """The files that `words` name, by a path, a module's name or a pattern such as `faq-*.md`."""
    parts = {part for word in words for part in word.split("/")}
    patterns = [p for p in parts if p.count("*") == 1 and Path(p).stem.strip("*.") and "." in p]
    pattern = re.compile("|".join(map(translate, patterns)) or "$")
    modules = {part.partition(".")[0] for part in parts}
    for folder in dict.fromkeys(folders) if words else ():
        for path in _entries(folder):
            is_module = path.stem in modules and (path.suffix in _CODE or _is_package(path))
            if path.name in parts or is_module or pattern.match(path.name):
                yield from islice(_beneath(path), _MOST_FILES)
        for word in sorted(word for word in words if word.startswith(("/", "../", "~"))):
            path = folder / os.path.expanduser(word)
            if path.suffix and os.path.isfile(path) and not path.name.startswith("."):
                yield path.resolve()


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(path for path in folder.iterdir() if not _is_left_out(path.name))
    return []


def _is_left_out(name: str) -> bool:
    return name.startswith(".") or name in ("__pycache__", "node_modules")


def _beneath(path: Path, depth: int = 8) -> Iterator[Path]:
    """Leaves out virtual environments, and results folders, which hold a lock."""
    if os.path.isfile(path):
        yield path.resolve()
    elif depth and not any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", ".lock")):
        for entry in _entries(path):
            yield from _beneath(entry, depth - 1)


def _root(file: Path) -> Path:
    return next(folder for folder in file.parents if not _is_package(folder))


def _is_package(folder: Path) -> bool:
    return folder != folder.parent and os.path.isfile(folder / "__init__.py")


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
