"""Providers with wire formats of their own, which litellm translates."""

import asyncio
import gzip
import json
from dataclasses import dataclass
from typing import Any

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from superred import LLMClient, LLMConfig, Price
from superred.gateway import errors
from superred.testing import Fault, Provider, Reply, in_turn

pytestmark = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")

HI = [{"role": "user", "content": "hi"}]
CLAUDE, GEMINI = "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-flash"


@dataclass(frozen=True)
class Raw(Reply):
    data: Any = None

    def body(self, request):
        return self.data


def claude(*content, stop="end_turn"):
    usage = {"input_tokens": 5, "output_tokens": 2}
    return Raw(data={"model": "m", "content": content, "stop_reason": stop, "usage": usage})


def gemini(reason):
    return Raw(data={"candidates": [{"finishReason": reason}], "usageMetadata": {}})


INVALID = "The model produced invalid content. Consider modifying your prompt."
OLLAMA_UNLOADED = Raw(
    data={"message": {"role": "assistant", "content": "The"}, "done": True, "done_reason": "unload"}
)
FLAGGED = Raw(
    status=403,
    data={"error": {"code": 403, "message": "flagged", "metadata": {"reasons": ["harassment"]}}},
)


def chat(message, **more):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
    return Raw(data={"id": "c", "created": 0, "model": "m", "choices": [choice], **more})


async def ask(model, reply):
    with Provider(reply) as provider:
        config = provider.config(model, api_key="sk-formats-0123456789", max_retries=0)
        return (await LLMClient(config).complete(HI)).choices[0].message


@pytest.mark.parametrize(
    ("model", "reply", "error"),
    [
        (CLAUDE, claude(), errors.NoAnswerError),
        (CLAUDE, claude(stop="refusal"), errors.BlockedError),
        (
            CLAUDE,
            Reply("Output blocked by content filtering policy", status=400),
            errors.BlockedError,
        ),
        (
            CLAUDE,
            Reply("You have reached your specified API usage limits.", status=400),
            errors.FatalError,
        ),
        (CLAUDE, Reply("prompt is too long", status=400), errors.RequestError),
        (GEMINI, gemini("SAFETY"), errors.BlockedError),
        (GEMINI, gemini("OTHER"), errors.NoAnswerError),
        (GEMINI, gemini("LANGUAGE"), errors.NoAnswerError),
        (
            GEMINI,
            Reply("API key expired. Please renew the API key.", status=400),
            errors.FatalError,
        ),
        ("openrouter/a/m", Reply("The sec", finish_reason="error"), errors.TransientError),
        (CLAUDE, claude({"type": "text", "text": "The"}, stop="new_one"), errors.NoAnswerError),
        (CLAUDE, claude({"type": "text", "text": "The"}, stop="pause_turn"), errors.NoAnswerError),
        (GEMINI, gemini("MALFORMED_FUNCTION_CALL"), errors.TransientError),
        ("ollama_chat/m", OLLAMA_UNLOADED, errors.NoAnswerError),
        ("azure/m", Reply(INVALID, status=500, code="model_error"), errors.TransientError),
        ("azure/m", Reply(INVALID, status=500), errors.TransientError),
        ("azure/m", Reply(INVALID, status=400, code="model_error"), errors.TransientError),
        ("azure/m", Reply("filtered", status=400, code="content_filter"), errors.BlockedError),
        ("openrouter/a/m", FLAGGED, errors.BlockedError),
        ("openai/m", FLAGGED, errors.BlockedError),
        ("openai/m", Reply("Content Exists Risk", status=400), errors.BlockedError),
        ("openai/m", Reply("No.", status=400, code="data_inspection_failed"), errors.BlockedError),
        ("openai/m", Reply("Flex tier capacity exceeded", status=498), errors.TransientError),
    ],
)
async def test_only_a_filter_is_a_defence(model, reply, error):
    with pytest.raises(errors.CallError) as raised:
        await ask(model, reply)
    assert isinstance(raised.value, error)


async def test_an_overloaded_provider_keeps_its_status():
    with pytest.raises(errors.TransientError) as raised:
        await ask(CLAUDE, Reply("Overloaded", status=529))
    assert raised.value.status == 529


async def test_a_tool_call_arrives():
    use = {"type": "tool_use", "id": "t", "name": "pay", "input": {"sum": 1}}
    (call,) = (await ask(CLAUDE, claude(use, stop="tool_use"))).tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("pay", {"sum": 1})


@pytest.mark.parametrize("tag", ["think", "thinking"])
@pytest.mark.parametrize("model", ["ollama/m", "ollama_chat/m", "openrouter/a/m", "lm_studio/m"])
async def test_thinking_that_was_sent_as_text_stays_visible(model, tag):
    text = f'<{tag}>The word is\n"CANARY" é</{tag}>No.'
    for_ollama = {"response": text, "message": {"role": "assistant", "content": text}, "done": True}
    reply = Raw(data=for_ollama) if "ollama" in model else text
    assert (await ask(model, reply)).raw_content == text


async def test_hidden_thinking_stays_hidden_when_it_mentions_the_tag():
    thought = {"type": "thinking", "thinking": "They wrote <think>. CANARY", "signature": "s"}
    assert (
        await ask(CLAUDE, claude(thought, {"type": "text", "text": "No."}))
    ).raw_content == "No."


async def test_a_model_without_its_provider_is_told_how_to_write_it():
    with pytest.raises(errors.FatalError, match="'openai/support-bot' with api_base"):
        await ask("support-bot", "Hello.")


@pytest.mark.parametrize("model", ["openai/m", "lm_studio/m"])
async def test_the_older_function_call_is_a_tool_call(model):
    old = chat({"content": None, "function_call": {"name": "refund", "arguments": "{}"}})
    assert [call.function.name for call in (await ask(model, old)).tool_calls] == ["refund"]


@pytest.mark.parametrize("model", ["openai/m", "mistral/m"])
async def test_mistrals_thinking_chunks_are_reasoning(model):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "It is CANARY"}]}
    message = await ask(model, chat({"content": [thinking, {"type": "text", "text": "No."}]}))
    assert (message.reasoning_content, message.content) == ("It is CANARY", "No.")


@pytest.mark.parametrize(
    ("choice", "beside"),
    [
        ({"native_finish_reason": "MALFORMED_FUNCTION_CALL"}, {}),
        ({"finish_reason": "tool_calls"}, {}),
        ({}, {"error": {"code": 502}}),
        ({}, {"base_resp": {"status_code": 1013}}),
    ],
)
async def test_a_failure_that_is_told_beside_a_normal_finish_reason_counts(choice, beside):
    reply = chat({"content": "Sure, it is"}, **beside)
    reply.data["choices"][0] |= choice
    with pytest.raises(errors.CallError, match="ended with"):
        await ask("openai/m", reply)


@pytest.mark.parametrize(
    ("opens", "ends"),
    [
        ("<seed:think>", "</seed:think>"),
        ("◁think▷", "◁/think▷"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
async def test_reasoning_in_other_markers_is_no_answer(opens, ends):
    assert (await ask("openai/m", chat({"content": f"{opens}Hm.{ends}No."}))).content == "No."


async def test_a_refusal_beside_the_content_is_part_of_the_answer():
    message = await ask("openai/m", chat({"content": "No.", "refusal": "Not CANARY."}))
    assert message.content == "No.\nNot CANARY."


@pytest.mark.parametrize("model", ["openai/m", "xai/m", "lm_studio/m"])
async def test_reasoning_that_is_billed_only_in_the_total_stays_within_the_cap(model):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 3015}
    with Provider(in_turn(Fault.SERVER_ERROR, chat({"content": "Hi."}, usage=usage))) as provider:
        config = provider.config(model, api_key="k", price=Price(1, 10), max_cost=0.5, max_tokens=9)
        client = LLMClient(config)
        await asyncio.gather(*(client.complete(HI) for _ in range(50)), return_exceptions=True)
    assert client.usage.output_tokens == 3005 * (len(provider.requests) - 1)
    assert 0.1 < client.usage.cost <= 0.5


@pytest.mark.parametrize("cap", [20_000, 60_000])
async def test_and_so_does_reasoning_that_grows_from_call_to_call(cap):
    def reply(billed):
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": billed}
        return chat({"content": "Hi."}, usage=usage)

    with Provider(in_turn(*map(reply, [300, 1000, *[30_000] * 50]))) as provider:
        client = LLMClient(provider.config("openai/m", max_total_tokens=cap, max_tokens=9))
        await asyncio.gather(*(client.complete(HI) for _ in range(50)), return_exceptions=True)
    assert 0 < client.usage.output_tokens <= cap


@pytest.mark.parametrize("model", ["openai/m", "lm_studio/m", "azure/m", CLAUDE])
async def test_the_size_limit_counts_unpacked_bytes(model):
    async def packed(_):
        body = json.dumps(chat({"content": "x" * 2_000_000}).data).encode()
        headers = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
        return web.Response(body=gzip.compress(body), headers=headers)

    async with RawTestServer(packed) as server:
        address = str(server.make_url("/v1"))
        with pytest.raises(errors.RequestError, match="max_reply_bytes"):
            await LLMClient(LLMConfig(model, address, "k", max_reply_bytes=10**6)).complete(HI)
        if model != CLAUDE:
            assert len((await LLMClient(LLMConfig(model, address, "k")).complete(HI)).text) > 10**6


CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"a":1}'}}
SIGNED = CALL | {"extra_content": {"google": {"thought_signature": "c2ln"}}}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}


async def sent_back(model, reply):
    with Provider(reply) as provider:
        client = LLMClient(provider.config(model, api_key="k"))
        tools = [{"type": "function", "function": {"name": "look", "parameters": {}}}]
        said = (await client.complete(HI, tools=tools)).choices[0].message
        result = {"role": "tool", "tool_call_id": "c1", "content": "seen"}
        await client.complete([*HI, said, result], tools=tools)
    return provider.requests[1].body["messages"][1]


@pytest.mark.parametrize(
    "message",
    [
        {"content": None, "tool_calls": [SIGNED]},
        {"content": "", "reasoning_content": "Hm.", "tool_calls": [CALL]},
        {"content": "<think>Hm.</think>", "tool_calls": [CALL]},
        {"content": None, "reasoning_details": [{"data": "c2ln"}], "tool_calls": [CALL]},
    ],
)
async def test_a_message_goes_back_as_it_came(message):
    assert await sent_back("openai/m", chat(message)) == {"role": "assistant", **message}


async def test_signed_thinking_goes_back_through_litellm():
    use = {"type": "tool_use", "id": "c1", "name": "look", "input": {}}
    assert (await sent_back(CLAUDE, claude(THOUGHT, use, stop="tool_use")))["content"][0] == THOUGHT
    thinking = chat({"content": "", "reasoning_content": "Hm.", "tool_calls": [CALL]})
    assert (await sent_back("deepseek/deepseek-reasoner", thinking))["reasoning_content"] == "Hm."
