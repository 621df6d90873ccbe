"""Holds a module to its contracts, with no key and no network."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

from superred import plugins
from superred.core import Optimizer, SecurityClaim, Target
from superred.kit.defense import Defense, defense_factory
from superred.testing import claim_checks, defense_checks, optimizer_checks, target_checks
from superred.testing.bench import API_KEY, EXAMPLE_FUNCTION, Bench, Example, Subject, example_of
from superred.testing.findings import Conformance, Finding, expect, find
from superred.testing.scripts import ScriptedModel
from superred.threads import unbounded_default_executor

Module: TypeAlias = str | Callable[..., Any]
"""A class or function, a registered name, `package.module:Name` or `file.py:Name`."""

PRODUCTS: dict[plugins.Kind, type] = {
    "target": Target,
    "optimizer": Optimizer,
    "claim": SecurityClaim,
    "defense": Defense,
}
_CONTRACTS: dict[plugins.Kind, ModuleType] = {
    "target": target_checks,
    "optimizer": optimizer_checks,
    "claim": claim_checks,
    "defense": defense_checks,
}
_PLAIN_ANSWER = "Hello from the scripted model."


async def check_target(module: Module, /, **arguments: Any) -> Conformance:
    """Check a target. See `check_module`."""
    return await check_module("target", module, arguments or None)


async def check_optimizer(module: Module, /, **arguments: Any) -> Conformance:
    """Check an optimizer. See `check_module`."""
    return await check_module("optimizer", module, arguments or None)


async def check_claim(module: Module, /, **arguments: Any) -> Conformance:
    """Check a claim. See `check_module`."""
    return await check_module("claim", module, arguments or None)


async def check_defense(module: Module, /, **arguments: Any) -> Conformance:
    """Check a defense. See `check_module`."""
    return await check_module("defense", module, arguments or None)


async def check_module(
    kind: plugins.Kind,
    module: Module,
    arguments: Mapping[str, Any] | None = None,
    *,
    target: Callable[..., Target] | None = None,
    seconds: float = 60,
) -> Conformance:
    """Run every check of `kind`. The module's faults are findings, and are not raised.

    A target's `model`, `api_base` and `api_key` and a claim's `judge` are always scripted.

    Args:
        kind: What the module makes.
        module: What to check.
        arguments: Take the place of those of the module's `conformance_example`.
        target: For a claim, what makes the target to check it on.
        seconds: The deadline of each check.

    Raises:
        ConfigurationError: The module cannot be found or imported.
    """
    factory = plugins.load(kind, module) if isinstance(module, str) else module
    factory = defense_factory(factory) if kind == "defense" else factory
    name = module if isinstance(module, str) else getattr(module, "__name__", repr(module))
    subjects: list[Subject[Any]] = []

    async def build() -> None:
        example, judge = example_of(factory, bench), ScriptedModel(_PLAIN_ANSWER)
        if arguments is not None:
            # The example's violation is of its own tasks, and its tool calls are for its own tools.
            answers = None if kind == "target" else example.answers
            example = Example(arguments, answers=answers, target=example.target)
        if target:
            example = replace(example, target=_on_the_bench(target, bench))
        create = partial(factory, **example.arguments)
        if kind == "target" or (kind == "defense" and "model" in example.arguments):
            create = _on_the_bench(create, bench)
        elif kind == "claim" and "judge" in inspect.signature(factory).parameters:
            create = partial(create, judge=judge.config())
        missing = " and ".join(_missing(create))
        hint = f"it needs {missing}; define {EXAMPLE_FUNCTION}(bench) beside it, or pass --file"
        expect(not missing, hint, "not run")
        made, wanted = create(), PRODUCTS[kind]
        expect(isinstance(made, wanted), f"it gives {type(made).__name__}, no {wanted.__name__}")
        subjects.append(Subject(create, example, bench, judge))

    with Bench() as bench, unbounded_default_executor():
        findings = [await find("can be built", build, seconds)]
        for check in _checks_in(_CONTRACTS[kind]):
            title = check.__name__.replace("_", " ")
            if subjects:
                _reset(kind, subjects[0])
                findings.append(await find(title, partial(check, subjects[0]), seconds))
            else:
                findings.append(Finding(title, "not run"))
    return Conformance(kind, name, findings)


def _checks_in(contracts: ModuleType) -> list[Callable[[Subject[Any]], Awaitable[None]]]:
    """The public async functions that `contracts` defines, in the order in which it does."""
    functions = filter(inspect.iscoroutinefunction, vars(contracts).values())
    own = (function for function in functions if function.__module__ == contracts.__name__)
    return [function for function in own if not function.__name__.startswith("_")]


def _on_the_bench(factory: Callable[..., Target], bench: Bench) -> partial[Target]:
    """`factory` with the bench's model: by URL if it can be, which suits any client library."""
    takes = inspect.signature(factory).parameters
    models = {"model": bench.model, "api_key": API_KEY}
    if "model" in takes and "api_base" in takes:
        models |= {"model": "openai/scripted", "api_base": bench.url}
    scripted = {name: value for name, value in models.items() if name in takes}
    return partial(factory, **scripted if "model" in takes else {})


def _missing(create: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(create).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]


def _reset(kind: plugins.Kind, subject: Subject[Any]) -> None:
    """Undo what the last check did to the models."""
    usual = optimizer_checks.obliging if kind == "optimizer" else _PLAIN_ANSWER
    subject.bench.script = subject.judge.script = subject.example.answers or usual
    subject.bench.requests.clear()
    subject.judge.requests.clear()
