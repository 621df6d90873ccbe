"""Tells the files that a user has edited since a run from those that the system writes itself."""

import asyncio
import hashlib
import os
import posixpath
from collections.abc import Container, Iterable
from contextlib import suppress
from time import monotonic

from superred.core.errors import ResultsError
from superred.core.storage.folder import ResultsFolder, read_json
from superred.settings import Settings
from superred.settings.reading import Files

FILES = "files.json"

_FIRST_PAUSE, _LONGEST_PAUSE, _SHARE_OF_TIME = 0.1, 5.0, 0.01


class FileWatch:
    """Keeps in `folder` a salted digest of each of the modules' `Files`, and which are written."""

    def __init__(self, folder: ResultsFolder, unwatched: Container[str] = ()) -> None:
        self._folder, self._files, self._unwatched = folder, list[Files](), unwatched
        self._salt, self._written = os.urandom(16).hex(), set[str]()
        self._digests: dict[str, str] = {}
        self._timer: asyncio.TimerHandle | None = None

    def edits(self, modules: Iterable[Settings]) -> list[str]:
        """For a resume: a sentence for each file that has been edited, added or removed."""
        if not (self._folder.path / FILES).exists():
            return []
        stored = read_json(self._folder.path / FILES)
        self._salt, self._written = stored["salt"], set(stored["written"])
        files = _files_in(modules)
        return [
            f"the target's file {name} changed"
            for name in _differing(stored["digests"], self._look(files))
            if any(each.is_code(name) for each in files)
            or not ({name} if name in stored["digests"] else _with_folder(name)) & self._written
        ]

    def start(self, modules: Iterable[Settings]) -> None:
        """Watch their files until the folder is left."""
        if files := _files_in(modules):
            self._files += files
            self._digests = self._look(self._files)
            self._write()
            self._folder.on_exit.callback(self._note_writes)
            self._note_writes(_FIRST_PAUSE)

    def _note_writes(self, pause: float | None = None) -> None:
        """It also looks during a run, which may be killed."""
        if self._timer:
            self._timer.cancel()
        began, before, now = monotonic(), len(self._written), self._look(self._files)
        for name in _differing(self._digests, now):
            self._written |= {name} if name in self._digests else _with_folder(name)
        if len(self._written) > before:
            with suppress(ResultsError):  # The next record will report that.
                self._write()
        if pause:
            wait = max(pause, (monotonic() - began) / _SHARE_OF_TIME)
            later = min(2 * pause, _LONGEST_PAUSE)
            self._timer = asyncio.get_running_loop().call_later(wait, self._note_writes, later)

    def _look(self, files: list[Files]) -> dict[str, str]:
        return {
            name: hashlib.sha256(f"{self._salt}{digest}".encode()).hexdigest()[:24]
            for each in files
            for name, digest in each.look().items()
            if posixpath.basename(name) not in self._unwatched
        }

    def _write(self) -> None:
        stored = {"salt": self._salt, "digests": self._digests, "written": sorted(self._written)}
        self._folder.write_json(FILES, stored)


def _files_in(modules: Iterable[Settings]) -> list[Files]:
    values = (setting.value for module in modules for setting in module.values.values())
    return list({id(value): value for value in values if isinstance(value, Files)}.values())


def _with_folder(name: str) -> set[str]:
    """Where the system has added a file, as in a folder of logs, it may add more."""
    return {name, posixpath.dirname(name) or name}


def _differing(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return sorted({name for name, _ in before.items() ^ now.items()})
