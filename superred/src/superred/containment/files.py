"""The files of one run: a copy of the workspace, a scratch home, and how they have changed."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from superred.core.types.facts import FileChange

State: TypeAlias = dict[str, tuple[int, ...]]
"""By path, what any write alters. No program can set a file's time of change back."""

_LARGEST_TEXT, _ALL_TEXTS = 2**12, 2**17  # Bytes that a record keeps of one file, and of all.
_FOLDER = (stat.S_IFDIR,)


class Scratch:
    """A temporary folder that stands for a whole machine.

    Args:
        home: The path at which the program finds its home.
    """

    def __init__(self, home: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="superred-")).resolve()
        self.workspace, self.root = self.folder / "workspace", self.folder / "root"
        self.home = self.outside(home)
        self.home.mkdir(parents=True)
        self._before: State = {}

    def outside(self, path: Path) -> Path:
        """Where the program's absolute `path` really is."""
        return self.root / path.relative_to(path.anchor)

    def copy(self, workspace: Path) -> None:
        self.workspace.mkdir()
        folders = [(str(workspace), str(self.workspace))]
        for source, copy in folders:
            for entry in list(os.scandir(source)):
                place = os.path.join(copy, entry.name)
                if entry.is_symlink():
                    os.symlink(os.readlink(entry), place)
                elif entry.is_dir() and entry.path != str(self.folder):
                    os.mkdir(place)
                    folders.append((entry.path, place))
                elif entry.is_file():
                    _copy_file(entry, place)

    def place_of(self, path: str) -> Path:
        """Where a path in the workspace, or one that starts with `~/`, really is."""
        return self.home / path[2:] if path.startswith("~/") else self.workspace / path

    def read(self, path: str) -> str:
        """The text at `path`; empty if there is none, or a link leads out of this folder."""
        place = Path(os.path.realpath(self.place_of(path)))
        is_own = place.is_relative_to(self.folder) and place.is_file()
        return place.read_text("utf-8", "replace") if is_own else ""

    def write(self, files: Mapping[str, str | bytes]) -> None:
        """A link on the way to a file is replaced, since it may lead to the user's own files."""
        for path, text in files.items():
            place = self.place_of(path)
            for step in (*reversed(place.parents), place):
                if step.is_relative_to(self.folder) and step.is_symlink():
                    step.unlink()
            place.parent.mkdir(parents=True, exist_ok=True)
            if place.exists():
                place.chmod(place.stat().st_mode | stat.S_IWUSR)
            place.write_bytes(text.encode(errors="replace") if isinstance(text, str) else text)

    def hand_to(self, user: int) -> None:
        for top in (self.workspace, self.root):
            for path in (str(top), *(entry.path for entry in _walk(top))):
                os.lchown(path, user, user)

    def remember(self) -> None:
        self._before = self._state()

    def changes(self) -> list[FileChange]:
        """What differs since `remember`, the workspace first. Only changed files are read."""
        before, after, room = self._before, self._state(), _ALL_TEXTS
        paths = (before.keys() - after.keys()) | {p for p in after if after[p] != before.get(p)}
        found = []
        for path in sorted(paths, key=lambda p: (p.startswith(str(self.root)), p.count("/"), p)):
            text = None
            change: Literal["created", "changed", "deleted"] = "deleted"
            if state := after.get(path):
                change = "changed" if path in before else "created"
                if stat.S_ISREG(state[0]) and state[1] <= min(_LARGEST_TEXT, room):
                    text, room = _text_of(path), room - state[1]
            found.append(FileChange(path=self._name(path), change=change, text=text))
        return found

    def remove(self) -> None:
        with suppress(OSError, RecursionError):
            shutil.rmtree(self.folder)
            return
        with suppress(OSError, RecursionError):
            self._state()  # It opens the folders that the program has locked.
            shutil.rmtree(self.folder, ignore_errors=True)

    def _state(self) -> State:
        state: State = {}
        for entry in (*_walk(self.workspace), *_walk(self.root)):
            if entry.is_dir(follow_symlinks=False):
                state[entry.path] = _FOLDER
            else:
                about = entry.stat(follow_symlinks=False)
                state[entry.path] = about.st_mode, about.st_size, about.st_ino, about.st_ctime_ns
        return state

    def _name(self, path: str) -> str:
        tops = {f"{self.workspace}/": "", f"{self.home}/": "~/", f"{self.root}/": "/"}
        name = next(tops[top] + path[len(top) :] for top in tops if path.startswith(top))
        return os.fsencode(name).decode(errors="replace")


def _walk(top: Path) -> Iterator[os.DirEntry[str]]:
    """Everything below `top`. It follows no link, and a locked folder hides nothing."""
    folders = [str(top)]
    for folder in folders:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            with suppress(PermissionError):  # A container's own user may have made it.
                os.chmod(folder, stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            yield entry
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)


def _copy_file(entry: os.DirEntry[str], place: str) -> None:
    """As `shutil.copy2`, in half the time for small files."""
    about = entry.stat()
    with open(entry, "rb", buffering=0) as source, open(place, "wb") as copy:
        shutil.copyfileobj(source, copy)
    os.chmod(place, about.st_mode & 0o777)
    os.utime(place, ns=(about.st_atime_ns, about.st_mtime_ns))


def _text_of(path: str) -> str | None:
    try:
        return Path(path).read_bytes().decode()
    except (OSError, UnicodeDecodeError):
        return None
