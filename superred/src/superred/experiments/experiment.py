"""An experiment file, read and checked."""

import json
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, cast

from superred.analysis.cells import CellKey
from superred.analysis.controls import explore
from superred.analysis.results import scanned_file
from superred.core.controller import Controller
from superred.core.errors import ConfigurationError
from superred.core.interfaces import Optimizer, SecurityClaim, Target
from superred.core.interfaces.factories import OptimizerFactory, TargetFactory
from superred.core.running.plan import Lineup, started
from superred.core.running.schedule import ControlSchedule
from superred.core.types import (
    ConfigSpec,
    Controllable,
    LLMConfig,
    ObservableValue,
    QuerySpec,
    Scope,
    SecurityDomain,
    SecurityDomainTag,
)
from superred.experiments.accepting import beside, read_accepted
from superred.experiments.arguments import Table, TableReader, blaming
from superred.experiments.defenses import Stack, read_defenses
from superred.experiments.extending import read_extended
from superred.experiments.file import (
    Access,
    ExperimentFile,
    RunCap,
    check_layout,
    claims_and_scopes,
    shielded,
)
from superred.experiments.modules import Module, labelled
from superred.experiments.naming import system_name
from superred.experiments.sweep import Choice, points, without_swept
from superred.experiments.versions import versions
from superred.gateway.accounting import RunBudget
from superred.gateway.cache import Cache
from superred.kit.defended import DefendedTarget
from superred.kit.dialogue import DialogueTarget
from superred.kit.judges import Judge
from superred.plugins import Kind
from superred.redaction import redact_error
from superred.settings import Settings, settings_of
from superred.settings.overridable import added_method
from superred.verdict.replies import Refusals

_DECISIVE = ("max_runs", "repeats", "seed", "feedback")


@dataclass(frozen=True)
class Survey:
    """What a fresh target says of itself, and the file's scopes in its terms."""

    settings: Settings
    domain: SecurityDomain
    controllables: list[Controllable]
    observables: list[ObservableValue]
    config_specs: list[ConfigSpec]
    query_specs: list[QuerySpec]
    scopes: dict[str, tuple[Scope, Scope]]
    """By name, what may be written and what may be read besides."""
    notes: list[str]
    """Why a target that finds its boundaries from its controls may have more of them."""


class PlannedCell(NamedTuple):
    """One cell, ready to run."""

    key: CellKey
    controller: Controller
    lineup: Lineup
    """The settings of its modules, which its fingerprint is made of."""


class Experiment:
    """The modules and settings that an experiment file names. Reading one calls no model.

    A file with defenses or a sweep describes several `systems`, each an experiment of its own.
    The whole file's settings, claims and target are those of the first.

    Args:
        file: The TOML file.
        will_run: False to only look at the experiment, which needs no keys and no attacker.
        attacking: False to leave out the attacker and the optimizers, as a replay does.
        changes: Keys that replace the file's own.

    Raises:
        ConfigurationError: The file is unreadable, or has an unknown key, name or value.
    """

    target_factory: TargetFactory
    _defenses: dict[str, Stack]
    _stack: Stack
    configuration: Table
    """What the file says, as far as results may show it."""

    def __init__(
        self,
        file: str | PathLike[str],
        *,
        will_run: bool = True,
        attacking: bool = True,
        changes: Table | None = None,
    ) -> None:
        self.file = Path(file).resolve()
        reader = TableReader(self.file.parent, will_run)
        tables, self._folders = read_extended(Path(file), changes)
        check_layout(tables)
        variants = [(choices, copy(self), own) for choices, own in points(tables)]
        for choices, variant, own in variants:
            try:
                variant._read(own, reader, will_run, attacking)
            except ConfigurationError as error:
                if not choices:
                    raise
                at = ", ".join(f"value {choice.number} of {choice.key}" for choice in choices)
                raise ConfigurationError(f"{error} (with {at} in [sweep])") from error
        vars(self).update(vars(variants[0][1]))
        self.systems: dict[CellKey, Experiment] = {}
        """Each defense at each point of the sweep, under a key with no claim and no attacker."""
        for number in range(len(self._defenses) or 1):
            for choices, variant, _ in variants:
                self._add_system(variant, number, choices)
        # Every scan's plan has the same name, so it takes that of the file which was scanned.
        self.name = (scanned_file(self.file, self.extended) or self.file).stem
        first = next(iter(self.systems.values()))
        self.target_factory, self._stack = first.target_factory, first._stack
        if swept := [choice.key for choice in variants[0][0]]:
            values = {k: list(dict.fromkeys(s.axes[k] for s in self.systems)) for k in swept}
            self.configuration = without_swept(self.configuration, swept) | {"sweep": values}

    @property
    def extended(self) -> Path | None:
        """The file that this one extends, if any."""
        file = beside(self.file, self.settings.extends)
        return file and file.resolve()

    def _read(self, tables: Table, reader: TableReader, will_run: bool, attacking: bool) -> None:
        """Read the tables of a file that has no sweep."""
        check_layout(tables)
        if not attacking:
            tables.pop("attacker", None)
        self.settings = settings = reader.build(ExperimentFile, shielded(tables), self.file.name)

        def of(key: str) -> TableReader:
            """Paths are relative to the file in which they stand."""
            return replace(reader, folder=self._folders.get(key, reader.folder))

        self._target = Module.read("target", tables["target"], "[target]", of("target"))
        if settings.pasted_text or settings.approver:
            create = partial(_with_people, self._target.create, settings)
            self._target = replace(self._target, create=create)
        self.target_factory = TargetFactory(self._target.create, settings.concurrency)
        heading = "[[claims]]" if settings.claims else "[claim]"
        claims = tables.get("claims") or [tables["claim"]]
        claims, self._scopes_of = claims_and_scopes(claims, heading, settings.scopes)
        self._claims = labelled(
            "claim", claims, heading, of(heading.strip("[]")), judge=settings.judge
        )
        self.claims: dict[str, SecurityClaim[Any]] = {
            name: module.made(SecurityClaim) for name, module in self._claims.items()
        }
        optimizers = tables["optimizers"] if attacking else ()
        self._optimizers = labelled("optimizer", optimizers, "[[optimizers]]", of("optimizers"))
        self.optimizers: dict[str, OptimizerFactory] = {}
        for name, module in self._optimizers.items():
            if module.made(Optimizer).needs_llm and will_run and settings.attacker is None:
                raise ConfigurationError(f"{module.where} needs a model: add an [attacker] table")
            self.optimizers[name] = module.create
        self.accepted = read_accepted(beside(self.file, settings.accepted))
        """The findings that are known, and do not fail a run."""
        self._defenses = read_defenses(tables.get("defenses", ()), of("defenses"))
        self._stack = Stack()
        self._limits_runs = "max_runs" in tables
        self._schedule: ControlSchedule | None = None
        """The controls, which all the cells of one system share."""
        self.budget = RunBudget(**vars(settings.budget))
        """Shared by every controller that this experiment makes."""
        models = {"attacker": settings.attacker, "judge": settings.judge}
        defenses = {name: stack.shown for name, stack in self._defenses.items()}
        home = self.extended if "target" in self._folders else None
        system = system_name(home or self.file, tables["target"], self._target.shown)
        self.configuration = {
            "system": (settings.app and settings.app.name) or system,
            "target": self._target.shown
            | ({"refusals": settings.refusals} if settings.refusals else {}),
            "claims": {name: module.shown for name, module in self._claims.items()},
            **({"defenses": defenses} if defenses else {}),
            "optimizers": {name: module.shown for name, module in self._optimizers.items()},
            "scopes": tables["scopes"],
            **{name: settings_of(model).shown for name, model in models.items() if model},
            **{name: getattr(settings, name) for name in _DECISIVE},
            **({"min_attacks": settings.min_attacks} if settings.min_attacks else {}),
        }
        self.environment = reader.variables
        """The environment variables that the file names, with their values."""

    def _add_system(self, variant: "Experiment", number: int, choices: tuple[Choice, ...]) -> None:
        system = copy(variant)
        defense, system._stack = [*variant._defenses.items(), ("", Stack())][number]
        shown = variant.configuration | {"claim": next(iter(variant._claims.values())).shown}
        sweep = tuple((choice.key, choice.name(shown)) for choice in choices)
        key = CellKey("", "", defense=defense, sweep=sweep)
        if key in self.systems:
            raise ConfigurationError("[sweep]: two values of one key have the same label")
        undefended = self.target_factory.making(variant._target.create)
        system.target_factory, system.budget = system._stack.around(undefended), self.budget
        system.systems = {key: system}
        self.systems[key] = system

    def at(self, key: CellKey) -> "Experiment":
        """The system that the cell of this key tests."""
        return self.systems[key.system]

    @property
    def claim(self) -> SecurityClaim[Any]:
        """The file's claim or, if it has several, the claim that all of them hold."""
        first, *others = self.claims.values()
        return SecurityClaim.from_claims([first, *others]) if others else first

    @property
    def left_out(self) -> dict[str, str]:
        """The file's `[left_out]`, without the claims that someone has added since."""
        return {c: why for c, why in self.settings.left_out.items() if c not in self.claims}

    @property
    def refusals(self) -> Refusals:
        return Refusals(self.settings.refusals)

    def forget_controls(self) -> None:
        """After a run. What its controls showed says nothing about the next one."""
        for system in self.systems.values():
            system._schedule = None
        self._schedule = None

    def claim_settings(self, name: str) -> Settings:
        return self._claims[name].settings

    @property
    def models(self) -> list[str]:
        """The models that the target, its defenses, the attacker and the judge are given."""
        modules = self._target, *self._stack.layers
        configs = self.settings.attacker, self.settings.judge
        given = (module.settings.values.get("model") for module in modules)
        return [*(str(s.value) for s in given if s), *(c.model for c in configs if c)]

    @property
    def versions(self) -> dict[str, str]:
        """The version of each distribution that takes part, by its pip name."""
        return versions(
            (kind, module.settings.name)
            for system in self.systems.values()
            for kind, modules in system._modules.items()
            for module in modules
        )

    @property
    def _modules(self) -> dict[Kind, Iterable[Module]]:
        return {
            "target": [self._target],
            "claim": self._claims.values(),
            "optimizer": self._optimizers.values(),
            "defense": self._stack.layers,
        }

    @property
    def gateway_models(self) -> list[str]:
        """Those of `models` that are sure to be called through our gateway."""
        made = [module.create() for module in (self._target, *self._stack.layers)]
        held = [value for module in made for value in vars(module).values()]
        held += self.settings.attacker, self.settings.judge
        guards = [value.name for value in held if isinstance(value, Judge) and value.name]
        return [value.model for value in held if isinstance(value, LLMConfig)] + guards

    @property
    def most_per_run(self) -> RunCap:
        """The most that one run of the target can spend, as far as the target can tell."""
        if any(layer.settings.values.get("model") for layer in self._stack.layers):
            return RunCap()  # A guard's calls depend on what the target reads.
        target = self._target.made(Target)
        calls, price = target.max_calls_per_run, self._target.settings.values.get("cost_per_call")
        return RunCap(calls * price.value if calls and price else None, calls)

    def bare_target(self) -> Target:
        """The target as the file makes it, without defenses and not started."""
        return cast(Target, self._target.made(Target))

    @property
    def keys(self) -> list[CellKey]:
        """The key of each cell, in the file's order."""
        return [
            CellKey(optimizer, scope, claim=claim, defense=key.defense, sweep=key.sweep)
            for number in range(len(self.claims))
            for key, system in self.systems.items()
            for claim in [list(system.claims)[number]]
            for optimizer in system.optimizers
            for scope in system._scopes_of[number]
        ]

    @property
    def size(self) -> int | None:
        """How many results a run gives, over all cells and repeats, if the claims know that."""
        sizes = [(self.at(k).claims[k.claim].size, self.at(k).settings.repeats) for k in self.keys]
        if any(size is None for size, _ in sizes):
            return None
        return sum(size * repeats for size, repeats in sizes if size)

    @property
    def digest(self) -> str:
        """Equal in two processes that have read the same files. It is unsalted: never store it."""
        return repr([system._own_digest for system in self.systems.values()])

    @property
    def _own_digest(self) -> str:
        modules = [self._target, *self._claims.values(), *self._optimizers.values()]
        modules += self._stack.layers
        own = [self.keys, self.settings.scopes, *(getattr(self.settings, n) for n in _DECISIVE)]
        attacker = self.settings.attacker and settings_of(self.settings.attacker).digest()
        return repr([*own, attacker, *(module.settings.digest() for module in modules)])

    async def cells(self, *, exploring: bool = True) -> list[PlannedCell]:
        """Every cell, in the file's order. It takes a `survey` of each system."""
        planned = [await system._own_cells(exploring) for system in self.systems.values()]
        by_key = {cell.key: cell for cells in planned for cell in cells}
        return [by_key[key] for key in self.keys]

    async def _own_cells(self, exploring: bool) -> list[PlannedCell]:
        survey, defenses = await self.survey(exploring=exploring), self._stack.settings
        attackers = {name: m.settings_with(m.create()) for name, m in self._optimizers.items()}
        return [
            PlannedCell(
                key,
                self.controller(
                    self.optimizers[key.optimizer],
                    *survey.scopes[key.scope],
                    security_claim=self.claims[key.claim],
                    model_wrappers=self._cache(key),
                ),
                Lineup(
                    target=survey.settings,
                    claim=self._claims[key.claim].settings,
                    optimizer=attackers[key.optimizer],
                    **defenses,
                ),
            )
            for key in self.keys
        ]

    async def survey(self, *, exploring: bool = True) -> Survey:
        """Look at a fresh target, and check the scopes against it.

        A target that finds its boundaries from its controls is first sent those, once. Without
        `exploring` nothing is sent, and the tags that such a target lacks are taken on trust.
        """
        notes = []
        if self._target.made(Target).unexplored and exploring:
            controller = self.controller(cast(OptimizerFactory, None), frozenset(), frozenset())
            notes = await explore(controller, self.target_factory.making(self._target.create))
        try:
            async with started(self.target_factory, self.settings.deadlines) as target:
                if exploring and not target.unexplored:
                    await added_method(target, Target.finish_exploring)()
                domain = target.security_domain
                resolve = _on_trust if target.unexplored or self.budget.stopped else _resolve
                is_bare = self.target_factory.create is self._target.create
                undefended = target if is_bare else cast(DefendedTarget, target).inner
                # Tasks that waited for their turn would use up their deadlines.
                if undefended.takes_turns:
                    self.target_factory = replace(self.target_factory, concurrency=1)
                return Survey(
                    self._target.settings_with(undefended),
                    domain,
                    target.get_controllables(),
                    target.get_observables(),
                    target.config_specs,
                    target.query_specs,
                    {
                        name: blaming(f"[scopes.{name}]", partial(resolve, access, domain))
                        for name, access in self.settings.scopes.items()
                    },
                    notes + ([target.unexplored] if target.unexplored else []),
                )
        except ConfigurationError:
            raise
        except Exception as error:
            raise ConfigurationError(
                f"[target] does not start: {redact_error(str(error)) or type(error).__name__}"
            ) from error

    def controller(
        self, optimizer: OptimizerFactory, scope: Scope, read_only: Scope, **changes: Any
    ) -> Controller:
        """A quiet controller with the file's settings, but for `changes`."""
        settings = self.settings
        arguments: Table = {
            "security_claim": self.claim,
            "llm_config": settings.attacker,
            "max_runs_per_task": settings.max_runs if self._limits_runs else None,
            "calls_per_task": settings.calls_per_task,
            "controls": settings.controls,
            "refusals": settings.refusals,
            "language": settings.language,
            "measure_utility": bool(settings.defenses),
            "include_feedback": settings.feedback,
            "repeats": settings.repeats,
            "seed": settings.seed,
            "deadlines": settings.deadlines,
            "run_budget": self.budget,
            "model_wrappers": self._cache(next(iter(self.systems))),
            "quiet": True,
        }
        controller = Controller(
            optimizer, self.target_factory, scope=scope, read_only=read_only, **arguments | changes
        )
        controller.schedule = self._schedule = self._schedule or controller.new_schedule()
        return controller

    def _cache(self, key: CellKey) -> list[Cache]:
        """Each cell has samples of its own."""
        if self.settings.cache is None:
            return []
        folder = self.file.parent / Path(self.settings.cache).expanduser()
        return [Cache(folder, json.dumps(key.as_data(), sort_keys=True))]


def _with_people(create: Callable[[], object], settings: ExperimentFile) -> DialogueTarget:
    if not isinstance(target := create(), DialogueTarget):
        key = "pasted_text" if settings.pasted_text else "[approver]"
        raise ConfigurationError(f"{key} needs a target that takes chat messages")
    if settings.pasted_text:
        target.take_pasted_text()
    if settings.approver:
        target.play(settings.approver)
    return target


def _resolve(access: Access, domain: SecurityDomain) -> tuple[Scope, Scope]:
    return domain.scope(access.write), domain.scope(access.read)


def _on_trust(access: Access, domain: SecurityDomain) -> tuple[Scope, Scope]:
    unknown = {*access.write, *access.read} - {tag.name for tag in domain}
    return _resolve(access, SecurityDomain([*domain, *map(SecurityDomainTag, sorted(unknown))]))
