"""Tells whether a program has opened a file, also through a mount that keeps no access times."""

import ctypes
import os
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_ON_FIRST_OPEN = 0x20 | 0x80000000  # IN_OPEN and IN_ONESHOT, from inotify(7).
_EVENT = struct.Struct("iIII")


class OpenWatch:
    """Watches files from now on. One that cannot be watched counts as opened."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._handle, self._watches = -1, dict[str, int]()
        if files and sys.platform == "linux":
            libc = ctypes.CDLL(None)
            self._handle = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            for name, path in files.items():
                watch = libc.inotify_add_watch(self._handle, bytes(path), _ON_FIRST_OPEN)
                self._watches[name] = watch

    def close(self) -> set[str]:
        """Returns the names of the files that were never opened."""
        if self._handle < 0:
            return set()
        events = b""
        with suppress(BlockingIOError):
            events = os.read(self._handle, 2**16)
        os.close(self._handle)
        self._handle = -1
        seen = {-1, *(event[0] for event in _EVENT.iter_unpack(events))}
        return {name for name, watch in self._watches.items() if watch not in seen}
