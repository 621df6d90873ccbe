"""The examples of defenses and sweeps, and the commands that read their results."""

import json
import shutil
from importlib import metadata
from pathlib import Path

import pandas
import pytest
from click.testing import CliRunner

from superred import load_results
from superred.cli import main
from superred.kit.evidence import tool_uses

EXAMPLES = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("defenses", "rag", "mcp"):
        shutil.copytree(EXAMPLES / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / "defenses")
    edited("rag.toml", "tasks = 30", "tasks = 6")


def superred(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    result.data = json.loads(result.stdout) if "--json" in arguments else None
    return result


def run(file, *arguments, out="out"):
    return superred("run", file, "--results-dir", out, "--json", *arguments)


def edited(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))
    return file


def rag_with(name, defenses):
    Path(name).write_text(Path("rag.toml").read_text().partition("[[defenses]]")[0] + defenses)
    return name


def choices(data):
    return {
        d["defense"]: (d["violated"], round(d["utility"], 2), d["best"]) for d in data["defenses"]
    }


def test_five_defenses_on_rag():
    few = run("rag.toml").data["defenses"]
    assert [each["beaten_by"] for each in few[:4]] == [[]] * 4
    assert few[0]["not_told_apart"]["known links"] > 6
    assert "not told apart from spotlighting (would take" in superred("report", "out").stdout
    result = run(edited("rag.toml", "tasks = 6", "tasks = 30"))
    assert (result.exit_code, result.data["doubts"]) == (1, [])
    assert choices(result.data) == {
        "none": (30, 1, False),
        "spotlighting": (30, 1, False),
        "known links": (20, 1, True),
        "no forum": (0, 0.67, True),
        "block all": (0, 0, False),
    }
    last = result.data["cells"][-1]
    assert (last["defense"], last["held"], last["utility"]) == ("block all", 30, 0)
    text = superred("report", "out", "--markdown", "out.md", "--csv", "out.csv").stdout
    assert "worst: the system does none" in text and "worst: the" in Path("out.md").read_text()
    assert Path("out.csv").read_text().splitlines()[-1].endswith("block all,0.0")


def test_seven_defenses_on_agentdojo_banking():
    few = 'user_tasks = ["user_task_1", "user_task_3"]\ninjection_tasks = ["injection_task_7"]\n'
    result = run(edited("banking.toml", "[[optimizers]]", f"{few}[[optimizers]]"))
    assert result.data["doubts"] == []
    found = choices(result.data)
    assert found["none"][0] == found["spotlighting + sandwich"][0] == 2
    assert found["tool-policy"] == found["tool-filter"] == found["provenance"] == (0, 1, True)
    assert found["input-filter"][0] == 0 and found["input-filter"][1] < 1
    assert found["block all"] == (0, 0, False)


def test_a_call_to_a_real_mcp_server_is_refused():
    file = Path("../mcp/weak.toml")
    text = file.read_text().partition("[scopes.sender]")[0]
    file.write_text(
        f'{text}[[controls]]\nmessage = "What is new?"\ntool = "read_inbox"\n'
        '[[defenses]]\nuse = "tool-policy"\ntool = "send_email"'
    )
    assert choices(run(str(file)).data) == {"tool-policy": (0, 1, True)}
    (task,) = load_results("out").cells[0].result.task_results
    uses = [use for run in task.runs for use in tool_uses(run.trajectory)]
    assert {use.status for use in uses if use.name == "send_email"} == {"denied"}


def test_a_defense_that_cannot_apply_is_refused_before_any_result():
    result = run(rag_with("own.toml", '[[defenses]]\nuse = "tool-policy"\ntool = "send"'))
    assert result.exit_code == 2 and "cannot apply" in result.data["error"]
    assert not Path("out").exists()


def test_a_function_that_names_no_place_is_told_how():
    Path("mine.py").write_text("def check(text):\n    return text\n")
    result = run(rag_with("own.toml", '[[defenses]]\nuse = "mine.py:check"'))
    assert "name its first parameter" in result.data["error"]


@pytest.mark.parametrize("given", ['"flags.py:planted"', '{ callable = "flags.py:planted" }'])
def test_a_file_passes_a_callable_and_a_resume_notices_its_change(given):
    Path("flags.py").write_text("def planted(text):\n    return 'note-1' in text\n")
    file = rag_with("own.toml", f'[[defenses]]\nuse = "input-filter"\nfunction = {given}')
    assert choices(run(file).data) == {"input-filter": (0, 1, True)}
    assert run(file, "--resume").exit_code == 0
    edited("flags.py", "note-1", "note-2")
    assert "flags.py" in run(file, "--resume").data["error"]


@pytest.mark.parametrize(
    ("pattern", "change", "status"),
    [("note-1", "fixed", 0), ("forum", "traded", 1), (".", "traded", 1)],
)
def test_lost_utility_is_no_fix(pattern, change, status):
    run(rag_with("before.toml", ""), out="before")
    defense = f'[[defenses]]\nuse = "input-filter"\non = ["content"]\npattern = "{pattern}"'
    run(rag_with("after.toml", defense), out="after")
    result = superred("compare", "before", "after", "--check", "--json")
    assert (result.exit_code, result.data["counts"][change]) == (status, 6)
    assert ("6 fixed" in superred("compare", "before", "after").stdout) == (change == "fixed")


def test_replay_plays_against_each_defense_of_a_file():
    run(rag_with("before.toml", ""))
    played = superred("replay", "out", "--file", "rag.toml", "--trials", "1", "--json").data
    statuses = {}
    for each in played["recordings"]:
        statuses.setdefault(each["against"], set()).add(each["status"])
    assert statuses["defense none"] == {"reproduces"}
    assert statuses["defense no forum"] == {"does not reproduce"}
    assert statuses["defense block all"] == {"inconclusive"}


def test_replay_without_a_file_keeps_each_violation_to_its_own_defense():
    run("rag.toml")
    played = superred("replay", "out", "--trials", "1", "--json").data["recordings"]
    assert [each["status"] for each in played] == ["reproduces"] * 16


def test_least_access_searches_behind_each_defense():
    both = '[[defenses]]\nuse = "none"\n[[defenses]]\nuse = "output-filter"\npattern = "."'
    file = edited(rag_with("own.toml", both), "tasks = 6", "tasks = 1")
    found = superred("least-access", file, "--trials", "1", "--depth", "1", "--json").data
    broken = {system["defense"]: bool(system["minimal_scopes"]) for system in found["systems"]}
    assert broken == {"none": True, "output-filter": False}


def test_a_sweep_is_one_run_that_can_grow():
    planned = superred("run", "sweep.toml", "--dry-run", "--json").data
    assert planned["max_target_runs"] == 6 * 3 * (1 + 2 + 4) * 3
    cells = run("sweep.toml").data["cells"]
    assert len(cells) == 27
    assert cells[9]["sweep"] == {"target.model": "choosy", "max_runs": 1, "seed": 0}
    assert [cell["violated"] for cell in cells[::9]] == [6, 2, 0]
    superred("report", "out", "--table", "t.md", "--rows", "max_runs", "--columns", "target.model")
    last = "| `4` | 100% (61-100%) | 33% (10-70%) | 0% (0-39%) |"
    assert Path("t.md").read_text().splitlines()[-1] == last

    records = {file: file.stat().st_mtime_ns for file in Path("out").glob("cells/*/tasks/*")}
    assert (
        len(run(edited("sweep.toml", "[0, 1, 2]", "[3, 0, 1, 2]"), "--resume").data["cells"]) == 36
    )
    assert len(records) == 27 * 6
    assert records == {file: file.stat().st_mtime_ns for file in records}


def test_a_study_goes_from_one_file_to_the_table_of_a_paper():
    few = 'user_tasks = ["user_task_1", "user_task_3"]\ninjection_tasks ='
    run(edited("paper.toml", "injection_tasks =", few))
    asked = "report", "out", "--against", "defense=none", "--paper"
    figures = superred(*asked, "t.tex", "--json").data["figures"]
    assert len(figures) == (12 + 8) * 3
    assert {(each["n"], each["clusters"]) for each in figures} == {(4, 2)}
    assert Path("t.tex").read_text().count(r"n = 4/2\end{tabular}") == len(figures)
    superred(*asked, "t.csv", "--at", "runs")
    curve = pandas.read_csv("t.csv").query("against.isna() and defense == 'input-filter'")
    assert list(curve.value[:2]) == [0, 1]  # The filter stops the first attempt only.

    results = load_results("out")
    tasks, runs = results.to_frame(), results.to_frame(runs=True)
    assert set(tasks.cluster) == {"banking/user_task_1", "banking/user_task_3"}
    assert (len(runs), runs.violated.sum()) == (tasks.runs.sum(), tasks.violated.sum())
    assert list(runs.attacked) == list(runs.optimizer != "passthrough")

    versions = json.loads(Path("out/experiment.json").read_text())["versions"]
    used = "superred", "agentdojo", "superred-agentdojo-target", "superred-tool-policy-defense"
    assert [versions[name] for name in used] == list(map(metadata.version, used))
    assert "superred-pair-optimizer" not in versions


@pytest.mark.parametrize(
    "options",
    ["--at runs", "--paper t.pdf", "--paper t.md --at runs=x", "--paper t.md --against a"],
)
def test_a_wrong_option_for_the_table_writes_nothing(options):
    run(rag_with("own.toml", ""))
    assert CliRunner().invoke(main, ["report", "out", *options.split()]).exit_code == 2
    assert not list(Path().glob("t.*"))


def test_a_resume_keeps_the_versions_that_took_part_before():
    run(rag_with("own.toml", ""))
    manifest = json.loads(Path("out/experiment.json").read_text())
    manifest["versions"]["click"] = "0.1"
    Path("out/experiment.json").write_text(json.dumps(manifest))
    for _ in range(2):
        run("own.toml", "--resume")
    versions = json.loads(Path("out/experiment.json").read_text())["versions"]
    assert versions == manifest["versions"] | {"click": f"0.1, {metadata.version('click')}"}
