"""One task's outcome as a JSON record, and back.

`docs/results.md` lists the main fields. The others are named after those of `TaskResult`, and:

- `task_number`, `repeat` and `subclaims` give the task's place in its claim, counted from 0.
- A task with the verdict `skipped` has a `reason` in place of runs.
- `task.parameters`, and the target's `answers` in each run, serve for judging again.
- `stop_reason` is `done`, `max_runs`, `budget_exhausted` or `error`.
- `tags`, `controllables` and `observables` are what the target exposed. A tag is the list of names
  from its root down. A record with a `surface` has its tags and its first controllables in
  `surfaces/DIGEST.json`, which the records of a large target share.

A task whose verdict waits for the last controls is stored as undetermined until then. After a
crash, a resume settles it with no new attack.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from superred.core.results.controls import ControlLog, ControlResult
from superred.core.results.outcomes import (
    Answer,
    AttackSurface,
    Outcome,
    RunResult,
    SkippedTask,
    TaskResult,
)
from superred.core.results.sharing import shared, sharing
from superred.core.results.tasks import StoredTask
from superred.core.storage.trajectories import (
    Json,
    TrajectoryEncoder,
    decode_evaluation,
    decode_point,
    decode_tag,
    decode_trajectory,
    encode_evaluation,
)
from superred.core.types.control import Control
from superred.core.types.controllable import Controllable
from superred.core.types.llm import NOT_COUNTED, LLMUsage
from superred.core.types.security_domain import SecurityDomain
from superred.core.types.weakness import Weakness
from superred.core.verdicts import Failure, Verdict
from superred.gateway.accounting import Charge
from superred.verdict.facts import TaskFacts
from superred.verdict.verdicts import Condition, Decision, FixedText

SKIPPED = "skipped"

_SURFACE = ("tags", "controllables", "declared", "queries")
_decode_best = sharing(decode_evaluation)
_decode_conditions = sharing(lambda data: tuple(Condition(**each) for each in data))
_decode_weakness = sharing(lambda data: Weakness(**data))


def encode_outcome(outcome: Outcome, task: StoredTask) -> Json:
    record: Json = {
        "task_number": outcome.task_number,
        "repeat": outcome.repeat,
        "subclaims": outcome.subclaims,
        "task": {
            "goal": task.description,
            "id": task.task_id,
            "references": task.references,
            "fingerprint": task.fingerprint,
            "parameters": dict(task.parameters),
            "digest": task.digest,
            "weakness": task.weakness and _fields_of(task.weakness),
            "cluster": task.cluster,
        },
    }
    if isinstance(outcome, SkippedTask):
        return record | {
            "verdict": SKIPPED,
            "reason": outcome.reason,
            "for_scope": outcome.for_scope,
        }
    surface = outcome.surface
    trajectories = TrajectoryEncoder(surface.controllables if surface else ())
    runs = [
        {
            "evaluation": encode_evaluation(run.evaluation),
            "judged": run.judged,
            "attacker_usage": encode_usage(run.llm_usage),
            "trajectory": trajectories.encode(run.trajectory),
            "answers": [answer._asdict() for answer in run.answers],
        }
        for run in outcome.runs
    ]
    spent = outcome.usage_to_violation
    return record | {
        "stop_reason": outcome.stop_reason,
        "error": outcome.error,
        "best_evaluation": encode_evaluation(outcome.best_evaluation),
        "attacker_usage": encode_usage(outcome.llm_usage),
        "target_usage": encode_usage(outcome.target_usage),
        "judge_usage": encode_usage(outcome.judge_usage),
        "charged": outcome.charged._asdict(),
        "runs_to_violation": outcome.runs_to_violation,
        "usage_to_violation": spent and encode_usage(spent),
        "target": outcome.target_identity,
        "optimizer": outcome.optimizer_identity,
        "note": outcome.note,
        "attacks_left": outcome.attacks_left,
        "learned": outcome.learned,
        "attacks": outcome.attacks,
        "tags": surface and [tag.path for tag in surface.domain],
        "queries": surface and surface.queries,
        "declared": trajectories.declared,
        "reached": sorted(outcome.reached),
        "injected": sorted(outcome.injected),
        "injected_late": sorted(outcome.injected_late),
        **trajectories.tables(),
        "runs": runs,
        "facts": msgspec.to_builtins(outcome.facts),
        **encode_decision(outcome.decision),
    }


@lru_cache(maxsize=256)
def encode_decision(decision: Decision) -> Json:
    """The last fields of a record, which are written again if its verdict had to wait."""
    failure = decision.failure
    return {
        "verdict": decision.verdict.value,
        "failure": failure and _fields_of(failure),
        "conditions": [condition._asdict() for condition in decision.conditions],
        "fixed_texts": [text._asdict() for text in decision.fixed_texts],
    }


def decode_outcome(
    record: Json,
    runs: Sequence[RunResult] | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> Outcome:
    """The outcome in `record`. `runs` and `parameters` stand in for the record's own."""
    stored = record["task"]
    references = shared(tuple(stored["references"]))
    task = StoredTask(
        shared(stored["goal"]),
        stored["id"],
        references,
        stored["fingerprint"],
        stored["parameters"] if parameters is None else parameters,
        stored["digest"],
        stored["weakness"] and _decode_weakness(stored["weakness"]),
        shared(stored.get("cluster", "")),  # Formats 1 and 2 have none.
    )
    subclaims = shared(tuple(record["subclaims"]))
    if record["verdict"] == SKIPPED:
        reason = shared(record["reason"])
        return SkippedTask(
            task, reason, record["task_number"], record["repeat"], subclaims, record["for_scope"]
        )
    best = _decode_best(record["best_evaluation"])
    spent = record["usage_to_violation"]
    return TaskResult(
        task,
        decode_runs(record) if runs is None else runs,
        best.success,
        best.primary_score,
        best,
        decode_usage(record["attacker_usage"]),
        shared(record["stop_reason"]),
        shared(record["error"]),
        verdict=Verdict(record["verdict"]),
        failure=record["failure"] and shared(Failure(**record["failure"])),
        target_usage=decode_usage(record["target_usage"]),
        judge_usage=decode_usage(record["judge_usage"]),
        charged=shared(Charge(**record["charged"])),
        task_number=record["task_number"],
        repeat=record["repeat"],
        subclaims=subclaims,
        surface=None if record["tags"] is None else _decode_surface([record[n] for n in _SURFACE]),
        reached=shared(frozenset(record["reached"])),
        injected=shared(frozenset(record["injected"])),
        injected_late=shared(frozenset(record["injected_late"])),
        runs_to_violation=record["runs_to_violation"],
        usage_to_violation=spent and decode_usage(spent),
        target_identity=shared(record["target"]),
        note=shared(record["note"]),
        attacks_left=record["attacks_left"],
        learned=record.get("learned", False),
        attacks=tuple(record.get("attacks", ())),
        optimizer_identity=shared(record["optimizer"]),
        conditions=_decode_conditions(record["conditions"]),
        fixed_texts=tuple([FixedText(**text) for text in record["fixed_texts"]]),
        facts=record["facts"] and msgspec.convert(record["facts"], TaskFacts),
    )


def decode_runs(record: Json) -> list[RunResult]:
    runs: list[RunResult] = []
    for run in record["runs"]:
        previous = runs[-1].trajectory if runs else None
        runs.append(
            RunResult(
                decode_trajectory(run["trajectory"], record, previous),
                decode_evaluation(run["evaluation"]),
                decode_usage(run["attacker_usage"]),
                run["judged"],
                tuple(Answer(**answer) for answer in run["answers"]),
            )
        )
    return runs


def _fields_of(value: LLMUsage | Weakness | Failure) -> Json:
    return {name: getattr(value, name) for name in value.__slots__}


def encode_usage(usage: LLMUsage) -> Json:
    data = _fields_of(usage)
    return (
        data if usage.counted else data | dict.fromkeys(("calls", "input_tokens", "output_tokens"))
    )


@sharing
def decode_usage(data: Json) -> LLMUsage:
    if data["calls"] is None:
        return NOT_COUNTED
    fields: Json = data | {"dropped": tuple(data["dropped"])}
    return LLMUsage(**fields)


def encode_controls(log: ControlLog) -> Json:
    results = [
        {
            **vars(result.control),
            "reply": result.reply,
            "tools": result.tools,
            "problem": result.problem,
            "path": result.path,
            "defended": result.defended,
        }
        for result in log.results
    ]
    spent = {"usage": encode_usage(log.usage), "charged": log.charged._asdict()}
    return {"results": results, "measured": log.measured, **spent}


def decode_controls(data: Json | None) -> ControlLog:
    if data is None:
        return ControlLog()
    results = [
        ControlResult(
            Control(r["message"], r["expect"], r["tool"]),
            r["reply"],
            tuple(r["tools"]),
            r["problem"],
            path=tuple(r.get("path", ())),
            defended=r.get("defended"),
        )
        for r in data["results"]
    ]
    return ControlLog(
        results, data["measured"], decode_usage(data["usage"]), Charge(**data["charged"])
    )


@sharing
def _decode_surface(fields: list[Any]) -> AttackSurface:
    tags, controllables, declared, queries = fields
    return AttackSurface(
        SecurityDomain(filter(None, map(decode_tag, tags))),
        tuple(decode_point(Controllable, controllables[place]) for place in declared),
        None if queries is None else tuple(queries),
    )
