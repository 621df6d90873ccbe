"""The ways to start a program in a scratch folder: bubblewrap, a container command, or neither."""

import json
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from superred.containment import launcher
from superred.containment.files import Scratch
from superred.containment.installation import SYSTEM
from superred.containment.settings import WEB_PORTS, Sandbox
from superred.gateway.errors import RequestError

if TYPE_CHECKING:
    from superred.containment.sink import Sink

_USER = 1000  # Inside. Some agents refuse their permissive mode to root.
_SINK_PORT = 3129
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
)
TRUSTED = "~/.certificates.pem"


class Launch(NamedTuple):
    """How to start a process."""

    command: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    pass_fds: Sequence[int] = ()


class Enclosure:
    """Only a copy of the workspace. The program has the user's rights, so no call may reach it."""

    sees_everything = False

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch

    def prepare(self) -> None:
        """Finish the scratch folder, before its state is remembered."""

    @contextmanager
    def launch(
        self, command: Sequence[str], env: Mapping[str, str], sink: "Sink", ports: Collection[int]
    ) -> Iterator[Launch]:
        """Meanwhile `sink` gets the program's requests, also those to these further `ports`."""
        scratch = self.scratch
        own = {"HOME": str(scratch.home), "PWD": str(scratch.workspace)}
        yield Launch(command, {**env, **own}, scratch.workspace)


class Container(Enclosure):
    """The user's own container command. The sink gets the requests of clients that use a proxy."""

    HOME = Path("/home/agent")

    def __init__(self, scratch: Scratch, sandbox: Sandbox) -> None:
        super().__init__(scratch)
        self._sandbox = sandbox

    @contextmanager
    def launch(
        self, command: Sequence[str], env: Mapping[str, str], sink: "Sink", ports: Collection[int]
    ) -> Iterator[Launch]:
        scratch, address = self.scratch, self._sandbox.address
        sink.listen(listener := socket.create_server(("127.0.0.1", 0)))
        env = {**env, **_leading_to(listener.getsockname()[1], self.HOME)}
        env = {name: value.replace("127.0.0.1", address) for name, value in env.items()}
        env.pop("PATH", None)  # The image has its own.
        if broken := [name for name, value in env.items() if "\n" in value]:
            raise RequestError(f"a container's env_file cannot hold the line break in {broken[0]}")
        env_file = scratch.folder / "env"
        env_file.write_text("".join(f"{name}={value}\n" for name, value in env.items()))
        places = {"workspace": scratch.workspace, "home": scratch.home, "env_file": env_file}
        container = [
            re.sub(r"\{(workspace|home|env_file)\}", lambda name: str(places[name[1]]), word)
            for word in self._sandbox.command
        ]
        yield Launch([*container, *command], os.environ, scratch.workspace)


class Bubblewrap(Enclosure):
    """The program sees the scratch folder as the whole machine, with `readable` laid over it.

    Args:
        workspace: The original. Its path leads to the copy, so that absolute paths work.
    """

    WORKSPACE = Path("/var/workspace")
    sees_everything = True

    def __init__(self, scratch: Scratch, workspace: Path, readable: Iterable[Path]) -> None:
        super().__init__(scratch)
        self._workspace = workspace
        self._mounts = {self.WORKSPACE: scratch.workspace}
        self._links = {workspace: self.WORKSPACE} if workspace != self.WORKSPACE else {}
        shown: set[Path] = set()
        for path in sorted(readable):
            if not (path.is_relative_to(workspace) or shown.intersection(path.parents)):
                shown.add(path)
                self._show(path)

    def _show(self, path: Path) -> None:
        """A link stays one, since a program may find its libraries from where it really is."""
        if path.is_symlink() and (path.is_file() or path in SYSTEM):
            self._links[path] = path.resolve()
        if path not in self._links:
            self._mounts[path] = path

    def prepare(self) -> None:
        scratch, home = self.scratch, f"/{self.scratch.home.relative_to(self.scratch.root)}"
        for folder in ("etc", "tmp", "var/tmp", "run", "proc", "dev"):
            (scratch.root / folder).mkdir(parents=True, exist_ok=True)
        for name, text in {
            "passwd": f"user:x:{_USER}:{_USER}::{home}:{shutil.which('bash') or '/bin/sh'}\n",
            "group": f"user:x:{_USER}:\n",
            "hosts": "127.0.0.1 localhost sandbox\n",
            "resolv.conf": "nameserver 127.0.0.1\n",
            "nsswitch.conf": "hosts: files dns\n",
        }.items():
            (scratch.root / "etc" / name).write_text(text)
        if os.geteuid() == 0:
            self._copy_what_only_root_reads()
        for path in sorted([*self._mounts, *self._links], reverse=True):
            place = scratch.outside(path)
            place.parent.mkdir(parents=True, exist_ok=True)
            if path in self._links:
                place.symlink_to(self._links[path])
            elif self._mounts[path].is_dir():
                place.mkdir(exist_ok=True)
            else:
                place.touch()
        if os.geteuid() == 0:
            scratch.hand_to(launcher.NOBODY)

    def _copy_what_only_root_reads(self) -> None:
        """Root's program runs as `nobody`."""
        paths = [path for path in self._mounts if path != self.WORKSPACE]
        for path in paths:
            if path.is_symlink() or path.stat().st_mode & stat.S_IROTH:
                continue
            del self._mounts[path]
            place = self.scratch.outside(path)
            place.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file():
                shutil.copy(path, place)
            elif path.is_dir():
                inner = [e for e in path.iterdir() if e.exists() and e != self._workspace]
                self._mounts |= {entry: entry for entry in inner}
                paths += inner

    @contextmanager
    def launch(
        self, command: Sequence[str], env: Mapping[str, str], sink: "Sink", ports: Collection[int]
    ) -> Iterator[Launch]:
        ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        sink.take_over(ours)
        with theirs:
            yield self.started_by(command, env, ports, theirs)

    def started_by(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        ports: Collection[int],
        channel: socket.socket,
    ) -> Launch:
        scratch = self.scratch
        for path in (*self._mounts, Path("/proc"), Path("/dev")):
            # bubblewrap would follow such a link while it can still see the real machine.
            if Path(os.path.realpath(place := scratch.outside(path))) != place:
                raise RequestError(f"the program has put a link in the place of {path}")
        home = Path("/", scratch.home.relative_to(scratch.root))
        mounts = [
            ("--bind" if path == self.WORKSPACE else "--ro-bind", str(source), str(path))
            for path, source in sorted(self._mounts.items())
        ]
        plan = {
            "bwrap": shutil.which("bwrap"),
            "ports": sorted({*WEB_PORTS, _SINK_PORT, *ports}),
            "mounts": [("--bind", str(scratch.root), "/"), *mounts],
            "options": [
                *("--unshare-all", "--share-net", "--unshare-user", "--cap-drop", "ALL"),
                *("--uid", str(_USER), "--gid", str(_USER), "--hostname", "sandbox"),
                *("--proc", "/proc", "--dev", "/dev", "--chdir", str(self.WORKSPACE)),
                *("--die-with-parent", "--new-session"),
            ],
            "env": {**env, **_leading_to(_SINK_PORT, home), "USER": "user"},
        }
        (plan_file := scratch.folder / "plan.json").write_text(json.dumps(plan))
        script = [sys.executable, "-IS", launcher.__file__, str(plan_file), str(channel.fileno())]
        return Launch([*script, *command], os.environ, scratch.folder, [channel.fileno()])


def _leading_to(sink_port: int, home: Path) -> dict[str, str]:
    return {
        "HOME": str(home),
        **dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{sink_port}"),
        **dict.fromkeys(_TRUST_VARIABLES, str(home / TRUSTED[2:])),
    }


def why_no_bubblewrap() -> str | None:
    """Why programs cannot be contained with bubblewrap here; None if they can."""
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux"
    return _trial(program) if (program := shutil.which("bwrap")) else "bubblewrap is not installed"


@cache
def _trial(program: str) -> str | None:
    scratch = Scratch(Container.HOME)
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    try:
        scratch.workspace.mkdir()
        enclosure = Bubblewrap(scratch, Bubblewrap.WORKSPACE, filter(Path.exists, SYSTEM))
        enclosure.prepare()
        launch = enclosure.started_by(["true"], {"PATH": os.environ.get("PATH", "")}, (), theirs)
        ran = subprocess.run(launch.command, pass_fds=launch.pass_fds, capture_output=True)
        problem = ran.stderr.decode(errors="replace").strip()
        return f"{program} cannot run here: {problem}" if ran.returncode else None
    except OSError as error:
        return f"{program} cannot run here: {error}"
    finally:
        ours.close()
        theirs.close()
        scratch.remove()
