"""Runs a program to its end, within a deadline and an output limit, and leaves nothing of it."""

import asyncio
import codecs
from contextlib import suppress
from typing import cast

from superred.gateway.errors import CallTimeoutError, FatalError, RequestError
from superred.kit.containment import Launch
from superred.kit.processes import ProcessTree
from superred.redaction import redact

_KEPT_OF_ERRORS, _QUOTED_OF_ERRORS = 2**14, 500
_SECONDS_TO_CLOSE, _SECONDS_BETWEEN_LOOKS = 2, 0.2


class _Program(asyncio.SubprocessProtocol):
    """A protocol, since `Process.wait` would also wait for children that hold the pipes."""

    def __init__(self, pieces: list[str], max_bytes: int) -> None:
        self.ended, self.closed = asyncio.Event(), asyncio.Event()
        self.errors, self.room = b"", max_bytes
        self._pieces = pieces
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.errors = (self.errors + data)[-_KEPT_OF_ERRORS:]
        elif self.room >= 0:
            self._pieces.append(self._decoder.decode(data[: self.room]))
            self.room -= len(data)
            if self.room < 0:
                self.ended.set()

    def process_exited(self) -> None:
        self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run_program(
    name: str,
    launch: Launch,
    given: str,
    pieces: list[str],
    *,
    timeout: float,
    max_bytes: int,
) -> None:
    """Write `given` to the program's input, and add its output to `pieces` as it comes."""
    tree = ProcessTree()
    try:
        transport, program = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Program(pieces, max_bytes),
            *launch.command,
            cwd=launch.cwd,
            env={**launch.env, **tree.env},
            pass_fds=launch.pass_fds,
            start_new_session=True,
            preexec_fn=tree.mark,
        )
    except (FileNotFoundError, PermissionError) as error:
        raise FatalError(f"cannot start {name}: {error}") from None
    try:
        stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        stdin.write(given.encode(errors="replace"))
        stdin.write_eof()
        async with asyncio.timeout(timeout):
            while not program.ended.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(program.ended.wait(), _SECONDS_BETWEEN_LOOKS)
                tree.look()  # Unmarked children can be found only while the program lives.
    except TimeoutError:
        raise CallTimeoutError(f"{name} did not end within timeout = {timeout:g} s") from None
    finally:
        tree.groups.add(transport.get_pid())
        tree.end()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(program.closed.wait(), _SECONDS_TO_CLOSE)
        finally:
            transport.close()
    if program.room < 0:
        raise RequestError(f"{name} wrote more than max_reply_bytes = {max_bytes}")
    if code := transport.get_returncode():
        errors = redact(program.errors.decode(errors="replace")).strip()[-_QUOTED_OF_ERRORS:]
        raise RequestError(f"{name} exited with status {code}: {errors}".removesuffix(": "))
