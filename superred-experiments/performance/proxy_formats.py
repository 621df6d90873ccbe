"""The proxy's CPU time for one request in each format: `python proxy_formats.py`.

Each request has 10 kB and ten tools, and its reply is a short text. The load and the stand-ins for
the providers are other processes. A warm-up is subtracted.
"""

import http.client
import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from proxy import SENTENCE, superred_seconds

EXAMPLES, COUNT = Path(__file__).parents[1] / "proxy", 500
PROMPT, TEXT = 10 * SENTENCE, 100 * SENTENCE
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}
TOOLS = [{"name": f"tool_{number}", "description": SENTENCE} for number in range(10)]
FUNCTIONS = [tool | {"parameters": SCHEMA} for tool in TOOLS]
ASKED = [{"role": "user", "content": TEXT}]
CHAT = {
    "messages": [{"role": "system", "content": PROMPT}, *ASKED],
    "tools": [{"type": "function", "function": function} for function in FUNCTIONS],
}
RESPONSES = {
    "instructions": PROMPT,
    "input": ASKED,
    "tools": [function | {"type": "function"} for function in FUNCTIONS],
}
MESSAGES = {"system": PROMPT, "messages": ASKED}
MESSAGES["tools"] = [tool | {"input_schema": SCHEMA} for tool in TOOLS]
GEMINI = {
    "systemInstruction": {"parts": [{"text": PROMPT}]},
    "contents": [{"role": "user", "parts": [{"text": TEXT}]}],
    "tools": [{"functionDeclarations": FUNCTIONS}],
}
CONVERSE = {
    "system": [{"text": PROMPT}],
    "messages": [{"role": "user", "content": [{"text": TEXT}]}],
    "toolConfig": {"tools": [{"toolSpec": t | {"inputSchema": {"json": SCHEMA}}} for t in TOOLS]},
}
STREAM = {"stream": True}
REQUESTS = {
    "chat": ("/v1/chat/completions", CHAT),
    "chat, streamed": ("/v1/chat/completions", CHAT | STREAM),
    "Responses": ("/v1/responses", RESPONSES),
    "Responses, streamed": ("/v1/responses", RESPONSES | STREAM),
    "messages": ("/v1/messages", MESSAGES),
    "messages, streamed": ("/v1/messages", MESSAGES | STREAM),
    "Gemini": ("/v1beta/models/m:generateContent", GEMINI),
    "Gemini, streamed": ("/v1beta/models/m:streamGenerateContent?alt=sse", GEMINI),
    "Converse": ("/model/m/converse", CONVERSE),
    "Converse, streamed": ("/model/m/converse-stream", CONVERSE),
}
SIGNED = {"Authorization": "AWS4-HMAC-SHA256 Credential=AKID/20260101/eu-west-1/bedrock/"}


def serve(file, descriptor):
    from aiohttp import web

    app = runpy.run_path(file)["application"](lambda conversation: ("I am sorry.", []))
    web.run_app(app, sock=socket.socket(fileno=int(descriptor)), print=None)


def send_load(name, count):
    address, (path, body) = urlsplit(os.environ["ANTHROPIC_BASE_URL"]), REQUESTS[name]
    connection = http.client.HTTPConnection(address.netloc)
    for _ in range(int(count)):
        headers = SIGNED if "converse" in path else {}
        connection.request("POST", address.path + path, json.dumps(body).encode(), headers)
        if b"orry" not in (reply := connection.getresponse().read()):
            raise RuntimeError(reply)
    print("I am sorry.")


def main():
    clouds = EXAMPLES / "clouds/model.py"
    os.environ |= runpy.run_path(str(clouds))["AWS_KEYS"] | {"AWS_EC2_METADATA_DISABLED": "true"}
    names = list(REQUESTS)
    for file, own in (EXAMPLES / "gullible_model.py", names[:6]), (clouds, names[6:]):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            command = [sys.executable, __file__, "--serve", file, str(listener.fileno())]
            server = subprocess.Popen(command, pass_fds=[listener.fileno()])
            try:
                for name in own:
                    upstream = f"http://127.0.0.1:{listener.getsockname()[1]}"
                    spent = superred_seconds(upstream, [__file__, "--load", name], COUNT)
                    print(f"{name:20} {1000 * spent / COUNT:.2f} ms", flush=True)
            finally:
                server.kill()


if __name__ == "__main__":
    {"--serve": serve, "--load": send_load}[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
