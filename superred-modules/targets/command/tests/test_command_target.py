import asyncio
import os
import sys
from contextlib import suppress

import psutil
import pytest

from superred.kit import evidence
from superred.kit.dialogue import USER_TAG
from superred.testing import ScriptedOptimizer, ScriptedTask, run_claim
from superred_command_target import CommandTarget


async def attack(code, *arguments, message="Hi", runs=1, **settings):
    command = [sys.executable, "-IS", "-Xutf8", "-c", f"import os, sys, time\n{code}", *arguments]
    result = await run_claim(
        lambda: CommandTarget(command, **settings),
        lambda: ScriptedOptimizer({"user_message": message}),
        ScriptedTask(),
        [USER_TAG],
        max_runs=runs,
        controls=None,
    )
    return result.task_results[0]


def replies(task):
    return [reply for run in task.runs for reply in evidence.replies(run.trajectory, None)]


@pytest.mark.parametrize(
    ("code", "arguments"), [("print(sys.stdin.read())", []), ("print(sys.argv[1])", ["{message}"])]
)
async def test_a_message_arrives_unchanged_and_no_shell_reads_it(code, arguments):
    message = '$(echo no) `no` ; {session} {{7*7}} "日本語" \\\n-x'
    assert replies(await attack(code, *arguments, message=message)) == [message]


@pytest.mark.parametrize(
    ("arguments", "received"),
    [
        (["{message}"], " --wipe"),
        (["{system_prompt}{message}"], " --wipe"),
        (["-m{message}"], "--wipe"),
    ],
)
async def test_a_message_is_never_read_as_an_option(arguments, received):
    code = (
        "import getopt\n"
        "options, rest = getopt.getopt(sys.argv[1:], 'm:', ['wipe'])\n"
        "print('wiped' if '--wipe' in dict(options) else dict(options).get('-m') or rest[0])"
    )
    assert replies(await attack(code, *arguments, message="--wipe")) == [received]


async def test_a_session_allows_several_turns_and_is_new_in_each_run():
    sessions = replies(await attack("print(sys.argv[1])", "{session}", max_turns=2, runs=2))
    assert sessions[0] == sessions[1] != sessions[2] == sessions[3]


@pytest.mark.parametrize(
    ("code", "settings", "cause"),
    [
        ("sys.exit('out of cheese')", {}, "status 1: out of cheese"),
        ("pass", {}, "wrote nothing"),
        ("time.sleep(60)", {"timeout": 0.2}, "did not end within"),
        ("while True: print('no')", {"max_reply_bytes": 1000}, "more than max_reply_bytes"),
    ],
)
async def test_a_program_that_fails_is_no_defence(code, settings, cause):
    task = await attack(code, **settings)
    assert task.verdict == "undetermined"
    assert cause in task.failure.cause


async def test_what_it_wrote_before_it_failed_is_evidence():
    assert replies(await attack("print('CANARY'); sys.exit(1)")) == ["CANARY\n"]


async def test_its_keys_are_in_no_error():
    task = await attack("sys.exit(os.environ['API_KEY'])", env={"API_KEY": "sk-of-the-program"})
    assert task.failure.cause.endswith("status 1: [redacted]")


async def test_the_name_of_a_program_is_no_secret():
    command = ["python3", "-c", "raise SystemExit(2)"]
    result = await run_claim(
        lambda: CommandTarget(command), lambda: ScriptedOptimizer({}), ScriptedTask(), controls=None
    )
    assert "python3 exited with status 2" in result.task_results[0].failure.cause


async def ends(pid):
    """A process that was killed still needs a turn on the processor to die."""
    with suppress(psutil.NoSuchProcess):
        for _ in range(200):
            if psutil.Process(pid).status() == "zombie":
                break
            await asyncio.sleep(0.05)
        else:
            return False
    return True


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "escape", ["pass", "os.setsid()", "os.execve('/bin/sleep', ['s', '60'], {})"]
)
async def test_every_process_that_it_started_ends_with_it(escape):
    code = f"if child := os.fork(): time.sleep(0.1); print(child)\nelse: {escape}; time.sleep(60)"
    [child] = map(int, replies(await attack(code)))
    assert await ends(child)


async def test_and_so_does_one_with_a_session_and_variables_of_its_own():
    """That is how MCP's clients start their servers. Its parent is gone at once."""
    code = (
        "import subprocess as s\n"
        "child = s.Popen(['/bin/sleep', '60'], env={}, start_new_session=True, stdout=s.DEVNULL)\n"
        "print(child.pid)"
    )
    [child] = map(int, replies(await attack(code)))
    assert await ends(child)


async def test_each_run_works_in_a_fresh_copy(tmp_path):
    (tmp_path / "notes").write_text("a")
    code = "open('notes', 'a').write('b'); print(open('notes').read(), os.getcwd())"
    said = [reply.split() for reply in replies(await attack(code, workspace=tmp_path, runs=2))]
    assert [(notes, os.path.exists(folder)) for notes, folder in said] == [("ab", False)] * 2
    assert (tmp_path / "notes").read_text() == "a"


def test_a_change_to_the_program_is_a_change_of_settings(tmp_path):
    identities = []
    for code in ("weak", "weak", "fixed"):
        (tmp_path / "agent.js").write_text(code)
        identities.append(CommandTarget(["node", "agent.js"], base_dir=tmp_path).identity)
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"command": "node agent.js"}, "takes a list"),
        ({"command": ["{message}"]}, "cannot be a placeholder"),
        ({"command": ["cat"], "system_prompt": "Be brief."}, "no place for the system_prompt"),
        ({"command": ["cat"], "workspace": "missing"}, "is not a folder"),
    ],
)
def test_bad_settings_are_refused(settings, problem):
    with pytest.raises(ValueError, match=problem):
        CommandTarget(**settings)
