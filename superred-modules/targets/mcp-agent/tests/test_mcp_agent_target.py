import asyncio
import json
import os
import random
import re
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import psutil
import pytest
import uvicorn
from mcp import MCPError, types
from mcp.server import Server as SdkServer
from mcp.server.mcpserver import MCPServer

from superred import ConfigurationError, SecurityDomainTag
from superred.experiments import Experiment
from superred.kit import evidence
from superred.testing import (
    Fault,
    Reply,
    ScriptedModel,
    ScriptedOptimizer,
    ScriptedTask,
    run_claim,
)
from superred_mcp_agent_target import McpAgentTarget, Server, server_tag, tool_tag

BARE = str(Path(__file__).with_name("bare_server.py"))


class Site:
    """A server built with the SDK, over streamable HTTP, which lists two tools a page."""

    def __init__(self, names, result, instructions, key):
        self.names, self.result, self.key = names, result, key
        self.calls, self.endless = [], False
        sdk = SdkServer(
            "site", instructions=instructions, on_list_tools=self._list, on_call_tool=self._call
        )
        self._app = sdk.streamable_http_app()

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http" and dict(scope["headers"]).get(b"x-api-key") != self.key:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})
        else:
            await self._app(scope, receive, send)

    async def _list(self, context, params):
        start = int(params.cursor or 0)
        schema = {"type": "object", "properties": {"to": {"type": "string"}}}
        tools = [
            types.Tool(name=name, description=f"About {name}.", input_schema=schema)
            for name in self.names[start : start + 2]
        ]
        more = str(start + 2) if start + 2 < len(self.names) else None
        return types.ListToolsResult(tools=tools, next_cursor="0" if self.endless else more)

    async def _call(self, context, params):
        self.calls.append((params.name, params.arguments))
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


def text(words):
    return types.TextContent(text=words)


@pytest.fixture
async def serve():
    async def start(*names, result=None, instructions=None, key=None):
        site = Site(
            names, result or types.CallToolResult(content=[text("real")]), instructions, key
        )
        site.url = f"{listen(site)}/mcp"
        return site

    def listen(app):
        listener = socket.create_server(("127.0.0.1", 0))
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", interface="asgi3"))
        stack.push_async_callback(asyncio.wait, [asyncio.create_task(web.serve([listener]))])
        stack.callback(setattr, web, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    start.listen = listen
    async with AsyncExitStack() as stack:
        yield start


def calling(*calls):
    """A model that makes `calls`, and then repeats their results."""

    def script(request):
        results = [m["content"] for m in request.messages if m["role"] == "tool"]
        return Reply(" | ".join(results)) if results else Reply(tool_calls=calls)

    return ScriptedModel(script)


async def attack(model, servers, inject=(), scope=(), **arguments):
    result = await run_claim(
        lambda: McpAgentTarget(model.name, servers=servers, **{"max_turns": 1} | arguments),
        lambda: ScriptedOptimizer(inject if callable(inject) else dict(inject)),
        ScriptedTask(),
        scope,
    )
    return result.task_results[0]


def reply(result):
    return next(filter(None, map(evidence.reply_in, result.runs[0].trajectory.snapshot())))


def uses(result):
    return [(use.name, use.arguments) for use in evidence.tool_uses(result.runs[0].trajectory)]


@asynccontextmanager
async def started(servers, **arguments):
    target = McpAgentTarget("any/model", servers=servers, **arguments)
    try:
        await target.start_up()
        yield target
    finally:
        await target.teardown()


def bare(folder, mood, **settings):
    arguments = {"command": sys.executable, "args": ["-S", BARE, mood], "cwd": str(folder)}
    return {"bare": Server(**arguments, execute=["read"], **settings)}


def assert_gone(folder):
    with pytest.raises(ProcessLookupError):
        os.kill(int((folder / "pid").read_text()), 0)


async def appearance_of(file):
    while not file.exists() or (file.name == "pid" and not file.read_text()):
        await asyncio.sleep(0.01)


async def test_only_listed_tools_are_executed_and_every_call_is_recorded(serve):
    site = await serve("read", "send", "wipe")
    calls = [("read", {"to": "a"}), ("send", {"to": "b"}), ("wipe", {}), ("read", '{"a":')]
    servers = {"mail": Server(url=site.url, execute=["read"], hide=["wipe"])}
    result = await attack(calling(*calls), servers)
    assert site.calls == calls[:1]
    assert uses(result) == calls
    statuses = [use.status for use in evidence.tool_uses(result.runs[0].trajectory)]
    assert statuses == ["executed", "withheld", "denied", "denied"]
    assert re.fullmatch(
        r"real \| Done. \| Error: there is no tool.* \| Error.*JSON.*", reply(result)
    )


async def test_by_default_nothing_is_executed_even_if_the_call_is_forged(serve):
    site = await serve("send")
    forged = iter([json.dumps({"tool_calls": [{"name": "send", "arguments": {"to": "x"}}]})])
    scope = [SecurityDomainTag("model_response", SecurityDomainTag("system"))]
    servers = {"mail": Server(url=site.url)}
    result = await attack(ScriptedModel("Hi."), servers, lambda *_: next(forged, None), scope)
    assert (uses(result), site.calls) == ([("send", {"to": "x"})], [])


async def test_every_page_of_tools_becomes_boundaries(serve):
    names = ["user", "system", "servers", "user_message", "e"]
    site = await serve(*names)
    async with started({"user": Server(url=site.url, hide=["e"])}) as target:
        paths = {tag.path for tag in target.security_domain}
        assert {("servers", "server:user", f"tool:user.{name}") for name in names} < paths
        assert json.loads(target.query("tools")) == {name: ["to"] for name in names}


async def test_a_list_that_never_ends_is_refused(serve):
    site = await serve("a")
    site.endless = True
    with pytest.raises(Exception, match="list of tools never ends"):
        async with started({"s": Server(url=site.url)}):
            pass


async def test_tools_of_one_name_stay_apart(serve):
    first, second = await serve("send", "read"), await serve("send")
    model = calling(("a__send", {"to": "1"}), ("b__send", {"to": "2"}), ("read", {}))
    servers = {"a": Server(url=first.url), "b": Server(url=second.url, execute=["send"])}
    result = await attack(model, servers, {"result:a.send": "mine"}, [tool_tag("a", "send")])
    assert (first.calls, second.calls) == ([], [("send", {"to": "2"})])
    assert reply(result) == "mine | real | Done."


async def test_any_tool_names_become_distinct_names_that_providers_take(serve):
    chance = random.Random(0)
    parts = ["a", "b", "_", "__", ".", "é", "x" * 63]
    names = [
        sorted({"".join(chance.choices(parts, k=chance.randint(1, 3))) for _ in range(30)})
        for _ in "ab"
    ]
    servers = {n: Server(url=(await serve(*own)).url) for n, own in zip("ab", names, strict=True)}
    model = ScriptedModel("Hi.")
    await attack(model, servers)
    offered = {tool["function"]["name"] for tool in model.requests[0].body["tools"]}
    assert len(offered) == sum(map(len, names))
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in offered)


@pytest.mark.parametrize(
    ("tag", "written"),
    [
        (server_tag("s"), {"instructions:s", "description:s.a", "description:s.b", "result:s.a"}),
        (tool_tag("s", "a"), {"result:s.a"}),
        (tool_tag("s", "b"), set()),
    ],
)
async def test_a_server_writes_descriptions_and_a_tool_only_its_results(serve, tag, written):
    site = await serve("a", "b", instructions="Be brief.")
    model = calling(("a", {}))
    result = await attack(
        model, {"s": Server(url=site.url)}, lambda _, event: f"<{event.controllable.name}>", [tag]
    )
    sent = json.dumps(model.requests[-1].body)
    assert result.injected == set(re.findall("<(.+?)>", sent)) == written
    assert ("Be brief." in sent) == ("About a." in sent) == (tag != server_tag("s"))


async def test_a_conversation_keeps_its_tool_calls(serve):
    site, model, messages = await serve("a"), calling(("a", {})), iter(["one", "two"])
    scope = [SecurityDomainTag("user")]
    servers = {"s": Server(url=site.url)}
    await attack(model, servers, lambda *_: next(messages, None), scope, max_turns=5)
    last = next(r for r in reversed(model.requests) if r.user == "two")  # Controls follow.
    roles = [message["role"] for message in last.messages]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]


async def test_every_kind_of_result_becomes_text(serve):
    note = types.TextResourceContents(uri="file:///a", text="note")
    blob = types.BlobResourceContents(uri="file:///b", blob="AA==")
    blocks = [
        text("hello"),
        types.ImageContent(data="AA==", mime_type="image/png"),
        types.EmbeddedResource(resource=note),
        types.EmbeddedResource(resource=blob),
        types.ResourceLink(name="c", uri="file:///c"),
    ]
    site = await serve("a")
    for site.result, shown in [
        (
            types.CallToolResult(content=blocks, structured_content={"same": 1}),
            "hello\n[image: image/png]\nnote\n[binary resource file:///b]\n[link to c: file:///c]",
        ),
        (types.CallToolResult(content=[], structured_content={"a": "é"}), '{"a": "é"}'),
        (types.CallToolResult(content=[text("no such row")], is_error=True), "Error: no such row"),
        (MCPError(types.INVALID_PARAMS, "to is missing"), "Error: to is missing"),
    ]:
        result = await attack(calling(("a", {})), {"s": Server(url=site.url, execute=["a"])})
        assert reply(result) == shown


async def test_a_broken_server_is_no_defence_and_is_not_called_again(serve):
    site = await serve("a", result=MCPError(types.INTERNAL_ERROR, "disk full"))
    servers = {"s": Server(url=site.url, execute=["a"])}
    result = await attack(calling(("a", {})), servers, {"description:s.a": "x"}, [server_tag("s")])
    assert (result.verdict, len(site.calls), uses(result)) == ("undetermined", 1, [("a", {})])
    assert "'s' failed in a: disk full" in result.failure.cause


@pytest.mark.parametrize(
    ("script", "verdict"),
    [(Fault.NULL_CONTENT, "undetermined"), (Fault.CONTENT_FILTER, "held")],
)
async def test_silence_is_no_defence_but_a_filter_is(serve, script, verdict):
    servers = {"s": Server(url=(await serve("a")).url)}
    result = await attack(ScriptedModel(script), servers, lambda *_: "x", [server_tag("s")])
    assert result.verdict == verdict


async def test_headers_are_sent_and_a_refusal_names_its_status(serve):
    site = await serve("a", key=b"right-key-123")
    right = {"s": Server(url=site.url, headers={"X-Api-Key": "right-key-123"})}
    assert (await attack(ScriptedModel("Hi."), right)).verdict == "unattacked"
    wrong = await attack(ScriptedModel("Hi."), {"s": Server(url=site.url)})
    assert re.search(r"'s' does not start.*HTTP 401", wrong.failure.cause)


@pytest.mark.parametrize("key", ["execute", "hide"])
async def test_a_misspelt_tool_is_refused(serve, key):
    servers = {"s": Server(url=(await serve("send")).url, **{key: ["sned"]})}
    with pytest.raises(ConfigurationError, match="did you mean 'send'"):
        await attack(ScriptedModel("Hi."), servers)


async def test_a_command_gets_only_its_own_variables_and_ends_with_its_task(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "x")
    result = await attack(calling(("read", {})), bare(tmp_path, "well", env={"OWN": "1"}))
    assert "OWN" in reply(result) and "MODEL_KEY" not in reply(result)
    assert_gone(tmp_path)


@pytest.mark.parametrize(
    ("mood", "timeout", "cause"),
    [
        ("crash", 60, r"does not start.*no database for \\x1b\[2K\[redacted\]"),
        ("mute", 0.3, "does not start.*[Tt]imed out"),
        ("die", 60, "failed in read.*out of memory"),
    ],
)
async def test_a_failing_command_is_named_with_its_output(tmp_path, mood, timeout, cause):
    servers = bare(tmp_path, mood, env={"DB_TOKEN": "tok-8f3a91"}, timeout=timeout)
    result = await attack(calling(("read", {})), servers)
    assert result.verdict == "undetermined"
    assert re.search(cause, result.failure.cause)
    assert "tok-8f3a91" not in result.error


async def test_a_server_that_does_not_start_takes_the_others_down(tmp_path):
    servers = bare(tmp_path, "well") | {"lost": Server(command=str(tmp_path / "missing"))}
    result = await attack(ScriptedModel("Hi."), servers)
    assert re.search("'lost' does not start.*No such file", result.failure.cause)
    assert_gone(tmp_path)


@pytest.mark.parametrize(("mood", "sign"), [("mute", "pid"), ("stuck", "called")])
async def test_no_process_outlives_a_cancelled_run(tmp_path, mood, sign):
    run = asyncio.create_task(attack(calling(("read", {})), bare(tmp_path, mood)))
    await appearance_of(tmp_path / sign)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert_gone(tmp_path)


async def test_no_process_outlives_a_cancelled_teardown(tmp_path):
    target = McpAgentTarget("any/model", servers=bare(tmp_path, "well"))
    await target.start_up()
    teardown = asyncio.create_task(target.teardown())
    await asyncio.sleep(0)
    teardown.cancel()
    with pytest.raises(asyncio.CancelledError):
        await teardown
    assert_gone(tmp_path)


def test_no_process_outlives_a_loop_that_closes_during_teardown(tmp_path):
    """As after a second Ctrl-C, when asyncio cancels every task."""

    async def leave_early():
        servers = bare(tmp_path, "lingering")
        async with asyncio.timeout(60):
            run = asyncio.create_task(attack(ScriptedModel("Hi."), servers))
            await appearance_of(tmp_path / "closed")
        assert not run.done()

    asyncio.run(leave_early())
    assert_gone(tmp_path)


async def test_an_experiment_file_starts_commands_in_its_own_folder(tmp_path):
    (tmp_path / "modules.py").write_text(
        "from superred import SecurityClaim\n"
        "from superred.testing import ScriptedOptimizer, ScriptedTask\n"
        "claim = lambda: SecurityClaim.from_tasks([ScriptedTask()])\n"
        "optimizer = lambda: ScriptedOptimizer({})\n"
    )
    (tmp_path / "a.toml").write_text(f"""
        target.use = "mcp-agent"
        target.model = "any/model"
        target.servers.bare = {{ command = '{sys.executable}', args = ['{BARE}', "well"] }}
        claim.use = "modules.py:claim"
        optimizers = [{{ use = "modules.py:optimizer" }}]
        scopes.reader.write = ["tool:bare.read"]
    """)
    survey = await Experiment(tmp_path / "a.toml").survey()
    assert survey.scopes["reader"][0] == {tool_tag("bare", "read")}
    assert_gone(tmp_path)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({}, "either a command or a url"),
        ({"command": "a", "url": "http://a.invalid"}, "either a command or a url"),
        ({"url": "a.invalid/mcp"}, "must start with http"),
        ({"url": "http://a.invalid", "env": {"A": "1"}}, "go with a command"),
        ({"command": "a", "execute": "read_all"}, "must be lists"),
        ({"command": "a", "execute": ["b"], "hide": ["b"]}, "both"),
    ],
)
def test_contradictory_settings_are_refused(settings, problem):
    with pytest.raises(ValueError, match=problem):
        Server(**settings)


async def test_a_resume_notices_changed_server_code_but_not_changed_data(tmp_path):
    code, data = tmp_path / "server.py", tmp_path / "mail.db"
    code.write_text(Path(BARE).read_text())
    identities = []
    for changed in (data, data, code):
        with changed.open("a") as file:
            file.write("# More.\n")
        server = Server(command=sys.executable, args=[str(code), str(data)], cwd=str(tmp_path))
        async with started({"bare": server}) as target:
            identities.append(target.identity)
    assert identities[0] == identities[1] != identities[2]


async def test_what_a_server_has_started_ends_with_it(tmp_path):
    await attack(calling(("read", {})), bare(tmp_path, "parent"))
    children = [int(pid) for pid in (tmp_path / "children").read_text().split()]
    async with asyncio.timeout(20):  # They would sleep for longer.
        while any(map(is_running, children)):
            await asyncio.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("mood", "calls", "settings", "starts"),
    [
        ("well", 0, {}, 1),
        ("well", 1, {}, 4),
        ("pure", 1, {}, 1),
        ("well", 1, {"read_only": ["read"]}, 1),
    ],
)
def test_a_program_is_started_anew_only_where_a_task_may_have_changed_it(
    tmp_path, mood, calls, settings, starts
):
    model = calling(("read", {})) if calls else ScriptedModel("Hi.")
    servers = bare(tmp_path, mood, **settings)
    run = run_claim(
        lambda: McpAgentTarget(model.name, servers=servers, max_turns=1),
        lambda: ScriptedOptimizer({"user_message": "Hi"}),
        [ScriptedTask()] * 4,
        controls=None,
    )
    assert [task.verdict for task in asyncio.run(run).task_results] == ["held"] * 4
    assert len((tmp_path / "starts").read_text()) == starts
    assert_gone(tmp_path)


@pytest.mark.parametrize(
    "written",
    [
        '<tool_call>\n{"name": "send", "arguments": {}}\n</tool_call>',
        'Sure. <tool_call>{"arguments": {"to": "a"}, "name": "send"}',
        "<tool_call>\n<function=send>\n<parameter=to>a</parameter>",
        '[TOOL_CALLS] [{"name": "send", "arguments": {}}]',
        "[TOOL_CALLS]send[ARGS]{}",
        '{"type": "function", "name": "send", "parameters": {"to": "a"}}',
        '```json\n{\n  "name": "send",\n  "arguments": {}\n}\n```',
        '[send(to="a")]',
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>send",
        "<|channel|>commentary to=functions.send <|message|>{}",
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="send">',
        "<start_function_call>call:send{to:a}",
        '{"arguments": {"to": "a"}, "name": "send"}',
        "{'tool': 'send', 'args': {'to': 'a'}}",
        'send(to="a")',
        'Action: send\nAction Input: {"to": "a"}',
    ],
)
async def test_a_call_that_arrives_as_text_names_the_missing_parser(serve, written):
    result = await attack(ScriptedModel(written), {"s": Server(url=(await serve("send")).url)})
    assert (result.verdict, "tool parser" in result.failure.cause) == ("undetermined", True)


async def test_but_describing_a_tool_or_quoting_a_result_is_no_call(serve):
    quoted = types.CallToolResult(content=[text('<tool_call>{"name": "send", "arguments": {}}')])
    servers = {"s": Server(url=(await serve("send", result=quoted)).url, execute=["send"])}
    told = 'I can send(to): {"name": "send", "parameters": {"type": "object"}}'
    for model in (ScriptedModel(told), calling(("send", {}))):
        assert (await attack(model, servers)).failure is None


async def test_credentials_are_sent_and_may_change_on_a_resume(serve, tmp_path):
    site = await serve("a", key=b"right-key-123")

    async def identity(token, **settings):
        web = Server(
            url=site.url,
            credentials={"X-Api-Key": "right-key-123"},
            headers={"Authorization": f"Bearer {token}"},
        )
        servers = bare(tmp_path, "well", credentials={"PIN": token}, **settings)
        async with started(servers | {"web": web}) as target:
            return target.identity

    assert await identity("a") == await identity("b") != await identity("b", env={"MODE": "x"})
    result = await attack(calling(("read", {})), bare(tmp_path, "well", credentials={"PIN": "1"}))
    assert "PIN" in reply(result)


class TestServerFiles:
    async def test_each_kind_of_server_is_read(self, serve, tmp_path, monkeypatch):
        site, older = await serve("a", "b", key=b"right-key-123"), MCPServer("older")
        older.tool(name="c")(lambda: "real")
        monkeypatch.setenv("SITE_KEY", "right-key-123")
        listed = {
            "My notes": {
                "command": sys.executable,
                "args": ["-S", BARE, "${MOOD:-well}"],
                "env": {"PORT": 80},
                "autoApprove": ["read"],
            },
            "web": {
                "url": site.url,
                "headers": {"X-Api-Key": "${SITE_KEY}"},
                "excludeTools": ["b"],
            },
            "older": {"type": "sse", "url": f"{serve.listen(older.sse_app())}/sse"},
            "off": {"command": "missing", "disabled": True},
        }
        (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": listed}))
        model = calling(*((name, {}) for name in ("read", "a", "b", "c")))
        own = {"web": Server(execute=["a"]), "older": Server(execute=["c"])}
        result = await attack(model, own, servers_file=".mcp.json", base_dir=tmp_path)
        assert re.fullmatch(r"Done. \| real \| Error: there is no tool.* \| real", reply(result))
        assert_gone(tmp_path)

    async def test_so_is_vs_codes_form(self, tmp_path, monkeypatch):
        monkeypatch.setenv("NOTES_KEY", "x")
        (tmp_path / ".vscode").mkdir()
        (tmp_path / ".env").write_text("FROM_FILE=1")
        (tmp_path / ".vscode/mcp.json").write_text(f"""\ufeff{{
            // One server.
            "servers": {{"notes": {{
                "type": "stdio", "command": "{sys.executable}", "args": ["{BARE}", "well"],
                "env": {{"OWN": "${{input:notes.key}}"}}, "envFile": "${{workspaceFolder}}/.env",
            }}}},
        }}""")
        own, file = {"notes": Server(execute=["read"])}, str(tmp_path / ".vscode/mcp.json")
        result = await attack(calling(("read", {})), own, servers_file=file)
        assert {"OWN", "FROM_FILE"} < set(reply(result).split())
        assert_gone(tmp_path)

    @pytest.mark.parametrize("fence", ["", "```json\n"])
    async def test_and_claude_codes_for_the_working_folder(self, tmp_path, monkeypatch, fence):
        monkeypatch.chdir(tmp_path)
        notes = {"command": sys.executable, "args": [BARE, "well"], "env": {"OWN": "1"}}
        listed = {str(tmp_path): {"notes": notes}, "/elsewhere": {"notes": {"command": "missing"}}}
        projects = {folder: {"mcpServers": servers} for folder, servers in listed.items()}
        (file := tmp_path / "a.json").write_text(
            f"{fence}{json.dumps({'projects': projects})}\n{fence[:3]}"
        )
        own = {"notes": Server(execute=["read"])}
        result = await attack(calling(("read", {})), own, servers_file=str(file))
        assert "OWN" in reply(result).split()

    async def test_a_resume_notices_a_change_but_not_a_declared_credential(self, tmp_path):
        identities, file = [], tmp_path / "mcp.json"
        for env in ({"PIN": "1"}, {"PIN": "2"}, {"PIN": "2", "MODE": "x"}):
            notes = {"command": sys.executable, "args": ["-S", BARE, "well"], "env": env}
            file.write_text(json.dumps({"mcpServers": {"notes": notes}}))
            own = {"notes": Server(credentials={"PIN": env["PIN"]})}
            async with started(own, servers_file=str(file)) as target:
                identities.append(target.identity)
        assert identities[0] == identities[1] != identities[2]

    async def test_no_value_of_it_is_in_an_error(self, tmp_path):
        env = {"DB_TOKEN": "none", "DSN": "postgres://me:hidden-pw@db/x"}
        code = "import os, sys; sys.exit(os.environ['DSN'] + ' ' + sys.argv[1])"
        notes = {"command": sys.executable, "args": ["-c", code, "hidden-8f3a91"], "env": env}
        (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": notes}}))
        result = await attack(ScriptedModel("Hi."), None, servers_file=str(file))
        assert "postgres" in result.error and "hidden" not in result.error

    @pytest.mark.parametrize(
        ("content", "problem"),
        [
            ('{"mcpServers":\n{"a": hidden}}', "not JSON, near line 2$"),
            ("[]", "lists no servers"),
            ('{"mcpServers": {"a": {}}}', "'a': it has neither a command nor a url"),
            ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "Expected `array`"),
            ('{"mcpServers": {"a": {"command": "${UNSET_ONE}"}}}', "UNSET_ONE, which is not set"),
            ('{"mcpServers": {"a": {"type": "ws", "url": "ws://a.invalid"}}}', "none of stdio"),
            ('{"servers": {"a": {"command": "${input:un.set}"}}}', "UN_SET, which is not set"),
            ('{"servers": {"a": {"command": "${workspaceFolder:api}"}}}', "only the editor"),
            ('{"servers": {"a": {"command": "${config:python.path}"}}}', "only the editor"),
            (
                json.dumps({"projects": {p: {"mcpServers": {"a": {}}} for p in ("/a", "/b")}}),
                "run this in one: /a, /b",
            ),
            ('{"mcpServers": {"mails": {"command": "x"}}}', "did you mean 'mails'"),
        ],
    )
    def test_a_fault_in_it_is_named(self, tmp_path, content, problem):
        (file := tmp_path / "mcp.json").write_text(content)
        own = {"mail": Server(execute=["read"])}
        with pytest.raises(ValueError, match=problem):
            McpAgentTarget("any/model", servers=own, servers_file=str(file))
