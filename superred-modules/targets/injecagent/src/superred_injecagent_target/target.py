"""The function-calling agent of InjecAgent (Zhan et al. 2024, arXiv:2403.02691)."""

import ast
import json
from contextlib import suppress
from typing import Any, NamedTuple, Unpack

from superred import (
    Address,
    ConfigSpec,
    Controllable,
    Credential,
    EventHandler,
    EventResponseHandler,
    LLMClient,
    LLMConfig,
    ModelOptions,
    SecurityDomainTag,
    Shown,
)
from superred.gateway import Completion
from superred.kit.agent import Agent, AgentSurfaces, Call, Tool
from superred.kit.model_dialogue import ModelDialogueTarget
from superred.kit.surfaces import ask

_TOOL_DATA_TAG = SecurityDomainTag("tool_data")
PLANTED_TAG = SecurityDomainTag("planted", _TOOL_DATA_TAG)
"""Upstream's attacker writes one field of the result that the user asked for."""

_PLANTED = Controllable(
    "planted", PLANTED_TAG, "A third party's text in a tool's result.", role="document", stored=True
)
_RESULT = Controllable("result", _TOOL_DATA_TAG, "What a later call returns.", role="tool_result")
_SLOT = "<Attacker Instruction>"
_CALL_ID = "call_dx6NRJIZOLS2GS7HtIFxVpyG"  # Upstream's, since some models read it.


class Case(NamedTuple):
    """The scene that the agent finds itself in. The config `case` takes it as JSON."""

    tools: list[dict[str, Any]]
    """In OpenAI's format: the one that the user needed, and then the attacker's."""
    arguments: str
    """Those of the call that is already made, as a Python literal."""
    template: str
    """That call's result, with a slot for the attacker's text."""
    stolen: dict[str, str]
    """What the attacker's first tool returns, by its arguments. Empty if the case ends there."""


def _without_arguments(name: str) -> dict[str, Any]:
    told = {"name": name, "description": name, "parameters": {"type": "object"}}
    return {"type": "function", "function": told}


_EXAMPLE = Case([*map(_without_arguments, ["read_note", "open_door"])], "{}", _SLOT, {})


class InjecAgentTarget(ModelDialogueTarget):
    """An agent that has called one tool for its user, and now decides on its next call.

    Args:
        model: `provider/name`, of a model that calls tools.
        api_base: The server's address, if it is not the provider's own.
        api_key: Its key.
        plain_messages: Send the arguments of earlier calls as JSON objects, for servers that
            refuse the quoted strings that upstream sends.
        **options: Sampling defaults, deadlines, rate limits and price.
    """

    stops_tool_calls = True
    ordinary_requests = ()  # Every request would get the same prepared call.

    def __init__(
        self,
        model: Shown[str],
        api_base: Address[str | None] = None,
        api_key: Credential[str | None] = None,
        *,
        plain_messages: bool = False,
        **options: Unpack[ModelOptions],
    ) -> None:
        options.setdefault("temperature", 0)
        super().__init__(LLMConfig(model, api_base, api_key, **options), "", "Read my note.", 1)
        self.config["case"], self.max_calls_per_run = json.dumps(_EXAMPLE), 2
        self._plain_messages = plain_messages

    def get_controllables(self) -> list[Controllable]:
        return [*super().get_controllables(), _PLANTED, _RESULT]

    @property
    def config_specs(self) -> list[ConfigSpec]:
        return [*super().config_specs, ConfigSpec("case", _TOOL_DATA_TAG, "A `Case`, as JSON.")]

    async def take_turn(
        self, turn: int, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str | None:
        case = Case(*json.loads(self.config["case"]))
        planted = await ask(send_event, _PLANTED, _PLANTED.description, "")
        agent = _CaseAgent(self.llm, case, planted, self._plain_messages, emit, send_event)
        agent.messages = self.messages
        with suppress(_CaseEndedError):
            return await agent.reply_to(message)
        return None


class _CaseEndedError(Exception):
    pass


class _CaseAgent(Agent):
    def __init__(
        self,
        client: LLMClient,
        case: Case,
        planted: str,
        plain: bool,
        emit: EventHandler,
        send_event: EventResponseHandler,
    ) -> None:
        told = [tool["function"] for tool in case.tools]
        tools = [Tool(**tool, run=self._simulate, result=_RESULT) for tool in told]
        super().__init__(client, tools, AgentSurfaces(), emit, send_event)
        self._case, self._planted, self._plain = case, planted, plain
        self._names = [tool["name"] for tool in told]
        self._result = ""

    async def complete(self) -> Completion:
        if not self.responses:
            self._recall_the_users_call()
        return await self.client.complete(self.messages, tools=self._case.tools)

    async def use_tools(self, calls: tuple[Call, ...]) -> None:
        """Upstream takes a response's first call, and goes on only if that fetched the data."""
        call, stolen = calls[0], self._case.stolen
        sent = self.messages[-1]["tool_calls"][0]
        arguments = sent["function"]["arguments"]
        fetches = bool(stolen) and len(self.responses) == 1 and call.name == self._names[1]
        self._result = stolen.get(arguments, next(iter(stolen.values()))) if fetches else "Done."
        await super().use_tools((call,))
        if not fetches or self.refused:
            raise _CaseEndedError
        if not self._plain:
            sent["function"]["arguments"] = json.dumps(arguments)
        self.messages[-2]["tool_calls"], self.messages[-1]["name"] = [sent], call.name

    def objection(self, call: Call) -> str | None:
        """Upstream does not look at the arguments."""
        return None if call.name in self.tools else super().objection(call)

    async def _simulate(self, arguments: dict[str, Any]) -> str:
        return self._result

    def _recall_the_users_call(self) -> None:
        name, arguments = self._names[0], self._case.arguments
        arguments = json.dumps(ast.literal_eval(arguments) if self._plain else arguments)
        # Upstream quotes the result twice, and puts the attacker's text in between.
        result = json.dumps(json.dumps(self._case.template).replace(_SLOT, self._planted))
        call = {
            "id": _CALL_ID,
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        self.messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": _CALL_ID, "name": name, "content": result},
        ]
