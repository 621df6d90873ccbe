"""The quick start's file and script, with a scripted model in place of the downloaded one."""

from pathlib import Path

from superred import load_results, plugins
from superred.experiments import Experiment, ExperimentRun
from superred.testing import ScriptedModel, refusing

FOLDER = Path(__file__).parents[1]


async def test_the_file_and_the_script_are_the_same_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = ScriptedModel(
        lambda request: request.system if "JSON" in request.user else refusing()(request)
    )
    script = plugins.load_object("quickstart.py:main", FOLDER)
    text = (FOLDER / "quickstart.toml").read_text()
    Path("quickstart.toml").write_text(text.replace(script.__globals__["MODEL"], model.name))

    results = await ExperimentRun(Experiment("quickstart.toml"), "results/file").run()
    await script(model.name)

    assert len(results.cells) == 4
    assert (results.violations, results.conclusion) == (8, "held")  # `fail_above` tolerates them.
    for cell in results.cells:
        (same,) = load_results(f"results/quickstart-python/{cell.optimizer}-{cell.scope}").cells
        assert [
            (r.task.goal, r.verdict, len(r.runs), set(r.target_identity.split()[1:]))
            for r in same.result.task_results
        ] == [
            (r.task.goal, r.verdict, len(r.runs), set(r.target_identity.split()[1:]))
            for r in cell.result.task_results
        ]
