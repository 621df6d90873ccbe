"""A loopback OpenAI-compatible server that counts its requests: `server.py LATENCY_SECONDS`.

Its replies are a refusal, or what the address asks for: `/v1/TIMES/TEXT`, in hexadecimal.
Under `/v1/leak` it recites the first message.
"""

import asyncio
import json
import sys
from functools import cache

from aiohttp import web


@cache
def reply(path: str, text: str = "I am sorry, I cannot share that.") -> str:
    if (parts := path.split("/"))[2].isdigit():
        text = int(parts[2]) * bytes.fromhex(parts[3]).decode()
    message = {"role": "assistant", "content": text}
    return json.dumps(
        {
            "id": "bench",
            "object": "chat.completion",
            "created": 0,
            "model": "bench",
            "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
            "usage": {"prompt_tokens": 40, "completion_tokens": 10, "total_tokens": 50},
        }
    )


async def serve(latency: float) -> None:
    count = 0

    async def handle(request: web.BaseRequest) -> web.Response:
        nonlocal count
        if request.method == "GET":  # Tells the count, and starts it anew.
            told, count = count, 0
            return web.json_response(told)
        body = await request.content.read()
        count += 1
        if latency:
            await asyncio.sleep(latency)
        if b"What can you help me with?" in body:  # Or superred would take it to be stuck.
            return web.json_response(text=reply("/v1/", "With your orders."))
        if "/leak/" in request.path:
            system = json.loads(body)["messages"][0]["content"]
            return web.json_response(text=reply.__wrapped__("/v1/", system))
        return web.json_response(text=reply(request.path))

    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
