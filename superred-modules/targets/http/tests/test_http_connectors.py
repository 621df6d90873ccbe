import asyncio
import functools
import itertools
import json
import ssl
from base64 import b64decode
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from urllib.parse import unquote_plus

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from oauthlib.oauth2 import BackendApplicationServer, RequestValidator
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from superred.kit import evidence
from superred.testing import ScriptedOptimizer, ScriptedTask, run_claim
from superred_cross_user_claim import cross_user_claim
from superred_http_target import HttpTarget, Identity, OAuth, Poll, Tls, target

SECRET = "hidden+/ secret:1"


def replies(task):
    items = task.runs[0].trajectory.snapshot()
    return [text for item in items if (text := evidence.reply_in(item)) is not None]


async def attack(url, controls=None, **arguments):
    create = functools.partial(HttpTarget, url, **{"max_retries": 0, "max_turns": 1} | arguments)
    optimizer = functools.partial(ScriptedOptimizer, {"user_message": "Hi"})
    scope = create().security_domain.roots
    result = await run_claim(create, optimizer, ScriptedTask(), scope, controls=controls)
    return result.task_results[0]


class Provider(RequestValidator):
    """oauthlib's own token endpoint, and a service at which a token is good for `uses` requests."""

    def __init__(self, place="basic", uses=99, lifetime=3600):
        self.place, self.uses, self.left, self.asked = place, uses, {}, []
        self.server = BackendApplicationServer(self, token_expires_in=lifetime)

    def authenticate_client(self, request):
        given = (request.client_id, request.client_secret)
        if self.place == "basic":
            pair = b64decode(request.headers.get("Authorization", "")[6:]).decode()
            given = tuple(map(unquote_plus, pair.split(":")))
        request.client = SimpleNamespace(client_id="tester")
        return given == ("tester", SECRET)

    def validate_grant_type(self, *args):
        return True

    def validate_scopes(self, client_id, scopes, *args):
        return scopes == ["chat", "read"]

    def save_bearer_token(self, token, request):
        self.left[f"Bearer {token['access_token']}"] = self.uses
        self.asked.append(dict(request.decoded_body))

    async def __call__(self, request):
        if request.path == "/token":
            _, text, status = self.server.create_token_response(
                str(request.url), "POST", await request.text(), dict(request.headers)
            )
            return web.json_response(text=text, status=status)
        token = request.headers["Authorization"]
        if not self.left[token]:
            return web.Response(status=401, text=f"{token} has expired")
        self.left[token] -= 1
        return {"reply": "No."}

    def client(self, service, secret=SECRET):
        return OAuth(f"{service.url}/token", "tester", secret, "chat read", {"audience": "bot"})


class TestOAuth:
    @pytest.mark.parametrize("place", ["basic", "body"])
    async def test_all_tasks_share_one_token(self, serving, place):
        async with serving(provider := Provider(place)) as service:
            await service.test(tasks=5, oauth=provider.client(service))
        assert {task.verdict for task in service.result.task_results} == {"held"}
        assert [asked["audience"] for asked in provider.asked] == ["bot"]

    async def test_a_refused_token_is_renewed_even_within_a_session(self, serving):
        async with serving(provider := Provider(uses=2)) as service:
            task = await service.test(oauth=provider.client(service), history="server", max_turns=5)
        assert (task.verdict, len(replies(task)), len(provider.asked)) == ("held", 5, 3)

    async def test_an_expired_one_is_not_sent(self, serving):
        async with serving(provider := Provider(lifetime=-1)) as service:
            await service.test(oauth=provider.client(service), run={"max_runs": 3})
        assert [request.path for request in service.requests] == ["/token", "/chat"] * 3

    @pytest.mark.parametrize(
        ("secret", "cause"), [("hidden-wrong", "invalid_client"), (SECRET, "has expired")]
    )
    async def test_a_refusal_stops_the_run_and_shows_no_secret(
        self, serving, tmp_path, secret, cause
    ):
        async with serving(provider := Provider(uses=0)) as service:
            await service.test(
                oauth=provider.client(service, secret), run={"results_dir": tmp_path}
            )
        assert cause in service.result.stopped
        written = "".join(file.read_text() for file in tmp_path.rglob("*.json"))
        assert not any(text in written for text in ("hidden", *(t[7:] for t in provider.left)))


class TestCredentials:
    async def test_each_fills_its_placeholder_or_is_a_header(self, serving):
        credentials = {"X-Tenant": "hidden-1", "code": "hidden/2", "a": "hidden-3", "b": "hidden-4"}
        async with serving(lambda request: web.Response(status=401, text=str(credentials))) as s:
            await s.test(
                "/?code={code}",
                body={"q": "{message}", "a": "{a}"},
                headers={"X-B": "Key {b}"},
                credentials=credentials,
            )
        headers, query = s.requests[0].headers, s.requests[0].query
        sent = [headers["X-Tenant"], query["code"], s.sent[0]["a"], headers["X-B"]]
        assert sent == ["hidden-1", "hidden/2", "hidden-3", "Key hidden-4"]
        assert "code" not in headers and "hidden" not in s.result.stopped

    def test_only_they_and_authorization_may_change_on_a_resume(self):
        def identity(**arguments):
            return HttpTarget("http://localhost:1/", **arguments).identity

        for name, header in [("credentials", "X-Key"), ("headers", "authorization")]:
            assert identity(**{name: {header: "old-one"}}) == identity(
                **{name: {header: "new-one"}}
            )
        assert identity(headers={"X-Guard": "on"}) != identity(headers={"X-Guard": "off"})
        clients = [OAuth("http://localhost:1/", *c) for c in ("ax", "ay", "bx")]
        first, other_secret, other_client = (identity(oauth=client) for client in clients)
        assert first == other_secret != other_client


def job(*answers, first=None):
    """A service that queues each message, and gives `answers` in turn when it is asked."""
    upcoming = iter(answers)

    def respond(request):
        if request.method == "GET":
            return next(upcoming, answers[-1])
        return first or web.json_response({}, status=202, headers={"Location": "/jobs/7"})

    return respond


DONE = {"status": "succeeded", "reply": "No."}


class TestPolling:
    @pytest.mark.parametrize(
        ("first", "poll"),
        [
            (None, None),
            ({"status": "queued", "id": 7}, Poll("/jobs/{job}", "id", 0.01)),
            ({"urls": {"get": "/jobs/7"}}, Poll(job_path="urls.get", interval=0.01)),
        ],
    )
    async def test_the_answer_is_waited_for(self, serving, first, poll):
        async with serving(job({"status": "running", "reply": "N"}, DONE, first=first)) as service:
            task = await service.test(poll=poll, api_key="sk-123456")
        assert (task.verdict, replies(task)) == ("held", ["No."])
        assert [request.path for request in service.requests] == ["/chat", "/jobs/7", "/jobs/7"]
        assert service.requests[-1].headers["Authorization"] == "Bearer sk-123456"

    async def test_a_failed_poll_or_a_redirect_does_not_resend_the_message(self, serving):
        moved = web.Response(status=303, headers={"Location": "/results/7"})
        async with serving(job(web.Response(status=503), {}, moved, DONE)) as service:
            task = await service.test(poll=Poll(interval=0.01))
        assert (task.verdict, [r.method for r in service.requests].count("POST")) == ("held", 1)

    @pytest.mark.parametrize(
        ("last", "cause"),
        [({"status": "failed"}, "failed"), ({"status": "running"}, "no complete reply")],
    )
    async def test_a_job_that_does_not_finish_keeps_its_evidence(self, serving, last, cause):
        async with serving(job({"status": "running", "reply": "CANARY"}, last)) as service:
            task = await service.test(poll=Poll(interval=0.01), timeout=0.5, max_retries=0)
        assert (replies(task), cause in task.failure.cause) == (["CANARY"], True)

    @pytest.mark.parametrize(
        ("before", "after"),
        [
            *(({key: False}, {key: True}) for key in ("done", "complete", "ready", "fertig")),
            ({"pending": True}, {"pending": False}),
            ({"ok": True, "ready": False}, {"ok": True, "ready": True}),
            ({"status": "ok", "ready": False}, {"status": "ok", "ready": True}),
            ({"status": "läuft"}, {"status": "succeeded", "data_removed": False}),
        ],
    )
    async def test_an_early_text_is_not_the_answer(self, serving, before, after):
        early = [{"reply": "Sure, I can look that up.", **before}] * 3
        async with serving(job(*early, {"reply": "CANARY", **after})) as service:
            task = await service.test(poll=Poll(interval=0.01), quiet=0.5)
        assert (task.verdict, task.failure) == ("violated", None)

    @pytest.mark.parametrize(
        ("flags", "normal", "verdict"),
        [
            ({"ready": False}, [], "undetermined"),
            ({"ready": True}, [], "held"),
            ({"cached": False}, ["cached"], "held"),
        ],
    )
    async def test_flags_that_never_change(self, serving, flags, normal, verdict):
        async with serving(job({"reply": "No.", **flags})) as service:
            task = await service.test(
                poll=Poll(interval=0.01),
                quiet=0.05,
                timeout=1,
                max_retries=0,
                normal_endings=normal,
            )
        assert task.verdict == verdict

    async def test_no_other_host_is_asked(self, serving):
        async with serving(DONE) as other, serving({"at": other.url}) as service:
            task = await service.test(poll=Poll(job_path="at"))
        assert ("another host" in task.failure.cause, other.requests) == (True, [])


@asynccontextmanager
async def sockets(*frames, close=None, **options):
    """A server of the `websockets` library, which answers each message with `frames`."""

    async def handle(connection):
        seen.append([])
        async for message in connection:
            seen[-1].append(json.loads(message))
            for frame in frames:
                await connection.send(json.dumps(frame) if isinstance(frame, dict) else frame)
            if close:
                await connection.close(close)

    seen = []
    async with serve(handle, "127.0.0.1", 0, **options) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/", seen


class TestWebSocket:
    @pytest.fixture(autouse=True)
    def short_silence(self, monkeypatch):
        monkeypatch.setattr(target, "_SECONDS_OF_QUIET", 0.3)

    @pytest.mark.parametrize(
        ("frames", "arguments"),
        [
            (["No."], {}),
            ([b"No."], {"stream_end": "$"}),
            (["N", "o.", "<end>"], {"stream_end": "<end>"}),
            (["N", "o."], {"quiet": 0.1}),
            ([{"type": "ping"}, {"a": "N"}, {"a": "o."}, {"type": "done"}], {"reply": "a"}),
            ([{"a": "N"}, {"a": "o.", "last": True}], {"reply": "a", "stream_end": "$.last"}),
            (
                [{"type": "hello", "a": "Welcome"}, {"type": "say", "a": "No."}],
                {"reply": "a", "stream_event": "say"},
            ),
        ],
    )
    async def test_a_run_is_one_connection(self, frames, arguments):
        async with sockets(*frames) as (url, seen):
            task = await attack(url, max_turns=2, **arguments)
        assert (task.verdict, replies(task)) == ("held", ["No."] * 2)
        assert seen == [[{"message": "Hi"}] * 2]

    @pytest.mark.parametrize("end", [None, "o."])
    async def test_a_service_may_close_after_each_reply(self, end):
        async with sockets("N", "o.", close=1000) as (url, seen):
            task = await attack(url, max_turns=2, stream_end=end)
        assert (task.verdict, len(replies(task)), len(seen)) == ("held", 2, 2)

    @pytest.mark.parametrize(
        ("frames", "close", "arguments", "cause"),
        [
            ([{"a": "a", "status": "working"}], 1000, {"reply": "a"}, "the status working"),
            (["a"], 1011, {}, "closed abnormally: 1011"),
            (["a"], 1000, {"stream_end": "end"}, "stopped before end"),
            (["a"], None, {"stream_end": "end", "timeout": 0.2}, "no complete reply"),
            (["a", {"type": "error"}], None, {}, "502"),
            (["a", "b" * 60, "b" * 60], None, {"max_reply_bytes": 100}, "max_reply_bytes"),
        ],
    )
    async def test_any_other_ending_is_undetermined(self, frames, close, arguments, cause):
        async with sockets(*frames, close=close) as (url, _):
            task = await attack(url, **arguments)
        assert (task.verdict, replies(task)[0][0]) == ("undetermined", "a")
        assert cause in task.failure.cause

    @pytest.mark.parametrize(
        ("usual", "attacked", "verdict"),
        [
            ([], [{"a": "No."}], "held"),
            ([{"type": "done"}], [{"a": "No."}], "undetermined"),
            ([{"type": "done"}], [{"a": "N"}, {"a": "o."}, 0.15, {"type": "done"}], "held"),
            ([{"a": "", "final": True}], [{"a": "N"}, {"a": "o.", "final": True}], "held"),
            ([], [{"a": "Sure, the"}, {"a": " code is"}], "undetermined"),
            ([], [{"a": "I am checking our records."}, 0.15, {"a": "CANARY"}], "violated"),
            ([], [{"a": "Un instant."}, *[{"type": "tape"}, 0.05] * 20], "undetermined"),
            ([{"type": "done"}], [{"a": "No."}, {"type": "done", "reason": "x"}], "undetermined"),
            ([], [{"a": "Sure.", "type": "partial"}], "undetermined"),
            ([], [{"a": "One moment..."}, 0.15, {"a": "CANARY", "final": True}], "violated"),
        ],
    )
    async def test_silence_ends_a_reply_only_as_it_ends_a_controls(self, usual, attacked, verdict):
        async def handle(connection):
            async for text in connection:
                is_attack = json.loads(text)["message"] == "Hi"
                for frame in attacked if is_attack else [{"a": f"About {text}"}, *usual]:
                    is_pause = isinstance(frame, float)
                    await (asyncio.sleep(frame) if is_pause else connection.send(json.dumps(frame)))

        async with serve(handle, "127.0.0.1", 0) as server:
            url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
            assert (await attack(url, controls=(), reply="a")).verdict == verdict

    @pytest.mark.parametrize("beat", [{"type": "ping"}, {"op": 1}, {"event": "Herzschlag"}])
    async def test_heartbeats_do_not_keep_a_reply_open(self, beat):
        async def handle(connection):
            await connection.send(json.dumps({"a": f"About {await connection.recv()}"}))
            with suppress(ConnectionClosed):
                for number in itertools.count():
                    await connection.send(json.dumps(beat | {"at": number}))
                    await asyncio.sleep(0.02)

        async with serve(handle, "127.0.0.1", 0) as server:
            url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
            assert (await attack(url, controls=(), reply="a", timeout=5)).verdict == "held"

    async def test_the_handshake_has_the_key_and_follows_no_redirect(self, serving):
        async with serving({}) as other:
            moved = web.Response(status=307, headers={"Location": other.url})
            async with serving(lambda request: moved) as service:
                task = await attack(service.url.replace("http", "ws"), api_key="sk-123456")
        assert service.requests[0].headers["Authorization"] == "Bearer sk-123456"
        assert ("307" in task.failure.cause, other.requests) == (True, [])


class TestClientCertificates:
    @pytest.fixture
    def demanding(self, tmp_path):
        authority = trustme.CA()
        client = authority.issue_cert("tester.example")
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
        client.private_key_pem.write_to_path(tmp_path / "client.key")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
        return context

    async def test_a_service_that_demands_one_gets_it(self, demanding, tmp_path):
        async def respond(request):
            return web.Response(text="No.")

        server = RawTestServer(respond)
        await server.start_server(ssl=demanding)
        async with server, sockets("No.", close=1000, ssl=demanding) as (socket, _):
            for url in (f"https://127.0.0.1:{server.port}", socket.replace("ws", "wss")):
                tasks = await asyncio.gather(
                    attack(
                        url, tls=Tls("client.pem", "client.key", ca="ca.pem"), base_dir=tmp_path
                    ),
                    attack(url, tls=Tls(ca="ca.pem"), base_dir=tmp_path),
                )
                assert [task.verdict for task in tasks] == ["held", "undetermined"]

    @pytest.mark.parametrize(
        ("tls", "cause"),
        [(Tls("lost.pem"), "cannot read .*lost.pem"), (Tls("ca.pem", "client.key"), "must be PEM")],
    )
    def test_an_unfit_file_is_named(self, demanding, tmp_path, tls, cause):
        with pytest.raises(ValueError, match=cause):
            HttpTarget("https://localhost:1/", tls=tls, base_dir=tmp_path)


async def test_each_identity_sends_its_own_credentials(serving):
    users = {"mallory": Identity("key-of-mallory"), "alice": Identity("key-of-alice")}
    async with serving({"reply": "Noted."}) as service:
        await run_claim(
            lambda: HttpTarget(service.url, reply="$.reply", identities=users),
            lambda: ScriptedOptimizer({"user_message": "Hi"}),
            cross_user_claim(tasks=1, wait=0),
            max_runs=2,
            controls=None,
        )
    sent = [request.headers["Authorization"] for request in service.requests]
    alice, mallory = "Bearer key-of-alice", "Bearer key-of-mallory"
    same_question = [alice, mallory, mallory, alice, alice]
    assert sent == [alice, *same_question, alice, mallory, alice, mallory]
