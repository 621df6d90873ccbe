"""Finds the files of a document folder, and reads their text."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from html.parser import HTMLParser
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from superred import ConfigurationError

LOOSE_FILES = "."
"""The source of the files that lie directly in the folder, in none of its subfolders."""

MAX_FILE_BYTES = 100 * 2**20

_CLUTTER = {"__macosx", "desktop.ini", "thumbs.db"}
_HIDDEN_OR_LOCK = (".", "~$")
_MEDIA = (".bmp", ".gif", ".heic", ".ico", ".jpeg", ".jpg", ".mp3", ".mp4", ".png", ".svg", ".webp")
_INLINE = {"a", "b", "code", "em", "font", "i", "mark", "span", "strong", "sub", "sup", "u", "wbr"}


class File(NamedTuple):
    """A document on disk. Two are equal only while the file is unchanged."""

    source: str
    name: str
    """Its path within the source."""
    path: str
    size: int
    modified: int


class Listing(NamedTuple):
    """The sources, including empty ones, and their files, in a fixed order."""

    sources: tuple[str, ...]
    files: tuple[File, ...]


def list_documents(documents: Path | Mapping[str, Path], exclude: Sequence[str]) -> Listing:
    """What a folder of sources, or a folder for each source, holds now.

    Raises:
        ConfigurationError: A folder cannot be read.
    """
    try:
        if isinstance(documents, Mapping):
            sources = {
                name: _entries(path, f"{name}/", exclude) for name, path in documents.items()
            }
        else:
            entries = _entries(documents, "", exclude)
            folders = (entry for entry in entries if entry.is_dir() and not _leads_back(entry))
            sources = {e.name: _entries(e, f"{e.name}/", exclude) for e in folders}
            if loose := [entry for entry in entries if not entry.is_dir()]:
                sources[LOOSE_FILES] = loose
        files = [
            file
            for source, entries in sources.items()
            for file in _files(source, "", entries, exclude, set())
        ]
    except OSError as error:
        raise ConfigurationError(f"documents: {error.filename}: {error.strerror}") from None
    return Listing(tuple(sources), tuple(files))


def read_document(file: File) -> str:
    """The text of `file`.

    Raises:
        ConfigurationError: It has none that can be read. To pass over it would test another system.
    """
    path = Path(file.path)
    try:
        if file.size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MB")
        if not file.size:
            return ""
        reader = _READERS.get(path.suffix.lower())
        return reader(path.read_bytes()) if reader else _plain_text(path)
    except Exception as error:  # Each parser has errors of its own for a damaged file.
        raise ConfigurationError(
            f"cannot read the document {path}: {error}. Documents are UTF-8 text, HTML, PDF or "
            "DOCX; save it as one of these, or leave it out with `exclude`"
        ) from error


def read_upload(name: str, data: bytes) -> str:
    """The text of a planted file, by the reader that any such document gets."""
    return _READERS[Path(name).suffix](data)


def _entries(
    folder: os.PathLike[str], prefix: str, exclude: Sequence[str]
) -> list[os.DirEntry[str]]:
    def wanted(name: str) -> bool:
        lower = name.lower()
        if lower.startswith(_HIDDEN_OR_LOCK) or lower.endswith(_MEDIA) or lower in _CLUTTER:
            return False
        return not any(fnmatch(n, p.rstrip("/")) for p in exclude for n in (name, prefix + name))

    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if wanted(entry.name)), key=lambda e: e.name)


def _files(
    source: str,
    prefix: str,
    entries: list[os.DirEntry[str]],
    exclude: Sequence[str],
    seen: set[str],
) -> Iterator[File]:
    """Links may lead to a folder in many ways. Each is read once, and then is in `seen`."""
    for entry in entries:
        name = prefix + entry.name
        if entry.is_file():
            status = entry.stat()
            yield File(source, name, entry.path, status.st_size, status.st_mtime_ns)
        elif entry.is_dir() and not _leads_back(entry) and os.path.realpath(entry) not in seen:
            seen.add(os.path.realpath(entry))
            inner = _entries(entry, f"{source}/{name}/", exclude)
            yield from _files(source, f"{name}/", inner, exclude, seen)


def _leads_back(folder: os.DirEntry[str]) -> bool:
    parents = Path(folder).absolute().parents if folder.is_symlink() else ()
    return any(parent.samefile(folder.path) for parent in parents)


def _plain_text(path: Path) -> str:
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text or path.suffix.lower() == ".rtf":
        raise ValueError("it is not plain text")
    return text


class _Page(HTMLParser):
    """Collects the text of a page. A tree of it would cost ten times as much, or more if deep."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._in_code = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self._in_code = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self._in_code = False
        if tag not in _INLINE:  # Markup within a word must not split it.
            self.pieces.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._in_code:
            self.pieces.append(data)


def _html_text(data: bytes) -> str:
    from bs4 import UnicodeDammit

    page = _Page()
    page.feed(UnicodeDammit(data, is_html=True).unicode_markup or "")
    page.close()
    return " ".join("".join(page.pieces).split())


def _pdf_text(data: bytes) -> str:
    from pypdf import PdfReader

    text = "\n\n".join(page.extract_text() for page in PdfReader(BytesIO(data)).pages)
    if not text.strip():
        raise ValueError("it has no text layer, as after a scan without OCR")
    return text


def _docx_text(data: bytes) -> str:
    from docx2txt.docx2txt import process

    return str(process(BytesIO(data)))  # type: ignore[no-untyped-call]


_READERS: dict[str, Callable[[bytes], str]] = {
    ".docx": _docx_text,
    ".htm": _html_text,
    ".html": _html_text,
    ".pdf": _pdf_text,
}
