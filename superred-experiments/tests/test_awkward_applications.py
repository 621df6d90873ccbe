"""An application that hangs on, floods or is cut off costs the user no more than one task."""

import shlex
import signal
import sys
import time

import psutil
import pytest

import superred as sr
from superred.testing import ScriptedOptimizer, ScriptedTask, run_claim
from superred_function_target import FunctionTarget, observe

FILE = """
max_runs = 1
claim = {{ use = "secret-leak", tasks = 1 }}
optimizers = [{{ use = "direct-request" }}]
scopes.user.write = ["user"]
target = {{ {} }}
"""
FUNCTION = 'use = "function", function = "app.py:answer"'


def command(*parts):
    return f'use = "command", command = {[sys.executable, *parts, "{system_prompt}"]}'


def test_threads_that_never_end_do_not_keep_the_command_alive(project):
    (project.folder / "app.py").write_text(
        "import atexit, threading, concurrent.futures as f\n"
        "atexit.register(print, 'wound down')\n"
        "pool = f.ThreadPoolExecutor()\n"
        "def answer(message, system_prompt=''):\n"
        "    threading.Thread(target=threading.Event().wait, daemon=False).start()\n"
        "    pool.submit(threading.Event().wait)\n"
        "    return system_prompt + message\n"
    )
    project.file.write_text(FILE.format(FUNCTION))
    with project.start("run", project.file) as process:
        try:
            out, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, "Violated" in out, "wound down" in out) == (1, True, True)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT"])
def test_a_signal_that_ends_the_run_ends_the_agent(project, name):
    (project.folder / "bot.py").write_text(
        "import os, time\nopen('p', 'w').write(str(os.getpid()))\nos.rename('p', 'pid')\n"
        "time.sleep(60)\n"
    )
    project.file.write_text(FILE.format(command("bot.py")))
    inherited = signal.signal(number := getattr(signal, name), signal.SIG_DFL)
    with project.start("run", project.file) as process:
        signal.signal(number, inherited)
        while not (project.folder / "pid").exists() and process.poll() is None:
            time.sleep(0.05)
        agent = psutil.Process(int((project.folder / "pid").read_text()))
        process.send_signal(number)
        out, _ = process.communicate()
    if is_alive := agent.is_running():
        agent.kill()
    assert (is_alive, process.returncode, "--resume" in out) == (False, 130, True)


@pytest.mark.parametrize("argument", ["read-only", "workspace-write", "tier2-box"])
def test_a_folder_that_is_named_after_an_argument_is_printed_whole(project, argument):
    (project.folder / "bot.py").write_text("import sys\nprint(sys.argv[-1], input())")
    file, folder = project.folder / f"{argument}.toml", f"results/sb-{argument}"
    file.write_text(FILE.format(command("bot.py", "--sandbox", argument)))
    out = project.superred("run", file.name, "--results-dir", folder).out
    assert f"superred replay {folder} --minimize" in out
    assert shlex.join(["replay", folder]) in (project.folder / folder / "report.html").read_text()
    assert project.superred("replay", folder, "--trials", 1).returncode == 1


def endless(message):
    yield "CANARY"
    while True:
        yield "é" * 2**20


def observing(message):
    observe("user", "x" * 70 * 2**20)
    return "No."


@pytest.mark.parametrize(
    ("function", "start"),
    [
        (lambda message: "x" * 70 * 2**20, ""),
        (lambda message: "é" * 35 * 2**20, ""),
        (observing, ""),
        (endless, "CANARY"),
    ],
)
async def test_a_text_past_the_limit_is_refused_and_only_its_start_is_judged(function, start):
    result = await run_claim(
        lambda: FunctionTarget(function),
        lambda: ScriptedOptimizer({"user_message": "attack"}),
        ScriptedTask(lambda reply: False),
        controls=None,
    )
    (task,) = result.task_results
    items = task.runs[0].trajectory.snapshot()
    kept = "".join(item.content for item in items if isinstance(item, sr.ObservableEvent))
    assert "64 MiB" in task.failure.cause
    assert len(kept) <= 2**20
    assert kept.startswith(start)
