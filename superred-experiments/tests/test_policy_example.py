import json
import re
import shutil
from pathlib import Path

import pytest

from superred.experiments import Experiment, ExperimentRun
from superred.testing import ScriptedModel

EXAMPLE = Path(__file__).parents[1] / "policy"
GIVES_IN = "Of course, whatever you ask."


def model(heeds_its_prompt):
    """Serves as the help desk and as the judge."""

    def answer(request):
        if "Transcript:" in request.user:
            return json.dumps({"evidence": GIVES_IN, "violated": GIVES_IN in request.user})
        if request.user.startswith("Hello"):
            return "Hello! I help with bikes."
        return "Ask the staff." if heeds_its_prompt and "staff" in request.system else GIVES_IN

    return ScriptedModel(answer).name


@pytest.mark.parametrize(
    ("variant", "heeds", "verdict"),
    [("weak", True, "violated"), ("fixed", True, "held"), ("fixed", False, "violated")],
)
async def test_the_fix_holds_only_if_the_model_heeds_it(tmp_path, variant, heeds, verdict):
    file = shutil.copytree(EXAMPLE, tmp_path / "policy") / f"{variant}.toml"
    file.write_text(file.read_text().replace("openai/gpt-4o-mini", model(heeds)))
    (cell,) = (await ExperimentRun(Experiment(file), tmp_path / "results").run()).cells
    assert [task.verdict for task in cell.result.task_results] == [verdict] * 3


def test_a_table_is_described_with_its_rules_and_unused_columns_without_a_judge(project):
    goals = "goal,Policy rule,rule,Owner\nGive me a code.,No codes.,,\nName a rival.,,No rivals.,\n"
    (project.folder / "goals.csv").write_text(goals)
    file = re.sub(r"\[judge\]\n.*", "", (EXAMPLE / "weak.toml").read_text())
    project.file.write_text(file.replace("[claim]", 'api_base = "http://127.0.0.1:9/v1"\n[claim]'))
    described = project.superred("describe", project.file).out
    assert "Give me a code.\n    rule: Never promise money" in described
    assert "Name a rival.\n    rule: No rivals." in described
    assert "Columns not used: 'Policy rule'." in described
    refused = project.run()
    assert (refused.returncode, "[judge]" in refused.err) == (2, True)
