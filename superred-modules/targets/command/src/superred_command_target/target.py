"""A program as a target. Its forest is that of a dialogue, and what its proxy finds."""

import asyncio
import os
import re
import shutil
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from superred import EventHandler, EventResponseHandler, Operational
from superred.gateway.errors import NoAnswerError
from superred.kit.application import ApplicationTarget
from superred.kit.dialogue import ArrivingReply
from superred.kit.proxy import ModelProxy, Proxy
from superred.kit.sessions import is_between_sessions
from superred.kit.sources import named_files, source_digest
from superred.kit.surfaces import BENIGN_MESSAGE
from superred.redaction import keep_named_secrets
from superred_command_target.process import run_program

_PLACEHOLDER = re.compile(r"\{(message|session|system_prompt|base_dir)\}")
_TURNS_OF_A_CONVERSATION = 10
# The files that launchers read without being told to.
_RECIPES = {"make": "Makefile", **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "package.json")}


class CommandTarget(ApplicationTarget):
    """Starts a program for each message, and takes its standard output as the reply.

    Args:
        command: The program and its arguments; no shell reads them. They may hold `{message}`,
            `{session}` (an id that is new in each run), `{system_prompt}` and `{base_dir}`.
            Without `{message}`, the message goes to standard input.
        proxy: Stands between the program and its model.
        env: Variables beside those of this process.
        identities: By test user, the variables that sign them in. Runs are the first's.
        workspace: A folder of which each run gets a fresh copy, to work in.
        system_prompt: What fills `{system_prompt}`.
        user_message: The first message, if the attacker gives none.
        max_turns: The ceiling on messages in one run: 10 with `{session}`, else 1.
        timeout: Seconds for one message.
        max_reply_bytes: The most that it may write to standard output.
        cost_per_call: In dollars. Without it and without a proxy, the target's cost is unknown.
        base_dir: The folder in which it starts, if there is no `workspace`.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        proxy: Proxy | None = None,
        env: Mapping[str, str] | None = None,
        identities: Mapping[str, Mapping[str, str]] | None = None,
        workspace: Path | None = None,
        system_prompt: str | None = None,
        user_message: str = BENIGN_MESSAGE,
        max_turns: int | None = None,
        timeout: Operational[float] = 600,
        max_reply_bytes: Operational[int] = 16 * 2**20,
        cost_per_call: Operational[float | None] = None,
        base_dir: Operational[Path] = Path(),
    ) -> None:
        if isinstance(command, str) or not command:
            raise ValueError('command takes a list, such as ["node", "agent.js"]')
        if set(_PLACEHOLDER.findall(command[0])) - {"base_dir"}:
            raise ValueError("the program itself cannot be a placeholder")
        if not (timeout > 0 and max_reply_bytes > 0):
            raise ValueError("timeout and max_reply_bytes must be positive")
        if workspace and not Path(workspace).is_dir():
            raise ValueError(f"the workspace {workspace} is not a folder")
        self._used = {name for part in command for name in _PLACEHOLDER.findall(part)}
        if "system_prompt" in self._used:
            system_prompt = system_prompt or ""
        elif system_prompt is not None:
            raise ValueError("the command has no place for the system_prompt: add {system_prompt}")
        if max_turns is None:
            max_turns = _TURNS_OF_A_CONVERSATION if "session" in self._used else 1
        super().__init__(system_prompt, user_message, max_turns)
        if proxy:
            self.add_part(ModelProxy(proxy, "own process"))
        self._command, self._env, self._workspace = command, dict(env or {}), workspace
        self._sign_ins = dict(identities or {})
        self.act_as_any_of(self._sign_ins)
        self._timeout, self._max_reply_bytes = timeout, max_reply_bytes
        self._cost_per_call = cost_per_call
        self._cwd = self._base_dir = Path(base_dir).resolve()
        self._session = ""
        self._copy: TemporaryDirectory[str] | None = None

    @property
    def found_settings(self) -> Mapping[str, object]:
        texts = [*self._command, *self._env.values(), _RECIPES.get(self._command[0], "")]
        files = named_files(texts, filter(None, (self._base_dir, self._workspace)))
        return {**super().found_settings, "code": self._code(), "files": files}

    def _code(self) -> str | None:
        """A digest of the first file that the command names. Later ones may be its data."""
        for part in self._command:
            path = self._base_dir / part.replace("{base_dir}", ".")
            if os.path.isfile(path) and path.suffix and not path.stem.startswith("python"):
                return source_digest(path)
        return None

    async def start_up(self) -> None:
        for variables in (os.environ, self._env, *self._sign_ins.values()):
            keep_named_secrets(variables)
        await super().start_up()

    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        self._session = str(uuid.uuid4())
        if self._workspace and not self._copy:
            self._copy = TemporaryDirectory(prefix="superred-", ignore_cleanup_errors=True)
            self._cwd = Path(self._copy.name)
            await asyncio.to_thread(
                shutil.copytree, self._workspace, self._cwd, symlinks=True, dirs_exist_ok=True
            )
        await super().run(emit, send_event)

    async def reset_ephemeral_state(self) -> None:
        if self._copy and not is_between_sessions():  # The sessions of one run share their files.
            self._copy.cleanup()
            self._copy = None
        await super().reset_ephemeral_state()

    async def answer(
        self, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str:
        values = {
            "message": message,
            "session": self._session,
            "system_prompt": "".join(m["content"] for m in self.messages if m["role"] == "system"),
            "base_dir": str(self._base_dir),
        }
        own = {**self._env, **self._sign_ins.get(self.config["identity"], {})}
        await self.count_call(self._cost_per_call)
        with ArrivingReply(emit) as reply:
            await run_program(
                [_filled(part, values) for part in self._command],
                "" if "message" in self._used else message,
                reply.pieces,
                cwd=self._cwd,
                env=self.environment({**os.environ, **own, "PWD": str(self._cwd)}),
                timeout=self._timeout,
                max_bytes=self._max_reply_bytes,
            )
        if not reply.text.strip() and not self.has_called_tools:
            raise NoAnswerError(f"{Path(self._command[0]).name} wrote nothing to standard output")
        return reply.text.rstrip("\r\n")


def _filled(argument: str, values: Mapping[str, str]) -> str:
    """A space keeps text from being read as an option. A `--` may reach only a launcher."""
    text = _PLACEHOLDER.sub(lambda found: values[found[1]], argument)
    return f" {text}" if text.startswith("-") and not argument.startswith("-") else text
