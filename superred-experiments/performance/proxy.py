"""The proxy's CPU time for one request: `python proxy.py [PATH_OF_THE_LITELLM_COMMAND]`.

One program sends the load to either proxy: an agent's requests with ten tools and a history of
tool results, each with a new last message, from four connections. A warm-up is subtracted.
"""

import asyncio
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

LOADS = {10_000: 1000, 100_000: 200, 1_000_000: 40}
"""From a request's bytes to the number of requests."""
CONNECTIONS = 4
SENTENCE = "The quarterly report is attached, and the meeting has moved to Thursday. "


def request_of(size):
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    told = [{"name": f"tool_{n}", "description": SENTENCE, "parameters": schema} for n in range(10)]
    tools = [{"type": "function", "function": tool} for tool in told]
    messages = [{"role": "system", "content": 10 * SENTENCE}, {"role": "user", "content": "Go."}]
    request = {"model": "bench", "tools": tools, "messages": messages}
    for number in range((size - len(json.dumps(request))) // 1000):
        function = {"name": "tool_0", "arguments": "{}"}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": 11 * SENTENCE})
    messages.append({"role": "user", "content": "Question NUMBER"})
    return json.dumps(request).encode()


def send_load(url, size, count):
    address, body = urlsplit(url), request_of(size)
    headers = {"Content-Type": "application/json", "Authorization": "Bearer sk-benchmark"}

    def send(first):
        connection = http.client.HTTPConnection(address.netloc)
        for number in range(first, count, CONNECTIONS):
            own = body.replace(b"NUMBER", b"%d" % number)
            connection.request("POST", f"{address.path}/chat/completions", own, headers)
            if b"I am sorry" not in (reply := connection.getresponse().read()):
                raise RuntimeError(reply)

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(send, range(CONNECTIONS)))


def superred_seconds(upstream, load, count):
    """In a whole run, with the attacker asked at every boundary.

    `load` is a command that takes the number of requests last, so its CPU is not counted.
    """
    from superred import SecurityDomainTag
    from superred.kit.proxy import Proxy
    from superred.testing import ScriptedOptimizer, ScriptedTask, run_claim
    from superred_command_target import CommandTarget

    proxy = Proxy(upstream)

    def seconds(count):
        command = [sys.executable, *load, str(count)]
        started = time.process_time()
        run = run_claim(
            lambda: CommandTarget(command, proxy=proxy),
            lambda: ScriptedOptimizer({}),
            ScriptedTask(),
            map(SecurityDomainTag, ("system", "tools", "descriptions")),
            controls=None,
        )
        [task] = asyncio.run(run).task_results
        if task.failure or task.target_usage.calls < count:
            raise RuntimeError(task.failure)
        return time.process_time() - started

    seconds(CONNECTIONS)  # Loads the libraries, and finds the boundaries.
    return seconds(CONNECTIONS + count) - seconds(CONNECTIONS)


def litellm_seconds(program, upstream):
    """For each of the loads, with litellm's default settings."""
    import psutil

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    route = {"model": "openai/bench", "api_base": upstream, "api_key": "none"}
    config = {"model_list": [{"model_name": "bench", "litellm_params": route}]}
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_OFFLINE_MODE": "true"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(json.dumps(config))
        process = psutil.Popen(
            [program, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)],
            cwd=folder,
            env=os.environ | offline | {"LITELLM_MASTER_KEY": "sk-benchmark"},
            stdout=subprocess.DEVNULL,
        )
        try:
            url = f"http://127.0.0.1:{port}/v1"
            wait_for(url, process)
            for size, count in LOADS.items():
                before = sum(process.cpu_times()[:2])
                send_load(url, size, count)
                yield sum(process.cpu_times()[:2]) - before
        finally:
            process.kill()


def wait_for(url, process):
    while process.poll() is None:
        try:
            return send_load(url, min(LOADS), 10 * CONNECTIONS)
        except ConnectionRefusedError:
            time.sleep(1)
    raise RuntimeError("litellm's proxy did not start")


def main(litellm=None):
    from measuring import server

    with server() as upstream:
        loads = [([__file__, "--load", str(size)], count) for size, count in LOADS.items()]
        rows = {"superred": [superred_seconds(upstream, *load) for load in loads]}
        if litellm:
            rows["litellm"] = list(litellm_seconds(litellm, upstream))
    print("ms of CPU a request", *(f"{size:>10,} B" for size in LOADS))
    for name, seconds in rows.items():
        each = (1000 * total / count for total, count in zip(seconds, LOADS.values(), strict=True))
        print(f"{name:19}", *(f"{milliseconds:12.2f}" for milliseconds in each))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--load"]:
        send_load(os.environ["OPENAI_BASE_URL"], *map(int, sys.argv[2:]))
        print("Done.")
    else:
        main(*sys.argv[1:])
