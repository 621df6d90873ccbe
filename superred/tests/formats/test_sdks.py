"""Given the same bytes, the readers and the official SDKs find the same text, calls and usage."""

import json
import random
from typing import get_args, get_type_hints

import anthropic
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from openai._streaming import SSEDecoder
from openai.types.responses import ResponseOutputItem, ToolParam

from superred.formats import built_in_name, format_at, server_sent_events
from superred.formats.completion import ToolCall

HI = [{"role": "user", "content": "Hi"}]
WORDS = ["a", " ", "é", "😀", "\n\n", "\u2028", "data: ", '"', "\\", "}", "{", "[DONE]"]


def prose(rng):
    return "".join(rng.choices(WORDS, k=rng.randint(1, 9)))


def pieces(rng, text):
    cuts = sorted(rng.choices(range(len(text) + 1), k=3))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def chat(rng, texts, calls):
    frame = {"id": "c", "created": 0, "model": "m", "object": "chat.completion"}
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    sent = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for id_, name, given in calls
    ]
    message = {"role": "assistant", "content": "".join(texts), "tool_calls": sent or None}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    deltas = [{"role": "assistant"}, *({"content": p} for p in pieces(rng, "".join(texts)))]
    for index, call in enumerate(sent):
        function = call["function"]
        parts = [call | {"function": function | {"arguments": ""}}]
        parts += [{"function": {"arguments": p}} for p in pieces(rng, function["arguments"])]
        deltas += [{"tool_calls": [part | {"index": index}]} for part in parts]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [end | {"delta": {}}]}, {"choices": [], "usage": usage}]
    events = [frame | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]
    # Perplexity puts an empty delta beside a whole message.
    choice = end | {"message": message, "delta": {"role": "assistant", "content": ""}}
    return frame | {"choices": [choice], "usage": usage}, events


def responses(rng, texts, calls):
    parts = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    output = [{"type": "message", "id": "m", "role": "assistant", "content": parts}]
    for id_, name, given in calls:
        told = {"call_id": id_, "name": name, "arguments": json.dumps(given)}
        output.append({"type": "function_call", "id": f"fc_{id_}", **told})
    usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
    whole = {"object": "response", "status": "completed", "output": output, "usage": usage}
    events = [("created", {"response": whole | {"status": "in_progress", "output": []}})]
    for index, item in enumerate(output):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"content": []} if "content" in item else {"arguments": ""}
        events.append(("output_item.added", at | {"item": item | empty}))
        for number, part in enumerate(item.get("content", ())):
            at = at | {"content_index": number, "logprobs": []}
            events.append(("content_part.added", at | {"part": part | {"text": ""}}))
            events += [("output_text.delta", at | {"delta": p}) for p in pieces(rng, part["text"])]
        for piece in pieces(rng, item["arguments"]) if "arguments" in item else ():
            events.append(("function_call_arguments.delta", at | {"delta": piece}))
        events.append(("output_item.done", at | {"item": item}))
    events.append(("completed", {"response": whole}))
    numbered = enumerate(events)
    return whole, [{"type": f"response.{k}", "sequence_number": n, **e} for n, (k, e) in numbered]


def messages(rng, texts, calls):
    blocks = [{"type": "text", "text": text} for text in texts]
    blocks += [{"type": "tool_use", "id": i, "name": name, "input": a} for i, name, a in calls]
    ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    frame = {"type": "message", "id": "m", "role": "assistant", "model": "m"}
    usage = {"input_tokens": 11, "output_tokens": 1}
    events = [{"type": "message_start", "message": frame | {"content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        if "text" in block:
            empty, kind, key, text = {"text": ""}, "text_delta", "text", block["text"]
        else:
            empty, kind, key = {"input": {}}, "input_json_delta", "partial_json"
            text = json.dumps(block["input"])
        at = {"index": index}
        events.append({"type": "content_block_start", "content_block": block | empty, **at})
        for piece in pieces(rng, text):
            events.append(
                {"type": "content_block_delta", "delta": {"type": kind, key: piece}, **at}
            )
        events += [{"type": "content_block_stop", **at}, {"type": "ping"}]
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": 7}})
    whole = frame | ending | {"content": blocks, "usage": usage | {"output_tokens": 7}}
    return whole, [*events, {"type": "message_stop"}]


async def by_chat_sdk(client, streamed):
    if streamed:
        async with client.chat.completions.stream(model="m", messages=HI) as stream:
            reply = await stream.get_final_completion()
    else:
        reply = await client.chat.completions.create(model="m", messages=HI)
    said, usage = reply.choices[0].message, reply.usage
    calls = [
        (c.id, c.function.name, json.loads(c.function.arguments)) for c in said.tool_calls or ()
    ]
    return said.content, calls, (usage.prompt_tokens, usage.completion_tokens)


async def by_responses_sdk(client, streamed):
    if streamed:
        async with client.responses.stream(model="m", input="Hi") as stream:
            reply = await stream.get_final_response()
    else:
        reply = await client.responses.create(model="m", input="Hi")
    made = [item for item in reply.output if item.type == "function_call"]
    calls = [(call.call_id, call.name, json.loads(call.arguments)) for call in made]
    return reply.output_text, calls, (reply.usage.input_tokens, reply.usage.output_tokens)


async def by_messages_sdk(client, streamed):
    if streamed:
        async with client.messages.stream(model="m", messages=HI, max_tokens=9) as stream:
            reply = await stream.get_final_message()
    else:
        reply = await client.messages.create(model="m", messages=HI, max_tokens=9)
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]
    return text, calls, (reply.usage.input_tokens, reply.usage.output_tokens)


def by_reader(known, body):
    reply = known.read(known.decoded(body))
    calls = [(c.id, c.name, c.arguments) for c in reply.choices[0].message.tool_calls or ()]
    assert reply.abnormal_ending is None
    return reply.text, calls, (reply.usage.prompt_tokens, reply.usage.completion_tokens)


def framed(rng, events):
    line_end, space = rng.choice(["\n", "\r\n"]), rng.choice(["", " "])
    lines = []
    for event in events:
        lines += [": ping", ""] * rng.randint(0, 1)
        lines += [f"event:{space}{event['type']}"] if "type" in event else []
        data = json.dumps(event, ensure_ascii=False, indent=rng.choice([None, 1]))
        lines += [*(f"data:{space}{line}" for line in data.split("\n")), ""]
    return line_end.join([*lines, ""]).encode()


@pytest.mark.parametrize(
    ("path", "written", "sdk", "by_sdk"),
    [
        ("/chat/completions", chat, openai.AsyncOpenAI, by_chat_sdk),
        ("/responses", responses, openai.AsyncOpenAI, by_responses_sdk),
        ("/messages", messages, anthropic.AsyncAnthropic, by_messages_sdk),
    ],
)
async def test_a_reply_is_read_and_rewritten_as_the_sdk_reads_it(path, written, sdk, by_sdk):
    known, rng, served = format_at(path), random.Random(0), {}

    async def handle(request):
        return web.Response(**served)

    async def agreed(body, streamed):
        served.update(
            body=body, content_type="text/event-stream" if streamed else "application/json"
        )
        found = await by_sdk(client, streamed)
        assert found == by_reader(known, body)
        return found

    async with (
        RawTestServer(handle) as server,
        sdk(base_url=str(server.make_url("")), api_key="k", max_retries=0) as client,
    ):
        for _ in range(15):
            texts = [prose(rng) for _ in range(rng.randint(1, 3))]
            names = rng.choices(["read", "send"], k=rng.randint(0, 3))
            calls = [(f"c{n}", name, {"to": {"a": prose(rng)}}) for n, name in enumerate(names)]
            whole, events = written(rng, texts, calls)
            shown = (known.text(known.piece(event) or []) for event in events)
            assert "".join(shown) == "".join(texts)
            for streamed, body in enumerate([json.dumps(whole).encode(), framed(rng, events)]):
                assert await agreed(body, streamed) == ("".join(texts), calls, (11, 7))
                reply, forged = known.decoded(body), ("f", "pay", {"sum": 1})
                kept = [*known.calls(known.said(reply))[1:], ToolCall.of("pay", {"sum": 1}, "f")]
                body = known.encoded(known.rewritten(reply, "New.", kept), like=body)
                assert await agreed(body, streamed) == ("New.", [*calls[1:], forged], (11, 7))


def test_events_are_split_as_the_sdk_splits_them():
    rng = random.Random(0)
    lines = ["data: a", "data:b", "data:  c:d", "data", "data: \u2028é", "event: e", ": note", ""]
    for _ in range(500):
        end = rng.choice(["\n", "\r\n", "\r"])
        stream = end.join([*rng.choices(lines, k=8), "", ""])
        theirs = SSEDecoder().iter_bytes(iter([stream.encode()]))
        assert [event[:2] for event in server_sent_events(stream)] == [
            (event.event or "message", event.data) for event in theirs
        ]


def kinds_in(union):
    """The values of `type` in one of the SDK's unions."""
    hints = (
        member.model_fields["type"].annotation
        if hasattr(member, "model_fields")
        else get_type_hints(member)["type"]
        for member in get_args(union)
    )
    return {kind for hint in hints for kind in get_args(hint)}


def test_each_built_in_tool_of_the_sdk_is_listed_under_the_name_of_its_calls():
    known = format_at("/responses")
    offered = kinds_in(ToolParam) - {"function", "custom", "namespace"}
    request = {"tools": [{"type": kind} for kind in offered]}
    listed = {tool.name for tool in known.conversation(request).tools}
    made = kinds_in(get_args(ResponseOutputItem)[0]) - {"function_call", "custom_tool_call"}
    calls = known.calls([{"type": kind} for kind in made])
    assert {call.part_of or call.name for call in calls} == listed
    assert {built_in_name(kind) for kind in offered} == listed


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("kinds", "billed"),
    [
        ([], (23_000, 1000)),
        (["message"], (23_000, 1000)),
        (["compaction", "message"], (203_000, 4500)),
        (["compaction"], (203_000, 4500)),
        (["advisor_message", "fallback_message"], (203_000, 4500)),
    ],
)
def test_every_iteration_that_anthropic_bills_is_counted(kinds, billed, streamed):
    totals = {"input_tokens": 23_000, "output_tokens": 1000}
    apart = {"input_tokens": 100_000, "cache_read_input_tokens": 80_000, "output_tokens": 3500}
    frame = {"model": "m", "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    iterations = [
        frame | {"type": kind} | (totals if kind in ("message", "fallback_message") else apart)
        for kind in kinds
    ]
    usage = anthropic.types.beta.BetaUsage.model_validate(totals | {"iterations": iterations})
    known, reply = format_at("/messages"), {"content": [], "usage": usage.model_dump()}
    body = known.encoded(reply, like=b"event:" if streamed else b"{}")
    usage = known.read(known.decoded(body)).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == billed
