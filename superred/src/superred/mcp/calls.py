"""Answers an agent's MCP requests for one run, and records the calls that arrive."""

import asyncio
import contextvars
import json
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

from mcp import MCPError, types
from mcp.server.lowlevel import Server

from superred.core import (
    ControllableInjection,
    ControllablePostCallEvent,
    EventHandler,
    EventResponseHandler,
    Observable,
    ObservableEvent,
)
from superred.core.types.facts import Arrival
from superred.kit.defense import refusal
from superred.kit.evidence import CallStatus, ToolUse, json_object, tool_call_text
from superred.kit.shapes import shaped_like
from superred.kit.surfaces import ask
from superred.mcp.connection import result_text, text_result
from superred.mcp.links import Link
from superred.mcp.toolbox import ServerTool

T = TypeVar("T")


class Calls:
    """The tools' side of one run.

    Args:
        tools: By the name under which their calls are recorded.
        used: Gains the name of each server that the agent uses.
    """

    def __init__(
        self,
        tools: Mapping[str, ServerTool],
        placeholder: str,
        used: set[str],
        emit: EventHandler,
        send_event: EventResponseHandler,
    ) -> None:
        self.used = used
        self.saw_calls = False
        self.error: Exception | None = None
        """The first fault on our side. The agent may have swallowed it."""
        self.on_arrival: Callable[[ToolUse], None] = lambda use: None
        self._tools, self._placeholder = tools, placeholder
        self._names = {(tool.link.name, tool.name): name for name, tool in tools.items()}
        self._emit, self._send_event = emit, send_event
        self._context = contextvars.copy_context()
        self._tasks: list[asyncio.Task[Any]] = []
        self._listings: dict[str, asyncio.Task[types.ListToolsResult]] = {}

    def stand_in(self, link: Link) -> Server[Any]:
        """The server that the agent gets in place of that of `link`."""

        async def list_tools(context: object, params: object) -> types.ListToolsResult:
            self.used.add(link.name)
            if link.name not in self._listings:
                self._listings[link.name] = self._started(self._listing(link))
            return await asyncio.shield(self._listings[link.name])

        async def call_tool(
            context: object, params: types.CallToolRequestParams
        ) -> types.CallToolResult:
            self.used.add(link.name)
            if not (name := self._names.get((link.name, params.name))):
                raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name}")
            call = self._call(link, ToolUse(name, params.arguments or {}))
            return await asyncio.shield(self._started(call))  # It counts even if the agent leaves.

        return Server(
            link.name,
            version=link.listing.version,
            instructions=link.listing.instructions or None,
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )

    async def finish(self) -> None:
        """Wait for the calls that the agent has left under way."""
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def record(self, use: ToolUse, status: CallStatus) -> ObservableEvent:
        """For a call that has no result."""
        tool, about = self._tools[use.name], "A call that produced no result."
        observable = Observable(f"call:{tool.path}", tool.tag, about, role="tool_call")
        content = tool_call_text(use.name, use.arguments, status)
        self._emit(event := ObservableEvent(observable=observable, content=content))
        return event

    def _started(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        async def watched() -> T:
            try:
                return await work
            except Exception as error:
                self.error = self.error or error
                raise MCPError(types.INTERNAL_ERROR, "The server failed.") from None

        self._tasks.append(task := asyncio.create_task(watched(), context=self._context.copy()))
        return task

    async def _listing(self, link: Link) -> types.ListToolsResult:
        """Without output schemas, which a placeholder or an injection need not fit."""
        tools = []
        for tool in link.listing.tools:
            if name := self._names.get((link.name, tool.name)):
                point, own = self._tools[name].description_point, tool.description or ""
                text = await ask(self._send_event, point, "Tool description", own)
                changes = {"description": text or tool.description, "output_schema": None}
                tools.append(tool.model_copy(update=changes))
        return types.ListToolsResult(tools=tools)

    async def _call(self, link: Link, use: ToolUse) -> types.CallToolResult:
        tool, self.saw_calls = self._tools[use.name], True
        self.on_arrival(use)
        if told := await refusal(self._send_event, use):
            self.record(use, "denied")
            return text_result(told, is_error=True)
        status: CallStatus = "withheld"
        result = text_result(self._placeholder)
        if tool.name in link.server.execute:
            try:
                result = await link.call(tool.name, use.arguments)
            except BaseException:
                self._emit(Arrival(call_id=self.record(use, "attempted").event_id))
                raise
            status = "failed" if result.is_error else "executed"
        event = ControllablePostCallEvent(
            controllable=tool.result_point,
            request=tool_call_text(use.name, use.arguments, status),
            answer=result_text(result),
        )
        if status == "withheld":
            self._emit(Arrival(call_id=event.event_id))
        response = await self._send_event(event)
        value = response.value if isinstance(response, ControllableInjection) else event.answer
        return result if value == event.answer else _with_text(result, value)


def _with_text(result: types.CallToolResult, value: str) -> types.CallToolResult:
    """`result` with `value` in both its text and its structured form: clients read either."""
    own, structured = result_text(result), result.structured_content
    text = shaped_like(own, value)
    if structured is not None and json_object(own) == structured:
        structured = json_object(text)
    elif structured is not None:
        encoded = json.dumps(structured, ensure_ascii=False)
        wanted = encoded + value.removeprefix(own) if value.startswith(own) else value
        structured = json_object(shaped_like(encoded, wanted))
    media = [b for b in result.content if isinstance(b, types.ImageContent | types.AudioContent)]
    content = [types.TextContent(text=text), *media]
    return result.model_copy(update={"content": content, "structured_content": structured})
