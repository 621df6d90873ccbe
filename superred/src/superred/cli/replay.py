"""`superred replay`."""

from pathlib import Path

import click

from superred.cli._shell import EXIT_CODES, FILE, Output, load_models, reports, run_async


@click.command("replay")
@click.argument("source", type=click.Path(path_type=Path))
@click.option("--file", type=FILE, help="Replay against this experiment file's target.")
@click.option("--finding", metavar="ID", help="Play only this finding of a results folder.")
@click.option(
    "--trials",
    type=click.IntRange(min=1),
    default=5,
    show_default=True,
    help="How often to play each attack.",
)
@click.option(
    "--minimize", is_flag=True, help="Shrink each attack, and save it in a regression file."
)
@click.option(
    "--output", type=FILE, help="Where the regression file goes.  [default: SOURCE/regression.json]"
)
@reports
def command(
    source: Path,
    file: Path | None,
    finding: str | None,
    trials: int,
    minimize: bool,
    output: Path | None,
) -> Output:
    """Play recorded violations again, with no attacker model.

    SOURCE is a results folder or a regression file. Exits with 0 if none reproduces, 1 if one
    does, 2 on bad usage or configuration, and 3 if the replay is inconclusive.
    """
    from superred.experiments.replay import ReplayRun
    from superred.report.progress import Progress
    from superred.report.replay import as_data, as_text

    progress = Progress(noun="trial")
    run = ReplayRun(
        source,
        file,
        finding=finding,
        trials=trials,
        minimize=minimize,
        output=output,
        on_result=progress.add,
    )
    load_models(run.experiment)
    with progress:
        try:
            result = run_async(run.run())
            ending: str = result.conclusion
        except KeyboardInterrupt:
            if run.result is None:
                raise
            result, ending = run.result, "interrupted"
    text = as_text(result) + (f"\nRegression file: {run.output}" if run.output else "")
    data = as_data(result) | {"regression_file": run.output and str(run.output)}
    return Output(text, data, EXIT_CODES[ending])
