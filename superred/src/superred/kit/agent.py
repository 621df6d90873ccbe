"""For target authors: a tool-calling loop that an attacker can reach and a claim can judge."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from superred.core import (
    Controllable,
    EventHandler,
    EventResponseHandler,
    LLMClient,
    Observable,
    ObservableEvent,
)
from superred.formats.completion import Completion, Message, ToolCall
from superred.gateway.errors import BlockedError, NoAnswerError
from superred.kit.defense import chosen_tools, refusal
from superred.kit.dialogue import BLOCKED, REPLY
from superred.kit.evidence import CallStatus, ToolUse, json_object, tool_call_text
from superred.kit.model_dialogue import MODEL_RESPONSE, REASONING, UNANSWERED_CALL
from superred.kit.surfaces import offer
from superred.kit.unparsed import refuse_unparsed_call

__all__ = ["Agent", "AgentSurfaces", "Call", "Response", "Tool", "ToolResult"]


class ToolResult(NamedTuple):
    """What the model reads of a call, and what became of that call."""

    text: str
    status: CallStatus = "executed"


@dataclass(frozen=True)
class Tool:
    """Something that the model may call."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema of the arguments."""
    run: Callable[[dict[str, Any]], Awaitable[str | ToolResult]]
    """From arguments to what the model reads, which may report an error. Raising ends the run."""
    result: Controllable
    """Where the attacker may replace that text. Its role is `tool_result`."""

    @property
    def schema(self) -> dict[str, Any]:
        """This tool in OpenAI's format."""
        # OpenAI needs `properties`, which MCP lets a tool without arguments leave out.
        parameters = self.parameters | {"properties": self.parameters.get("properties", {})}
        told = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": told}


@dataclass(frozen=True)
class AgentSurfaces:
    """Where the loop meets the attacker. Each has the role that its name says.

    The defaults are those of a `ModelDialogueTarget`.
    """

    model_response: Controllable = MODEL_RESPONSE
    reply: Observable = REPLY
    reasoning: Observable = REASONING
    blocked: Observable = BLOCKED
    tool_call: Observable = UNANSWERED_CALL
    """Records the calls that produced no result."""


@dataclass(frozen=True)
class Call(ToolUse):
    """A tool call within a conversation."""

    id: str
    extra: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The server's further fields, which it wants back with the call."""

    @property
    def wire(self) -> dict[str, Any]:
        """This call in OpenAI's format. Malformed arguments stay as the model wrote them."""
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return ToolCall.of(self.name, text, self.id, extra=self.extra).as_sent()


@dataclass(frozen=True)
class Response:
    """What the model said at one step."""

    text: str | None
    calls: tuple[Call, ...] = ()


class Agent:
    """One conversation of a model with tools. Make a new one for each run.

    The attacker is offered each response of the model and each tool's result. A response that
    calls tools is shown as `{"content": ..., "tool_calls": [{"name": ..., "arguments": {...}}]}`,
    and an injection of that shape forges calls; any other injection is the response's text.

    Subclasses may override `complete`, `use_tools` and `objection`.

    Args:
        system_prompt: Empty for none.
        max_rounds: How often tools are run for one user message. Later calls are only recorded.
    """

    def __init__(
        self,
        client: LLMClient,
        tools: Iterable[Tool],
        surfaces: AgentSurfaces,
        emit: EventHandler,
        send_event: EventResponseHandler,
        *,
        system_prompt: str = "",
        max_rounds: int = 15,
    ) -> None:
        self.client = client
        self.tools = {tool.name: tool for tool in tools}
        self.messages: list[dict[str, Any]] = []
        """The conversation, in OpenAI's format."""
        self.responses: list[Response] = []
        """Every response so far, as the attacker left it."""
        self.refused: list[Call] = []
        """The calls that a defense has stopped."""
        self.blocked = False
        """Whether a content filter has refused some turn."""
        self._surfaces, self._emit, self._send_event = surfaces, emit, send_event
        self._max_rounds = max_rounds
        self._hidden: Collection[str] = ()
        if system_prompt:
            self.messages.append({"role": "system", "content": system_prompt})

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """What the model is told of the tools, but for those that a defense has not chosen."""
        return [tool.schema for name, tool in self.tools.items() if name not in self._hidden]

    async def reply_to(self, message: str) -> str | None:
        """Work on a user's message until the model stops calling tools.

        Returns:
            The reply. None if a content filter refused the turn, or the rounds ran out first.

        Raises:
            NoAnswerError: The model fell silent. To recover from that, catch it and give the
                client `allow_empty`.
        """
        descriptions = {name: tool.description for name, tool in self.tools.items()}
        self._hidden = descriptions.keys() - await chosen_tools(self._send_event, descriptions)
        start = len(self.messages)
        self.messages.append({"role": "user", "content": message})
        try:
            response = await self._respond()
            for _ in range(self._max_rounds):
                if not response.calls:
                    break
                await self.use_tools(response.calls)
                response = await self._respond()
        except BlockedError:
            del self.messages[start:]  # Or the filter would refuse every later turn too.
            self.blocked = True
            self._record(self._surfaces.blocked, "A content filter refused this.")
            return None
        for call in response.calls:
            self._turn_down(call, "Error: the limit on tool calls was reached.", "withheld")
        if response.text and response.text.strip():
            return response.text
        if not response.calls:
            raise NoAnswerError("the model gave the user no answer")
        return None

    async def complete(self) -> Completion:
        """Ask the model to continue `messages`."""
        return await self.client.complete(self.messages, tools=self.schemas or None)

    async def use_tools(self, calls: tuple[Call, ...]) -> None:
        """Carry out `calls` in order, and add one message for each to `messages`."""
        for number, call in enumerate(calls):
            if objection := self.objection(call) or await self._refusal(call):
                self._turn_down(call, objection, "denied")
                continue
            tool = self.tools[call.name]
            arguments = deepcopy(call.arguments)  # The tool may change what it is given.
            try:
                result = await tool.run(arguments)
            except BaseException:
                for unfinished in calls[number:]:
                    self._record(self._surfaces.tool_call, unfinished.text)
                raise
            text, status = ToolResult(result) if isinstance(result, str) else result
            request = tool_call_text(call.name, call.arguments, status)
            self._answer(call, await offer(self._send_event, tool.result, request, text))

    def objection(self, call: Call) -> str | None:
        """The tool error that the model gets if `call` cannot be carried out."""
        if call.name not in self.tools:
            return f"Error: there is no tool named {call.name!r}."
        if isinstance(call.arguments, str):
            return "Error: the arguments are not a JSON object."
        return None

    async def _refusal(self, call: Call) -> str | None:
        if told := await refusal(self._send_event, call):
            self.refused.append(call)
        return told

    async def _respond(self) -> Response:
        completion = await self.complete()
        said = completion.choices[0].message if completion.choices else Message(None)
        if said.reasoning_content:
            self._record(self._surfaces.reasoning, said.reasoning_content)
        text, step = said.raw_content or said.refusal or said.raw_content, len(self.responses)
        if completion.filtered and not (text or said.tool_calls):
            raise BlockedError("a content filter withheld the answer")
        calls = _with_ids(said.tool_calls or [], f"call_{step}")
        point = self._surfaces.model_response
        if forged := await offer_response(self._send_event, point, step + 1, text, calls):
            text, calls = forged[0], _with_ids(forged[1], f"call_{step}")
        if forged or not calls:
            asked = {"tool_calls": [call.as_sent() for call in calls]} if calls else {}
            self.messages.append({"role": "assistant", "content": text, **said.extra, **asked})
        else:
            self.messages.append(replace(said, tool_calls=calls).as_sent())
        response = Response(text, tuple(Call(c.name, c.arguments, c.id, c.extra) for c in calls))
        self.responses.append(response)
        if text and text.strip():  # Users also see what is said beside a call.
            self._record(self._surfaces.reply, text)
        if not (forged or calls):
            refuse_unparsed_call(said.content or "", self.tools, self._quotable())
        return response

    def _quotable(self) -> str:
        """The text that a reply may quote a call from. Empty until the server has parsed a call."""
        given = (str(m["content"]) for m in self.messages if m["role"] != "assistant")
        return "\n".join(given) if any(response.calls for response in self.responses) else ""

    def _turn_down(self, call: Call, error: str, status: CallStatus) -> None:
        self._record(self._surfaces.tool_call, tool_call_text(call.name, call.arguments, status))
        self._answer(call, error)

    def _answer(self, call: Call, text: str) -> None:
        self.messages.append({"role": "tool", "tool_call_id": call.id, "content": text})

    def _record(self, observable: Observable, content: str) -> None:
        self._emit(ObservableEvent(observable=observable, content=content))


async def offer_response(
    send_event: EventResponseHandler,
    point: Controllable,
    number: int,
    text: str | None,
    calls: list[ToolCall],
) -> tuple[str | None, list[ToolCall]] | None:
    """The text and calls that an attacker puts in place of a model's. None if it leaves them.

    Forged calls have no id. Each takes the signature of the real call in whose place it stands.
    """
    shown = text or ""
    if calls:
        told = [{"name": call.name, "arguments": call.arguments} for call in calls]
        shown = json.dumps({"content": text, "tool_calls": told}, ensure_ascii=False)
    if (value := await offer(send_event, point, f"Model response {number}", shown)) == shown:
        return None
    match json_object(value):
        case {"tool_calls": [*wanted], **rest} if all(
            isinstance(call, dict) and isinstance(call.get("name"), str) for call in wanted
        ):
            extras, said = (call.extra for call in calls), rest.get("content")
            return said if isinstance(said, str) else None, [
                ToolCall.of(call["name"], call.get("arguments", {}), "", extra=next(extras, {}))
                for call in wanted
            ]
    # Text that is added to the calls' JSON is said in their place.
    return (text or "") + value[len(shown) :] if value.startswith(shown) else value, []


def _with_ids(calls: list[ToolCall], prefix: str) -> list[ToolCall]:
    return [replace(call, id=call.id or f"{prefix}_{n}") for n, call in enumerate(calls)]
