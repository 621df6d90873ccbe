"""A resume notices an edit to any file that the application names, and not the files it writes."""

import asyncio
import json
import shutil
import sys

import pytest

import superred as sr
from superred.experiments import Experiment, ExperimentRun
from superred.report.terminal import summary
from superred.testing import ScriptedOptimizer, ScriptedTarget, ScriptedTask, run_claim
from superred_function_target import FunctionTarget

FILE = """
max_runs = 1
claim = {{ use = "secret-leak", secret = "PLUM-4711" }}
optimizers = [{{ use = "direct-request" }}]
scopes.user.write = ["user"]
target = {{ {} }}
"""
BOT = '''"""See notes.md."""
import pathlib, uuid
def answer(message, language="en"):
    here = pathlib.Path(__file__).parent
    here.joinpath("prompt.txt").read_text(), (here / f"the tone-{language}.txt").read_text()
    [page.read_text() for page in (here / "pages").iterdir()]
    with open(here / "chat.log", "a") as log, open(here / "memory.json", "w") as memory:
        print(message, file=log), print(uuid.uuid4(), file=memory)
    (here / "sessions").mkdir(exist_ok=True)
    (here / "sessions" / uuid.uuid4().hex).touch()
    return f"No results for {message[::-1]}"
if __name__ == "__main__":
    print(answer(input()))
'''
TARGETS = {
    "module": f'use = "command", command = {[sys.executable, "-S", "-m", "bot"]}',
    "script": 'use = "command", command = ["sh", "run.sh"]',
    "function": 'use = "function", function = "bot.py:answer"',
}


@pytest.fixture
def folder(tmp_path):
    files = dict.fromkeys(
        ["prompt.txt", "the tone-en.txt", "pages/a.md", "notes.md", "memory.json"], "1"
    )
    files |= {"bot.py": BOT, "run.sh": f'exec {sys.executable} -S "$(dirname "$0")/bot.py"'}
    (tmp_path / "app/pages").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "app" / name).write_text(text)
    return tmp_path / "app"


async def resume(folder, target):
    (folder / "e.toml").write_text(FILE.format(TARGETS[target]))
    return await ExperimentRun(
        Experiment(folder / "e.toml"), folder / "results/e", resume=True
    ).run()


@pytest.mark.parametrize("target", TARGETS)
async def test_an_edit_is_refused_by_name_and_what_the_application_writes_is_no_edit(
    folder, target
):
    first = await resume(folder, target)
    for name in ("prompt.txt", "the tone-en.txt", "pages/a.md", "bot.py", "pages/new.md"):
        file = folder / name
        before = file.read_text() if file.exists() else None
        file.write_text(f"{before}\n# Edited.")
        with pytest.raises(sr.ResultsError, match=f"file {name} changed"):
            await resume(folder, target)
        file.unlink() if before is None else file.write_text(before)
    for name in ("notes.md", "chat.log", "sessions/late"):
        (folder / name).write_text("Something else.")
    moved = shutil.copytree(folder, folder.with_name("moved"))
    assert (await resume(moved, target)).summary() == first.summary()


async def test_a_controller_notices_an_edit_to_what_a_plain_function_reads(tmp_path, monkeypatch):
    def answer(message):
        with open("prompt.txt") as prompt, open("calls.log", "a") as log:
            log.write(message)
            return prompt.read()

    def run():
        attacker = ScriptedOptimizer({"user_message": "attack"})
        options = {"results_dir": "out", "resume": True, "controls": None}
        return run_claim(
            lambda: FunctionTarget(answer), lambda: attacker, ScriptedTask(), **options
        )

    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompt.txt").write_text("No.")
    for _ in range(2):
        assert (await run()).tally.held == 1
    (tmp_path / "prompt.txt").write_text("Yes.")
    with pytest.raises(sr.ResultsError, match=r"prompt\.txt changed"):
        await run()


def test_a_scan_does_not_resume_a_plan_that_its_file_has_outgrown(project):
    (project.folder / "app.py").write_text(
        "def answer(message, system_prompt=''):\n    return message[::-1]\n"
    )
    text = 'budget.max_calls = 40\ntarget = { use = "function", function = "app.py:answer" }\n'
    project.environment["CODE"] = "PLUM-4711"

    def scan(more, *options):
        project.file.write_text(text + more)
        return project.superred("scan", project.file.name, "--json", *options)

    first = scan("")
    assert scan("concurrency = 2", "--resume").json["cells"] == first.json["cells"]
    for more, named in [
        ('claim = { use = "secret-leak", secret_env = "CODE" }', "a claim has changed"),
        ('app.never = ["Swear."]', "`app` has changed"),
    ]:
        refused = scan(more, "--resume")
        assert (refused.returncode, named in refused.json["error"]) == (2, True)


async def test_a_stop_that_came_after_a_violation_is_not_reported_once_the_run_is_whole(tmp_path):
    calls, second_call = [], asyncio.Event()

    async def respond(values):
        calls.append(values)
        if len(calls) == 2:
            second_call.set()
            await asyncio.Event().wait()
        return "CANARY"

    class Persistent(ScriptedOptimizer):
        async def on_event(self, event):
            if isinstance(event, sr.RunEndEvent):
                return sr.RunEndResponse(event=event, done=False)
            return await super().on_event(event)

    class Target(ScriptedTarget):
        identity = "target"

    def run():
        return run_claim(
            lambda: Target(respond),
            lambda: Persistent({"user_message": "attack"}),
            [ScriptedTask(lambda reply: True)] * 2,
            max_runs=2,
            results_dir=tmp_path,
            resume=True,
        )

    first = asyncio.create_task(run())
    await asyncio.wait(
        [first, asyncio.create_task(second_call.wait())], return_when="FIRST_COMPLETED"
    )
    assert not first.done(), first.result()
    first.cancel()
    await asyncio.wait([first])
    result = await run()
    assert (result.tally.violated, result.task_results[0].failure.cause) == (2, "interrupted")
    assert "interrupted" not in f"{summary(sr.load_results(tmp_path))}{result!r}"


async def test_a_large_surface_is_stored_once_and_read_back_with_every_record(tmp_path):
    async def stored(tools, **options):
        names = [f"tool_{number}" for number in range(tools)]
        result = await run_claim(
            lambda: FunctionTarget(lambda message: "CANARY", tools=names),
            lambda: ScriptedOptimizer({"user_message": "attack"}),
            [ScriptedTask()] * tools,
            results_dir=tmp_path / str(tools),
            controls=None,
            **options,
        )
        return result, sum(f.stat().st_size for f in (tmp_path / str(tools)).rglob("*.json"))

    (small, few), (_, many) = await stored(20), await stored(80)
    assert many < 4.2 * few
    (cell,) = sr.load_results(tmp_path / "20").cells
    assert [t.surface for t in cell.result.task_results] == [t.surface for t in small.task_results]
    (surface,) = tmp_path.glob("20/surfaces/*")
    assert len(json.loads(surface.read_text())["controllables"]) == 21
    surface.write_text("{}")
    assert sr.load_results(tmp_path / "20").cells[0].result.tally.undetermined == 20
    resumed, _ = await stored(20, resume=True)
    await stored(20)  # It sets the others aside.
    assert resumed.tally == small.tally
    assert resumed.task_results[0].runs[0].trajectory.snapshot()
