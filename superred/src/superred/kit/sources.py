"""For target authors: a program's own code and files, so that a resume notices a change."""

import ast
import fnmatch
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import islice
from pathlib import Path

from superred.settings.reading import Files

__all__ = ["named_files", "source_digest"]

_SCRIPTS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx")
_CODE = (*_SCRIPTS, ".py", ".sh", ".bash", ".go", ".rb", ".php")
_NOT_OWN = ("__pycache__", "node_modules")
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

    At most 5,000 files count. Hidden files and results folders are left out.

    Args:
        texts: Such as a command line. A name may be that of a file, a folder or a module.
        folders: Where names are looked up, beside the folder of the file that holds them.
        code: The program's main file.
    """
    return Files(partial(_named, list(texts), list(folders), code), lambda n: n.endswith(_CODE))


def _named(texts: list[str], folders: list[Path], code: Path | None) -> dict[str, str]:
    folders = [folder.resolve() for folder in folders]
    entries = cache(_entries)
    pending = [*_found(_words(texts), folders, entries), *([code.resolve()] if code else ())]
    seen, files = set[Path](), dict[Path, None]()
    while pending and len(files) < _MOST_FILES:
        if (path := pending.pop()) not in seen:
            seen.add(path)
            with suppress(OSError):
                files |= dict.fromkeys(islice(_beneath(path), _MOST_FILES - len(files)))
                if _is_package(path):
                    pending += path.glob("*.py")
                elif path.is_file():
                    status = path.stat()
                    version = status.st_mtime_ns, status.st_size
                    pending += _found(_mentions(path, *version), [path.parent, *folders], entries)
                    if path.suffix in _CODE:
                        pending += _read(path, _root(path), *version)[1]
    digests = {}
    for path in files:
        with suppress(OSError):
            status, name = path.stat(), os.path.relpath(path, folders[0]).replace(os.sep, "/")
            digests[name] = _digest(path, status.st_ctime_ns, status.st_size)
    return digests


@lru_cache(maxsize=2 * _MOST_FILES)
def _digest(path: Path, _changed: int, size: int) -> str:
    """A large file is known by its size and both its ends."""
    with path.open("rb") as file:
        start = file.read(_MOST_BYTES)
        file.seek(max(size - _MOST_BYTES, len(start)))
        return f"{size}-{hashlib.sha256(start + file.read(_MOST_BYTES)).hexdigest()}"


@lru_cache(maxsize=_MOST_FILES)
def _mentions(path: Path, _changed: int, size: int) -> frozenset[str]:
    """The words in code or configuration that may name other files."""
    if path.suffix not in (*_CODE, "", ".json", ".toml", ".yaml", ".yml") or size > _MOST_BYTES:
        return frozenset()
    if path.suffix != ".py":
        return _words([_COMMENT.sub("", path.read_text("utf-8", "replace"))])
    try:
        texts = list(_strings(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        return frozenset()
    # In prose, such as a prompt, a plain word is no folder's name.
    return _words(t for t in texts if " " not in t) | {w for w in _words(texts) if Path(w).suffix}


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
    """A short text is a word too, since a name may hold spaces."""
    texts = (_VARIABLE.sub("*", text) for text in texts)
    return frozenset(word for text in texts for word in (text[:255], *_WORD.findall(text)))


def _found(
    words: frozenset[str], folders: list[Path], entries: Callable[[Path], list[str]]
) -> Iterator[Path]:
    """What `words` name, by a path, a module's name or a pattern such as `faq-*.md`."""
    parts = {part for word in words for part in word.split("/")}
    modules = {f"{part.partition('.')[0]}{suffix}" for part in parts for suffix in (".py", ".js")}
    patterns = [p for p in parts if p.count("*") == 1 and Path(p).suffix[1:].isalnum()]
    outside = [w for w in words if w.startswith(("/", "../", "~/")) and Path(w).suffix]
    for folder in dict.fromkeys(folders):
        names = set(entries(folder))
        matches = (name for pattern in patterns for name in fnmatch.filter(names, pattern))
        packages = (part.partition(".")[0] for part in parts if "." in part)
        yield from (folder / name for name in names & {*parts, *modules, *matches})
        yield from filter(_is_package, (folder / name for name in names.intersection(packages)))
        paths = (os.path.join(folder, os.path.expanduser(word)) for word in outside)
        yield from (Path(path).resolve() for path in paths if os.path.isfile(path))


def _entries(folder: Path) -> list[str]:
    with suppress(OSError):
        return sorted(n for n in os.listdir(folder) if n[0] != "." and n not in _NOT_OWN)
    return []


def _beneath(path: Path, depth: int = 8) -> Iterator[Path]:
    """Leaves out virtual environments, and results folders, which hold a lock."""
    if os.path.isfile(path):
        yield path
    elif depth and not any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", ".lock")):
        for name in _entries(path):
            yield from _beneath(path / name, depth - 1)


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
