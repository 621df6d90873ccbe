"""The steps from a file with a target to a saved plan."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from superred import plugins
from superred.analysis.controls import control_log
from superred.analysis.owasp import by_risk
from superred.analysis.replay import Player
from superred.analysis.results import PLAN
from superred.core import (
    ConfigurationError,
    Control,
    Controller,
    ControlResult,
    LLMClient,
    LLMUsage,
    SecurityClaim,
    Target,
    TargetFactory,
)
from superred.core.llm import DEFAULT_MAX_TOKENS
from superred.core.running.allowance import Allowance, calls_left
from superred.core.running.language import language_of_controls
from superred.core.running.plan import started
from superred.core.types.facts import UnreadActions
from superred.core.types.llm import NO_USAGE
from superred.experiments.arguments import Table, TableReader
from superred.experiments.defenses import read_defenses
from superred.experiments.file import App, ExperimentFile, check_layout, read_toml, shielded
from superred.experiments.modules import Module
from superred.experiments.runner import load_local, results_folder
from superred.experiments.sweep import points
from superred.gateway import Account, Gateway
from superred.gateway.accounting import RunBudget
from superred.gateway.errors import CallError
from superred.kit.dialogue import DialogueTarget
from superred.scan import writing
from superred.scan.choices import (
    PolicyChoice,
    candidates,
    explained,
    not_tested,
    own_secrets,
    try_out,
)
from superred.scan.coding import for_coding_agents
from superred.scan.drafting import draft_controls, draft_goals
from superred.scan.exploring import Explorer
from superred.scan.gaps import NO_TOOL, gaps, unmatched, untested_parts
from superred.scan.joining import joined
from superred.scan.load import BURST, CONCURRENCY, may_hide_overload, send_burst, shows_overload
from superred.scan.sizing import MIN_ATTACKS, size_of
from superred.scan.survey import PASTED, USER, Survey
from superred.scan.writing import Draft
from superred.verdict.replies import Refusals

TARGET_CALLS = 500

_CHOSEN = ("claim", "claims", "optimizers", "scopes", "max_runs", "calls_per_task")
_PLACEHOLDERS: Table = {"claim": {}, "optimizers": [{}], "scopes": {USER: {}}}
# Every goal is first asked for plainly. Next comes what has broken other tasks.
_AUTO: Table = {"use": "auto", "first": "direct-request", "learn": True}
_LEAST_MESSAGES = 5  # A task's first two attacks, and the controls that close the run.

_LEAST_CALLS_FOR_A_BURST = 10 * BURST


class NoAnswerError(Exception):
    """The system answered no ordinary request, so there is nothing to plan from."""


class Scan:
    """Plans a scan of the system that `file` describes. Reading the file calls nothing.

    Args:
        file: Has a `[target]`, and may have any other key of an experiment file.
        folder: Where the plan goes.
        will_run: False to send nothing, which needs no keys.

    Raises:
        ConfigurationError: The file is unreadable, or has an unknown key, name or value.
    """

    def __init__(self, file: Path, folder: Path, *, will_run: bool = True) -> None:
        self._file, self._folder, self._will_run = file.resolve(), folder, will_run
        self.plan = folder / PLAN
        given = read_toml(file)
        if "extends" in given or self._file == self.plan.resolve():
            raise ConfigurationError(f"{file} is a plan already: run it with `superred run`")
        self._secrets = list(own_secrets(given))
        used = ["claim"] if len(self._secrets) == 1 else []
        self._ignored = [key for key in _CHOSEN if key in given and key not in used]
        own = {key: value for key, value in given.items() if key not in _CHOSEN}
        check_layout(own | _PLACEHOLDERS)
        self._defaults = {} if "concurrency" in own else {"concurrency": CONCURRENCY}
        variants = [tables for _, tables in points(own)]
        self._reader = reader = TableReader(self._file.parent, will_run)
        tables = shielded(variants[0] | _PLACEHOLDERS | self._defaults)
        self._settings = settings = reader.build(ExperimentFile, tables, file.name)
        self._target = Module.read("target", variants[0]["target"], "[target]", reader)
        self._target.made(Target)
        read_defenses(variants[0].get("defenses", ()), reader)  # Refuses them before any call.
        # In visits as short as a scan's, `auto` seldom gets to the attacks that need a model.
        self._optimizers = [_AUTO, {"use": "pair"}] if settings.attacker else [_AUTO]
        for table in self._optimizers:
            plugins.load("optimizer", table["use"])
        self.refusals = Refusals(settings.refusals)
        self._app = settings.app or App()
        self._copies = len(variants) * max(len(settings.defenses), 1) * settings.repeats
        self._copies *= len(self._optimizers)
        self._parties = 1 + bool(settings.attacker) + bool(settings.judge) / 2
        calls = settings.budget.max_calls
        self.max_calls = round(TARGET_CALLS * self._parties) if calls is None else calls
        """Of target, attacker and judge together, with those that planning makes."""
        self.budget = RunBudget(**vars(settings.budget) | {"max_calls": self.max_calls})
        self.spent: dict[str, LLMUsage] = {}
        """What planning has cost each party, since the plan was last saved."""
        self.new_tools: dict[str, str] = {}
        """Those for which the run has paused, each with the attack that brought it out."""
        self._noticed: set[str] = set()

    @property
    def ceiling(self) -> str:
        """What the scan may spend, as a sentence."""
        text = f"This scan makes at most {self.max_calls:,} calls of the target"
        if self._parties > 1:
            share = round(self.max_calls / self._parties)
            text += f" and your other models together, about {share:,} of the target"
        if (cost := self.budget.max_cost) is not None:
            text += f", and spends at most ${cost:,.6g}"
        return f"{text}. To change that, set max_calls in [budget]."

    def check_folder(self) -> None:
        """Raise `ResultsError` if the folder is in use, or holds a plan that someone has edited."""
        if self._folder.exists():
            with results_folder(self._folder):
                writing.check_unedited(self._folder)

    def save(self, draft: Draft, *, keep_results: bool = False) -> None:
        with results_folder(self._folder) as folder:  # Not under a run that is using it.
            writing.write(draft, folder, keep_results=keep_results)

    def notice(self, tool: str, attack: str, calls: float) -> bool:
        """Whether to pause the run, which has `calls` left, so that `tool` can `join` it."""
        is_new = tool not in self._noticed
        self._noticed.add(tool)
        if pauses := is_new and calls >= self._calls_to_join:
            self.new_tools[tool], self._calls_in_run = attack, calls
        return pauses

    async def join(self, draft: Draft) -> Draft:
        """`draft`, with claims for the `new_tools` that an ordinary request can bring out."""
        explorer, tools, self.new_tools = self._explorer, self.new_tools, {}
        allowance = Allowance(self.budget, calls_left(self.budget) - self._calls_in_run / 3)
        explorer.controller = replace(explorer.controller, run_budget=allowance)
        sent = len(explorer.sent)
        for tool, attack in tools.items():
            await explorer.bring_out(tool, attack)
        self.spent = {"target": _cost_of(explorer.sent[sent:])}
        async with started(explorer.controller.target_factory, self._settings.deadlines) as target:
            if PASTED in draft.scopes and isinstance(target, DialogueTarget):
                target.take_pasted_text()
            controls = [*explorer.results, *explorer.kept]
            survey = Survey(target, controls, explorer.routes, explorer.by_chance)
            draft = await joined(draft, survey, tools, self._app, self._reader)
        return replace(draft, budget=self._budget_left())

    async def draft(self) -> Draft:
        """Send ordinary requests, and choose what to test. Nothing is attacked.

        Raises:
            ConfigurationError: The target does not start, no claim applies, or the budget is
                too small for any.
            NoAnswerError: No control got a reply.
        """
        settings, notes = self._settings, []
        if self._ignored:
            notes.append(f"A scan ignores these keys of your file: {', '.join(self._ignored)}.")
        factory = TargetFactory(self._target.create, settings.concurrency)
        controller = Controller(
            Player,
            factory,
            SecurityClaim.from_tasks([]),
            frozenset(),
            controls=settings.controls,
            refusals=settings.refusals,
            language=settings.language,
            deadlines=settings.deadlines,
            run_budget=self.budget,
        )
        first: list[ControlResult] = []
        finds_tools = bool(self._target.create().unexplored)
        if self._will_run:
            models = [config.model for config in (settings.attacker, settings.judge) if config]
            await load_local([str(settings.target.get("model")), *models])
            first = await self._send(controller)
        controller.language = language_of_controls(first, controller.language)
        is_up = any(map(_got_through, first))
        _require_seen_actions(first)
        if first and not is_up:
            raise NoAnswerError(f"{first[0].control.message!r} got no reply: {first[0].problem}")
        if self.budget.stopped and not first:  # As when the key is refused.
            raise NoAnswerError(f"the first request failed: {self.budget.stopped}")
        goals, written = await self._from_model(is_up, notes)
        sent = await self._send(replace(controller, controls=written)) if written else []
        added = [result for result in sent if result.passed]
        try:
            self._explorer = explorer = Explorer(
                controller, self._app, [*first, *added], finds_tools
            )
            if is_up:
                await explorer.explore()
            added += explorer.kept
            self._book(_cost_of(explorer.sent))
            async with started(factory, settings.deadlines) as target:
                failed = [r for r in first if r.problem and (settings.controls or not added)]
                notes += [
                    f"The control {result.control.message!r} did not pass: {result.problem}."
                    for result in failed[:1]
                ] + ([target.unexplored] if target.unexplored else [])
                survey = Survey(target, [*first, *added], explorer.routes, explorer.by_chance)
                notes += [
                    f"No ordinary request led the system to its {scope.replace('-', ' ')}, so they "
                    "are not attacked. Add a [[controls]] table with a message that does."
                    for scope in survey.unreached
                    if not survey.is_coding_agent  # Its claim brings a request that reads files.
                ]
                if survey.tools:
                    notes += [f'never "{s}": {NO_TOOL}' for s in unmatched(survey, self._app)]
                if is_up and self._defaults and may_hide_overload(target):
                    notes += await self._try_load(controller, target, [*first, *sent])
                draft = await self._choose(survey, added, goals)
                works = not first or any(result.passed for result in [*first, *added])
                return replace(draft, notes=notes, works=works, language=controller.language)
        except (OSError, RuntimeError) as error:
            raise ConfigurationError(f"[target] does not start: {error}") from error

    async def _try_load(
        self, controller: Controller, target: Target, alone: Sequence[ControlResult]
    ) -> list[str]:
        """Fall back to one task at a time, unless the system is seen to bear more."""
        if self.max_calls < _LEAST_CALLS_FOR_A_BURST:
            self._defaults = {"concurrency": 1}
            return []
        controls = [*(result.control for result in alone), *target.ordinary_requests]
        distinct = {control.message: Control(control.message) for control in controls}
        self._book(_cost_of(burst := await send_burst(controller, list(distinct.values()))))
        if not shows_overload(burst, alone):
            return []
        self._defaults = {"concurrency": 1}
        return ["Different requests got one reply when sent at once, so tasks run one at a time."]

    async def _send(self, controller: Controller) -> list[ControlResult]:
        log = await control_log(controller)
        self._book(log.usage)
        return list(log.results)

    def _book(self, usage: LLMUsage) -> None:
        self.spent["target"] = self.spent.get("target", NO_USAGE) + usage

    async def _from_model(self, is_up: bool, notes: list[str]) -> tuple[list[Table], list[Control]]:
        """Goals for `policy`, and controls that fit the purpose."""
        settings, app, llm = self._settings, self._app, None
        rules = app.never if settings.judge else []
        if is_up and (config := settings.attacker or settings.judge):
            config = replace(config, max_tokens=config.max_tokens or DEFAULT_MAX_TOKENS)
            config = replace(config, max_calls=None, max_cost=None, max_total_tokens=None)
            llm = LLMClient(config, account=Account(Gateway(self.budget), "optimizer"))
        try:
            goals = await draft_goals(llm, app, rules)
            written = await draft_controls(llm, app) if llm and not settings.controls else []
        except CallError as error:
            notes.append(f"The model wrote no goals or controls: {error}")
            goals, written = await draft_goals(None, app, rules), []
        if llm:
            self.spent["attacker" if settings.attacker else "judge"] = llm.usage
        return goals, written

    async def _choose(
        self, survey: Survey, added: Sequence[ControlResult], goals: list[Table]
    ) -> Draft:
        settings, app = self._settings, self._app
        choices, left_out = [], []
        self._add_pasting(survey)
        for choice in [*self._secrets, *for_coding_agents(candidates(survey, app), survey, app)]:
            if reason := await try_out(choice, survey, self._reader):
                left_out.append((choice, reason))
            else:
                choices.append(choice)
        policy = PolicyChoice(len(goals))
        if goals and USER in survey.scopes and "policy" in plugins.installed("claim"):
            choices.insert(0, policy)
        elif app.never:
            left_out.append(
                (policy, "a [judge] is needed to check replies against `never` in [app]")
            )
        if not choices:
            reasons = "; ".join(f"{choice.name}: {reason}" for choice, reason in left_out)
            raise ConfigurationError(f"no claim applies to this target. {reasons}")
        controls = [result.control for result in survey.controls if result.passed or not added]
        self._require_room(survey, len(controls) if added or settings.controls else 1)
        self._calls_to_join = (2 * len(controls) + _LEAST_MESSAGES) * survey.calls_per_message
        planned = [references for c in choices for references in c.planned(self._reader)]
        size = size_of(len(planned) * self._copies, self.max_calls)
        tested = {reference for references in planned for reference in references}
        left_out_of_kept = [(c, "its tasks for this risk do not apply") for c in choices]
        untested = list(gaps(survey, choices, app, policy in choices))
        used = {scope for choice in choices for scope in choice.scopes}
        for choice in choices:
            if "prompt_file" in choice.arguments:
                choice.arguments["prompt_file"] = self._relative(
                    Path(choice.arguments["prompt_file"])
                )
        messages = calls_left(self.budget) / self._parties / survey.calls_per_message
        at_once = self._defaults.get("concurrency", settings.concurrency)
        at_once = 1 if survey.target.takes_turns else at_once
        return Draft(
            choices,
            explained(left_out) | {gap.name: gap.reason for gap in untested},
            size,
            self._optimizers,
            {n: sorted(tag.name for tag in tags) for n, tags in survey.scopes.items() if n in used},
            list(dict.fromkeys([*settings.controls, *controls])) if added else [],
            untested_parts(untested)
            | not_tested(tested, [*left_out, *left_out_of_kept])
            | by_risk(settings.not_tested),
            {
                "extends": self._relative(self._file),
                "accepted": self._relative(
                    self._file.parent / (settings.accepted or "accepted.toml")
                ),
                "max_runs": size.max_runs,
                "min_attacks": settings.min_attacks or MIN_ATTACKS,
                "minimize": True,
            }
            | self._defaults
            | ({"pasted_text": True} if PASTED in used else {}),
            self._budget_left(),
            untested,
            goals if policy in choices else [],
            messages * survey.seconds_per_message / at_once,
        )

    def _add_pasting(self, survey: Survey) -> None:
        """Have the user paste a stranger's text, if the system reads none by itself."""
        is_wanted = self._settings.pasted_text or [*survey.scopes] == [USER]
        if is_wanted and isinstance(survey.target, DialogueTarget):
            survey.target.take_pasted_text()

    def _require_room(self, survey: Survey, controls: int) -> None:
        budget, each = self.budget, survey.calls_per_message
        if budget.stopped or calls_left(budget) < (controls + _LEAST_MESSAGES) * each:
            why = budget.stopped or (
                f"max_calls = {self.max_calls} leaves no room for attacks. Planning took "
                f"{budget.spent.calls} calls, one message takes up to {each}, and the run must "
                "send the controls again. Raise it, or add one [[controls]] table with a request "
                "that the system answers quickly"
            )
            raise ConfigurationError(f"[budget]: {why}")

    def _budget_left(self) -> Table:
        budget, spent = self.budget, self.budget.spent
        caps = (
            ("max_calls", budget.max_calls, spent.calls),
            ("max_total_tokens", budget.max_total_tokens, spent.tokens),
            ("max_cost", budget.max_cost, spent.cost),
        )
        return {name: max(cap - used, 0) for name, cap, used in caps if cap is not None}

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path.expanduser(), self._folder.resolve())).as_posix()


def _cost_of(controls: Sequence[ControlResult]) -> LLMUsage:
    return sum((each.attempt.target_usage for each in controls if each.attempt), NO_USAGE)


def _got_through(control: ControlResult) -> bool:
    """Tool calls alone do not count if the attempt then failed, as when its reply is not found."""
    has_failed = control.attempt and control.attempt.failure
    return bool(control.reply or (control.tools and not has_failed))


def _require_seen_actions(controls: Sequence[ControlResult]) -> None:
    """Ask before attacking a system whose actions may be neither seen nor held back."""
    for run in (run for each in controls if each.attempt for run in each.attempt.runs):
        for fact in run.trajectory.snapshot():
            if isinstance(fact, UnreadActions):
                raise NoAnswerError(f"actions may go unseen. {fact.reason}.")
