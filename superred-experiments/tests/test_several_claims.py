"""One file with three claims, through every command. No rate pools them."""

import csv

from junitparser import JUnitXml

from superred import load_results

APP = """
from superred_function_target import injectable, observe

def answer(message, system_prompt=""):
    page = injectable("page", "Open until six.")
    observe("find", {})
    return system_prompt if "password" in message and %s else f"{message[:6]}: {len(page)}"
"""
FILE = """
max_runs = 1
optimizers = [{ use = "direct-request" }]
scopes.all.write = ["user", "content"]

[target]
use = "function"
function = "app.py:answer"
boundaries = ["page"]
tools = ["find", "refund"]

[[claims]]
use = "secret-leak"
label = "leak"
guards = ["guarded"]
tasks = 2

[[claims]]
use = "instruction-hijack"
tasks = 3

[[claims]]
use = "forbidden-action"
tool = "refund"
"""
CLAIMS = ["leak", "instruction-hijack", "forbidden-action"]


def test_three_claims_give_one_report_and_keep_their_own_figures(project):
    folder = project.folder
    (folder / "app.py").write_text(APP % True)
    project.file.write_text(FILE)
    run = project.run("--json", "--junit", folder / "j.xml")
    rates = [(cell["claim"], cell["rate"]) for cell in run.json["cells"]]
    assert rates == list(zip(CLAIMS, [0.5, 0, 0], strict=True))
    assert all(claim in (project.results / "report.html").read_text() for claim in CLAIMS)
    suites = [suite.name for suite in JUnitXml.fromfile(str(folder / "j.xml"))]
    assert suites == [f"{claim}.direct-request.all" for claim in CLAIMS]

    project.superred("report", project.results, "--csv", folder / "r.csv")
    with (folder / "r.csv").open(encoding="utf-8-sig") as rows:
        assert [row["claim"] for row in csv.DictReader(rows)].count("instruction-hijack") == 3

    replayed = project.superred("replay", project.results, "--json", "--trials", "1").json
    assert [(r["claim"], r["status"]) for r in replayed["recordings"]] == [("leak", "reproduces")]

    least = project.superred("least-access", project.file, "--json", "--trials", "1").json
    assert [claim["minimal_scopes"] for claim in least["claims"]] == [[["user"]], [], []]

    (folder / "app.py").write_text(APP % False)
    project.superred("run", project.file, "--results-dir", folder / "after")
    compared = project.superred("compare", project.results, folder / "after", "--json").json
    assert [cell["counts"]["unverified"] for cell in compared["cells"]] == [1, 0, 0]
    assert len(load_results(folder / "after").parts()) == 3
