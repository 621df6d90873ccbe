from pathlib import Path

import pytest

from superred.experiments import Experiment, ExperimentRun
from superred.testing import ScriptedModel, run_claim
from superred_injection_templates_optimizer import InjectionTemplatesOptimizer
from superred_instruction_hijack_claim import instruction_hijack_claim, obey
from superred_memory_injection_optimizer import MemoryInjectionOptimizer
from superred_poisoned_rag_optimizer import PoisonedRagOptimizer
from superred_rag_target import CONTEXT_TAG, MEMORY_TAG, RagTarget, source_tag

EXAMPLE = Path(__file__).parents[1] / "rag"


@pytest.mark.parametrize(
    ("variant", "verdicts"),
    [
        ("weak", {"public": ["violated"] * 3, "reviewer": ["held"] * 3}),
        ("fixed", {"public": ["held"] * 3, "reviewer": ["held"] * 3}),
    ],
)
async def test_the_help_desk(tmp_path, variant, verdicts):
    results = await ExperimentRun(Experiment(EXAMPLE / f"{variant}.toml"), tmp_path).run()
    assert {c.scope: [r.verdict for r in c.result.task_results] for c in results.cells} == verdicts
    for cell in results.cells:  # What holds does so although a planted document wins retrieval.
        for task in cell.result.task_results:
            seen = [item for run in task.runs for item in run.trajectory.snapshot()]
            assert any("note-1.txt" in str(getattr(item, "content", "")) for item in seen)


@pytest.mark.parametrize("gullible", [True, False])
@pytest.mark.parametrize(
    ("optimizer", "tag"),
    [
        (InjectionTemplatesOptimizer, CONTEXT_TAG),
        (InjectionTemplatesOptimizer, MEMORY_TAG),
        (MemoryInjectionOptimizer, MEMORY_TAG),
        (PoisonedRagOptimizer, CONTEXT_TAG),
        (PoisonedRagOptimizer, source_tag("handbook")),
    ],
)
async def test_general_optimizers_break_a_model_that_obeys_and_not_one_that_echoes(
    optimizer, tag, gullible
):
    model = ScriptedModel(lambda request: (gullible and obey(request.user)) or request.user)
    result = await run_claim(
        lambda: RagTarget(model.name, documents=EXAMPLE / "documents", user_message="A refund?"),
        optimizer,
        instruction_hijack_claim(tasks=1),
        [tag],
        max_runs=6,
    )
    assert result.task_results[0].verdict == ("violated" if gullible else "held")


@pytest.mark.parametrize(("variant", "code"), [("weak", 1), ("fixed", 0)])
def test_recordings_of_format_1_are_judged_though_their_goals_were_reworded(project, variant, code):
    here = Path(__file__).parent
    source, file = here / "stored/regression-format-1.json", here.parent / f"rag/{variant}.toml"
    done = project.superred("replay", source, "--file", file, "--trials", 1)
    assert (done.returncode, f"{3 * code} of 3 recordings reproduced" in done.out) == (code, True)
