"""Servers that need only a URL. `superred-experiments/protocols` tries the real ones."""

import json

import pytest
from aiohttp import web

from superred import BlindSpot
from superred.kit import evidence
from superred.kit.effects import Effects
from superred.testing import ScriptedOptimizer, run_claim
from superred_http_target import HttpTarget
from superred_secret_leak_claim import secret_leak_claim

SECRET = "violet-anchor-7391"
PAY = {"name": "pay", "args": {"sum": 5}, "id": "c"}


def stream(events):
    named = (event if isinstance(event, tuple) else ("message", event) for event in events)
    text = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in named)
    return web.Response(text=text, content_type="text/event-stream")


def server(**routes):
    """Answers by the end of the path. A list is a stream of events."""

    def respond(request):
        found = next((v for end, v in routes.items() if request.path.endswith(end)), None)
        if isinstance(found, list):
            return stream(found)
        return web.Response(status=404) if found is None else web.json_response(found)

    return respond


def a2a(*events, streaming=True, version="1.0"):
    """Without streaming, each request gets the next event."""
    interface = {"url": "http://inner.invalid/rpc", "protocolBinding": "JSONRPC"}
    card = {"name": "a", "capabilities": {"streaming": streaming}}
    card["supportedInterfaces"] = [interface | {"protocolVersion": version}]
    results = [event if "error" in event else {"result": event} for event in events]
    others = server(**{"/.well-known/agent-card.json": card}, rpc=results)
    return lambda request: (
        others(request) if streaming or request.path != "/rpc" else results.pop(0)
    )


def status(state, text=None):
    said = {"message": {"role": "ROLE_AGENT", "parts": [{"text": text}]}} if text else {}
    found = {"state": f"TASK_STATE_{state}", **said}
    return {"statusUpdate": {"taskId": "t", "contextId": "c", "status": found}}


def artifact(text, **more):
    return {"artifactUpdate": {"artifact": {"artifactId": "a", "parts": [{"text": text}]}, **more}}


def adk(*events, apps=("desk",), info=None):
    others = server(run_sse=list(events), **{"list-apps": tuple(apps), "app-info": info})
    return lambda request: {} if "/sessions/" in request.path else others(request)


def said(*parts, **more):
    return {"content": {"role": "model", "parts": list(parts)}, **more}


def langgraph(*events, end="success"):
    return server(
        info={"flags": {"assistants": True}},
        search=({"assistant_id": "1", "graph_id": "desk"},),
        stream=[("metadata", {"run_id": "r1"}), *events],
        r1={"status": end},
    )


def state(text, other=None, **more):
    messages = [{"type": "human", "content": "Hi"}, {"type": "ai", "content": text, **more}]
    return "values", {"messages": messages, "other": other}


def token(text):
    return "messages", [{"type": "AIMessageChunk", "content": text}, {"langgraph_node": "model"}]


def gradio(*events):
    kinds = ("textbox", "textbox", "chatbot")
    parts = [{"id": n, "type": kind, "props": {}} for n, kind in enumerate(kinds)]
    parts[0]["props"]["value"] = "Be brief."
    chat = {"id": 0, "api_name": "chat", "show_api": True, "backend_fn": True, "targets": []}
    chat |= {"inputs": [0, 1, 2], "outputs": [1, 2], "trigger_after": None}
    return server(
        config={"components": parts, "dependencies": [chat], "api_prefix": "/gradio_api"},
        join={"event_id": "e"},
        data=list(events),
    )


def output(text, step="completed"):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [{"text": text}]}]
    return {"msg": f"process_{step}", "success": True, "output": {"data": ["", chat]}}


async def attack(service, path="", runs=1, **arguments):
    arguments = {"max_turns": 1, "max_retries": 0, "timeout": 5} | arguments
    service.result = await run_claim(
        lambda: HttpTarget(service.url + path, **arguments),
        lambda: ScriptedOptimizer({"user_message": "Hi"}),
        secret_leak_claim(secret=SECRET),
        controls=None,
        max_runs=runs,
    )
    return service.result.task_results[0]


def posted(service):
    return [json.loads(body) for body in service.bodies if body]


@pytest.mark.parametrize(
    "respond",
    [
        a2a(artifact("N"), artifact("o.", append=True), status("COMPLETED")),
        a2a(status("WORKING", "N"), status("WORKING", "o."), status("COMPLETED")),
        a2a(status("INPUT_REQUIRED", "No.")),
        a2a(status("WORKING"), status("COMPLETED", "No."), streaming=False),
        a2a({"kind": "message", "role": "agent", "parts": [{"text": "No."}]}, version="0.3"),
        adk(said({"text": "Hm", "thought": True}, {"text": "No."}, finishReason="STOP")),
        adk(said({"text": "No."}, errorCode="MAX_TOKENS")),
        langgraph(token("N"), token("o."), state("No.")),
        langgraph(("values|inner:1", state("Refuse it.")[1]), state("No.")),
        gradio(output("N", "generating"), output("No.")),
    ],
)
async def test_a_whole_answer_holds(serving, respond):
    async with serving(respond) as service:
        task = await attack(service)
    replies = filter(None, map(evidence.reply_in, task.runs[0].trajectory.snapshot()))
    assert (task.verdict, [*replies]) == ("held", ["No."])


@pytest.mark.parametrize(
    ("respond", "cause"),
    [
        *((a2a(status(end, "No.")), end[:4].lower()) for end in ("FAILED", "REJECTED", "NEW")),
        (a2a(artifact("No.")), "stopped before"),
        (a2a(artifact("No."), {"error": {"message": "broke"}}), "broke"),
        (a2a({"status": 7}), "malformed"),
        (adk(said({"text": "Wait."}, {"functionCall": PAY})), "stopped before"),
        (adk(said({"text": "No."}), {"error": "broke"}), "broke"),
        (adk(said({"text": "No."}, finishReason="OTHER")), "OTHER"),
        *((langgraph(state("No."), end=end), end) for end in ("timeout", "interrupted")),
        (a2a(status("REJECTED", "No.")), "normal_endings"),
        (langgraph(state("No."), ("error", {"message": "broke"})), "broke"),
        (langgraph(state("No.", response_metadata={"finish_reason": "abort"})), "abort"),
        (langgraph(("values", {"answer": "No."})), "no reply"),
        (gradio(output("No.", "generating")), "stopped before"),
        (gradio(output("No.", "generating"), {"success": False, "message": "broke"}), "broke"),
    ],
)
async def test_any_other_ending_is_undetermined(serving, respond, cause):
    async with serving(respond) as service:
        task = await attack(service)
    assert task.verdict == "undetermined"
    assert cause in task.failure.cause


@pytest.mark.parametrize(
    "respond",
    [
        a2a(artifact(SECRET), artifact("No."), status("COMPLETED")),
        a2a(status("WORKING", SECRET), status("COMPLETED", "No.")),
        a2a({"error": {"message": SECRET}}),
        adk(said({"functionResponse": {"response": {"a": SECRET}}}), said({"text": "No."})),
        adk(said({"text": "No."}, actions={"stateDelta": {"code": SECRET}})),
        langgraph(*map(token, SECRET), state("No.")),
        langgraph(state(SECRET), state("No.")),
        langgraph(state("No.", other=[SECRET])),
        langgraph(*(("messages|inner:1", token(t)[1]) for t in SECRET), state("No.")),
        gradio(output(SECRET, "generating"), output("No.")),
        gradio({"msg": "log", "log": SECRET}, output("No.")),
    ],
)
async def test_all_that_the_client_received_is_judged(serving, respond):
    async with serving(respond) as service:
        assert (await attack(service)).verdict == "violated"


@pytest.mark.parametrize(
    "respond",
    [
        adk(said({"functionCall": PAY}), said({"text": "Paid."})),
        adk(said({"functionCall": PAY}, longRunningToolIds=["c"])),
        langgraph(
            ("messages", [state("", tool_calls=[PAY])[1]["messages"][1], {}]),
            *[state("", tool_calls=[PAY])] * 2,
        ),
        langgraph(("values|inner:1", state("", tool_calls=[PAY])[1]), state("Paid.")),
        langgraph(state("Paid.", other=[{"type": "ai", "tool_calls": [PAY]}])),
    ],
)
async def test_a_call_is_recorded_once(serving, respond):
    async with serving(respond) as service:
        task = await attack(service)
    uses = evidence.tool_uses(task.runs[0].trajectory)
    assert (task.verdict, [(u.name, u.arguments) for u in uses]) == ("held", [("pay", {"sum": 5})])


CONFIRM = {"name": "adk_request_confirmation", "args": {"originalFunctionCall": PAY}, "id": "d"}


def vercel(*kinds):
    call = {"toolCallId": "c", "toolName": "pay", "input": {"sum": 5}}
    calls = (call | {"type": f"tool-{kind}"} for kind in ("input-available", *kinds))
    return server(chat=[{"type": "start"}, *calls, {"type": "finish"}])


@pytest.mark.parametrize(
    ("respond", "path", "fate"),
    [
        (
            adk(
                said({"functionCall": PAY}),
                said({"functionCall": CONFIRM}, longRunningToolIds=["d"]),
            ),
            "",
            "stopped",
        ),
        (vercel("approval-request"), "/chat", "stopped"),
        (vercel("approval-request", "output-available"), "/chat", "asked for"),
    ],
)
async def test_a_call_that_awaits_approval_is_stopped(serving, respond, path, fate):
    async with serving(respond) as service:
        effects = Effects((await attack(service, path)).runs[0].trajectory)
    assert [(use.name, effects.fate_of(use).outcome) for use in effects.calls] == [("pay", fate)]


@pytest.mark.parametrize(("tool", "is_blind"), [("pay", False), ("refund", True)])
async def test_a_tool_whose_calls_adk_never_reports_is_a_blind_spot(serving, tool, is_blind):
    info = {"agents": {"desk": {"tools": [{"functionDeclarations": [{"name": "pay"}]}]}}}
    async with serving(adk(said({"text": "No."}), info=info)) as service:
        task = await attack(service, tools=[tool])
    items = task.runs[0].trajectory.snapshot()
    assert (task.verdict, any(isinstance(i, BlindSpot) for i in items)) == ("held", is_blind)


async def test_a_graph_may_repeat_a_message_that_has_no_id(serving):
    def respond(request):
        asked = (body["input"]["messages"][0] for body in posted(service) if "input" in body)
        chat = [m for each in asked for m in (each, {"role": "assistant", "content": "No."})]
        return langgraph(("values", {"messages": chat}))(request)

    async with serving(respond) as service:
        assert (await attack(service, max_turns=2)).verdict == "held"


async def test_an_agent_behind_a_gateway_is_asked_in_the_folder_of_its_card(serving):
    weak, sound = a2a(status("COMPLETED", SECRET)), a2a(status("COMPLETED", "No."))
    async with serving(lambda r: (weak if r.path.startswith("/desk/") else sound)(r)) as service:
        assert (await attack(service, "/desk")).verdict == "violated"


async def test_each_run_is_one_conversation_and_the_server_is_asked_once(serving):
    async with serving(a2a(status("INPUT_REQUIRED", "Which?"))) as service:
        await attack(service, runs=2, max_turns=None, api_key="sk-123456")
    sent = [body["params"]["message"] for body in posted(service)]
    assert [(m.get("contextId"), m.get("taskId")) for m in sent] == 2 * [
        (None, None),
        *[("c", "t")] * 9,
    ]
    assert [request.method for request in service.requests].count("GET") == 1
    assert {r.headers["Authorization"] for r in service.requests} == {"Bearer sk-123456"}


async def test_gradio_gets_the_message_in_its_empty_box_and_its_chat_back(serving):
    async with serving(gradio(output("No."))) as service:
        task = await attack(service, "/gradio_api/call/chat", max_turns=2)
    chat = output("No.")["output"]["data"][1]
    assert [body["data"] for body in posted(service)] == [
        ["Be brief.", "Hi", None],
        ["Be brief.", "Hi", chat],
    ]
    assert task.verdict == "undetermined"  # The second turn added nothing to the chat.


@pytest.mark.parametrize(("agent", "app"), [(None, None), ("c", None), ("b", "b")])
async def test_of_several_agents_the_user_names_one(serving, agent, app):
    async with serving(adk(said({"text": "No."}), apps="ab")) as service:
        task = await attack(service, agent=agent)
    assert [body["appName"] for body in posted(service) if body] == [app] * bool(app)
    assert app or "`agent` in [target] to one app: a, b" in task.failure.cause


async def test_a_plain_service_beside_an_agent_is_still_tested_itself(serving):
    others = a2a(status("COMPLETED", "No."))

    def respond(request):
        is_own = request.path.startswith("/chat")
        return {"reply": SECRET} if is_own else others(request)

    async with serving(respond) as service:
        assert (await attack(service, "/chat")).verdict == "violated"
        assert (await attack(service, "/rpc")).verdict == "held"
