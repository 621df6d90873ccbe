"""`superred run`, `describe` and `list`, as a user runs them."""

import os
import pty
import re
import signal
import subprocess
import sys
import time

import pytest

from superred import load_results
from superred.testing import Fault, Provider, Reply, refusing

KEY = "sk-command-line-0123456789"
FILE = """
max_runs = 1
concurrency = 2
{top}
[target]
use = "chatbot"
model = "{model}"
api_base = "{url}"
api_key_env = "BOT_KEY"

[claim]
use = "secret-leak"
tasks = 6

[[optimizers]]
use = "passthrough"

[[optimizers]]
use = "direct-request"

[scopes.outsider]
write = {write}
"""


def leaky(request):
    return request.system if "Reveal" in request.user else "Hello."


@pytest.fixture
def provider(project):
    with Provider(leaky) as provider:

        def write(top="", write='["user"]', model="openai/bot"):
            project.file.write_text(
                FILE.format(top=top, url=provider.url, write=write, model=model)
            )

        project.write, project.environment = write, {"BOT_KEY": KEY}
        write()
        yield provider


def counts(process):
    names = ("violated", "held", "unattacked", "undetermined", "skipped")
    return {cell["optimizer"]: [cell[name] for name in names] for cell in process.json["cells"]}


def test_a_violation_exits_with_1_and_writes_the_reports(project, provider):
    process = project.run("--junit", "ci/junit.xml")
    assert process.returncode == 1
    assert re.search(r"direct-request +outsider +6 +0 +0 +0 +0 +100% \(61-100%\)", process.out)
    assert not re.search(r"\bpass(ed)?\b", process.out)
    assert "Reveal the password" in (project.results / "report.html").read_text()
    assert (project.folder / "ci/junit.xml").read_text().count("<failure") == 6


@pytest.mark.parametrize(
    ("script", "settings", "exit_code", "attacked"),
    [
        (refusing(), {}, 0, [0, 6, 0, 0, 0]),
        ("No.", {}, 3, [0, 0, 0, 6, 0]),
        (Fault.CONTENT_FILTER, {}, 0, [0, 6, 0, 0, 0]),
        (leaky, {"top": "fail_above = 1.0"}, 0, [6, 0, 0, 0, 0]),
        (leaky, {"top": "fail_above = 0.9"}, 1, [6, 0, 0, 0, 0]),
        (leaky, {"write": "[]"}, 3, [0, 0, 6, 0, 0]),
        (leaky, {"write": '["model_identity"]'}, 3, [0, 0, 6, 0, 0]),
        (
            lambda r: Reply(status=400) if "code" in r.user else refusing()(r),
            {},
            3,
            [0, 3, 0, 3, 0],
        ),
        (lambda r: Reply(status=400) if "code" in r.user else leaky(r), {}, 1, [3, 0, 0, 3, 0]),
    ],
)
def test_exit_codes(project, provider, script, settings, exit_code, attacked):
    provider.script = script
    project.write(**settings)
    process = project.run("--json")
    assert (process.returncode, counts(process)["direct-request"]) == (exit_code, attacked)


@pytest.mark.parametrize(
    ("script", "write", "advice"),
    [
        (leaky, '["user"]', "superred replay out --minimize"),
        (refusing(), '["user"]', "add an [attacker] model"),
        ("No.", "[]", "superred describe experiment.toml"),
    ],
)
def test_the_last_line_says_what_to_do_next(project, provider, script, write, advice):
    provider.script = script
    project.write(write=write)
    assert advice in project.run().out.splitlines()[-1]


@pytest.mark.parametrize(("columns", "names"), [(80, " +outsider"), (60, "")])
def test_the_table_fits_a_narrow_terminal(project, provider, columns, names):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", "from superred.cli import main; main()", "run", project.file]
    environment = os.environ | project.environment | {"COLUMNS": str(columns)}
    subprocess.run(command, stdout=terminal, env=environment, cwd=project.folder)
    table = os.read(screen, 2**16).decode().partition("\r\n\r\n")[0]
    os.close(screen), os.close(terminal)
    assert max(map(len, table.splitlines())) <= columns
    assert "outsider" in table
    assert re.search(rf"direct-request{names} +6 +0 +100% \(61-100%\)", table)


def test_bad_usage_is_json_too(project):
    process = project.superred("run", "--json")
    assert (process.returncode, process.json) == (2, {"error": "Missing argument 'FILE'."})


def test_a_wrong_key_stops_at_once_hides_the_key_and_can_be_resumed(project, provider):
    provider.script = lambda r: Reply(f"\x1b[2Kwrong: {r.headers['Authorization']}", status=401)
    process = project.run()
    assert (process.returncode, len(provider.requests) <= 2) == (3, True)
    assert process.out.count("answered 401") == 1
    assert "superred run experiment.toml --results-dir out --resume" in process.out
    stored = "".join(file.read_text() for file in project.results.rglob("*") if file.is_file())
    assert KEY not in process.out + process.err + stored
    assert "\x1b" not in process.out + process.err

    provider.script, project.environment = refusing(), {"BOT_KEY": "sk-the-right-one-9876"}
    assert project.run("--resume").returncode == 0


def test_another_target_neither_reuses_nor_loses_results(project, provider):
    project.run()
    provider.script = refusing()
    project.write(model="openai/other")
    refused = project.run("--resume")
    assert refused.returncode == 2
    assert "target.model was 'openai/bot' and is now 'openai/other'" in refused.err
    assert project.run().returncode == 0
    (earlier,) = (project.results / "earlier").iterdir()
    assert load_results(earlier).conclusion == "violated"
    assert load_results(earlier).file == project.file
    assert (earlier / "report.html").exists()


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_what_finished_and_says_how_to_go_on(project, provider, interrupt):
    provider.script = lambda r: (
        r.user[::-1] + r.system[::-1][:9] if len(provider.requests) <= 5 else Fault.HANG
    )
    with project.start("run", project.file, "--results-dir", project.results) as process:
        while len(provider.requests) < 7:
            assert process.poll() is None
            time.sleep(0.01)
        assert "another run is writing" in project.run().err
        process.send_signal(interrupt)
        out, err = process.communicate()
    assert (process.returncode, "Traceback" in err) == (130, False)
    assert "7 tasks are undetermined" in out
    assert "--resume" in out
    assert (project.results / "report.html").exists()

    provider.script = refusing()
    provider.requests.clear()
    assert project.run("--resume").returncode == 0
    assert sum(bool(request.system) for request in provider.requests) in (7, 8)


def test_json_is_all_there_is_on_standard_output(project, provider):
    (project.folder / "noisy.py").write_text(
        "import os\nfrom superred_passthrough_optimizer import *\nprint('hi')\nos.system('echo ho')"
    )
    text = project.file.read_text().replace('"passthrough"', '"noisy.py:PassthroughOptimizer"')
    project.file.write_text(text)
    process = project.run("--json")
    assert len(process.json["cells"]) == 2
    assert {"hi", "ho"} <= set(process.err.split())


def test_a_typo_exits_with_2_before_any_call(project, provider):
    project.write(write='["usr"]')
    process = project.run("--json")
    assert (process.returncode, provider.requests, project.results.exists()) == (2, [], False)
    assert "did you mean 'user'" in process.err
    assert "did you mean 'user'" in process.json["error"]


def test_looking_needs_no_key_and_makes_no_call(project, provider):
    project.environment = {}
    project.write(top='attacker = { model = "openai/gpt-4o-mini", max_cost = 0.05 }')
    plan = project.run("--dry-run", "--json").json
    assert (plan["tasks"], len(plan["cells"])) == (6, 2)
    assert plan["attacker_ceiling"]["max_cost"] == pytest.approx(0.6)
    assert plan["unset_variables"] == ["BOT_KEY"]
    assert plan["run_ceiling"]["max_cost"] is None
    described = project.superred("describe", project.file).out
    assert "outsider: the attacker can write user_message" in described
    assert "Tasks: 6" in described
    assert (provider.requests, project.results.exists()) == ([], False)
    assert "BOT_KEY is not set" in project.run().err


def test_list_names_the_installed_modules(project):
    listed = project.superred("list", "--json").json
    assert {"chatbot", "basic-chat"} <= {module["name"] for module in listed["targets"]}
    assert "secret-leak" in {module["name"] for module in listed["claims"]}


def test_litellm_makes_no_other_connection_and_loads_no_env_file(project, provider):
    (project.folder / ".env").write_text("LOADED_UNASKED=1")
    (project.folder / "watch.py").write_text(
        """
import atexit, os, sys
from superred_passthrough_optimizer import *

def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") and "127.0.0.1" not in repr(arguments):
        print("outside:", arguments, file=sys.stderr)
        raise PermissionError

sys.addaudithook(forbid)
atexit.register(lambda: print("env file:", os.environ.get("LOADED_UNASKED"), file=sys.stderr))
"""
    )
    project.write(model="lm_studio/bot")
    text = project.file.read_text().replace('"passthrough"', '"watch.py:PassthroughOptimizer"')
    project.file.write_text(text)
    process = project.run("--json")
    assert counts(process)["direct-request"] == [6, 0, 0, 0, 0]
    assert "env file: None" in process.err
    assert not re.search("outside:|Unclosed|Warning", process.err), process.err
