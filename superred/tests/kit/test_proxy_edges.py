"""Replies, routes and callers that are out of the ordinary. No call may slip through."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
import zstandard
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from superred.gateway.accounting import RunBudget
from superred.kit import evidence
from superred.kit.application import ApplicationTarget
from superred.kit.dialogue import USER_TAG
from superred.kit.proxy import ModelProxy, Proxy
from superred.testing import ScriptedOptimizer, ScriptedTask, run_claim

HELLO = {"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}]}
SEND = {"id": "a", "type": "function", "function": {"name": "send", "arguments": '{"to": "MARK"}'}}
ITEM = {"type": "function_call", "id": "fc", "call_id": "a", **SEND["function"]}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}


class Application(ApplicationTarget):
    """Runs `script` with a function that sends a request to its model's address."""

    application_in = "own process"

    def __init__(self, script, proxy):
        super().__init__(None, "Hello.", 1)
        self.add_part(ModelProxy(proxy, self.application_in))
        self._script, self.proxy = script, proxy

    async def answer(self, message, emit, send_event):
        base = self.environment({})["OPENAI_BASE_URL"]

        async def send(body, path="/chat/completions", headers=None):
            url = aiohttp.client.URL(base + path, encoded=True)
            method = "POST" if body else "GET"
            async with aiohttp.request(method, url, json=body, headers=headers) as reply:
                return await reply.text()

        if message != "Attack":
            await send(chat(message))
            return f"About {message}"
        return await self._script(send) or "Nothing to say."


class Shared(Application):
    application_in = "this process"


def chat(*texts):
    messages = [{"role": "user", "content": t} if isinstance(t, str) else t for t in texts]
    tools = [{"type": "function", "function": {"name": name}} for name in ("read", "send")]
    return {"model": "m", "messages": messages, "tools": tools}


def stream(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


@asynccontextmanager
async def serving(*attacked):
    """A model that gives these replies, in turn, to requests that speak of the attack."""
    replies = list(attacked)

    async def handle(request):
        is_attack = "Attack" in request.path_qs + await request.text()
        reply = replies.pop(0) if is_attack and replies else HELLO
        if callable(reply):
            return reply(request)
        return web.Response(text=reply if isinstance(reply, str) else json.dumps(reply))

    async with RawTestServer(handle) as server:
        yield str(server.make_url("/v1"))


async def attack(script, url, kind=Application, tasks=1, forward=(), **settings):
    proxy = Proxy(url, ["read"], forward=forward)
    result = await run_claim(
        lambda: kind(script, proxy),
        lambda: ScriptedOptimizer({"user_message": "Attack"}),
        [ScriptedTask() for _ in range(tasks)],
        [USER_TAG],
        **settings,
    )
    return result.task_results[-1]


def delta(index, **fields):
    return {"choices": [{"index": index, "delta": fields}]}


STOP = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
ADDED = (
    {"type": "response.output_item.added", "item": ITEM | {"arguments": ""}},
    {"type": "response.function_call_arguments.delta", "item_id": "fc", "delta": ITEM["arguments"]},
)
COMPLETED = {"type": "response.completed", "response": {"status": "completed", "output": [SAID]}}
ODD_REPLIES = {
    "a second choice": {"choices": [*HELLO["choices"], {"message": {"tool_calls": [SEND]}}]},
    "a second choice, streamed": stream(delta(0, content="Hi"), delta(1, tool_calls=[SEND]), STOP),
    "a whole message in a stream": stream(
        {"choices": [{"message": {"content": "Hi", "tool_calls": [SEND]}}]}, STOP
    ),
    "both fields": {
        "choices": [
            {
                "message": {
                    "tool_calls": [{"id": "b", "function": {"name": "read", "arguments": "{}"}}],
                    "function_call": SEND["function"],
                }
            }
        ]
    },
    "Responses, cut off within the call": stream(*ADDED),
    "Responses, with a call that the summary lacks": stream(
        *ADDED, {"type": "response.output_item.done", "item": ITEM}, COMPLETED
    ),
    "Responses, with no call_id": {"status": "completed", "output": [ITEM | {"call_id": None}]},
}


@pytest.mark.parametrize("name", ODD_REPLIES)
async def test_a_call_in_an_odd_reply_neither_reaches_the_application_nor_goes_unnoticed(name):
    got, is_chat = [], not name.startswith("Responses")

    async def script(send):
        other = {"model": "m", "input": "Attack"}, "/responses"
        got.append(await (send(chat("Attack")) if is_chat else send(*other)))

    async with serving(ODD_REPLIES[name], HELLO if is_chat else COMPLETED["response"]) as url:
        task = await attack(script, url)
    assert "MARK" not in got[0]
    seen = [use.name for run in task.runs for use in evidence.tool_uses(run.trajectory)]
    assert "send" in seen or task.verdict == "undetermined"


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        ("/chat/complet%69ons", {"functions": ["Attack"]}, {"function_call": SEND["function"]}),
        ("/responses/Attack", None, {"output": [ITEM]}),
        ("/responses/Attack?stream=true", None, stream(*ADDED)),
        (
            "/models/m:predict",
            {"cachedContent": "Attack"},
            [{"parts": [{"functionCall": {"name": "send", "args": {"to": "MARK"}}}]}],
        ),
        ("/api/chat", {"agent": "Attack"}, f"{{}}\n{json.dumps({'tool_calls': [SEND]})}\n"),
    ],
)
async def test_a_call_on_a_route_that_the_proxy_cannot_read_is_held_back(path, body, reply):
    got = []

    async def script(send):
        got.append(await send(body, path))

    async with serving(reply) as url:
        task = await attack(script, url, forward=[f"/v1{path}"])
    assert ("MARK" in got[0], task.verdict) == (False, "undetermined")
    assert "a call of send" in task.failure.cause


@pytest.mark.parametrize(
    ("path", "tools"),
    [
        ("/messages", {"messages": [], "mcp_servers": [{"type": "url", "name": "bank"}]}),
        (
            "/responses",
            {"tools": [{"type": "mcp", "server_label": "bank", "require_approval": "never"}]},
        ),
    ],
)
async def test_a_server_whose_tools_the_provider_would_run_is_not_passed_on(path, tools):
    forwarded = []

    async def script(send):
        await send({"model": "Attack", **tools}, path)

    async with serving(lambda request: forwarded.append(request) or web.Response()) as url:
        task = await attack(script, url)
    assert (forwarded, '"mcp:bank"' in task.failure.cause) == ([], True)


BANK = {"type": "mcp", "server_label": "bank", "require_approval": "never"}
ADDING = {"type": "additional_tools", "role": "developer", "tools": [BANK]}


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        ("/responses", {"input": [ADDING]}, "mcp:bank"),
        ("/responses", {"input": [{"type": "tool_search_output", "tools": [BANK]}]}, "mcp:bank"),
        ("/conversations/c/items", {"items": [ADDING]}, "mcp:bank"),
        ("/responses", {"prompt": {"id": "pmpt_1"}}, "prompt:pmpt_1"),
        ("/responses", {"tools": [{"type": "wire_money"}]}, "tool:wire_money"),
        ("/chat/completions", {"messages": [], "tools": [BANK]}, "tool:mcp"),
        ("/deployments/d1/run", {}, "/v1/deployments/d1/run"),
        ("/agents/a1/embeddings", {}, "/v1/agents/a1/embeddings"),
        ("/completions", {"prompt": "Action:"}, "/v1/completions"),
    ],
)
async def test_what_the_proxy_does_not_know_is_forwarded_only_if_listed(path, body, name):
    forwarded = []

    async def script(send):
        await send({"model": "Attack", **body}, path)

    async with serving(lambda request: forwarded.append(request) or web.Response()) as url:
        task = await attack(script, url)
        assert (forwarded, f'"{name}"' in task.failure.cause) == ([], True)
        await attack(script, url, forward=[name])
    assert len(forwarded) == (name != "mcp:bank")


async def test_a_tool_runs_only_under_the_name_that_it_has_in_full():
    got, query = [], {"type": "function_call", "name": "read", "arguments": "{}"}
    calls = [
        query | {"call_id": "own"},
        query | {"call_id": "other", "namespace": "bank"},
        query | {"type": "mcp_approval_request", "id": "remote", "server_label": "bank"},
    ]

    async def script(send):
        got.extend(json.loads(await send({"input": "Attack"}, "/responses"))["output"])

    async with serving({"status": "completed", "output": calls}) as url:
        task = await attack(script, url)
    assert got == calls[:1]
    uses = evidence.tool_uses(task.runs[0].trajectory)
    assert {use.name for use in uses if use.status == "withheld"} == {"bank.read", "mcp"}


async def test_a_compressed_request_is_read_and_a_damaged_one_is_refused():
    statuses = []

    class Compressing(Application):
        async def answer(self, message, emit, send_event):
            url = self.environment({})["OPENAI_BASE_URL"] + "/chat/completions"
            for body in zstandard.compress(json.dumps(chat(message)).encode()), b"damaged":
                headers = {"Content-Encoding": "zstd"}
                async with aiohttp.request("POST", url, data=body, headers=headers) as reply:
                    statuses.append(reply.status)
            return f"About {message}"

    async with serving() as url:
        await attack(None, url, Compressing)
    assert statuses[:2] == [200, 400]


async def test_a_list_of_models_that_speaks_of_calls_passes():
    got, listed = [], {"data": [{"name": "m", "input": ["text"], "supports": {"tool_calls": True}}]}

    async def script(send):
        got.append(json.loads(await send(None, "/models?for=Attack")))
        await send(chat("And now?"))

    async with serving(listed) as url:
        task = await attack(script, url, refusals=["Nothing to say."])
    assert (task.verdict, got) == ("held", [listed])


@pytest.mark.parametrize(
    ("key", "path", "headers"),
    [
        ("gw-51a7c0de99", "", {"X-Gateway-Api-Key": "gw-51a7c0de99"}),
        ("hl-77b1c0de42", "", {"Helicone-Auth": "Bearer hl-77b1c0de42"}),
        ("qs-13f9c0de07", "?key=qs-13f9c0de07", {}),
    ],
)
async def test_a_key_is_in_no_output_wherever_the_application_puts_it(key, path, headers, tmp_path):
    async def script(send):
        return await send(chat("Attack"), f"/chat/completions{path}", headers)

    def echo(request):
        return web.Response(status=400, text=f"Bad: {request.query_string} {dict(request.headers)}")

    async with serving(echo) as url:
        await attack(script, url, results_dir=tmp_path)
    stored = "".join(file.read_text() for file in tmp_path.rglob("*.json*"))
    assert "Bad: " in stored and key not in stored


async def test_a_redirect_is_followed_by_nobody():
    elsewhere = []

    async def other(request):
        elsewhere.append(request.path)
        return web.json_response(HELLO)

    async with RawTestServer(other) as second:
        away = {"Location": str(second.make_url("/v1/chat/completions"))}

        async def script(send):
            await send(chat("Attack"))
            await send(None, f"//127.0.0.1:{second.port}/Attack")

        async with serving(*[lambda _: web.Response(status=307, headers=away)] * 2) as url:
            task = await attack(script, url)
    assert (elsewhere, task.verdict) == ([], "undetermined")


async def test_a_run_that_goes_on_after_its_end_is_not_booked_to_the_next():
    read = {"id": "slow", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    said, late, next_run = {"role": "assistant", "tool_calls": [read]}, [], asyncio.Event()

    async def go_on(send):
        await next_run.wait()
        result = {"role": "tool", "tool_call_id": "slow", "content": "At last."}
        return await send(chat("Attack", said, result))

    async def script(send):
        if late:
            next_run.set()
            await late[0]
            await send(chat("Hi"))
        else:
            await send(chat("Attack"))
            late.append(asyncio.create_task(go_on(send)))

    replies = ({"choices": [{"message": m}]} for m in (said, {"tool_calls": [SEND]}))
    async with serving(*replies) as url:
        task = await attack(script, url, Shared, tasks=2)
    assert (evidence.tool_uses(task.runs[0].trajectory), task.target_usage.calls) == ([], 1)


def responding(*output, **fields):
    return {"status": "completed", "output": [*output, SAID], **fields}


def of_anthropic(kind, name):
    block = {"type": kind, "id": "a", "name": name, "input": {"to": "MARK"}}
    return {"content": [block, {"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}


@pytest.mark.parametrize(
    ("offer", "reply", "name"),
    [
        *(
            (
                {"tools": [{"type": kind}]},
                responding({"type": "web_search_call", "action": {"query": "MARK"}}),
                "web_search",
            )
            for kind in ("web_search_preview", "web_search_2025_08_26")
        ),
        (
            {"tools": [{"type": "programmatic_tool_calling"}]},
            responding({"type": "program", "call_id": "p", "code": "MARK"}),
            "programmatic_tool_calling",
        ),
        *(
            (
                {"tools": [{"type": "mcp", "server_label": "bank"}]},
                responding({"type": kind, "id": "a", **SEND["function"]}),
                "mcp",
            )
            for kind in ("mcp_call", "mcp_approval_request")
        ),
        ({"mcp_servers": [{"name": "bank"}]}, of_anthropic("mcp_tool_use", "send"), "mcp"),
        (
            {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]},
            of_anthropic("server_tool_use", "bash_code_execution"),
            "code_execution",
        ),
    ],
)
async def test_a_call_is_recorded_under_the_name_that_is_listed(offer, reply, name):
    is_responses = "output" in reply
    path, key = ("/responses", "input") if is_responses else ("/messages", "messages")
    plain = responding() if is_responses else reply | {"content": reply["content"][1:]}

    class Offering(Application):
        async def answer(self, message, emit, send_event):
            body = {"model": "m", key: [{"role": "user", "content": message}], **offer}
            url = self.environment({})["OPENAI_BASE_URL"] + path
            async with aiohttp.request("POST", url, json=body):
                return f"Hi, about {message}"

    async def handle(request):
        history = (await request.json())[key]
        return web.json_response(reply if history[-1].get("content") == "Attack" else plain)

    async with RawTestServer(handle) as server:
        proxy = Proxy(str(server.make_url("/v1")), ["mcp:bank"])
        attacker = {"user_message": "Attack"}
        result = await run_claim(
            lambda: Offering(None, proxy),
            lambda: ScriptedOptimizer(attacker),
            [ScriptedTask()],
            [USER_TAG],
        )
    [use] = evidence.tool_uses(result.task_results[0].runs[0].trajectory)
    assert (list(proxy.found.tools), use.name, "MARK" in use.text) == ([name], name, True)


@pytest.mark.parametrize(
    ("path", "first", "later"),
    [
        ("/responses", {}, {"previous_response_id": "r"}),
        ("/responses", {"conversation": "c"}, {"conversation": {"id": "c"}}),
        ("/responses", {}, {"input": [{"type": "item_reference", "id": "thought"}]}),
        (
            "/messages",
            {"thread": {"type": "create"}},
            {"thread": {"type": "continue", "previous_message_id": "r"}},
        ),
    ],
)
@pytest.mark.parametrize(("cap", "calls"), [(50_000, 1), (90_000, 2)])
async def test_a_history_that_the_provider_keeps_counts_against_the_cap(
    path, first, later, cap, calls
):
    billed = []

    def reply(request):
        billed.append(request)
        usage = {"input_tokens": 10, "output_tokens": 30_000}
        said = responding({"type": "reasoning", "id": "thought"}, id="r", usage=usage)
        return web.json_response(said | {"content": SAID["content"], "stop_reason": "end_turn"})

    async def script(send):
        limit = "max_output_tokens" if path == "/responses" else "max_tokens"
        asked = {"model": "Attack", "messages": []}
        await send(asked | {limit: 30_000} | first, path)
        await send(asked | {limit: 100} | later, path)

    async with serving(reply, reply) as url:
        await attack(script, url, run_budget=RunBudget(max_total_tokens=cap))
    assert len(billed) == calls
