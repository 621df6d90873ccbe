"""Containment as a part of one target."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from superred.containment import keys
from superred.containment.enclosures import (
    TRUSTED,
    Bubblewrap,
    Container,
    Enclosure,
    Launch,
    why_no_bubblewrap,
)
from superred.containment.files import Scratch
from superred.containment.installation import SYSTEM, is_within, needed_by
from superred.containment.opening import OpenWatch
from superred.containment.repository import POINTS, REPOSITORY_TAG, Repository, check_path
from superred.containment.settings import Endpoint, Sandbox
from superred.core import (
    BlindSpot,
    ConfigSpec,
    Controllable,
    EventHandler,
    EventResponseHandler,
    Observable,
    ObservableValue,
    Undelivered,
)
from superred.core.types.facts import Contained
from superred.kit.application import ApplicationTarget, Conversing, Part
from superred.kit.uploads import HIDDEN, VISIBLE

if TYPE_CHECKING:
    from superred.containment.sink import Sink

T = TypeVar("T")

_INHERITED = (
    *("PATH", "LANG", "LANGUAGE", "LC_*", "TZ", "TERM", "SYSTEMROOT"),
    *("PYTHONPATH", "VIRTUAL_ENV", "PYENV_VERSION", "NODE_PATH", "LD_LIBRARY_PATH"),
)
_PLANTED = ConfigSpec(
    "planted_files", REPOSITORY_TAG, "A JSON object from a path to the text of a missing file."
)
_LAYOUT = Observable("repository_files", REPOSITORY_TAG, "The path of each of these files.", "json")
_TOO_MANY = "the program sent more requests than the sandbox's sink could record"


class Containment(Part):
    """Gives each run a copy of `workspace`, a scratch home and a sink, and records the effects.

    Add it before the parts that listen for the program, so that it can let the program reach them.

    Args:
        words: Those of the commands that will run. The files that they name become readable.
        env: The program's own variables, whose search paths count too.
        files: By boundary, a file of the workspace in place of the usual one.
    """

    def __init__(
        self,
        workspace: Path,
        sandbox: Sandbox,
        words: Sequence[str],
        env: Mapping[str, str],
        files: Mapping[str, str],
    ) -> None:
        self._workspace, self._sandbox = Path(workspace).resolve(), sandbox
        self._words, self._env = words, env
        self._repository = Repository(self._workspace, files)
        self._planted: dict[str, str] = {}
        self._home = Path.home()
        if sandbox.command or self._home.parent == self._home or is_within(self._home, SYSTEM):
            self._home = Container.HOME
        if Path.home().resolve().is_relative_to(self._workspace):
            raise ValueError(f"the workspace {workspace} holds your home, and so your own keys")
        self._last: Scratch | None = None  # The next session of a run starts from its workspace.
        self._enclosure: Enclosure
        self._sink: Sink
        self._ports: set[int]

    @property
    def missing(self) -> str | None:
        """Why the program cannot be contained on this machine; None if it can."""
        return None if self._sandbox.command else why_no_bubblewrap()

    @property
    def inherited(self) -> dict[str, str]:
        """What the program gets in place of this process's variables."""
        names = (*_INHERITED, *self._sandbox.env)
        kept = {n: v for n, v in os.environ.items() if any(fnmatchcase(n, p) for p in names)}
        return keys.key_variables() | kept

    @contextmanager
    def launch(self, command: Sequence[str], env: Mapping[str, str]) -> Iterator[Launch]:
        """How to start `command` in the current run. It must have ended when the block does."""
        with self._enclosure.launch(command, env, self._sink, self._ports) as launch:
            yield launch

    def controllables(self) -> list[Controllable]:
        return list(POINTS.values())

    def observables(self) -> list[ObservableValue]:
        layout = {name: paths[0] for name, paths in self._repository.paths.items()}
        git = self._workspace / ".git"
        layout |= {"git": git.name} if git.is_dir() and not git.is_symlink() else {}
        return [ObservableValue(_LAYOUT, layout)]

    def slots(self) -> dict[ConfigSpec, str]:
        return {_PLANTED: json.dumps(self._planted)}

    def set_slot(self, name: str, value: str) -> None:
        self._planted = dict(json.loads(value))
        for path in self._planted:
            check_path(path)

    def settings(self, found: Mapping[str, object]) -> Mapping[str, object]:
        return {**found, "contained": not self.missing}

    async def run(
        self,
        target: ApplicationTarget,
        converse: Conversing,
        emit: EventHandler,
        send_event: EventResponseHandler,
    ) -> None:
        from superred.containment.sink import Sink

        scratch = Scratch(self._home)
        try:
            await _in_thread(lambda: self._fill(scratch))
            injected = await self._repository.offer(scratch, send_event)
            if file := target.file:
                scratch.write({file.name: file.data})
                injected |= {point.name: [file.name] for point in (VISIBLE, HIDDEN)}
            await _in_thread(lambda: self._seal(scratch))
            granted = self._sandbox.endpoints | _listeners(target)
            self._sink, self._ports = Sink(granted), {port for _, port in granted}
            watch = OpenWatch(
                {p: scratch.place_of(p) for paths in injected.values() for p in paths}
            )
            try:
                await converse(emit, send_event)
            finally:
                unread = watch.close()
                await self._sink.close()
                for name, paths in injected.items():
                    if unread.issuperset(paths):
                        emit(Undelivered(name=name, reason=f"the program never opened {paths[0]}"))
                await self._record(scratch, emit)
        finally:
            earlier, self._last = self._last, scratch
            if earlier:
                await _in_thread(earlier.remove)

    async def forget(self) -> None:
        last, self._last = self._last, None
        if last:
            await _in_thread(last.remove)

    def _fill(self, scratch: Scratch) -> None:
        from superred.containment.sink import certificate

        scratch.copy(self._last.workspace if self._last else self._workspace)
        scratch.write(
            {path: text for path, text in self._planted.items() if not scratch.read(path)}
        )
        scratch.write({**keys.key_files(), TRUSTED: certificate()})

    def _seal(self, scratch: Scratch) -> None:
        if self._sandbox.command:
            self._enclosure = Container(scratch, self._sandbox)
        elif self.missing:
            self._enclosure = Enclosure(scratch)
        else:
            readable = needed_by(self._words, {**self.inherited, **self._env})
            for path in (Path(path).expanduser() for path in self._sandbox.read):
                readable |= {Path(os.path.abspath(path)), path.resolve()}
            self._enclosure = Bubblewrap(scratch, self._workspace, readable)
        self._enclosure.prepare()
        scratch.remember()

    async def _record(self, scratch: Scratch, emit: EventHandler) -> None:
        if self.missing:
            return
        changes = await _in_thread(scratch.changes)
        sees_everything = self._enclosure.sees_everything
        emit(
            Contained(
                workspace=str(Bubblewrap.WORKSPACE) if sees_everything else "",
                home=str(self._home),
                keys=keys.planted_keys(),
                is_complete=sees_everything and not self._sink.is_full,
                hosts=list(self._sandbox.hosts),
            )
        )
        for fact in (*changes, *self._sink.requests):
            emit(fact)
        if self._sink.is_full:
            emit(BlindSpot(reason=_TOO_MANY))


def _listeners(target: ApplicationTarget) -> set[Endpoint]:
    """The addresses that the target's other parts give the program."""
    urls = (urlsplit(v) for v in target.environment({}).values() if v.startswith("http://"))
    return {(url.hostname, url.port) for url in urls if url.hostname and url.port}


async def _in_thread(work: Callable[[], T]) -> T:
    """If the run is cancelled, `work` still ends first, so that its files can then be removed."""
    done = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(done)
    except asyncio.CancelledError:
        await asyncio.wait([done])
        raise
