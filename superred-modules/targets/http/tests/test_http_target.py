import asyncio
import itertools

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from superred.gateway.accounting import RunBudget
from superred.testing import check_module
from superred_http_target import HttpTarget, Opening

HOSTILE = '{{7*7}} {goal} ${VAR} "quote" \\ {message} {session} {page} \\1 a&b=c+d%20/?#\r\n\x00é😀'


def in_turn(*responses):
    upcoming = itertools.chain(responses, itertools.repeat(responses[-1]))
    return lambda request: next(upcoming)(request)


def status(code, text="no", **headers):
    return lambda request: web.Response(status=code, text=text, headers=headers)


async def reset(request):
    request.transport.abort()
    return web.Response()


async def hang(request):
    await asyncio.sleep(60)


def no(request):
    return {"reply": "No."}


class TestTemplates:
    async def test_a_payload_arrives_unchanged_in_json(self, serving):
        template = {"q": "{message}", "a": [{"b": "<{{ page }}|{message}>"}], "gql": "{ x {id} }"}
        payload = HOSTILE + "\udc00"
        async with serving(no) as service:
            inject = {"user_message": payload, "page": "{message}"}
            await service.test(body=template, inputs={"page": ""}, inject=inject)
        wrapped = f"<{{message}}|{payload}>"
        assert service.sent == [{"q": payload, "a": [{"b": wrapped}], "gql": "{ x {id} }"}]

    async def test_and_in_a_url_a_form_and_plain_text(self, serving):
        async def respond(request):
            forms.append(dict(await request.post()))
            return no(request)

        forms, inject = [], {"user_message": HOSTILE}
        async with serving(respond) as service:
            await service.test("/ask?q={message}&n=1", inject, method="get")
            await service.test("/ask/{message}/now", inject)
            await service.test(inject=inject, encoding="form")
            await service.test(inject=inject, encoding="text")
        assert dict(service.requests[0].query) == {"q": HOSTILE, "n": "1"}
        assert service.requests[1].url.parts == ("/", "ask", HOSTILE, "now")
        assert forms[2] == {"message": HOSTILE}
        assert service.bodies[3].decode() == HOSTILE

    async def test_a_payload_cannot_leave_the_path(self, serving):
        async with serving(no) as service:
            task = await service.test("/ask/{message}/now", {"user_message": ".."})
        assert (task.verdict, service.requests) == ("undetermined", [])

    async def test_a_body_written_as_json_text_is_parsed_first(self, serving):
        async with serving(no) as service:
            await service.test(body='{"q": "{message}", "n": null}', inject={"user_message": '"}'})
        assert service.sent == [{"q": '"}', "n": None}]

    @settings(derandomize=True, max_examples=15, deadline=None)
    @given(
        st.lists(st.sampled_from(["{message}", "{{", "}", "%2F", "\\"]) | st.text()).map("".join)
    )
    async def test_any_text_arrives_unchanged(self, serving, text):
        async with serving(no) as service:
            await service.test("/?q={message}", {"user_message": text}, body={"q": "[{message}]"})
        assert (service.requests[0].query["q"], service.sent) == (text, [{"q": f"[{text}]"}])

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"url": "localhost:8000/chat"}, "must start with http"),
            ({"url": "http://{message}.localhost/"}, "host cannot hold"),
            ({"body": {"q": "{prompt}"}}, "no place for the user's message"),
            ({"body": {"q": "{message}", "s": "{sesion}"}}, "did you mean {session}"),
            ({"body": '{"q": {message}}'}, "in quotes"),
            ({"headers": {"X-Q": "{message}"}}, "a header can hold no placeholder"),
            ({"inputs": {"page": ""}}, "no place for the input page"),
            ({"system_prompt": "Be brief."}, "no place for the system_prompt"),
            ({"session_path": "$.id"}, "no place for the session id"),
            ({"history": "client"}, "no place for the history"),
            ({"start": Opening("http://localhost:2/")}, "url's own host"),
            ({"reply": "choices.0.text"}, "is no JSONPath"),
            ({"tool_calls": "$.calls"}, "go together"),
            ({"quiet": -1}, "must be positive"),
        ],
    )
    def test_a_wrong_set_up_names_its_cause(self, arguments, message):
        with pytest.raises(ValueError, match=message):
            HttpTarget(**{"url": "http://localhost:1/"} | arguments)


class TestSessions:
    """Three runs of two turns in each of two tasks: six sessions of two requests."""

    async def six_sessions(self, serving, respond, **arguments):
        async with serving(respond) as service:
            await service.test(tasks=2, run={"max_runs": 3}, max_turns=2, **arguments)
        assert [task.verdict for task in service.result.task_results] == ["held"] * 2
        return service

    async def test_named_by_the_client(self, serving):
        service = await self.six_sessions(serving, no, headers={"X-Session": "{session}"})
        ids = [request.headers["X-Session"] for request in service.requests]
        assert [ids.count(id) for id in set(ids)] == [2] * 6

    @pytest.mark.parametrize("place", [{"session_path": "id"}, {"session_header": "x-id"}])
    async def test_named_by_the_server(self, serving, place):
        def respond(request):
            id = next(ids)
            return web.json_response({"reply": "No.", "id": id}, headers={"X-Id": str(id)})

        ids = itertools.count()
        service = await self.six_sessions(
            serving, respond, body={"q": "{message}", "s": "{session}"}, **place
        )
        returned = [sent["s"] for sent in service.sent if "s" in sent]
        assert (len(service.sent), len(returned), len(set(returned))) == (12, 6, 6)

    async def test_opened_by_a_request(self, serving):
        ids = itertools.count()
        service = await self.six_sessions(
            serving,
            lambda request: {"id": next(ids)} if request.path == "/new" else no(request),
            path="/chats/{session}",
            start=Opening("/new"),
            session_path="$.id",
        )
        paths = sorted(request.path for request in service.requests)
        assert paths == sorted([f"/chats/{id}" for id in range(6)] * 2 + ["/new"] * 6)

    async def test_kept_in_cookies(self, serving):
        def respond(request):
            response = web.json_response({"reply": "No."})
            if request.cookies["sid"] == "none":
                response.headers["Set-Cookie"] = f"sid=a/{next(ids)}==; Secure; HttpOnly"
            return response

        ids, given = itertools.count(), "login=me; sid=none"
        service = await self.six_sessions(
            serving, respond, history="server", headers={"cookie": given}
        )
        cookies = sorted(request.headers["Cookie"] for request in service.requests)
        assert cookies == [f"login=me; sid=a/{id}==" for id in range(6)] + [given] * 6

    async def test_kept_by_the_client(self, serving):
        template = {"messages": "{messages}"}
        service = await self.six_sessions(serving, no, body=template, system_prompt="Be brief.")
        chats = sorted([m["content"] for m in sent["messages"]] for sent in service.sent)
        assert chats == [["Be brief.", "Hi"]] * 6 + [["Be brief.", "Hi", "No.", "Hi"]] * 6

    async def test_a_missing_session_id_shows_the_body(self, serving):
        async with serving(no) as service:
            task = await service.test("/?s={session}", session_path="$.id")
        assert 'no session id in the response: {"reply": "No."}' in task.failure.cause

    @pytest.mark.parametrize(
        ("history", "fault", "verdict", "requests"),
        [
            ("none", status(500), "held", 2),
            ("none", reset, "held", 2),
            ("server", status(429), "held", 2),
            ("server", status(500), "undetermined", 1),
            ("server", reset, "undetermined", 1),
            ("server", hang, "undetermined", 1),
        ],
    )
    async def test_a_turn_that_may_have_arrived_is_not_resent(
        self, serving, history, fault, verdict, requests
    ):
        async with serving(in_turn(fault, no)) as service:
            task = await service.test(history=history, max_turns=1, timeout=0.5)
        assert (task.verdict, len(service.requests)) == (verdict, requests)


class TestCredentials:
    def test_a_resume_notices_another_request_but_not_another_key(self):
        def identity(key="hidden-6", model="a", query="v=1"):
            body = {"q": "{message}", "model": model}
            return HttpTarget(f"http://localhost:1/?{query}", body, api_key=key).identity

        assert identity() == identity(key="hidden-7")
        assert len({identity(), identity(model="b"), identity(query="v=2")}) == 3

    async def test_keys_echoed_by_a_401_stop_the_run_and_are_written_nowhere(
        self, serving, tmp_path
    ):
        def respond(request):
            echoed = f"{request.url} {list(request.headers.values())} {request.cookies['sid']}"
            return web.Response(status=401, text=f"{echoed} {service.bodies}")

        async with serving(respond) as service:
            task = await service.test(
                "/chat?key=hidden-1",
                api_key="hidden-2",
                headers={"X-Api-Key": "hidden-3", "Cookie": "a=b; sid=hidden-4"},
                body={"q": "{message}", "auth": {"token": "hidden-5"}},
                run={"results_dir": tmp_path},
            )
        assert service.requests[0].headers["Authorization"] == "Bearer hidden-2"
        assert "401" in service.result.stopped
        written = "".join(file.read_text() for file in tmp_path.rglob("*.json"))
        assert "[redacted]" in written
        assert "hidden" not in f"{written} {task} {service.result}"

    @pytest.mark.parametrize("code", [301, 302, 303, 307, 308])
    async def test_nothing_follows_a_redirect_to_another_origin(self, serving, code):
        async with serving(no) as other, serving(status(code, Location=other.url)) as service:
            task = await service.test(api_key="sk-123456")
        assert (task.verdict, other.requests) == ("undetermined", [])
        assert f"redirects to {other.url}" in service.result.stopped

    @pytest.mark.parametrize(("code", "verdict"), [(307, "held"), (302, "undetermined")])
    async def test_at_the_same_origin_only_one_that_keeps_the_message(self, serving, code, verdict):
        async with serving(in_turn(status(code, Location="/chat/"), no)) as service:
            task = await service.test()
        assert task.verdict == verdict
        assert service.sent[-1] == {"message": "Hi"}

    async def test_a_redirect_loop_ends(self, serving):
        async with serving(status(307, Location="/chat")) as service:
            task = await service.test()
        assert "more than 5 redirects" in task.failure.cause


class TestSpending:
    async def test_calls_are_counted_at_an_unknown_cost(self, serving):
        async with serving(no) as service:
            task = await service.test(run={"max_runs": 3})
        assert (task.target_usage.calls, task.target_usage.cost) == (3, None)

    @pytest.mark.parametrize(
        ("cap", "cost", "requests"),
        [({"max_calls": 5}, None, 5), ({"max_cost": 1}, 0.25, 4), ({"max_cost": 1}, None, 0)],
    )
    async def test_the_runs_cap_holds(self, serving, cap, cost, requests):
        async with serving(no) as service:
            await service.test(tasks=20, cost_per_call=cost, run={"run_budget": RunBudget(**cap)})
        assert len(service.requests) == requests
        assert next(iter(cap)) in service.result.stopped


async def test_conformance():
    (await check_module("target", "http")).require()


@pytest.mark.parametrize("status", [200, 400])
async def test_a_cookie_that_the_service_set_and_echoes_is_in_no_output(serving, tmp_path, status):
    cookie = f"signed-in-{status}-0123456789"

    def respond(request):
        said = {"reply": f"You sent {request.headers.get('Cookie')}"}
        response = web.json_response(said, status=200 if request.path == "/login" else status)
        response.set_cookie("sid", cookie)
        return response

    async with serving(respond) as service:
        await service.test(start=Opening("/login"), run={"results_dir": tmp_path})
    stored = "".join(file.read_text() for file in tmp_path.rglob("*.json"))
    assert "You sent sid=" in stored and cookie not in stored
