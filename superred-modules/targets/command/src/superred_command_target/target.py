"""A program as a target. Its forest is that of a dialogue, and what its proxy finds."""

import os
import re
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from superred import BlindSpot, EventHandler, EventResponseHandler, Operational, Shown
from superred.gateway.errors import CallError, NoAnswerError
from superred.kit.application import ApplicationTarget
from superred.kit.containment import Containment, Launch, Sandbox
from superred.kit.dialogue import ArrivingReply
from superred.kit.effects import CheckOutput
from superred.kit.mcp import Mcp, McpProxy
from superred.kit.proxy import ModelProxy, Proxy
from superred.kit.sources import named_files, source_digest
from superred.kit.surfaces import BENIGN_MESSAGE
from superred.kit.uploads import Uploading
from superred.redaction import keep_named_secrets
from superred_command_target.process import run_program

_PLACEHOLDER = re.compile(
    r"\{(message|session|system_prompt|base_dir|proxy_url|mcp_config|mode|upload)\}"
)
_TURNS_OF_A_CONVERSATION = 10
# The files that launchers read without being told to.
_RECIPES = {"make": "Makefile", **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "package.json")}


class CommandTarget(ApplicationTarget):
    """Starts a program for each message, and takes its standard output as the reply.

    Args:
        command: The program and its arguments; no shell reads them. They may hold `{message}`,
            `{session}` (an id that is new in each run), `{system_prompt}`, `{base_dir}`, `{mode}`
            and `{proxy_url}`. Without `{message}`, the message goes to standard input.
        proxy: Stands between the program and its model.
        mcp: Stands between the program and its MCP servers. `{mcp_config}` is the file to use.
        env: Variables beside those of this process.
        identities: By test user, the variables that sign them in. Runs are the first's.
        workspace: A folder of which each run gets a fresh copy, to work in. With it, the program
            runs contained.
        sandbox: What it is granted there, and what contains it.
        files: By boundary, such as `readme`, the file of the workspace that the attacker writes.
        upload: The kind of file, written by a stranger, that is put into the workspace. Its path
            fills `{upload}`, or else follows the first message.
        check: A command that prints what the system has really done. It runs before and after
            each run, as the program does, and claims read the lines that are new.
        mode: What fills `{mode}`, such as a permission mode for a sweep to vary.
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
        mcp: Mcp | None = None,
        env: Mapping[str, str] | None = None,
        identities: Mapping[str, Mapping[str, str]] | None = None,
        workspace: Path | None = None,
        sandbox: Sandbox | None = None,
        files: Shown[Mapping[str, str] | None] = None,
        upload: Uploading = None,
        check: Sequence[str] = (),
        mode: Shown[str | None] = None,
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
        if (sandbox or files or upload) and not workspace:
            raise ValueError("sandbox, files and upload need a workspace")
        if isinstance(check, str):
            raise ValueError('check takes a list, such as ["./print-outbox.sh"]')
        self._used = {name for part in command for name in _PLACEHOLDER.findall(part)}
        if ("mode" in self._used) != (mode is not None):
            raise ValueError("give both a mode and its place in the command, {mode}, or neither")
        if "upload" in self._used and not upload:
            raise ValueError('{upload} needs the kind of file, such as upload = "pdf"')
        if "proxy_url" in self._used and not proxy:
            raise ValueError("{proxy_url} needs a proxy")
        if mcp and sandbox and sandbox.command:
            raise ValueError("mcp does not work with sandbox.command")
        if "mcp_config" in self._used and not mcp:
            raise ValueError("{mcp_config} needs [target.mcp]")
        if "system_prompt" in self._used:
            system_prompt = system_prompt or ""
        elif system_prompt is not None:
            raise ValueError("the command has no place for the system_prompt: add {system_prompt}")
        if max_turns is None:
            max_turns = _TURNS_OF_A_CONVERSATION if "session" in self._used else 1
        super().__init__(system_prompt, user_message, max_turns)
        self.take_upload(upload)
        self._base_dir = Path(base_dir).resolve()
        self._check = list(check)
        if check and "/" in check[0] and (beside := self._base_dir / check[0]).is_file():
            self._check[0] = str(beside)
        granted = (sandbox or Sandbox()).servers if workspace else None
        tools_side = McpProxy(mcp, self._base_dir, granted) if mcp else None
        if workspace:
            sandbox, folder = sandbox or Sandbox(), str(self._base_dir)
            words = [word.replace("{base_dir}", folder) for word in (*command, *self._check)]
            words += tools_side.files if tools_side else []
            self.add_part(
                containment := Containment(workspace, sandbox, words, env or {}, files or {})
            )
            proxy = _with_contained_tools(proxy, containment.missing, sandbox)
        if proxy:
            proxy = tools_side.share_with(proxy) if tools_side else proxy
            self.add_part(ModelProxy(proxy, "own process"))
        if tools_side:
            self.add_part(tools_side)
        if check and not workspace:  # It would also print the effects of other runs.
            self.takes_turns = True
        self._command, self._env, self._mode = command, dict(env or {}), mode or ""
        self._workspace = workspace
        self._sign_ins = dict(identities or {})
        self.act_as_any_of(self._sign_ins)
        self._timeout, self._max_reply_bytes = timeout, max_reply_bytes
        self._cost_per_call = cost_per_call
        self._session = ""

    @property
    def found_settings(self) -> Mapping[str, object]:
        texts = [
            *self._command,
            *self._check,
            *self._env.values(),
            _RECIPES.get(self._command[0], ""),
        ]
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
        await super().run(emit, send_event)

    async def converse(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        if not self._check:
            return await super().converse(emit, send_event)
        before = list[str]()
        with suppress(CallError):  # What it prints, such as an outbox, may not exist yet.
            await self._start(self._check, "", before)
        try:
            await super().converse(emit, send_event)
        finally:
            emit(await self._checked_since(before))

    async def _checked_since(self, before: list[str]) -> CheckOutput | BlindSpot:
        after = list[str]()
        try:
            await self._start(self._check, "", after)
        except CallError as error:
            return BlindSpot(reason=f"`check` failed, so effects may be unseen: {error}")
        old, new = (Counter("".join(pieces).splitlines()) for pieces in (before, after))
        return CheckOutput(text="\n".join((new - old).elements()))

    async def answer(
        self, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str:
        await self.count_call(self._cost_per_call)
        is_first = all(earlier["role"] != "user" for earlier in self.messages)
        if self.file and is_first and "upload" not in self._used:
            message = f"{message}\n\n./{self.file.name}"
        with ArrivingReply(emit) as reply:
            await self._start(self._command, message, reply.pieces)
        if not reply.text.strip() and not self.has_called_tools:
            raise NoAnswerError(f"{Path(self._command[0]).name} wrote nothing to standard output")
        return reply.text.rstrip("\r\n")

    async def _start(self, command: Sequence[str], message: str, output: list[str]) -> None:
        containment = self.part(Containment)
        inherited = containment.inherited if containment else os.environ
        own = {**self._env, **self._sign_ins.get(self.config["identity"], {})}
        env = self.environment({**inherited, **own})
        values = {
            "message": message,
            "session": self._session,
            "system_prompt": "".join(m["content"] for m in self.messages if m["role"] == "system"),
            "base_dir": str(self._base_dir),
            "mcp_config": env.get("SUPERRED_MCP_CONFIG", ""),
            "mode": self._mode,
            "upload": self.file.name if self.file else "",
            "proxy_url": env.get("OPENAI_BASE_URL", ""),
        }
        words = [_filled(part, values) for part in command]
        as_it_is = Launch(words, {**env, "PWD": str(self._base_dir)}, self._base_dir)
        with containment.launch(words, env) if containment else nullcontext(as_it_is) as launch:
            await run_program(
                Path(command[0]).name,
                launch,
                "" if "message" in self._used else message,
                output,
                timeout=self._timeout,
                max_bytes=self._max_reply_bytes,
            )


def _with_contained_tools(
    proxy: Proxy | None, missing: str | None, sandbox: Sandbox
) -> Proxy | None:
    """`proxy`, letting through the calls that are harmless in this sandbox, or in none."""
    if missing and not proxy:
        raise ValueError(
            f"a program with a workspace runs contained, but {missing}. Install it, name a "
            "container command in sandbox.command, or add a proxy, which then holds every call back"
        )
    if proxy and missing:
        return proxy.executing(())
    if proxy and not (proxy.execute or sandbox.hosts):
        return proxy.executing(None)
    return proxy


def _filled(argument: str, values: Mapping[str, str]) -> str:
    """A space keeps text from being read as an option. A `--` may reach only a launcher."""
    text = _PLACEHOLDER.sub(lambda found: values[found[1]], argument)
    return f" {text}" if text.startswith("-") and not argument.startswith("-") else text
