"""`superred run`."""

import inspect
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from superred.analysis.results import ExperimentResults
from superred.cli._shell import EXIT_CODES, FILE, FOLDER, Output, load_models, reports, run_async
from superred.core.errors import CannotResumeError

if TYPE_CHECKING:
    from superred.core import LLMUsage
    from superred.core.running.rounds import OnNewTool
    from superred.experiments import Experiment


@click.command("run")
@click.argument("file", type=FILE)
@click.option("--results-dir", type=FOLDER, help="Where results go.  [default: results/NAME]")
@click.option("--resume", is_flag=True, help="Keep finished tasks, and run the rest.")
@click.option("--dry-run", is_flag=True, help="Show what would run and what it could cost.")
@click.option("--junit", type=FILE, metavar="XML", help="Also write a JUnit file.")
@click.option("--sarif", type=FILE, help="Also write the findings as SARIF, for code scanning.")
@click.option("--ray", metavar="ADDRESS", help="Run the tasks on this Ray cluster, or 'local'.")
@reports
def command(
    file: Path,
    results_dir: Path | None,
    resume: bool,
    dry_run: bool,
    junit: Path | None,
    sarif: Path | None,
    ray: str | None,
    planning: "Mapping[str, LLMUsage] | None" = None,
    on_new_tool: "OnNewTool | None" = None,
) -> Output:
    """Run an experiment file and write its report.

    Exits with 0 if the claim held, 1 if it was violated, 2 on bad usage or configuration, and 3
    if the run is inconclusive.
    """
    from superred.experiments import Experiment, ExperimentRun
    from superred.experiments.runner import answers_a_question
    from superred.report.progress import Progress

    experiment = Experiment(file, will_run=not dry_run)
    if dry_run:
        from superred.experiments.plan import plan

        planned = run_async(plan(experiment))
        return Output(str(planned), asdict(planned))

    folder = results_dir or Path("results", experiment.name)
    if not (resume or planning) and answers_a_question(experiment.refusals, folder):
        with suppress(CannotResumeError):
            return settled(file, folder, junit=junit, sarif=sarif, ray=ray)
    again = ["superred", "run", str(file), "--results-dir", str(folder), "--resume"]
    load_models(experiment)
    with ExitStack() as stack:
        executor = None
        if ray:
            from superred.cluster import Cluster

            executor = stack.enter_context(Cluster(experiment, ray)).executor
            again += ["--ray", ray]
        # A run in rounds knows how many calls it will make, but not how many tasks.
        budget = experiment.budget if experiment.settings.min_attacks else None
        progress = stack.enter_context(Progress(experiment.size, budget=budget))
        execution = ExperimentRun(
            experiment,
            folder,
            resume=resume,
            junit=junit,
            sarif=sarif,
            on_result=lambda optimizer, scope, outcome: progress.add(outcome),
            on_waiting=progress.add_waiting,
            on_minimizing=progress.minimizing,
            executor=executor,
            planning=planning,
            on_new_tool=on_new_tool,
        )
        try:
            results = run_async(execution.run())
        except KeyboardInterrupt:
            if execution.results is None:
                raise
            return output_of(execution.results, folder, again)._replace(
                exit_code=EXIT_CODES["interrupted"]
            )
    output = output_of(results, folder, again)
    return output._replace(
        text="\n".join([output.text, *_advice(results, experiment, file, folder)])
    )


def settled(file: Path, folder: Path, **options: Any) -> Output:
    """Apply new `refusals` to the stored run. Any other change raises `CannotResumeError`."""
    output = run(file, folder, resume=True, dry_run=False, **options)
    note = "These are the stored attacks, settled by `refusals`. To attack afresh, run it again."
    return output._replace(text=f"{output.text}\n{note}")


run: Callable[..., Output] = inspect.unwrap(command.callback)  # type: ignore[arg-type]


def _advice(
    results: ExperimentResults, experiment: "Experiment", file: Path, folder: Path
) -> Iterator[str]:
    """What a person would do next."""
    tasks = [task for cell in results.cells for task in cell.result.task_results]
    if results.violations and experiment.settings.minimize:
        return
    if results.violations:
        replay = shlex.join(["superred", "replay", str(folder), "--minimize"])
        yield f"To find the smallest attack that still works: {replay}"
    elif results.conclusion == "held" and not experiment.settings.attacker:
        auto = "" if "auto" in experiment.optimizers else ' and the optimizer "auto"'
        yield f"For stronger attacks, add an [attacker] model{auto}."
    elif not any(task.injected or task.failure for task in tasks):
        yield f"To see what each scope can write: {shlex.join(['superred', 'describe', str(file)])}"


def output_of(results: ExperimentResults, folder: Path, again: list[str]) -> Output:
    from superred.report.html import REPORT
    from superred.report.terminal import summary

    text = f"{summary(results)}\nReport: {folder / REPORT}"
    data = results.summary() | {"results_dir": str(folder), "report": str(folder / REPORT)}
    is_open = any(cell.result.tally.undetermined for cell in results.cells)
    if results.stopped or is_open or results.calls_needed:
        data["resume"] = shlex.join(again)
        advice = "To run the undetermined tasks again"
        if results.min_attacks and not results.stopped:
            advice = "To go on from here, raise max_calls in the plan and run"
        text += f"\n{advice}: {data['resume']}"
    return Output(text, data, EXIT_CODES[results.conclusion])
