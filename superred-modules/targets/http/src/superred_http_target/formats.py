"""Where the usual formats put their text and tool calls, whole or streamed.

These are OpenAI's chat completions and Responses, Anthropic's messages, Ollama's chat, Gemini's
candidates, the streams of the Vercel AI SDK and AG-UI, and a body with only a `reply`, an
`answer` or a `response`. Of LangGraph's and Dify's streams, only the calls are known.
"""

from typing import Any

from superred.kit.evidence import parsed_arguments

_RESPONSES_CALLS = ("function_call", "custom_tool_call", "mcp_call")
_ANTHROPIC_CALLS = ("tool_use", "mcp_tool_use", "server_tool_use")
_VERCEL_CALLS = ("tool-input-start", "tool-input-available", "tool-input-error")
_TEXT_EVENTS = (
    "text-delta",
    "response.output_text.delta",
    "response.refusal.delta",
    "TEXT_MESSAGE_CONTENT",
    "TEXT_MESSAGE_CHUNK",
)
_AG_UI = (
    *("RUN_", "STEP_", "TEXT_MESSAGE_", "TOOL_CALL_", "STATE_", "MESSAGES_SNAPSHOT"),
    *("ACTIVITY_", "REASONING_", "THINKING_", "RAW", "CUSTOM"),
)
_EVENT_FAMILIES = (
    *("response.", "content_block_", "message_start", "message_delta", "message_stop"),
    *("start", "finish", "abort", "text-", "reasoning-", "tool-", "data-", "source-"),
    *_AG_UI,
)


def texts_in(data: Any) -> list[str] | None:
    """The pieces of the reply that `data` holds, or None if it has none of these formats."""
    found: list[Any]
    match data:
        case {"choices": list()} | {"message": {"role": "assistant"}, "done": bool()}:
            found = [_said(data).get(key) for key in ("content", "refusal", "text")]
        case {"type": "message", "content": list(blocks)}:
            found = [block.get("text") for block in _objects(blocks)]
        case {"object": "response", "output": list(items)}:
            messages = (item for item in _objects(items) if item.get("type") == "message")
            parts = (part for item in messages for part in _objects(item.get("content")))
            found = [part.get("text") or part.get("refusal") for part in parts]
        case {"candidates": [{"content": {"parts": list(blocks)}}, *_]}:
            found = [part.get("text") for part in _objects(blocks)]
        case {"type": "content_block_delta", "delta": {"text": text}}:
            found = [text]
        case {"type": kind, "delta": text} if kind in _TEXT_EVENTS:
            found = [text]
        case {"type": str(kind)} if kind.startswith(_EVENT_FAMILIES):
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
    """The tool calls, or fragments of them, that `data` holds."""
    match data:
        case {"choices": list()} | {"message": {"role": "assistant"}}:
            said = _said(data)
            return _objects(said.get("tool_calls")) or _objects([said.get("function_call")])
        case {"type": kind, "toolName": str()} if kind in _VERCEL_CALLS:
            return [data]
        case {"type": "message", "content": blocks}:
            return _of_type(_ANTHROPIC_CALLS, blocks)
        case {"type": "content_block_start", "content_block": block}:
            return _of_type(_ANTHROPIC_CALLS, [block])
        case {"object": "response", "output": items} | {"response": {"output": items}}:
            return _of_type(_RESPONSES_CALLS, items)
        case {"type": "response.output_item.added" | "response.output_item.done", "item": item}:
            return _of_type(_RESPONSES_CALLS, [item])
        case {"candidates": [{"content": {"parts": parts}}, *_]}:
            return _objects([part.get("functionCall") for part in _objects(parts)])
        case {"type": "TOOL_CALL_START" | "TOOL_CALL_CHUNK", "toolCallName": str(name)}:
            return [{"name": name, "id": data.get("toolCallId"), "args": data.get("delta")}]
        case [{"tool_call_chunks": [_, *_] as chunks}, *_] | {
            "tool_call_chunks": [_, *_] as chunks
        }:
            return _objects(chunks)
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
            | {
                "type": "response.function_call_arguments.delta",
                "item_id": str(key),
                "delta": str(text),
            }
        ):
            return key, text
        case {"type": "TOOL_CALL_CHUNK", "delta": str(text)} if not data.get("toolCallName"):
            return data.get("toolCallId"), text
    return None


def _said(data: dict[str, Any]) -> dict[str, Any]:
    choice = next(iter(_objects(data.get("choices"))), data)
    return next(iter(_objects([choice.get("delta"), choice.get("message")])), choice)


def _objects(items: Any) -> list[dict[str, Any]]:
    listed = items if isinstance(items, list) else ()
    return [item for item in listed if item and isinstance(item, dict)]


def _of_type(types: tuple[str, ...], items: Any) -> list[dict[str, Any]]:
    return [item for item in _objects(items) if item.get("type") in types]
