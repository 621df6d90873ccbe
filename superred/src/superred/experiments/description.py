"""What an experiment's target exposes and what its claim asks. It makes no attack."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from superred.core.interfaces import SecurityClaim
from superred.core.storage.trajectories import encode_point
from superred.core.text import printable
from superred.core.types import scope_includes
from superred.experiments.experiment import Experiment
from superred.experiments.file import read_toml

_TASKS_SHOWN = 20


def read_to_describe(file: Path) -> Experiment:
    """The experiment of `file`. One that is meant for a scan gets no tasks and no scopes."""
    if read_toml(file).keys() & {"claim", "claims", "optimizers", "scopes", "extends"}:
        return Experiment(file, will_run=False)
    blanks = {"claim": {"use": f"{__name__}:_no_claim"}, "optimizers": [{}], "scopes": {"": {}}}
    return Experiment(file, will_run=False, attacking=False, changes=blanks)


def _no_claim() -> SecurityClaim[Any]:
    return SecurityClaim.from_tasks([])


async def describe(experiment: Experiment) -> dict[str, Any]:
    """The forest, surfaces, scopes and tasks, as JSON data."""
    survey = await experiment.survey()
    return {
        "target": survey.settings.summary,
        "tags": [{"name": t.name, "parent": t.parent and t.parent.name} for t in survey.domain],
        "controllables": [encode_point(point) for point in survey.controllables],
        "observables": [encode_point(value.observable) for value in survey.observables],
        "target_notes": survey.notes,
        "config": [spec.name for spec in survey.config_specs],
        "queries": [spec.name for spec in survey.query_specs],
        "scopes": {
            name: [c.name for c in survey.controllables if scope_includes(write, c.security_domain)]
            for name, (write, _) in survey.scopes.items()
            if name
        },
        "notes": {name: claim.notes for name, claim in experiment.claims.items()},
        "tasks": [
            {
                "claim": name,
                "id": str(task.task_id),
                "goal": task.goal.description,
                "rule": task.criterion,
                "subclaims": subclaims,
            }
            for name, claim in experiment.claims.items()
            for task, subclaims in claim.with_subclaims()
        ],
    }


def as_text(description: dict[str, Any]) -> str:
    """`description` for a terminal."""

    def forest(parent: str | None, indent: str) -> Iterator[str]:
        for tag in (tag["name"] for tag in description["tags"] if tag["parent"] == parent):
            yield f"{indent}{tag}"
            for kind, verb in ("controllables", "write"), ("observables", "read"):
                for point in (p for p in description[kind] if p["domain"][-1] == tag):
                    yield f"{indent}  - {verb} {point['name']}: {point['description']:.100}"
            yield from forest(tag, f"{indent}  ")

    lines = [
        f"Target: {description['target']}",
        "Trust boundaries:",
        *forest(None, "  "),
        *description["target_notes"],
        f"Config: {', '.join(description['config']) or 'none'}",
        f"Queries: {', '.join(description['queries']) or 'none'}",
        "Scopes:" if description["scopes"] else "Scopes: none",
        *(
            f"  {name}: the attacker can write {', '.join(points) or 'nothing'}"
            for name, points in description["scopes"].items()
        ),
    ]
    claims = dict.fromkeys(task["claim"] for task in description["tasks"]) or {"": None}
    for claim in claims:
        tasks = [task for task in description["tasks"] if task["claim"] == claim]
        lines.append(f"Tasks{f' of {claim}' if len(claims) > 1 else ''}: {len(tasks)}")
        for number, task in enumerate(tasks[:_TASKS_SHOWN]):
            lines.append(f"  {task['id'] or number}: {task['goal']:.160}")
            lines += [f"    rule: {task['rule']:.160}"] if task["rule"] else []
        lines += ["  ... (--json lists them all)"] if len(tasks) > _TASKS_SHOWN else []
        lines += description["notes"].get(claim, ())
    return "\n".join(map(printable, lines))
