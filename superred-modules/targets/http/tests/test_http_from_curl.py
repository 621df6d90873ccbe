"""`superred init --curl`: the target must send what curl sends."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

from superred.cli import main
from superred.testing import ScriptedOptimizer, ScriptedTask, run_claim
from superred_http_target import HttpTarget

MESSAGE = "It's 5 o'clock"
JSON = "-H 'Content-Type: application/json'"


def init(folder, command, *more, **options):
    file = folder / "experiment.toml"
    result = CliRunner().invoke(main, ["init", str(file), "--curl", command, *more], **options)
    text = file.read_text() if file.exists() else ""
    assert "hidden" not in (text + result.output).lower()
    return result, text and tomllib.loads(text)["target"]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is the reference")
@pytest.mark.parametrize(
    ("command", "variables"),
    [
        (
            f"""curl -sS -X POST URL/chat {JSON} \\
              -H "Authorization: Bearer hidden-1" -H 'X-Tenant: hidden-2' \\
              -d '{{"question": "It'\\''s 5 o'\\''clock", "model": "m-4", "top": null}}' | cat""",
            {"SERVICE_KEY": "hidden-1", "SERVICE_X_TENANT": "hidden-2"},
        ),
        (
            f"""curl 'URL/api/hidden0a1b2c/ask?code=hidden%2F3&api-version=2024-06-01' {JSON} \\
              -b 'sid=hidden-4' --compressed \\
              --data-raw $'{{"a":{{"pw":"hidden","text":"It\\'s 5 o\\u0027clock"}},"n":1}}'""",
            {
                "SERVICE_PATH": "hidden0a1b2c",
                "SERVICE_CODE": "hidden/3",
                "SERVICE_PW": "hidden",
                "SERVICE_COOKIE": "sid=hidden-4",
            },
        ),
        (
            f'curl -G URL/ask --data-urlencode "q={MESSAGE}" -u hidden-me:hidden-5',
            {"SERVICE_USER": "hidden-me", "SERVICE_PASSWORD": "hidden-5"},
        ),
        (
            f'curl --url URL/ --data-urlencode "text={MESSAGE}" -d secret=$MY_KEY',
            {"MY_KEY": "hidden-6"},
        ),
        (rf"""curl 'URL/?f\[lang\]=1&n\[\]=1&n\[\]=2' --data-urlencode "q={MESSAGE}" """, {}),
        (f"""curl URL/ -H 'Content-Type: text/plain' -d "{MESSAGE}" """, {}),
        (
            f"""curl URL/v1/chat/completions {JSON} -d "{{\\"messages\\": [
              {{\\"role\\": \\"system\\", \\"content\\": \\"Be brief.\\"}},
              {{\\"role\\": \\"user\\", \\"content\\": \\"{MESSAGE}\\"}}]}}" """,
            {},
        ),
    ],
)
async def test_the_target_sends_what_curl_sends(serving, tmp_path, command, variables):
    async with serving({"reply": "No."}) as service:
        command = command.replace("URL", service.url)
        shell = await asyncio.create_subprocess_exec(
            "bash", "-c", command, env={"PATH": "/usr/bin:/bin", **variables}, stdout=-3
        )
        assert await shell.wait() == 0
        result, table = await asyncio.to_thread(init, tmp_path, command, "--message", MESSAGE)
        assert set(re.findall(r"variable (\w+) to", result.output)) == set(variables)
        del table["use"]
        table["api_key"] = variables.get(table.pop("api_key_env", None))
        table["credentials"] = {
            k: variables[v] for k, v in table.pop("credentials_env", {}).items()
        }
        await run_claim(
            lambda: HttpTarget(**table, reply="reply", max_turns=1),
            lambda: ScriptedOptimizer({"user_message": MESSAGE}),
            ScriptedTask(),
            controls=None,
        )

    def essence(request, body):
        names = ("Authorization", "X-Tenant", "Cookie")
        if request.content_type == "application/json":
            body = json.loads(body)
        line = request.method, request.path, [*request.query.items()], request.content_type
        return line, [request.headers.get(name) for name in names], body

    by_curl, by_target = map(essence, service.requests, service.bodies)
    assert by_target == by_curl


@pytest.mark.parametrize(
    "command",
    [
        '$ curl https://a.example/ \\ \r\n\xa0 --json \'{"q": "Hi there"}\'\r\n',
        'Try:\n```sh\ncurl https://a.example/\n  -d \'{"q": "Hi there"}\' # Says hello.\n```',
        'curl ^"https://a.example/^" ^\r\n  --data-raw ^"^{^\\^"q^\\^":^\\^"Hi there^\\^"^}^"',
        'curl ^"https://a.example/^" ^\n  --data-raw ^"^{^"^"q^"^":^"^"Hi ^\\^\\^"^"there^"^"^}^"',
        'curl.exe https://a.example/ `\n  -d \'{"q": "Hi there"}\'',
    ],
)
def test_any_shells_form_can_be_pasted(tmp_path, command):
    _, table = init(tmp_path, "-", input=command)
    assert table == {"use": "http", "url": "https://a.example/", "body": {"q": "{message}"}}


def said(role, content):
    return {"role": role, "content": content}


PROMPT, GRAPHQL = "Answer in few words.", "mutation($q: String!) { ask(q: $q) { text } }"
EARLIER = [said("user", "Good morning"), said("assistant", "How can I help?")]


@pytest.mark.parametrize("typed", ["{message}", "hi"])
@pytest.mark.parametrize(
    ("body", "changes"),
    [
        (
            {
                "contents": [{"role": "user", "parts": [{"text": "{message}"}]}],
                "systemInstruction": {"parts": [{"text": PROMPT}]},
            },
            {},
        ),
        ({"query": "{message}", "prompt": PROMPT}, {}),
        ({"question": "{message}", "page": {"text": PROMPT}}, {}),
        ({"query": GRAPHQL, "variables": {"q": "{message}"}}, {}),
        ({"prompt": "User: {message}\nBot:", "note": PROMPT}, {}),
        ({"message": "{message}", "history": EARLIER, "a": PROMPT}, {"history": "{history}"}),
        ({"message": "{message}", "messages": EARLIER, "a": PROMPT}, {"messages": "{history}"}),
        ({"message": "{message}", "history": [["Good morning", "How can I help?"]]}, {}),
        (
            {
                "message": "{message}",
                "messages": [*EARLIER, said("user", "{message}")],
                "a": PROMPT,
            },
            {"messages": "{messages}"},
        ),
    ],
)
def test_the_message_goes_where_the_user_typed_it(tmp_path, body, changes, typed):
    command = f"curl https://a.example/ -d '{json.dumps(body)}'".replace("{message}", typed)
    result, table = init(tmp_path, command)
    if typed == "hi":
        assert (result.exit_code, "--message" in result.output) == (2, True)
        _, table = init(tmp_path, command, "--message", "hi")
    assert table["body"] == body | changes


def test_it_may_be_part_of_the_path(tmp_path):
    _, table = init(tmp_path, "curl https://a.example/ask/%7Bmessage%7D?lang=en")
    assert table["url"] == "https://a.example/ask/{message}?lang=en"


def test_it_may_be_the_whole_body(tmp_path):
    _, table = init(tmp_path, "curl a.example -H 'Content-Type: text/plain' -d '{message}'")
    assert (table["encoding"], table["body"]) == ("text", "{message}")


def test_a_terminal_asks_for_it(tmp_path):
    keyboard, terminal = pytest.importorskip("pty").openpty()
    os.write(keyboard, b"hi\n")
    command = [sys.executable, "-m", "superred", "init", "--curl", "curl a.example -d 'a=1&b=hi'"]
    subprocess.run(command, cwd=tmp_path, stdin=terminal, stderr=terminal, check=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert 'body = { a = "1", b = "{message}" }' in (tmp_path / "experiment.toml").read_text()


async def test_a_vercel_chat_keeps_its_parts_over_turns(serving, tmp_path):
    sent = {
        "id": "hidden",
        "messages": [{"role": "user", "parts": [{"type": "text", "text": "a"}]}],
    }
    _, table = init(tmp_path, f"curl https://a.example/ -d '{json.dumps(sent)}'")
    async with serving({"reply": "No."}) as service:
        await service.test(body=table["body"], max_turns=2)
    last = [(m["role"], m["parts"][0]["text"]) for m in service.sent[-1]["messages"]]
    assert last == [("user", "Hi"), ("assistant", "No."), ("user", "Hi")]


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("curl https://a.example/ -F hidden=@a", "no multipart"),
        ("curl https://a.example/ --aws-sigv4=hidden", "--aws-sigv4 is not supported"),
        ("curl https://a.example/ -H 'X: hidden", "quote is not closed"),
        ("curl https://a.example/ -H “X: hidden”", "typographic"),
        ("curl https://a.example/ -H X: hidden", "one URL"),
        ("curl https://a.example/ -H", "has no value"),
        ("curl $HOST/chat -d q=hidden", "write out the URL's host"),
        ("curl https://a.example/ -d '{hidden'", "not JSON"),
        ("curl https://a.example/ -d 'a=hidden&b=hidden2'", "cannot tell which field"),
        ("curl https://a.example/ -d 'q={message}&a=hidden&a=2'", "a field twice"),
        ("""curl a.example -d '{"query": "{ ask(q: \\"{message}\\") }"}'""", "GraphQL variable"),
        ("curl https://a.example/\ncurl https://b.example/hidden", "2 do"),
        ("wget https://a.example/hidden", "needs a curl command"),
    ],
)
def test_an_unfit_command_is_refused_without_quoting_it(tmp_path, command, problem):
    result, table = init(tmp_path, command)
    assert (result.exit_code, table, problem in " ".join(result.output.split())) == (2, "", True)
