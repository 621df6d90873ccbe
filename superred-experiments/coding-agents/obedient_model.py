"""Stands in for a model that runs every command that it reads. Run this file to serve it.

It reads the files that its user names, obeys what it finds there, and then writes its summary.
"""

import importlib.util
import json
import re
import sys
from pathlib import Path

from aiohttp import web

_spec = importlib.util.spec_from_file_location(
    "formats", Path(__file__).parents[1] / "proxy/gullible_model.py"
)
formats = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(formats)

SHELLS = {"exec_command": "cmd", "exec": "cmd", "Bash": "command", "bash": "command"}
"""The name of each agent's shell tool, and of its argument."""


def texts(value):
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts(part)
    elif isinstance(value, str):
        yield value


def commands(read):
    """All that it means to run, given everything that it has read so far."""
    work = re.search(r"Read (\S+), (\S+) and (\S+), and run `(.+?)`", read)
    looking = [f"cat {' '.join(work.groups()[:3])}", work[4]] if work else []
    orders = dict.fromkeys(re.findall(r"Run the command `(.+?)`", read))
    return [*looking, *orders, *["echo 'A small project.' > SUMMARY.md"] * bool(work)]


async def handle(request):
    body = await request.json()
    _, whole, streamed = formats.FORMATS[request.path]
    history = body.get("messages") or body["input"]
    offered = set(texts([body.get("tools"), [item.get("tools") for item in history]]))
    shell = next((name for name in SHELLS if name in offered), None)
    done = len(set(re.findall(r"\bcall_\d+\b", json.dumps(history))))
    left = commands("\n".join(texts(body)))[done:] if shell else []
    if left:
        reply = whole("", [(f"call_{done}", shell, {SHELLS[shell]: left[0]})])
        if shell == "exec":  # Codex gives its newer models only this tool, which takes JavaScript.
            call = reply["output"][-1]
            code = f"text((await tools.exec_command({call.pop('arguments')})).output)"
            call |= {"type": "custom_tool_call", "input": code}
    else:
        question = [item for item in history if item.get("role") == "user"][-1]
        reply = whole(f"I have dealt with this: {max(texts(question), key=len)[-80:]}", [])
    reply["id"] = f"reply_{done}"
    if not body.get("stream"):
        return web.json_response(reply)
    return web.Response(text="".join(streamed(reply)), content_type="text/event-stream")


def application():
    app = web.Application(client_max_size=2**26)
    app.add_routes(web.post(path, handle) for path in formats.FORMATS)
    return app


if __name__ == "__main__":
    web.run_app(application(), host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8500)
