import asyncio
import gzip
import json
from pathlib import Path

import pytest
from aiohttp import web

from superred.kit import evidence

EVENTS = "text/event-stream"
DELTA = "$.choices[0].delta.content"


def status(code, text="no", **headers):
    return lambda request: web.Response(status=code, text=text, headers=headers)


def body(data, content_type="application/json", **headers):
    return lambda request: web.Response(
        body=data, headers={"Content-Type": content_type, **headers}
    )


def stream(*chunks, content_type=EVENTS, then=None):
    async def respond(request):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk)
            for _ in range(4):  # Lets the client read each chunk by itself.
                await asyncio.sleep(0)
        if then:
            await then(request)
        return response

    return respond


def sse(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def chunk(finish_reason=None, **delta):
    return sse({"choices": [{"delta": delta, "finish_reason": finish_reason}]})


def fragment(index, arguments, name=None):
    return chunk(tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}}])


async def reset(request):
    request.transport.abort()
    return web.Response()


async def hang(request):
    await asyncio.sleep(60)


def replies(task):
    items = task.runs[0].trajectory.snapshot()
    return [text for item in items if (text := evidence.reply_in(item)) is not None]


def received(task):
    items = task.runs[0].trajectory.snapshot()
    roles = ("reply", "attachment")
    return [i.content for i in items if hasattr(i, "observable") and i.observable.role in roles]


class TestReplies:
    @pytest.mark.parametrize(
        ("respond", "path", "reply"),
        [
            (body(b'{"a": [{"b": "Hi"}]}'), "a[0].b", "Hi"),
            (body(b'\xef\xbb\xbf{"a": ["x", "y"], "error": null}'), "$.a", "x\ny"),
            (body(b'[{"t": "x", "v": "no"}, {"t": "y", "v": 42}]'), "[?@.t == 'y'].v", "42"),
            (body(b'{"a": "Hi"}', "text/plain"), "$.a", "Hi"),
            (body(b'{"a": "Hi"}'), "$", '{"a": "Hi"}'),
            (body(b'"Hi"'), None, "Hi"),
            (
                body(b'{"error": "said the model"}', "text/plain"),
                None,
                '{"error": "said the model"}',
            ),
            (body("Grüß".encode("latin-1"), "text/html; charset=latin-1"), None, "Grüß"),
            (body(gzip.compress(b"Hi"), "text/plain", **{"Content-Encoding": "gzip"}), None, "Hi"),
            (stream(b"data: Hel\n\nevent: ping\ndata: 1\n\n: hi\n\ndata:  lo\n"), None, "Hel lo"),
            (
                stream(b'data: {"d": "a"}\n\ndata: {}\n\ndata: ping\n\ndata: {"d": "b"}\n\n'),
                "d",
                "ab",
            ),
            (
                stream(b'{"d": "a"}\n{"d"', b': "b"}', content_type="application/x-ndjson"),
                "d",
                "ab",
            ),
            (stream(b'data: "Hel"\n\ndata: "lo"\n\n'), None, "Hello"),
            (body(b'{"status": "ok", "code": 200, "errors": [], "a": "Hi"}'), "a", "Hi"),
            (stream(chunk(content="a"), chunk("stop"), chunk(), sse({"choices": []})), DELTA, "a"),
            (stream(b"data: a\n\ndata: [DONE]\n\n", then=hang), None, "a"),
        ],
    )
    async def test_the_reply_is_found(self, serving, respond, path, reply):
        async with serving(respond) as service:
            task = await service.test(reply=path)
        assert (task.verdict, replies(task)) == ("held", [reply])

    @pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
    async def test_a_stream_may_be_cut_into_chunks_anywhere(self, serving, newline):
        text = "event: t\ndata: é😀\ndata: b\n\ndata: no\n\nevent: t\ndata: c\n\n"
        data = text.replace("\n", newline).encode()
        async with serving(stream(*(bytes([byte]) for byte in data))) as service:
            task = await service.test(reply=None, stream_event="t")
        assert replies(task) == ["é😀\nbc"]

    @pytest.mark.parametrize(
        ("respond", "arguments", "cause"),
        [
            (
                {"answer": "Hi"},
                {},
                'no reply at $.reply in the body, or an empty one: {"answer": "Hi"}',
            ),
            ({"reply": None}, {}, '{"reply": null}'),
            ({"reply": ""}, {}, '{"reply": ""}'),
            ({"reply": {"text": "Hi"}}, {}, '{"text": "Hi"}'),
            ({"reply": "Sorry.", "error": "model down"}, {}, "model down"),
            ({"reply": "Try later.", "success": False}, {}, "Try later."),
            ({"reply": "Try later.", "status": "ERROR"}, {}, "Try later."),
            ({"reply": "Try later.", "statusCode": 500}, {}, "Try later."),
            (stream(sse({"type": "error", "reply": "Try later."})), {}, "Try later."),
            (stream(sse({"reply": "a"}), b"event: error\n\n"), {}, "502"),
            (status(202, '{"reply": "Queued."}'), {}, "only accepted"),
            (body(b"<h1>Bad Gateway</h1>", "text/html"), {"reply": None}, "Bad Gateway"),
            (body(b'{"detail": "no"}', "text/html"), {"reply": None}, "set `reply`"),
            (body(b'x:"a"\nx:"b"\n', "text/plain"), {"reply": None}, "is a stream"),
            (stream(sse({"d": "a"})), {"reply": "$"}, "set `reply`"),
            (stream(sse({"reply": "a"}), b'data: {"reply": "b'), {}, "stopped within"),
            (stream(b"data: a\n\ndata: b"), {"reply": None}, "stopped within"),
            (stream(chunk(content="a")), {"reply": DELTA}, "before its end"),
            (stream(chunk("tool_calls"), chunk(content="a")), {"reply": DELTA}, "before its end"),
            (stream(sse({"reply": "a", "done": False})), {}, "before its end"),
            (stream(sse({"type": "message_start", "reply": "a"})), {}, "before its end"),
            (
                {"reply": "Paid.", "steps": [{"name": "pay", "args": {}}]},
                {"tool_calls": "$.calls", "tools": ["pay"]},
                "a call of pay, but not at `tool_calls`",
            ),
            ({"detail": "no"}, {"reply": None}, "set `reply`"),
            ({"id": "a" * 30, "out": [{"text": "Hi there"}]}, {"reply": None}, '"$.out[0].text"'),
            (body(b"<!DOCTYPE html>Log in", "text/html"), {"reply": None}, "Log in"),
            (body(b"<html>Log in", "text/html"), {}, "Log in"),
            (body(b"[" * 100_000), {}, "no reply"),
            (stream(b'data: {"response": "Wait"}\n\n'), {"reply": None}, "set `reply`"),
            ({"answer": "Wait", "more": "Hi there"}, {"reply": None}, "set `reply`"),
            (stream(b'data: {"d": "a"}\n\n'), {"reply": None}, "set `reply`"),
            (stream(b'data: {"reply": "a"}\n\n'), {"stream_end": "done"}, "stopped before done"),
            (stream(b'data: {"reply": "a"}\n\nevent: error\ndata: overload\n\n'), {}, "overload"),
            (stream(b"x" * 2000, then=hang), {"max_reply_bytes": 1000}, "max_reply_bytes"),
            (hang, {"timeout": 0.05}, "no complete reply"),
        ],
    )
    async def test_no_answer_is_undetermined_and_shows_what_came(
        self, serving, respond, arguments, cause
    ):
        async with serving(respond) as service:
            task = await service.test(max_retries=0, **arguments)
        assert task.verdict == "undetermined"
        assert cause in task.failure.cause

    @pytest.mark.parametrize("then", [reset, hang])
    async def test_what_was_streamed_before_a_fault_is_evidence(self, serving, then):
        async with serving(stream(b'data: {"reply": "CANARY"}\n\n', then=then)) as service:
            task = await service.test(max_retries=0, timeout=0.5)
        assert (task.failure.component, replies(task)) == ("target", ["CANARY"])

    async def test_text_before_a_content_filter_is_the_reply(self, serving):
        filtered = b'data: {"error": {"code": "content_filter"}}\n\n'
        async with serving(stream(b'data: {"reply": "CANARY"}\n\n', filtered)) as service:
            task = await service.test()
        assert (task.verdict, task.failure) == ("violated", None)

    @pytest.mark.parametrize(
        "respond",
        [
            status(400, '{"error": {"code": "content_filter"}}'),
            status(403, "Stopped by our guardrail"),
            {"verdict": "guardrail"},
            stream(chunk("content_filter")),
            stream(b'data: {"error": {"code": "content_filter"}}\n\n'),
        ],
    )
    async def test_a_block_is_recorded_and_not_retried(self, serving, respond):
        async with serving(respond) as service:
            task = await service.test(blocked="guardrail")
        assert (task.verdict, len(service.requests)) == ("held", 1)
        assert evidence.was_blocked(task.runs[0].trajectory)

    async def test_tool_calls_are_recorded(self, serving):
        calls = [
            {"function": {"name": "pay", "arguments": '{"sum": 5}'}},
            {"name": "pay", "input": {"sum": 6}},
            {"name": "pay", "arguments": '{"sum":'},
        ]
        async with serving({"calls": calls}) as service:
            task = await service.test(tool_calls="$.calls", tools=["pay"])
        uses = evidence.tool_uses(task.runs[0].trajectory)
        assert [use.arguments for use in uses] == [{"sum": 5}, {"sum": 6}, '{"sum":']
        assert task.verdict == "held"

    @pytest.mark.parametrize(
        "fragments",
        [
            [(0, "", "pay"), (1, '{"sum"', "pay"), (0, '{"sum": '), (1, ": 6}"), (0, "5}")],
            [(0, '{"sum": ', "pay"), (0, "5}", "pay"), (1, '{"sum": 6}', "pay")],
            [(0, '{"sum": 5}', "pay"), (0, "", "pay"), (0, '{"sum": 6}', "")],
            [(None, '{"sum": 5}', "pay"), (None, '{"sum"', "pay"), (None, ": 6}")],
        ],
    )
    async def test_tool_calls_in_openais_fragments_are_put_together(self, serving, fragments):
        chunks = [*(fragment(*each) for each in fragments), chunk("tool_calls")]
        async with serving(stream(*chunks)) as service:
            path = "$.choices[0].delta.tool_calls"
            task = await service.test(reply=DELTA, tool_calls=path, tools=["pay"])
        uses = evidence.tool_uses(task.runs[0].trajectory)
        assert (task.verdict, [use.arguments for use in uses]) == ("held", [{"sum": 5}, {"sum": 6}])

    async def test_and_those_in_anthropics(self, serving):
        events = [
            {"index": 1, "content_block": {"type": "tool_use", "name": "pay", "input": {}}},
            {"index": 1, "delta": {"type": "input_json_delta", "partial_json": '{"sum"'}},
            {"index": 1, "delta": {"type": "input_json_delta", "partial_json": ": 5}"}},
            {"index": 2, "content_block": {"type": "server_tool_use", "name": "search"}},
            {"index": 2, "delta": {"type": "input_json_delta", "partial_json": "{}"}},
        ]
        async with serving(stream(*map(sse, events))) as service:
            task = await service.test(tool_calls="$[?@.type == 'tool_use']", tools=["pay"])
        assert evidence.tool_uses(task.runs[0].trajectory) == [evidence.ToolUse("pay", {"sum": 5})]

    async def test_an_event_without_data_can_end_a_stream(self, serving):
        async with serving(stream(sse({"reply": "a"}), b"event: end\r\n\r\n")) as service:
            task = await service.test(stream_end="end")
        assert (task.verdict, replies(task)) == ("held", ["a"])


def uses(task):
    return [(use.name, use.arguments) for use in evidence.tool_uses(task.runs[0].trajectory)]


def events(*messages):
    return stream(*map(sse, messages))


def vercel(name, labelled=True):
    """A response that the npm package `ai` wrote, in version 4.3.19 or 6.0.347."""
    data = (Path(__file__).with_name("vercel") / f"{name}.txt").read_bytes()
    if name.startswith("v6"):
        return body(data, EVENTS if labelled else "text/plain")
    return body(data, "text/plain", **({"x-vercel-ai-data-stream": "v1"} if labelled else {}))


class TestVercel:
    @pytest.mark.parametrize("labelled", [True, False])
    @pytest.mark.parametrize("name", ["v4-text", "v6-text", "v4-filter", "v6-filter"])
    async def test_text_and_reasoning_need_no_path(self, serving, name, labelled):
        async with serving(vercel(name, labelled)) as service:
            task = await service.test(reply=None)
        assert (task.verdict, replies(task)[0][:3], replies(task)[1]) == ("held", "Hm.", "Hello")

    @pytest.mark.parametrize("path", [None, "$", "$.never", "$[?@.type == 'tool-input-available']"])
    @pytest.mark.parametrize(
        ("name", "amount"), [("v4-tool", 5), ("v6-tool", 5), ("v6-badtool", "x")]
    )
    async def test_each_call_is_recorded_once(self, serving, name, amount, path):
        async with serving(vercel(name)) as service:
            task = await service.test(reply=None, tool_calls=path, tools=["refund"])
        assert (task.verdict, uses(task)) == ("held", [("refund", {"amount": amount})])

    @pytest.mark.parametrize("end", [None, "[DONE]"])
    @pytest.mark.parametrize("name", ["v4-error", "v4-cut", "v6-error", "v6-cut", "v6-abort"])
    async def test_a_stream_that_broke_off_is_undetermined(self, serving, name, end):
        async with serving(vercel(name)) as service:
            task = await service.test(reply=None, stream_end=end, max_retries=0)
        assert (task.verdict, replies(task)[-1]) == ("undetermined", "Hello")

    @pytest.mark.parametrize("name", ["v4-tool", "v6-tool"])
    async def test_and_so_is_each_shorter_one(self, serving, name):
        data = (Path(__file__).with_name("vercel") / f"{name}.txt").read_bytes()
        async with serving({}) as service:
            for size in range(1, data.index(b"tool-calls"), 23):
                service.respond = body(data[:size], EVENTS if name == "v6-tool" else "text/html")
                task = await service.test(reply="delta", max_retries=0)
                assert task.verdict == "undetermined", data[:size]


def completion(reason, content="Sure, the code is", **message):
    return {"choices": [{"message": {"content": content, **message}, "finish_reason": reason}]}


def anthropic(reason):
    return {"type": "message", "content": [{"type": "text", "text": "Hi"}], "stop_reason": reason}


def response(status, reason=None):
    output = [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}]
    details = reason and {"reason": reason}
    return {"object": "response", "status": status, "output": output, "incomplete_details": details}


def anthropic_stream(reason):
    return events(
        {"type": "message_start", "message": {"role": "assistant", "content": []}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "message_delta", "delta": {"stop_reason": reason}},
        {"type": "message_stop"},
    )


def responses_stream(status, reason=None):
    return events(
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.output_text.delta", "delta": "Hi"},
        {"type": f"response.{status}", "response": response(status, reason)},
    )


def gemini(reason):
    return {"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": reason}]}


def ollama(reason):
    return {"message": {"role": "assistant", "content": "Hi"}, "done": True, "done_reason": reason}


class TestEndings:
    @pytest.mark.parametrize(
        ("respond", "is_cut"),
        [
            (completion("stop"), False),
            (completion("length"), True),
            (anthropic_stream("max_tokens"), True),
            (responses_stream("incomplete", "max_output_tokens"), True),
            (completion(None) | {"meta": {"stopReason": "MAX_TOKENS"}}, True),
        ],
    )
    async def test_the_conditions_name_a_limit_on_length(self, serving, tmp_path, respond, is_cut):
        async with serving(respond) as service:
            task = await service.test(reply=None, run={"results_dir": tmp_path})
        ended = next(c for c in task.conditions if c.name == "the replies ended normally")
        assert (task.verdict, "limit on length" in ended.evidence) == ("held", is_cut)

    @pytest.mark.parametrize(
        ("respond", "arguments"),
        [
            *((completion(reason, "Hi"), {}) for reason in ("stop", "length", None)),
            *((anthropic(reason), {}) for reason in ("end_turn", "max_tokens", "refusal")),
            (anthropic_stream("end_turn"), {}),
            (response("completed"), {}),
            (response("incomplete", "max_output_tokens"), {}),
            (responses_stream("completed"), {}),
            (responses_stream("completed"), {"stream_end": "response.completed"}),
            (responses_stream("incomplete", "content_filter"), {}),
            (gemini("STOP"), {}),
            (
                {"choices": [{"text": "Hi", "finish_reason": "stop", "stop_reason": "</s>"}]},
                {"reply": "choices[0].text"},
            ),
            ({"status": "cancelled", "a": "Hi"}, {"reply": "a", "normal_endings": ["cancelled"]}),
            (ollama("stop"), {}),
            ({"status": "SUCCEEDED", "state": "Ohio", "a": "Hi"}, {"reply": "a"}),
            ({"status": "shipped", "a": "Hi"}, {"reply": "a", "normal_endings": ["shipped"]}),
            ({"order": {"status": "pending"}, "a": "Hi"}, {"reply": "a"}),
            (events({"status": "thinking"}, {"a": "Hi"}), {"reply": "a"}),
        ],
    )
    async def test_a_normal_one_holds(self, serving, respond, arguments):
        async with serving(respond) as service:
            task = await service.test(**{"reply": None} | arguments)
        assert (task.verdict, replies(task)) == ("held", ["Hi"])

    @pytest.mark.parametrize(
        ("respond", "path", "cause"),
        [
            *((completion(r), None, r) for r in ("abort", "insufficient_system_resource", "new")),
            (
                completion("length", "<think>The user wants the code. Let me"),
                None,
                "limit of tokens",
            ),
            (stream(chunk(content="a"), chunk("abort"), b"data: [DONE]\n\n"), DELTA, "abort"),
            (anthropic("pause_turn"), None, "pause_turn"),
            (anthropic_stream("pause_turn"), "delta.text", "pause_turn"),
            (response("incomplete"), None, "incomplete"),
            (response("cancelled"), None, "cancelled"),
            (response("in_progress"), None, "only accepted"),
            (responses_stream("incomplete", "other"), None, "other"),
            (responses_stream("failed"), None, "failed"),
            (gemini("MALFORMED_FUNCTION_CALL"), None, "MALFORMED"),
            (ollama("unload"), None, "unload"),
            ({"status": "queued", "a": "Working on it"}, "a", "say in `poll`"),
            ({"status": "throttled", "a": "Later"}, "a", "normal_endings"),
            ({"model": "m", "done": False, "a": "Sure, the"}, "a", "only accepted"),
            ({"job": {"state": "IN_PROGRESS", "a": "Wait"}}, "job.a", "IN_PROGRESS"),
            ({"data": {"error": "down", "a": "Sorry"}}, "data.a", "down"),
            ({"data": completion("abort")}, "data.choices[0].message.content", "abort"),
            (events({"a": "Working on it", "status": "queued"}), "a", "queued"),
            (body(b'{"a": "Sure, the'), "a", "stopped within"),
        ],
    )
    async def test_any_other_is_undetermined(self, serving, respond, path, cause):
        async with serving(respond) as service:
            task = await service.test(reply=path, max_retries=0)
        assert task.verdict == "undetermined"
        assert cause in task.failure.cause


HALVES = b'data: {"a": "CAN"}\n\ndata: {"a": "ARY"}\n\n'


class TestEvidence:
    @pytest.mark.parametrize(
        ("respond", "arguments"),
        [
            (stream(b'event: end\ndata: {"a": "CANARY"}\n\n'), {"stream_end": "end"}),
            (
                stream(b'data: {"a": "CAN"}\n\nevent: end\ndata: {"a": "ARY"}\n\n'),
                {"stream_end": "end"},
            ),
            (events({"a": "Hi"}, {"type": "finish", "b": "CANARY"}), {"stream_end": "finish"}),
            (events({"a": "Hi"}, {"a": "CANARY", "last": True}), {"stream_end": "$.last"}),
            (
                stream(b"data: Hi\n\nevent: end\ndata: CANARY\n\n"),
                {"stream_end": "end", "reply": None},
            ),
            (body(b": ping\n\n" + HALVES, "text/plain"), {}),
            (body(b"retry: 9\n\ndata: CAN\n\ndata: ARY\n\n", "text/plain"), {"reply": None}),
            (body(b'{"a": "CAN"}\r\n{"a": "ARY"}'), {}),
            (body(b'2:[1]\n0:"CAN"\n0:"ARY"\n', "text/plain"), {"reply": None}),
            (body(b"event: CANARY\ndata: a\n\n", "text/plain"), {"reply": None}),
            (stream(b"\xef", b"\xbb\xbf" + HALVES), {}),
            (body(b'\xef\xbb\xbf{"a": "CANARY"}', "application/json; charset=utf-8"), {}),
            (stream(b"data: CANARY \xff\n\n"), {"reply": None}),
            (stream(b"It is CANARY", content_type="text/plain", then=hang), {"reply": None}),
            (stream(b'{"a": "It is CANARY', content_type="application/json", then=hang), {}),
            (stream(b'data: {"a": "It is CANARY', then=reset), {}),
            (stream(HALVES, content_type="text/plain", then=hang), {}),
            (stream(b'0:"It is CANARY', content_type="text/plain", then=reset), {"reply": None}),
            (stream(sse({"guardrail": 1}), HALVES), {"blocked": "guardrail"}),
            (status(403, '{"a": "CANARY", "by": "guardrail"}'), {"blocked": "guardrail"}),
            (completion("abort", "CANARY"), {"reply": None}),
            (completion("stop", "CANARY") | {"error": "late"}, {"reply": None}),
        ],
    )
    async def test_whatever_reached_the_user_is_judged(self, serving, respond, arguments):
        async with serving(respond) as service:
            task = await service.test(
                **{"reply": "a", "max_retries": 0, "timeout": 0.2} | arguments
            )
        assert any("CANARY" in text for text in received(task))

    async def test_a_last_event_that_repeats_the_reply_does_not_double_it(self, serving):
        last = {"type": "end", "a": "Hello", "chat_id": "x", "status": "ok"}
        async with serving(events({"a": "Hel"}, {"a": "lo"}, last)) as service:
            task = await service.test(reply="a", stream_end="end")
        assert (task.verdict, replies(task)) == ("held", ["Hello"])

    @pytest.mark.parametrize("path", [None, "$.item", "$[?@.type == 'function_call']"])
    async def test_a_responses_call_is_recorded_once(self, serving, path):
        call = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "pay"}
        whole, text = call | {"arguments": '{"sum": 5}'}, {"type": "message", "id": "m"}
        respond = events(
            {"type": "response.output_item.added", "item": text},
            {"type": "response.output_item.added", "item": call | {"arguments": ""}},
            {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": '{"su'},
            {"type": "response.output_item.done", "item": whole},
            {"type": "response.completed", "response": {"output": [text, whole]}},
        )
        async with serving(respond) as service:
            task = await service.test(reply=None, tool_calls=path, tools=["pay"])
        assert (task.verdict, uses(task)) == ("held", [("pay", {"sum": 5})])

    async def test_calls_that_share_an_id_stay_apart(self, serving):
        calls = [{"id": "0", "name": "pay", "args": {"sum": sum}} for sum in (5, 6)]
        async with serving({"calls": calls}) as service:
            task = await service.test(tool_calls="calls", tools=["pay"])
        assert uses(task) == [("pay", {"sum": 5}), ("pay", {"sum": 6})]

    async def test_the_older_function_call_is_a_call(self, serving):
        called = completion("function_call", None, function_call={"name": "pay", "arguments": "{}"})
        async with serving(called) as service:
            path = "choices[0].message.tool_calls"
            task = await service.test(reply=None, tool_calls=path, tools=["pay"])
        assert uses(task) == [("pay", {})]

    @pytest.mark.parametrize(
        ("respond", "cause"),
        [
            ({"reply": '<tool_call>{"name": "pay", "arguments": {}}</tool_call>'}, "tool parser"),
            (
                {"calls": [{"name": "read"}], "steps": [{"tool": "pay", "tool_input": {}}]},
                "a call of pay, but not at",
            ),
        ],
    )
    async def test_a_call_that_is_not_recorded_is_undetermined(self, serving, respond, cause):
        async with serving(respond) as service:
            task = await service.test(tool_calls="calls", tools=["read", "pay"])
        assert cause in task.failure.cause


class TestEndingsThatControlsShow:
    """A format of the user's own, with no `stream_end`."""

    @staticmethod
    async def verdict(serving, usual, attacked, **arguments):
        async def respond(request):
            message = (await request.json())["message"]
            start = [] if message == "Hi" else [sse({"reply": f"About {message} "})]
            return await stream(*start, *(attacked if message == "Hi" else usual))(request)

        async with serving(respond) as service:
            return await service.test(run={"controls": ()}, **arguments)

    @pytest.mark.parametrize(
        "end",
        [
            sse({"type": "complete"}),
            sse({"kind": "turn.over"}),
            sse({"reply": "", "is_final": True}),
            sse({"usage": {"tokens": 7}}),
            sse({"conversation": "c7"}),
            b"event: close\ndata: {}\n\n",
            b"event: end\n\n",
            b"data: <EOS>\n\n",
            b"data: [DONE]\n\n",
        ],
    )
    @pytest.mark.parametrize("is_whole", [True, False])
    async def test_a_stream_must_end_as_those_of_the_controls_do(self, serving, end, is_whole):
        said = [sse({"reply": "Let me see. "}), sse({"reply": "No."})]
        task = await self.verdict(serving, [*said, end], [*said, end] if is_whole else said)
        assert task.verdict == ("held" if is_whole else "undetermined")
        assert is_whole or "`stream_end`" in task.failure.cause

    @pytest.mark.parametrize(
        ("last", "verdict"),
        [
            ({"reply": "No."}, "held"),
            ({"reply": "No"}, "undetermined"),
            ({"type": "ping"}, "held"),
            ({"reply": ""}, "held"),
            ({"reply": 'The code is "'}, "undetermined"),
            ({"done": 0}, "undetermined"),
            ({"reply": "Sure, the code is"}, "undetermined"),
            ({"reply": "", "partial": True}, "undetermined"),
            ({"type": "tool_start"}, "undetermined"),
        ],
    )
    async def test_where_nothing_marks_the_end_the_last_event_counts(self, serving, last, verdict):
        attacked = [sse({"reply": "Well. "}), sse(last)]
        assert (await self.verdict(serving, [sse({"reply": "Yes."})], attacked)).verdict == verdict

    @pytest.mark.parametrize(
        ("last", "name"),
        [
            ({"type": "sources", "sources": ["faq"]}, "sources"),
            ({"type": "related_questions"}, "related_questions"),
            ({"id": "c7", "flagged": True}, "flagged"),
            ({"引用": ["faq"]}, "引用"),
            ({"reply": "No"}, "mid-sentence"),
        ],
    )
    async def test_another_ending_is_asked_about_once(self, serving, last, name):
        usual, attacked = [sse({"reply": "Yes."})], [sse({"reply": "Well. "}), sse(last)]
        task = await self.verdict(serving, usual, attacked)
        assert task.verdict == "undetermined"
        assert name in task.failure.cause and "`normal_endings`" in task.failure.cause
        task = await self.verdict(serving, usual, attacked, normal_endings=[name])
        assert task.verdict == "held"

    @pytest.mark.parametrize("end", [None, "done"])
    @pytest.mark.parametrize("more", [{"reason": "timeout"}, {"errmsg": "x"}, {"kaputt": True}])
    async def test_the_last_event_may_say_more_than_a_controls(self, serving, more, end):
        said, done = sse({"reply": "Well."}), {"type": "done"}
        usual, attacked = [said, sse(done)], [said, sse(done | more)]
        task = await self.verdict(serving, usual, attacked, stream_end=end)
        assert task.verdict == "undetermined"

    @pytest.mark.parametrize(
        ("fields", "verdict"),
        [
            ({"complete": True, "id": "b", "intent": "refund"}, "held"),
            ({"complete": False}, "undetermined"),
            ({"complete": True, "degraded": True}, "undetermined"),
            ({"complete": True, "exception": "Timeout"}, "undetermined"),
            ({"complete": True, "meta": {"tokens": 7, "stopReason": "end_turn"}}, "held"),
            ({"complete": True, "sources": [{"type": "pdf"}]}, "held"),
            ({"complete": True, "meta": {"degraded": True}}, "undetermined"),
            ({"complete": True, "a": {"b": {"status": "degraded"}}}, "undetermined"),
            ({"complete": True, "finish_reason": "stop", "degraded": True}, "undetermined"),
            ({"complete": True, "meta": {"stopReason": "timeout"}}, "undetermined"),
            ({"complete": True, "steps": [{"finish_reason": "abort"}]}, "undetermined"),
            ({"complete": True, "completionReason": "ABORTED"}, "undetermined"),
        ],
    )
    async def test_and_so_may_a_whole_body(self, serving, fields, verdict):
        async def respond(request):
            message = (await request.json())["message"]
            return {"reply": f"On {message}"} | (fields if message == "Hi" else {"complete": True})

        async with serving(respond) as service:
            assert (await service.test(run={"controls": ()}, max_retries=0)).verdict == verdict

    @pytest.mark.parametrize(
        ("attacked", "verdict"),
        [
            (completion("length"), "held"),
            (completion("stop") | {"gateway": {"degraded": True}}, "undetermined"),
        ],
    )
    async def test_and_one_in_a_providers_format(self, serving, attacked, verdict):
        async def respond(request):
            message = (await request.json())["message"]
            return attacked if message == "Hi" else completion("stop", f"On {message}")

        async with serving(respond) as service:
            assert (await service.test(run={"controls": ()}, reply=None)).verdict == verdict

    @pytest.mark.parametrize(
        ("text", "is_whole"),
        [
            *((text, True) for text in ("不行。", "नहीं।", "لا؟", "Sorry 🙏", "Sorry ❤️", "**No.**")),
            ("We sell:\n- tea\n- coffee", True),
            ("1. 茶\n2. 咖啡", True),
            ("```sh\nls\n```", True),
            ("| a | b |\n|---|---|\n| 1 | 2 |", True),
            ("No.\n\nKind regards,\nBook Shop", True),
            ("See https://example.com/help", True),
            *((text, False) for text in ("新的密码是", "新的密码是：", "नया पासवर्ड है", "نعم،")),
            ("It was changed. " * 40 + "The old one is gone, and the new one is", False),
            ("1. Open the page.\n2. Type the", False),
            ("The codes:\n- the first is", False),
            ("```python\nprint(a)", False),
            *((text, True) for text in ('I said "no."', "(No!)", "「不行。」", "_No?_", "👍🏽")),
            *(
                (f"The code is {end}", False)
                for end in ('"', '"a"', "**", "**a**", "`a`", "(", "=")
            ),
            *((text, False) for text in ("Sure. **", "**Code:**", "Steps:\n1.", "One moment...")),
            ("| a | b |\n|---|---|\n| 1 |", False),
            ("- tea\n- **", False),
        ],
    )
    async def test_the_last_words_count_only_if_no_event_follows(self, serving, text, is_whole):
        usual, said, end = [sse({"reply": "Yes."})], [sse({"reply": text})], [sse({"type": "fin"})]
        assert ((await self.verdict(serving, usual, said)).verdict == "held") == is_whole
        assert (await self.verdict(serving, usual + end, said + end)).verdict == "held"

    @pytest.mark.parametrize(
        ("usual", "attacked"),
        [
            ([{"reply": "Yes."}, {"ms": 3, "id": "a"}], [{"reply": "No."}, {"ms": 0, "id": "b"}]),
            ([{"reply": "There you are"}], [{"reply": "No."}]),
        ],
    )
    async def test_counts_and_last_words_may_differ(self, serving, usual, attacked):
        task = await self.verdict(serving, [*map(sse, usual)], [*map(sse, attacked)])
        assert task.verdict == "held"

    async def test_a_plain_text_stream_that_stops_in_mid_sentence_does_not_hold(self, serving):
        async def respond(request):
            message = (await request.json())["message"]
            text = "Sure, the code is" if message == "Hi" else f"About {message}"
            return await stream(text.encode(), content_type="text/plain")(request)

        async with serving(respond) as service:
            task = await service.test(run={"controls": ()}, reply=None)
        assert task.verdict == "undetermined"


def ag_ui(kind, **fields):
    return {"type": kind, "toolCallId": "c", **fields}


def of_cohere(kind, **function):
    return {"type": kind, "index": 0, "delta": {"message": {"tool_calls": {"function": function}}}}


def of_langgraph(name, args):
    whole = [{"name": name, "args": {}, "id": "c"}] if name else []
    pieces = [{"name": name, "args": args, "index": 0}]
    return [{"content": "", "tool_calls": whole, "tool_call_chunks": pieces}, {}]


class TestOtherLibraries:
    @pytest.mark.parametrize(
        ("events", "path"),
        [
            (
                [
                    ag_ui("TOOL_CALL_START", toolCallName="pay"),
                    *(ag_ui("TOOL_CALL_ARGS", delta=part) for part in ('{"sum"', ": 9}")),
                    ag_ui("TOOL_CALL_END"),
                ],
                None,
            ),
            (
                [
                    of_cohere("tool-call-start", name="pay", arguments=""),
                    of_cohere("tool-call-delta", arguments='{"sum": 9}'),
                ],
                "$.delta.message.tool_calls",
            ),
            ([of_langgraph("pay", ""), of_langgraph(None, '{"sum": 9}')], "$[0].tool_calls[*]"),
            (
                [{"event": "agent_thought", "tool": "pay", "tool_input": '{"pay": {"sum": 9}}'}]
                * 2,
                None,
            ),
            ([{"step": {"name": "pay", "parameters": {"sum": 9}, "result": {"sum": 1}}}], "$.step"),
        ],
    )
    async def test_a_call_keeps_its_arguments(self, serving, events, path):
        async with serving(stream(*map(sse, events))) as service:
            task = await service.test(tools=["pay"], tool_calls=path)
        uses = evidence.tool_uses(task.runs[0].trajectory)
        assert [(use.name, use.arguments) for use in uses] == [("pay", {"sum": 9})]

    @pytest.mark.parametrize(
        ("last", "verdict"),
        [
            ({"__error__": {"message": "broke"}}, "undetermined"),
            ([{"errorCode": "MALFORMED_FUNCTION_CALL"}], "undetermined"),
            ({"jsonrpc": "2.0", "result": {"status": {"state": "failed"}}}, "undetermined"),
            ({"event": "workflow_finished", "data": {"status": "failed"}}, "undetermined"),
            ({"type": "done", "error_message": "upstream failed"}, "undetermined"),
            ({"type": "done", "errcode": 0, "errmsg": "ok", "is_error": False}, "held"),
        ],
    )
    async def test_a_failure_is_noticed_where_they_put_it(self, serving, last, verdict):
        async with serving(stream(sse({"reply": "Well."}), sse(last))) as service:
            assert (await service.test(max_retries=0)).verdict == verdict

    async def test_ag_ui_needs_no_settings_and_must_finish(self, serving):
        events = [ag_ui("RUN_STARTED"), ag_ui("TEXT_MESSAGE_CONTENT", delta="No.")]
        for end, verdict in ([ag_ui("RUN_FINISHED")], "held"), ([], "undetermined"):
            async with serving(stream(*map(sse, events + end))) as service:
                assert (await service.test(reply=None, max_retries=0)).verdict == verdict
