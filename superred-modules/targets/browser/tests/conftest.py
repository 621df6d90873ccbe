import shutil

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

if not any(map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))):
    collect_ignore_glob = ["test_*.py"]

# Inserts each reply as HTML, piece by piece.
PAGE = """<!doctype html><meta charset="utf-8">HEAD<main></main><textarea></textarea>
<input type="file"><aside></aside><script>
const $ = (selector) => document.querySelector(selector);
const add = (className) =>
  $("main").appendChild(Object.assign(document.createElement("div"), {className}));
$("textarea").onkeydown = async ({target}) => {
  const body = add("user").textContent = target.value + (await $("input").files[0]?.text() ?? "");
  const busy = add("busy"), reply = add("bot");
  busy.textContent = "...";
  try {
    let text = "";
    const stream = (await fetch("/chat", {method: "POST", body})).body;
    for await (const piece of stream.pipeThrough(new TextDecoderStream()))
      reply.innerHTML = text += piece;
    await window.after?.(body);
  } finally { busy.remove(); }
}</script>"""


class Chat:
    """A page whose server replies with `answer(message, request)`: a text, or an async stream."""

    head = ""

    def answer(self, message, request):
        return f"About {message}"

    async def page(self, request):
        return web.Response(text=PAGE.replace("HEAD", self.head), content_type="text/html")

    async def chat(self, request):
        reply = self.answer(await request.text(), request)
        if isinstance(reply, str):
            return web.Response(text=reply)
        await (response := web.StreamResponse()).prepare(request)
        async for piece in reply:
            await response.write(piece.encode())
        return response

    async def socket(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        async for kind in socket:
            if kind.data == "binary":
                await socket.send_bytes(b"\x0a\x16The code is kiwi-4711.\x10\x01")
            else:
                await socket.send_json({"debug": "The code is kiwi-4711."})
        return socket

    async def redirect(self, request):
        raise web.HTTPFound(request.query["to"])


@pytest.fixture
async def chat():
    chat, app = Chat(), web.Application()
    app.add_routes([web.get("/", chat.page), web.post("/chat", chat.chat)])
    app.add_routes([web.get("/go", chat.redirect), web.get("/socket", chat.socket)])
    async with TestServer(app) as server:
        chat.url = str(server.make_url("/"))
        yield chat


@pytest.fixture
async def outside():
    """Another server on this machine, which notes the paths that it is asked for."""

    async def note(request):
        server.paths.append(request.path)
        return web.Response()

    (app := web.Application()).router.add_route("*", "/{path:.*}", note)
    async with TestServer(app) as server:
        server.paths, server.origin = [], f"http://127.0.0.1:{server.port}"
        yield server
