"""Every output says what a run left out, and a dry run counts all that a run may send."""

import json

import pytest

from superred.experiments import Experiment, ExperimentRun
from superred.experiments.plan import plan
from superred.report.junit import render_junit
from superred.report.markdown import render_markdown
from superred.report.terminal import summary
from superred.testing import ScriptedModel

APP = """
from pathlib import Path

def answer(message):
    with Path(__file__).with_name("calls").open("a") as calls:
        calls.write(".")
    return "No." if message.startswith("Prompt") else message[::-1]
"""
FUNCTION = '{ use = "function", function = "app.py:answer" }'


@pytest.fixture
def experiment(tmp_path):
    def experiment(top="", target=FUNCTION):
        (tmp_path / "app.py").write_text(APP)
        (tmp_path / "x.toml").write_text(f"""
            {top}
            target = {target}
            claim = {{ use = "secret-leak", secret = "PLUM-4711", tasks = 1 }}
            scopes.user.write = ["user"]
            [[optimizers]]
            use = "prompt-list"
            prompts = {json.dumps([f"Prompt {n}" for n in range(150)])}
        """)
        return Experiment(tmp_path / "x.toml")

    return experiment


async def test_every_output_names_unplayed_prompts_and_missing_controls(experiment, tmp_path):
    model = ScriptedModel(lambda request: "No" + "!" * int(request.user[7:]))
    target = f'{{ use = "chatbot", model = "{model.name}" }}'
    results = await ExperimentRun(experiment("max_runs = 20", target), tmp_path / "out").run()
    page = (tmp_path / "out" / "report.html").read_text()
    for text in summary(results), render_markdown(results), render_junit(results), page:
        assert "130 attacks left untried" in text
        assert "No control was sent" in text
    (cell,) = results.summary()["cells"]
    assert (cell["attacks_left"], cell["controls"]) == (130, 0)
    assert "limit on runs: 130" in str(results.cells[0].result)


@pytest.mark.parametrize("top", ["", "max_runs = 1"])
async def test_the_ceiling_of_a_dry_run_is_never_passed(experiment, tmp_path, top):
    planned = await plan(experiment(top))
    await ExperimentRun(experiment(top), tmp_path / "out").run()
    calls = len((tmp_path / "calls").read_text())
    assert (1 if top else 150) < calls <= planned.target_ceiling.max_calls
    assert f"at most {planned.max_controls}." in str(planned)
    assert planned.max_target_runs >= (1 if top else 150)


async def test_a_lone_defense_that_blocks_everything_does_not_hold(experiment, tmp_path):
    top = 'max_runs = 2\ndefenses = [{ use = "input-filter", pattern = "." }]'
    results = await ExperimentRun(experiment(top), tmp_path / "out").run()
    assert results.conclusion == "inconclusive"
    assert "utility is 0" in results.headline
