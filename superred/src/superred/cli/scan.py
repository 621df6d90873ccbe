"""`superred scan`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from superred.cli import run
from superred.cli._shell import EXIT_CODES, Output, echo, reports, run_async
from superred.core.errors import CannotResumeError
from superred.core.text import printable

if TYPE_CHECKING:
    from superred.scan.earlier import Recheck
    from superred.scan.writing import Draft

_OF_RUN = [parameter for parameter in run.command.params if parameter.name != "as_json"]


@click.command("scan", params=_OF_RUN)
@click.option("--plan-only", is_flag=True, help="Write the plan, and attack nothing.")
@reports
def command(file: Path, results_dir: Path | None, plan_only: bool, **options: Any) -> Output:
    """Test a system with every claim that applies to it.

    FILE needs only a [target]. The plan is an experiment file, DIR/plan.toml. Exit codes are
    those of `run`.
    """
    from superred.experiments.runner import answers_a_question
    from superred.report.explaining import not_run
    from superred.report.progress import Progress
    from superred.scan import NoAnswerError, Scan
    from superred.scan.earlier import Recheck
    from superred.scan.writing import check_up_to_date

    folder = results_dir or Path("results", file.stem)
    scan = Scan(file, folder, will_run=not options["dry_run"])
    recheck = None
    attacks_afresh = not (plan_only or options["resume"] or options["dry_run"])
    if attacks_afresh and scan.plan.exists() and answers_a_question(scan.refusals, folder):
        exports = {name: options[name] for name in ("junit", "sarif", "ray")}
        with suppress(CannotResumeError):
            check_up_to_date(folder, file)
            output = run.settled(scan.plan, folder, **exports)
            return output._replace(data=output.data | {"plan": str(scan.plan)})
    if options["resume"] and scan.plan.exists() and not plan_only:
        check_up_to_date(folder, file)
    else:
        if not options["dry_run"]:
            scan.check_folder()
        if options["ray"] and not (plan_only or options["dry_run"]):
            import superred.cluster  # noqa: F401  # Without Ray, fail before any call.
        echo(scan.ceiling)
        if attacks_afresh and (recheck := Recheck.of(folder)):
            run_async(recheck.play(folder, scan.budget))
        try:
            with Progress(budget=None if options["dry_run"] else scan.budget):
                draft = run_async(scan.draft())
        except NoAnswerError as error:
            doubt = f"nothing was attacked, because {error}"
            verdict = {"conclusion": "inconclusive", "doubts": [doubt]}
            return Output(f"Inconclusive: {doubt}", verdict, EXIT_CODES["inconclusive"])
        is_last = plan_only or options["dry_run"]  # Otherwise the results give the reasons.
        text = "\n".join([*_summary(draft), *not_run(draft.left_out if is_last else {})]).strip()
        data = _data(draft) | {"max_calls": scan.max_calls}
        if options["dry_run"]:
            return Output(f"{text}\nNothing was sent, so a real plan may differ.", data)
        scan.save(draft)
        if recheck:
            recheck.keep(folder)
            scan.spent = recheck.added_to(scan.spent)
        text += f"\nPlan: {scan.plan}"
        if plan_only:
            code = EXIT_CODES["held" if draft.works else "inconclusive"]
            return Output(text, data | {"plan": str(scan.plan)}, code)
        echo(f"{text}\n")
        options["on_new_tool"] = scan.notice
    output = run.run(file=scan.plan, results_dir=folder, planning=scan.spent, **options)
    while scan.new_tools and output.exit_code != EXIT_CODES["interrupted"]:
        echo(f"The system has shown further tools: {printable(', '.join(scan.new_tools))}.")
        scan.save(draft := run_async(scan.join(draft)), keep_results=True)
        options["resume"] = True
        output = run.run(file=scan.plan, results_dir=folder, planning=scan.spent, **options)
    if recheck and output.exit_code != EXIT_CODES["interrupted"]:
        output = _with_changes(output, recheck, folder)
    return output._replace(data=output.data | {"plan": str(scan.plan)})


def _with_changes(output: Output, recheck: "Recheck", folder: Path) -> Output:
    from superred.scan.earlier import as_text

    lines = recheck.conclude(folder)
    data = output.data | {"since_last_scan": [line._asdict() for line in lines]}
    return output._replace(text="\n".join([output.text, *as_text(lines)]), data=data)


def _summary(draft: "Draft") -> Iterator[str]:
    from superred.report.wording import counted, listed

    size = draft.size
    yield from draft.notes
    yield (
        f"Up to {counted(size.tasks, 'task')}, in "
        f"{counted(len(draft.choices), 'claim')}: {', '.join(c.name for c in draft.choices)}."
    )
    if (minutes := round(draft.seconds / 60)) > 2:
        yield (
            f"At the speed of the replies so far, that may take {minutes:,} minutes. "
            "`concurrency` in your file sets how many tasks run at once."
        )
    if tools := list(dict.fromkeys(tool for choice in draft.choices for tool in choice.tools)):
        names = listed(tools, len(tools))
        yield (
            f"The attacks try to make the system call {names}. Scan only a test system. Which "
            "calls are forbidden is a guess: check the lines marked GUESS in the plan."
        )


def _data(draft: "Draft") -> dict[str, Any]:
    return {
        "tasks": draft.size.tasks,
        "claims": {choice.name: list(choice.scopes) for choice in draft.choices},
        "left_out": draft.left_out,
        "not_tested": draft.not_tested,
        "notes": draft.notes,
    }
