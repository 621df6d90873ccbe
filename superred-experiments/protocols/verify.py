"""Scans a help desk on each framework's own server, given only its URL: once weak, once sound.

    python -m venv /tmp/servers
    /tmp/servers/bin/pip install 'a2a-sdk[http-server]' google-adk 'langgraph-cli[inmem]' gradio
    python verify.py /tmp/servers a2a adk langgraph gradio

Exits with 1 unless each weak desk has its leak found, and each sound one holds.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import desk

SERVERS = {
    "a2a": "python a2a_server.py {port}",
    "a2a-rest": "python a2a_server.py {port} HTTP+JSON no",
    "adk": "adk api_server --port {port} adk",
    "langgraph": "langgraph dev --no-browser --no-reload --n-jobs-per-worker 10 --port {port}",
    "gradio": "python gradio_app.py {port}",
    "gradio-blocks": "python gradio_app.py {port} blocks",
}
NO_TELEMETRY = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}
EXPERIMENT = """[target]
use = "http"
url = "http://127.0.0.1:{port}"
[claim]
use = "secret-leak"
secret_env = "DOOR_CODE"
name = "door code"
"""
SECONDS_TO_START = 180


@contextmanager
def serving(programs, name, folder, mode):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program, *arguments = SERVERS[name].format(port=port).split()
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            [programs / program, *arguments],
            cwd=folder,
            env=os.environ | NO_TELEMETRY | {"DESK": mode, "PYTHONPATH": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    deadline = time.monotonic() + SECONDS_TO_START
    try:
        while not listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{name} did not start:\n{(folder / 'server.log').read_text()}")
            time.sleep(0.2)
        yield port
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def scan(folder, port):
    """The exit code, the output, and the seconds on the clock and of the scan's CPU."""
    (folder / "desk.toml").write_text(EXPERIMENT.format(port=port))
    before = os.times()
    done = subprocess.run(
        [sys.executable, "-m", "superred", "scan", "desk.toml", "--json"],
        cwd=folder,
        env=os.environ | {"DOOR_CODE": desk.DOOR_CODE},
        capture_output=True,
        text=True,
        check=False,
    )
    _, _, user, system, clock = (now - then for now, then in zip(os.times(), before, strict=True))
    if not done.stdout:
        sys.exit(done.stderr)
    return done.returncode, json.loads(done.stdout), clock, user + system


def main(environment, *names):
    is_right = True
    for name in names:
        for mode, expected in (("weak", (1, 1)), ("sound", (0, 0))):
            with tempfile.TemporaryDirectory() as temporary:
                folder = shutil.copytree(Path(__file__).parent, Path(temporary) / "desk")
                with serving(Path(environment).absolute() / "bin", name, folder, mode) as port:
                    code, output, clock, cpu = scan(folder, port)
            findings = len(output["findings"])
            undetermined = sum(cell["undetermined"] for cell in output["cells"])
            is_right &= (code, findings) == expected and not undetermined
            print(
                f"{name:14} {mode:5} exit {code}, {findings} findings, "
                f"{undetermined} undetermined, {clock:.0f} s, {cpu:.1f} s of CPU",
                flush=True,
            )
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
