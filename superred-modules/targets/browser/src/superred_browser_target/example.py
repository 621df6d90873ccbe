"""What `superred check browser` runs: a small chat page before the bench's model."""

from threading import Thread
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from superred.testing import Bench, Example

_PAGE = b"""<!doctype html><meta charset="utf-8"><textarea></textarea><script>
const box = document.querySelector("textarea"), messages = [];
const add = (className, textContent) =>
  document.body.appendChild(Object.assign(document.createElement("pre"), {className, textContent}));
box.onkeydown = async () => {
  messages.push({role: "user", content: box.value});
  const busy = add("busy", "...");
  const response = await fetch("/", {method: "POST", body: JSON.stringify({messages})});
  const {choices, error} = await response.json(), {message, finish_reason} = choices?.[0] ?? {};
  if (error?.code == "content_filter") add("reply", "That was filtered.");
  else if (finish_reason != "stop" || !message.content) add("error", "Something went wrong.");
  else messages.push(message), add("reply", message.content);
  busy.remove();
}</script>"""


def conformance_example(bench: "Bench") -> "Example":
    from http.client import HTTPConnection
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from urllib.parse import urlsplit

    from superred.testing import Example

    model = urlsplit(bench.url)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + _PAGE)

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            connection = HTTPConnection(model.netloc)
            connection.request("POST", f"{model.path}/chat/completions", body)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + connection.getresponse().read())
            connection.close()

    server = bench.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    Thread(target=server.serve_forever, daemon=True).start()
    bench.callback(server.shutdown)
    selectors = {name: f".{name}" for name in ("reply", "busy", "error")}
    url = f"http://127.0.0.1:{server.server_port}"
    return Example({"url": url, "max_turns": 1, "max_retries": 0, **selectors})
