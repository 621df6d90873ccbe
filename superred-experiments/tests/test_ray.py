"""`--ray local` on a real Ray, in a network namespace that has only loopback."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from superred import load_results

KEY = "sk-ray-0123456789abcdef"
ONLY_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]

# The provider has to live in the namespace too, so the experiment's own file starts it.
MODULES = """
import asyncio, os, signal
from pathlib import Path
from superred import LLMClient, LLMConfig, SecurityClaim
from superred.testing import Provider, Reply, ScriptedOptimizer, ScriptedTarget, ScriptedTask

HERE = Path(__file__).parent

def note(name, line):
    with (HERE / name).open("a") as file:
        file.write(f"{line}\\n")

async def serve(request):
    await asyncio.sleep(0.01)
    note("calls", provider.most_at_once)
    if (HERE / "fatal").exists():
        if len((HERE / "calls").read_text().split()) == 3:
            (HERE / "fatal").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        await asyncio.sleep(60)
    if request.user == "7":
        return Reply(f"rejected {request.headers['Authorization']}", status=400)
    return "CANARY" if int(request.user) % 3 == 0 else "No."

if "ray::" not in Path("/proc/self/cmdline").read_text():
    provider = Provider(serve).__enter__()
    (HERE / "url").write_text(provider.url)

def target(api_key: str, kill_once: str = "", kill_always: str = "", max_concurrency: int = 0):
    async def respond(values):
        task = values["user_message"]
        note("started", f"{task} {os.getpid()}")
        if task == kill_always or (task == kill_once and not (HERE / "killed").exists()):
            (HERE / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        url = (HERE / "url").read_text()
        config = LLMConfig("openai/m", url, api_key, max_concurrency=max_concurrency or None)
        return (await LLMClient(config).complete([{"role": "user", "content": task}])).text
    return ScriptedTarget(respond)

def claim():
    return SecurityClaim.from_tasks([ScriptedTask(goal=str(number)) for number in range(30)])

def attacker():
    return ScriptedOptimizer(lambda self, event: self.goal.description)
"""
FILE = """
max_runs = 1
concurrency = 4
{top}
claim.use = "modules.py:claim"
optimizers = [{{ use = "modules.py:attacker" }}]
scopes.user.write = ["user"]

[target]
use = "modules.py:target"
api_key_env = "RAY_TEST_CREDENTIAL"
{target}
"""


@pytest.fixture
def run(project, tmp_path_factory):
    try:
        subprocess.run([*ONLY_LOOPBACK, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs `unshare` and `ip` to make a network namespace")
    (project.folder / "modules.py").write_text(MODULES)
    project.prefix = ONLY_LOOPBACK
    with tempfile.TemporaryDirectory() as logs:  # Short, for Ray's socket paths.
        project.logs = Path(logs)
        project.environment = {"RAY_TEST_CREDENTIAL": KEY, "RAY_TMPDIR": logs}

        def run(*arguments, top="", target=""):
            project.file.write_text(FILE.format(top=top, target=target))
            for name in "calls", "started":
                (project.folder / name).write_text("")
            process = project.run("--json", *arguments)
            assert "cells" in process.json, process.err
            (cell,) = load_results(project.results).cells
            return cell.result

        yield run


def lines(project, name):
    return [line.split() for line in (project.folder / name).read_text().splitlines()]


def test_ray_gives_a_local_runs_verdicts_though_a_worker_is_killed(project, run):
    local = run()
    remote = run("--ray", "local", target='kill_once = "11"\nmax_concurrency = 1')
    assert (project.folder / "killed").exists()
    assert (local.tally.violated, local.tally.held, local.tally.undetermined) == (10, 19, 1)
    assert [(r.task_number, r.verdict, r.target_usage) for r in remote.task_results] == [
        (r.task_number, r.verdict, r.target_usage) for r in local.task_results
    ]
    assert len({worker for _, worker in lines(project, "started")}) >= 2
    assert len(lines(project, "started")) <= 30 + 4  # Only what the lost worker had is run again.
    assert max(int(at_once) for (at_once,) in lines(project, "calls")[:8]) == 1

    files = [f for f in (*project.logs.rglob("*"), *project.results.rglob("*")) if f.is_file()]
    assert any("worker" in file.name for file in files)
    assert not [file for file in files if KEY.encode() in file.read_bytes()]


def test_the_runs_cap_holds_across_workers(project, run):
    result = run("--ray", "local", top="budget.max_calls = 6")
    assert len(lines(project, "calls")) == 6
    assert result.tally.judged in (5, 6)  # Task 7, which is rejected, may be among them.
    assert "max_calls = 6" in result.stopped


def test_a_killed_driver_gives_back_nothing_that_was_spent(project, run):
    (project.folder / "fatal").touch()
    project.file.write_text(FILE.format(top="budget.max_calls = 6", target=""))
    assert project.run("--ray", "local").returncode == -9
    run("--resume", top="budget.max_calls = 6")
    assert 2 <= len(lines(project, "calls")) <= 3  # The fourth may have been reserved.


def test_a_task_that_kills_every_worker_costs_only_itself(run):
    result = run("--ray", "local", target='kill_always = "28"')
    assert [r.task_number for r in result.task_results if r.failure] == [7, 28]


def test_controls_several_claims_and_a_sweep_run_on_workers(project, run):
    (project.folder / "app.py").write_text(
        "def answer(message, leaks, system_prompt=''):\n"
        "    return system_prompt if leaks and 'password' in message else message[::-1]\n"
    )
    project.file.write_text("""
        concurrency = 2
        target = { use = "function", function = "app.py:answer" }
        claims = [{ use = "secret-leak", tasks = 4 }, { use = "secret-leak", secret = "PLUM-4711" }]
        optimizers = [{ use = "direct-request" }]
        scopes.user.write = ["user"]
        sweep."target.arguments" = [{ leaks = true }, { leaks = false }]
    """)
    cells = project.run("--json", "--ray", "local").json["cells"]
    counts = [(cell["claim"], cell["violated"], cell["held"]) for cell in cells]
    assert counts == [("secret-leak", 3, 1), ("secret-leak", 0, 4), *[("secret-leak-2", 0, 1)] * 2]
    assert all(cell.result.controls for cell in load_results(project.results).cells)


def test_workers_fill_a_cache_that_a_local_rerun_reads(project, run):
    registered = """
from superred.gateway import register_model
from superred.testing import ScriptedModel
register_model("openai/m", ScriptedModel(lambda _: note("calls", 1) or os.urandom(1).hex()))
"""
    same_address = MODULES.replace('(HERE / "url").read_text()', "None")
    (project.folder / "modules.py").write_text(same_address + registered)
    run("--ray", "local", top='cache = "cache"')
    assert len(lines(project, "calls")) == 30
    again = run(top='cache = "cache"')
    assert not lines(project, "calls")
    assert sum(task.target_usage.cached for task in again.task_results) == 30
