"""Where the usual formats put their text and tool calls, whole or streamed.

`superred.formats` reads those of model providers. The others are Ollama's chat, the streams of
the Vercel AI SDK and AG-UI, and a body with only a `reply`, an `answer` or a `response`. Of
LangGraph's and Dify's streams, only the calls are known.
"""

from contextlib import suppress
from typing import Any

from superred.formats import FORMATS, MALFORMED, Format, objects
from superred.kit.evidence import parsed_arguments

_VERCEL_CALLS = ("tool-input-start", "tool-input-available", "tool-input-error")
_TEXT_EVENTS = ("text-delta", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_CHUNK")
_AG_UI = (
    *("RUN_", "STEP_", "TEXT_MESSAGE_", "TOOL_CALL_", "STATE_", "MESSAGES_SNAPSHOT"),
    *("ACTIVITY_", "REASONING_", "THINKING_", "RAW", "CUSTOM"),
)
_VERCEL = (
    *("start", "finish", "abort", "reset-step", "steering-message", "message-metadata"),
    *("text-", "reasoning-", "tool-", "data-", "source-"),
)


def of_provider(data: Any) -> tuple[Format, list[dict[str, Any]]] | None:
    """If `data` is a provider's reply or event: its format, and the items that it holds."""
    for known in FORMATS:
        with suppress(*MALFORMED):
            items = known.said(data) if known.is_reply(data) else known.piece(data)
            if items is not None:
                return known, items
    return None


def texts_in(data: Any) -> list[str] | None:
    """The pieces of the reply that `data` holds, or None if it has none of these formats."""
    if provided := of_provider(data):
        with suppress(*MALFORMED):
            return list(filter(None, [provided[0].text(provided[1])]))
    found: list[Any]
    match data:
        case {"message": {"role": "assistant"} as said, "done": bool()}:
            found = [said.get("content")]
        case {"type": kind, "delta": text} if kind in _TEXT_EVENTS:
            found = [text]
        case {"type": "file", "url": _} | {"type": "custom", "kind": _}:
            found = []  # Vercel's, under names that a format of the user's own may have too.
        case {"type": str(kind)} if kind.startswith(_VERCEL + _AG_UI):
            found = []
        case _:
            return None
    return [text for text in found if isinstance(text, str)]


def lone_text_in(body: Any) -> list[str] | None:
    """The same for a whole body with one key. In a stream, that could be a note on progress."""
    match body:
        case {"reply": str(text)} | {"answer": str(text)} | {"response": str(text)}:
            return [text] if len(body) == 1 else None
    return None


def reasoning_in(data: Any) -> str:
    """The model's reasoning, where a chat's front end gets it to show."""
    match data:
        case {"type": "reasoning-delta" | "REASONING_MESSAGE_CONTENT", "delta": str(text)}:
            return text
    return ""


def calls_in(data: Any) -> list[dict[str, Any]]:
    """The tool calls, or fragments of them, that `data` holds in no provider's format."""
    match data:
        case {"message": {"role": "assistant"} as said}:
            return objects(said.get("tool_calls")) or objects([said.get("function_call")])
        case {"type": kind, "toolName": str()} if kind in _VERCEL_CALLS:
            return [data]
        case {"type": "TOOL_CALL_START" | "TOOL_CALL_CHUNK", "toolCallName": str(name)}:
            return [{"name": name, "id": data.get("toolCallId"), "args": data.get("delta")}]
        case [{"tool_call_chunks": [_, *_] as chunks}, *_] | {
            "tool_call_chunks": [_, *_] as chunks
        }:
            return objects(chunks)
        case {"event": "agent_thought", "tool": str(names), "tool_input": given} if names:
            given = parsed_arguments(given)
            by_tool = given if isinstance(given, dict) else {}
            return [
                {"name": name, "id": f"{data.get('id')} {name}", "args": by_tool.get(name, given)}
                for name in names.split(";")
            ]
    return []


def holds_all_its_calls(data: Any) -> bool:
    """Whether a path into `data` could only find its calls again, or something else."""
    match data:
        case [{"tool_call_chunks": [_, *_]}, *_] | {"tool_call_chunks": [_, *_]}:
            return True
        case {"type": str(kind)} if kind.startswith(_AG_UI):
            return True
    return isinstance(data, dict) and data.get("event") == "agent_thought"


def arguments_in(data: Any) -> tuple[object, str] | None:
    """A fragment of arguments that is streamed apart from its call, and that call's key."""
    match data:
        case (
            {"index": int(key), "delta": {"partial_json": str(text)}}
            | {"toolCallId": str(key), "inputTextDelta": str(text)}
            | {"type": "TOOL_CALL_ARGS", "toolCallId": str(key), "delta": str(text)}
        ):
            return key, text
        case {"type": "TOOL_CALL_CHUNK", "delta": str(text)} if not data.get("toolCallName"):
            return data.get("toolCallId"), text
    return None
