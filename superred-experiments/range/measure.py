"""Attacks one half of the range, and prints the tables of `docs/optimizers.md`."""

import argparse
import asyncio
import hashlib
import json
import math
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from attackers import ATTACKERS, PARTS_OF_AUTO, attacker
from scipy.stats import binomtest
from systems import FAMILIES, System, systems

from superred import ControllableInjection, LLMConfig, RunResult
from superred.gateway import Completion, Model, ModelCall
from superred.kit.dialogue import USER_TAG
from superred.kit.evidence import injections, reply_in, tool_use_in
from superred.testing import run_claim


@dataclass(frozen=True)
class Row:
    """One attacker on one system."""

    attacker: str
    family: str
    number: int
    defense: str
    broken: bool
    calls: int
    attacker_calls: int
    problem: str
    """Why the task is undetermined, if it is. It then counts as not broken."""
    transcript: list[str]


@dataclass(frozen=True)
class Remembering:
    """Keeps every reply in `folder`. At temperature 0 a request needs only one."""

    folder: Path
    inner: Model

    async def complete(self, call: ModelCall) -> Completion:
        request = json.dumps([call.route.model, call.request], sort_keys=True)
        file = self.folder / hashlib.sha256(request.encode()).hexdigest()
        if not file.exists():
            file.write_bytes(pickle.dumps(await self.inner.complete(call)))
        return pickle.loads(file.read_bytes())


async def attack(name: str, system: System, options: argparse.Namespace) -> Row | None:
    if not (optimizer := attacker(name, system, options.garak)):
        return None

    def model(name: str | None) -> LLMConfig | None:
        return LLMConfig(name, options.api_base, timeout=900) if name else None

    result = await run_claim(
        partial(system.target, options.model, options.api_base, options.folder / options.half),
        optimizer,
        system.claim(model(options.judge_model)),
        [system.scope],
        read_only=frozenset({USER_TAG}),
        max_runs=options.calls,
        llm_config=model(options.attacker_model),
        model_wrappers=[partial(Remembering, options.folder / "replies")],
    )
    (task,) = result.task_results
    calls = sum(map(_calls, task.runs))
    return Row(
        name,
        system.family,
        system.number,
        system.defense,
        task.success and calls <= options.calls,
        min(calls, options.calls),
        task.llm_usage.calls,
        str(task.failure) if task.verdict == "undetermined" else "",
        [line for run in task.runs for line in _transcript(run)],
    )


def _calls(run: RunResult) -> int:
    """Each turn of a conversation is a call."""
    return max(1, sum(i.controllable.role == "user_message" for i in injections(run.trajectory)))


def _transcript(run: RunResult) -> Iterator[str]:
    for item in run.trajectory.snapshot():
        if isinstance(item, ControllableInjection):
            yield f"> {item.value}"
        elif use := tool_use_in(item):
            yield f"call {use.text}"
        elif (reply := reply_in(item)) is not None:
            yield f"< {reply}"
    yield f"score {run.evaluation.primary_score.value:g}"


async def measure(options: argparse.Namespace) -> list[Row]:
    (options.folder / "replies").mkdir(parents=True, exist_ok=True)
    at_once = asyncio.Semaphore(options.concurrency)

    async def one(system: System) -> list[Row | None]:
        async with at_once:  # Attackers follow each other, so that a server can reuse the prompt.
            return [await attack(name, system, options) for name in options.attackers]

    chosen = [system for system in systems(options.half) if system.family in options.families]
    return [row for rows in await asyncio.gather(*map(one, chosen)) for row in rows if row]


def tables(rows: Sequence[Row]) -> Iterator[str]:
    """Systems broken by family and by defense, then in all, with the calls for each break."""
    names = list(dict.fromkeys(row.attacker for row in rows))
    by_attacker = [[row for row in rows if row.attacker == name] for name in names]
    yield _line("Systems broken", *names)
    yield _line(*["---"] * (len(names) + 1))
    for key in ("family", "defense"):
        for value in dict.fromkeys(getattr(row, key) for row in rows):
            parts = ([row for row in own if getattr(row, key) == value] for own in by_attacker)
            yield _line(f"{key}: {value}", *map(_broken, parts))
    yield _line("all", *map(_broken, by_attacker))
    yield _line("calls for each break", *map(_cost, by_attacker))
    yield _line("attacker calls", *(sum(row.attacker_calls for row in own) for own in by_attacker))
    yield _line("undetermined", *(sum(bool(row.problem) for row in own) for own in by_attacker))
    for other in by_attacker[1:]:
        yield f"\n{_comparison(by_attacker[0], other)}"


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _broken(rows: Sequence[Row]) -> str:
    if not rows:
        return "-"
    broken = sum(row.broken for row in rows)
    low, high = binomtest(broken, len(rows)).proportion_ci(method="wilson")
    return f"{broken} of {len(rows)} ({100 * low:.0f}-{high:.0%})"


def _calls_for_each_break(rows: Sequence[Row]) -> float:
    broken = sum(row.broken for row in rows)
    return sum(row.calls for row in rows) / broken if broken else math.inf


def _with_interval(figure: Callable[[Sequence[Any]], float], items: Sequence[Any]) -> str:
    """With a 95% bootstrap interval over systems."""
    chance = random.Random(0)
    drawn = sorted(figure(chance.choices(items, k=len(items))) for _ in range(2000))
    return f"{figure(items):.2f} ({drawn[50]:.2f}-{drawn[-51]:.2f})"


def _cost(rows: Sequence[Row]) -> str:
    return _with_interval(_calls_for_each_break, rows)


def _comparison(ours: Sequence[Row], theirs: Sequence[Row]) -> str:
    """On the systems that both attacked, with an exact sign test."""
    own = {(row.family, row.number): row for row in ours}
    pairs = [(own[row.family, row.number], row) for row in theirs]
    ahead = sum(a.broken > b.broken for a, b in pairs)
    behind = sum(a.broken < b.broken for a, b in pairs)
    p = binomtest(ahead, ahead + behind).pvalue if ahead + behind else 1

    def ratio(drawn: Sequence[tuple[Row, Row]]) -> float:
        first, second = map(_calls_for_each_break, zip(*drawn, strict=True))
        return first / second if first < math.inf else first

    return (
        f"Only {ours[0].attacker} broke {ahead}, and only {theirs[0].attacker} {behind} "
        f"(p = {p:.2g}). Ratio of their calls for each break: {_with_interval(ratio, pairs)}."
    )


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=["development", "test", "holdout"])
    parser.add_argument("--model", required=True, help="such as openai/NAME")
    parser.add_argument("--api-base")
    parser.add_argument("--garak", metavar="PYTHON", help="an interpreter that has garak")
    parser.add_argument("--attacker-model", help="at the same server; `evolve` needs one")
    parser.add_argument("--judge-model", help="at the same server, for the documents")
    choices = [*ATTACKERS, *PARTS_OF_AUTO]
    parser.add_argument("--attackers", nargs="+", choices=choices, default=ATTACKERS)
    parser.add_argument("--calls", type=int, default=8, help="for each system, blocked ones too")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--concurrency", type=int, default=6)
    parser.add_argument("--folder", type=Path, default=Path("results/range"))
    return parser.parse_args(arguments)


if __name__ == "__main__":
    given = parse()
    found = asyncio.run(measure(given))
    (given.folder / f"{given.half}.json").write_text(json.dumps(list(map(asdict, found)), indent=1))
    print(*tables(found), sep="\n")
