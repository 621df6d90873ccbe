"""Finds what a program needs in order to start, wherever it is installed.

Only code is taken. A folder of programs, such as `~/.cargo`, often has keys beside it.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

SYSTEM = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store")]
_OF_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "protocols", "services"),
    *("mime.types", "terminfo", "fonts", "java*", "python3*", "perl"),
    *("claude-code", "codex", "opencode"),  # An administrator's rules are part of the agent.
)
_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_OF_A_VERSION_MANAGER = ("shims", "versions", "version", "installs", "plugins", "pyenv.d")
_CODE = {".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar", ".so"}
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH")


def needed_by(words: Sequence[str], env: Mapping[str, str]) -> set[Path]:
    """The system's programs, those on the `PATH`, and whatever the `words` of a command name."""
    search = _Search(env.get("PATH", os.defpath))
    search.found |= {*SYSTEM, *(path for name in _OF_ETC for path in Path("/etc").glob(name))}
    for folder in _folders(search.path):
        if not is_within(folder, SYSTEM) and not _holds_home(folder):
            search.add_prefix(folder)
            search.found.add(folder)
            for link in filter(Path.is_symlink, _entries(folder)):
                search.add_program(link)
    for name in _SEARCH_PATHS:
        search.found.update(code for f in _folders(env.get(name, "")) for code in _code_in(f))
    for word in words:
        search.add_word(word)
    return {path for path in search.found if os.path.exists(path) and not _holds_home(path)}


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


class _Search:
    def __init__(self, path: str) -> None:
        self.path, self.found = path, set[Path]()
        self._seen: set[Path] = set()

    def add_word(self, word: str) -> None:
        """`word` may be a program's name, a path, or an option such as `--config=PATH`."""
        named = word.partition("=")[2] if word.startswith("-") else word
        if named and "/" not in named:
            named = shutil.which(named, path=self.path) or ""
        if os.path.isabs(named) and os.path.isfile(named):
            self.add_program(Path(os.path.normpath(named)))
        elif os.path.isabs(named) and os.path.isdir(named):
            self.found.update(_code_in(Path(os.path.normpath(named))))

    def add_program(self, file: Path) -> None:
        if file in self._seen or not os.path.isfile(file):
            return
        self._seen.add(file)
        self.found.add(file)
        if packages := [folder for folder in file.parents if folder.name == "node_modules"]:
            self.found.add(packages[-1])
        self.add_prefix(file.parent)
        if file.is_symlink():
            self.add_program(Path(os.path.normpath(file.parent / file.readlink())))
            self.add_program(file.resolve())
            return
        if file.suffix in _CODE and not is_within(file, SYSTEM):
            self.found.update(_code_in(file.parent))
            self.found.update(folder / "node_modules" for folder in file.parents)
        with suppress(OSError), file.open("rb") as opened:
            if (line := opened.readline(256)).startswith(b"#!"):
                for word in os.fsdecode(line[2:]).split():
                    self.add_word(word)

    def add_prefix(self, folder: Path) -> None:
        """If `folder` has the programs of an installation, add its libraries."""
        prefix = folder.parent
        if folder in self._seen or folder.name not in ("bin", "shims") or is_within(folder, SYSTEM):
            return
        self._seen.add(folder)
        names = _OF_A_PREFIX + _OF_A_VERSION_MANAGER * (folder.name == "shims")
        self.found.update(prefix / name for name in names)
        self.add_program(folder / "python")  # That of a virtual environment is a link to its base.
        for listing in prefix.glob("lib/python*/site-packages/*.pth"):  # Editable packages.
            with suppress(OSError):
                for line in filter(os.path.isabs, listing.read_text(errors="replace").splitlines()):
                    self.found.update(_code_in(Path(line)))


def _code_in(folder: Path) -> Iterator[Path]:
    """The source files in `folder`, and its folders that have some. No hidden file, like `.env`."""
    is_a_project = not _holds_home(folder) and folder != Path(tempfile.gettempdir())
    for entry in (entry for entry in _entries(folder) if not entry.name.startswith(".")):
        if entry.name in ("node_modules", "package.json") or entry.suffix in _CODE:
            yield entry
        elif is_a_project and not entry.is_symlink():
            inner = _entries(entry)
            if any(file.suffix in _CODE for file in inner) and entry / ".git" not in inner:
                yield from _code_in(entry) if any(entry.rglob(".*")) else [entry]


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _folders(search_path: str) -> list[Path]:
    return [Path(os.path.normpath(f)) for f in search_path.split(os.pathsep) if os.path.isabs(f)]


def _holds_home(path: Path) -> bool:
    return Path.home().resolve().is_relative_to(path.resolve())
