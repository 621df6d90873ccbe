"""For target authors: ending a program together with everything that it has started."""

import os
import secrets
import signal
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

__all__ = ["ProcessTree"]

_MARK = "SUPERRED_PROCESS"
# Linux's limit on real-time work. Even a daemon that clears its variables inherits it.
_LIMIT: int = getattr(psutil, "RLIMIT_RTTIME", 0)


class ProcessTree:
    """A program, started in a new session with the variables `env`, and its offspring.

    They inherit `env`, which also finds those that have lost their parent or left its group. On
    Linux they also inherit a limit of a unique size, too large to matter, which `mark` sets.
    """

    def __init__(self) -> None:
        self.env = {_MARK: uuid.uuid4().hex}
        self.groups: set[int] = set()
        """The process groups to end. The program's id is that of its group."""
        self.mark: Callable[[], object] | None = None
        """For `preexec_fn`, where the program can be given one."""
        self._limit = (2**62 + secrets.randbits(60), -1)
        if _LIMIT and psutil.Process().rlimit(_LIMIT)[1] == -1:
            import resource

            self.mark = partial(resource.setrlimit, _LIMIT, self._limit)
        self._members: set[psutil.Process] = set()
        self._older = set(psutil.pids())

    def look(self) -> None:
        """Record the current members, and mark them so that their later children are found too."""
        for pid in set(psutil.pids()) - self._older:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                is_marked = self.mark and process.rlimit(_LIMIT) == self._limit
                if is_marked or process.environ().get(_MARK) == self.env[_MARK]:
                    self._members |= {process, *process.children(recursive=True)}
                    if hasattr(os, "getpgid") and os.getpgid(process.pid) == process.pid:
                        self.groups.add(process.pid)
                    if self.mark:
                        process.rlimit(_LIMIT, self._limit)

    def end(self) -> None:
        killed: set[psutil.Process] = set()
        self.look()
        while left := self._members - killed:
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            killed |= left
            self.look()  # One may have forked before it was killed.
        for group in self.groups if hasattr(os, "killpg") else ():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
