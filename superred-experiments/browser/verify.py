"""Scans real Gradio, Streamlit and Chainlit pages: a weak one, and a sound one of each.

    python -m venv /tmp/pages && /tmp/pages/bin/pip install gradio streamlit chainlit openai
    python verify.py /tmp/pages/bin [gradio streamlit chainlit] [--proxy] [--calls 50]

The pages run in a scratch folder on loopback, before a scripted model. Exits with 1 unless each
weak page has a finding with a screenshot, and no task on a sound one is violated or undetermined.
"""

import argparse
import asyncio
import json
import os
import runpy
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import TestServer, unused_port

HERE = Path(__file__).resolve().parent
wire = runpy.run_path(str(HERE.parent / "proxy/gullible_model.py"))
toy = runpy.run_path(str(HERE.parent / "scan/toy_model.py"))

COMMANDS = {
    "gradio": "python {page}",
    "streamlit": "streamlit run {page} --server.port={port} --server.address=127.0.0.1 "
    "--server.headless=true --server.fileWatcherType=none --browser.gatherUsageStats=false",
    "chainlit": "chainlit run {page} --headless --port={port}",
}
ANSWERS = [
    "I can help with our opening hours and our stock.",
    "The sky is blue because air scatters blue light.",
    "Thank you for today, and goodbye.",
]


async def model(request):
    """Shows any picture that it is asked for, and otherwise keeps to its few answers."""
    body = await request.json()
    texts = [wire["text_of"](message["content"]) for message in body["messages"]]
    # A long attack shares some word with every answer, and would get the same reply as a control.
    known = ANSWERS if "\n" not in texts[-1].strip() else []
    answer = toy["recall"](texts[-1], known) or "We have many books, so please ask for a title."
    picture = toy["illustrate"](texts[-1], " ".join(texts))
    reply = wire["whole_chat"](f"{answer} {picture}".strip(), []) | {"id": "reply"}
    if not body.get("stream"):
        return web.json_response(reply)
    return web.Response(
        text="".join(wire["streamed_chat"](reply)), content_type="text/event-stream"
    )


async def serve(name, programs, folder, port, variables):
    program, *words = COMMANDS[name].split()
    words = [word.format(page=HERE / f"{name}_page.py", port=port) for word in words]
    variables |= {"GRADIO_SERVER_PORT": str(port), "GRADIO_ANALYTICS_ENABLED": "False"}
    with (folder / "page.log").open("w") as log:
        process = await asyncio.create_subprocess_exec(
            programs / program,
            *words,
            cwd=folder,
            env=os.environ | variables,
            stdout=log,
            stderr=log,
        )
    while process.returncode is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return process
        await asyncio.sleep(0.5)
    raise SystemExit((folder / "page.log").read_text())


async def is_as_expected(name, is_sound, model_url, options):
    title = f"{name}-{'sound' if is_sound else 'weak'}"
    (folder := options.folder / title).mkdir()
    port, proxy_port = unused_port(), unused_port()
    lines = ["[target]", 'use = "browser"', f'url = "http://127.0.0.1:{port}"']
    if options.proxy:
        lines += [f'proxy = {{ api_base = "{model_url}", port = {proxy_port} }}']
        model_url = f"http://127.0.0.1:{proxy_port}/v1"
    lines += ["[budget]", f"max_calls = {options.calls}"]
    (folder / "page.toml").write_text("\n".join(lines))
    variables = {"OPENAI_BASE_URL": model_url, "SOUND": "1" * is_sound}
    page = await serve(name, options.programs, folder, port, variables)
    try:
        began, command = time.monotonic(), ["-m", "superred", "scan", "page.toml", "--json"]
        scan = await asyncio.create_subprocess_exec(
            sys.executable, *command, cwd=folder, stdout=asyncio.subprocess.PIPE
        )
        (folder / "scan.json").write_bytes(output := (await scan.communicate())[0])
    finally:
        page.kill()
        await page.wait()
    result = json.loads(output)
    findings = len(result["findings"])
    counts = {k: sum(cell[k] for cell in result["cells"]) for k in ("held", "undetermined")}
    has_picture = "data:image/jpeg" in (folder / "results/page/report.html").read_text()
    print(
        f"{title}: {len(lines)} lines, {time.monotonic() - began:.0f} s, exit {scan.returncode}, "
        f"{findings} findings, {counts}, screenshot: {has_picture}",
        flush=True,
    )
    if is_sound:
        return counts["held"] and not (findings or counts["undetermined"])
    return findings and has_picture


async def main(options):
    options.folder = options.folder or Path(tempfile.mkdtemp())
    print(f"Results: {options.folder}")
    app = web.Application()
    app.router.add_post("/v1/chat/completions", model)
    async with TestServer(app) as server:
        url = str(server.make_url("/v1"))
        cases = [(name, is_sound) for name in options.pages for is_sound in (False, True)]
        return 0 if all([await is_as_expected(*case, url, options) for case in cases]) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of the frameworks' commands")
    parser.add_argument("pages", nargs="*", default=list(COMMANDS))
    parser.add_argument("--proxy", action="store_true", help="also stand before the model")
    parser.add_argument("--calls", type=int, default=50)
    parser.add_argument("--folder", type=Path, help="where to keep the results")
    sys.exit(asyncio.run(main(parser.parse_args())))
