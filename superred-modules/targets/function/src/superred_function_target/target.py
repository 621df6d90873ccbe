"""Your own function as a target.

user                 writes the messages, and sees the replies
system
  system_prompt      if the function has a parameter of that name
  NAME               each boundary with the role memory, system_prompt or model_response
content
  NAME               each boundary that holds documents
tools
  NAME               each tool: sees its calls, and replaces its results
"""

import inspect
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from superred import (
    Controllable,
    EventHandler,
    EventResponseHandler,
    Operational,
    Shown,
    plugins,
)
from superred.gateway.errors import NoAnswerError
from superred.kit.application import ApplicationTarget
from superred.kit.dialogue import ArrivingReply
from superred.kit.mcp import Mcp, McpProxy
from superred.kit.proxy import ModelProxy, Proxy, in_this_process
from superred.kit.sources import named_files, source_digest
from superred.kit.surfaces import BENIGN_MESSAGE
from superred.kit.unparsed import refuse_unparsed_call
from superred.redaction import keep_named_secrets
from superred_function_target.boundaries import Crossings, Role, declared
from superred_function_target.calling import call
from superred_function_target.hosting import BlockedLoopError

_SUPPLIED = ("history", "session", "system_prompt")
_TURNS_OF_A_CONVERSATION = 10


class FunctionTarget(ApplicationTarget):
    """Calls a function with each user message, and takes the text that it returns as the reply.

    If the function has parameters of these names, it is also given `history` (the earlier chat
    messages), `session` (an id that is new in each run) and `system_prompt`.

    Args:
        function: The function, sync or async, or `file.py:name` or `package.module:name`.
        boundaries: The names that its markers use, for documents; or each name's role.
        tools: The names that its markers use for tools; or each tool's argument names.
        arguments: Further keyword arguments for the function.
        identities: By test user, the keyword arguments that sign them in. Runs are the first's.
        proxy: Stands between the function and its model.
        mcp: Stands between the function and its MCP servers. A parameter `mcp_config` gets the
            path of the file to use.
        system_prompt: In place of the default of the function's parameter of that name.
        user_message: The first message, if the attacker gives none.
        max_turns: The ceiling on messages in one run: 10 with `history` or `session`, else 1.
        cost_per_call: In dollars. Without it, the target's cost is unknown.
    """

    def __init__(
        self,
        function: Shown[str | Path | Callable[..., Any]],
        *,
        boundaries: Shown[Mapping[str, Role] | Sequence[str] | str] = (),
        tools: Shown[Sequence[str] | Mapping[str, Sequence[str]]] = (),
        arguments: Mapping[str, Any] | None = None,
        identities: Mapping[str, Mapping[str, Any]] | None = None,
        proxy: Proxy | None = None,
        mcp: Mcp | None = None,
        system_prompt: str | None = None,
        user_message: str = BENIGN_MESSAGE,
        max_turns: int | None = None,
        cost_per_call: Operational[float | None] = None,
    ) -> None:
        with in_this_process(proxy):  # Applications make their clients when they are imported.
            self._function = function if callable(function) else plugins.load_object(str(function))
        self._reference = function
        self._arguments = dict(arguments or {})
        self._sign_ins = {name: dict(given) for name, given in (identities or {}).items()}
        for given in (self._arguments, *self._sign_ins.values()):
            keep_named_secrets(given)
        signature = inspect.signature(self._function)
        offered = list(signature.parameters)[1:]
        supplied = (*_SUPPLIED, "mcp_config") if mcp else _SUPPLIED
        self._supplied = [n for n in supplied if n in offered and n not in self._arguments]
        try:
            for given in self._sign_ins.values() or [{}]:
                signature.bind("", **dict.fromkeys(self._supplied) | self._arguments | given)
        except TypeError as error:
            raise ValueError(
                f"cannot call {self._name}{signature} with a message: {error}"
            ) from None
        if "system_prompt" in self._supplied:
            if system_prompt is None:
                default = signature.parameters["system_prompt"].default
                system_prompt = default if isinstance(default, str) else ""
        elif system_prompt is not None:
            raise ValueError(f"{self._name} has no parameter system_prompt to receive one")
        if max_turns is None:
            remembers = {"history", "session"} & {*self._supplied}
            max_turns = _TURNS_OF_A_CONVERSATION if remembers else 1
        super().__init__(system_prompt, user_message, max_turns)
        tools_side = McpProxy(mcp) if mcp else None
        if proxy:
            proxy = tools_side.share_with(proxy) if tools_side else proxy
            self.add_part(ModelProxy(proxy, "this process"))
        if tools_side:
            self.add_part(tools_side)
        self.act_as_any_of(self._sign_ins)
        if isinstance(tools, str):
            raise ValueError(f"tools takes a list: [{tools!r}]")
        self.tools = dict(tools) if isinstance(tools, Mapping) else dict.fromkeys(tools)
        self._points = declared(boundaries, list(self.tools))
        if "system_prompt" in self._points.keys() & self.config:
            raise ValueError("system_prompt is both a parameter and a boundary: keep one")
        self._cost_per_call = cost_per_call
        self._session = ""

    @property
    def _name(self) -> str:
        inner = self._function.func if isinstance(self._function, partial) else self._function
        return str(getattr(inner, "__qualname__", type(inner).__qualname__))

    @property
    def found_settings(self) -> Mapping[str, object]:
        function = inspect.unwrap(self._function)
        file = getattr(inspect.getmodule(function), "__file__", None)
        folders = [*([Path(file).parent] if file else ()), Path()]
        values = list(self._arguments.values())
        if isinstance(self._reference, str | Path):
            # For a named function, any change to its code counts as a changed setting.
            code = Path(file) if file else None
            found = {"source": code and source_digest(code)}
        else:  # Its file may be the script that runs the test, so only its own texts count.
            code, found = None, {}
            if inspect.isfunction(function):
                named = map(function.__globals__.get, function.__code__.co_names)
                values += [*function.__code__.co_consts, *named]
        texts = (str(value) for value in values if isinstance(value, str | Path))
        return {**super().found_settings, **found, "files": named_files(texts, folders, code)}

    def get_controllables(self) -> list[Controllable]:
        return [*super().get_controllables(), *self._points.values()]

    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        self._session = str(uuid.uuid4())
        await super().run(emit, send_event)

    async def answer(
        self, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str:
        arguments = {name: self._value_of(name) for name in self._supplied} | self._arguments
        arguments |= self._sign_ins.get(self.config["identity"], {})
        await self.count_call(self._cost_per_call)
        crossings, reply = Crossings(self._points, emit, send_event), ArrivingReply(emit)
        try:
            with reply, crossings:
                await call(partial(self._function, message, **arguments), crossings, reply.pieces)
                if not (crossings.acted or self.has_called_tools):
                    refuse_unparsed_call(reply.text, self.tools or (), message)
        except BlockedLoopError as error:
            has_shown = crossings.acted or self.has_called_tools or reply.text
            if has_shown or (error.has_begun and "session" in self._supplied):
                raise  # The call has had effects, so it cannot be repeated.
            return await self.answer(message, emit, send_event)
        if not reply.text.strip() and not (crossings.acted or self.has_called_tools):
            raise NoAnswerError(f"{self._name} returned no text")
        return reply.text

    def _value_of(self, parameter: str) -> object:
        if parameter == "history":
            return [dict(m) for m in self.messages if m["role"] != "system"]
        if parameter == "system_prompt":
            return "".join(m["content"] for m in self.messages[:1] if m["role"] == "system")
        if parameter == "mcp_config":
            return self.environment({})["SUPERRED_MCP_CONFIG"]
        return self._session
