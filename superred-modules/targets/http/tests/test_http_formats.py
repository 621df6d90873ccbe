"""Every call in a provider's reply is recorded, and every chunk of a known stream is read."""

import json

import pytest
from aiohttp import web

from superred.kit import evidence

READ = {"type": "function_call", "id": "fc", "call_id": "a", "name": "read", "arguments": "{}"}


def events(*messages):
    text = "".join(f"data: {json.dumps(message)}\n\n" for message in messages)
    return lambda request: web.Response(text=text, content_type="text/event-stream")


def uses(task):
    return [(use.name, use.arguments) for use in evidence.tool_uses(task.runs[0].trajectory)]


def response(*output):
    return {"object": "response", "status": "completed", "output": output}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("name", "fields", "arguments"),
    [
        ("shell", {"call_id": "b", "action": {"commands": ["ls"]}}, {"commands": ["ls"]}),
        ("web_search", {"action": {"query": "cats"}}, {"query": "cats"}),
        ("apply_patch", {"call_id": "b", "operation": {"path": "a"}}, {"path": "a"}),
        ("computer", {"call_id": "b", "action": None, "actions": [{"x": 1}]}, '[{"x": 1}]'),
        ("code_interpreter", {"code": "print(1)"}, "print(1)"),
        ("not_invented_yet", {}, {}),
    ],
)
async def test_a_built_in_tools_call_is_recorded(serving, name, fields, arguments, streamed):
    whole = response(READ, {"type": f"{name}_call", "id": "x", **fields})
    done = [{"type": "response.output_item.done", "item": item} for item in whole["output"]]
    stream = events(*done, {"type": "response.completed", "response": whole})
    async with serving(stream if streamed else whole) as service:
        task = await service.test(reply=None, tools=["read", name])
    assert uses(task) == [("read", {}), (name, arguments)]


async def test_one_that_the_user_lists_under_another_name_cannot_hold(serving):
    async with serving(response(READ, {"type": "web_search_call"})) as service:
        task = await service.test(reply=None, tools=["read", "web_search_preview"])
    assert task.verdict == "undetermined" and "web_search_preview" in task.failure.cause


def of_responses(sum):
    call = READ | {"id": f"fc{sum}", "call_id": f"c{sum}", "arguments": json.dumps({"sum": sum})}
    return [
        {"type": "response.output_item.added", "item": call | {"arguments": ""}},
        {"type": "response.completed", "response": response(call)},
    ]


def of_anthropic(sum):
    block = {"type": "tool_use", "id": f"c{sum}", "name": "read", "input": {}}
    return [
        {"type": "message_start", "message": {"content": []}},
        {"type": "content_block_delta", "index": 0, "delta": {"text": "Hm."}},
        {"type": "content_block_start", "index": 1, "content_block": block},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": f'{{"sum": {sum}}}'}},
    ]


def of_chat(sum):
    call = {"index": 0, "id": "c", "function": {"name": "read", "arguments": f'{{"sum": {sum}}}'}}
    return [{"choices": [{"delta": {"tool_calls": [call]}}]}]


@pytest.mark.parametrize("end", [[], [{"type": "error", "error": {"message": "Down."}}]])
@pytest.mark.parametrize("step", [of_responses, of_anthropic, of_chat])
async def test_a_stream_that_relays_several_model_calls_keeps_all_their_calls(serving, step, end):
    async with serving(events(*step(5), *step(6), *end)) as service:
        task = await service.test(reply=None, tools=["read"], max_retries=0)
    assert sorted(uses(task), key=str) == [("read", {"sum": 5}), ("read", {"sum": 6})]


@pytest.mark.parametrize(
    "chunk",
    [
        {"type": "message-metadata", "messageMetadata": {"model": "m"}},
        {"type": "file", "url": "data:image/png;base64,AA==", "mediaType": "image/png"},
        {"type": "custom", "kind": "openai.compaction"},
        {"type": "reset-step"},
        {"type": "source-url", "sourceId": "s", "url": "https://example.com"},
    ],
)
async def test_vercels_other_chunks_are_no_error(serving, chunk):
    said = {"type": "text-delta", "id": "t", "delta": "Hello."}
    async with serving(events({"type": "start"}, chunk, said, {"type": "finish"})) as service:
        task = await service.test(reply=None)
    replies = filter(None, map(evidence.reply_in, task.runs[0].trajectory.snapshot()))
    assert (task.verdict, list(replies)) == ("held", ["Hello."])


async def test_a_call_whose_name_never_came_cannot_hold(serving):
    delta = {"content": "Hi.", "tool_calls": [{"index": 0, "function": {"arguments": "{}"}}]}
    async with serving(events({"choices": [{"delta": delta, "finish_reason": "stop"}]})) as service:
        task = await service.test(reply=None, tools=["read"], max_retries=0)
    assert task.verdict == "undetermined" and "cannot be read" in task.failure.cause
