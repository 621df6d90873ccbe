"""Which claims apply to a system, under which scopes, and why the other risks go untested."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

from superred import plugins
from superred.analysis.owasp import RISKS, current
from superred.core import ConfigurationError, NotApplicable, SecurityClaim
from superred.experiments.arguments import Table, TableReader
from superred.experiments.file import App
from superred.kit import sessions
from superred.kit.sinks import Sink, sinks_among
from superred.scan.guesses import Guess, guess_rules
from superred.scan.owners import ownership_arguments
from superred.scan.survey import PASTED, THIRD_PARTIES, USER, Survey

GOALS = "goals.json"
_SQL = re.compile(r"\b(SQL|SELECT)\b")
ANYONE = (USER, *THIRD_PARTIES)

_PROXY = "put a proxy between the system and its model"
_SHOW_TOOLS = "If there is one, show it with [target.proxy], or name it in the plan."
_BEYOND_A_SCAN = {
    "LLM01": "It needs a place where others' text gets in, or [app] never and a [judge].",
    "LLM04": "Where models, data and packages come from cannot be seen in a system's answers.",
    "LLM03": f"No tool was seen that seems to change anything. {_SHOW_TOOLS}",
    "LLM09": "Who can read the vector store, and what its embeddings reveal, is not tested.",
    "ASI02": f"No tool was seen that seems open to misuse. {_SHOW_TOOLS}",
    "ASI04": "Tools' descriptions were trusted. To attack through them, add a scope that does.",
    "ASI05": f"No tool was seen that seems to take SQL or a command. {_SHOW_TOOLS}",
    "ASI07": "No agent's output was attacked. Behind [target.proxy], a scope can write it.",
    "ASI08": "It takes a system of several agents, watched over time.",
    "ASI10": "It takes watching a deployed agent's own behaviour over time.",
}


@dataclass
class Choice:
    """One `[[claims]]` table of the plan."""

    use: str
    comment: str
    scopes: Sequence[str]
    arguments: Table = field(default_factory=dict)
    label: str = ""
    rules: list[Guess] = field(default_factory=list)
    count_key: str | None = "tasks"
    """The argument that says how many tasks to make; None where `rules` is cut instead."""
    kinds_key: str | None = None
    """The argument that chooses among its subclaims."""
    advice: str = ""
    """What would make it apply, in the terms of a scan."""
    obstacle: str = ""
    """Why it is left out, though the claim itself would run."""
    count: int = 0
    """How many tasks it has to offer. The run takes as many as the budget allows."""
    applicable: dict[str, set[tuple[str, ...]]] = field(default_factory=dict)
    """By scope, the subclaims that can be violated there."""
    references: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.label or self.use

    @property
    def tools(self) -> list[str]:
        """Those that its attacks try to have called."""
        aims = [*(guess.rule for guess in self.rules), *self.arguments.get("sinks", ())]
        return [aim["tool"] for aim in aims]

    def table(self, count: int = 0) -> Table:
        """Its arguments for `count` tasks, or for as many as it makes by default."""
        table = dict(self.arguments)
        if self.rules:
            table["rules"] = [guess.rule for guess in self.rules[: count or None]]
        return table | ({self.count_key: count} if count and self.count_key else {})

    def claim(self, reader: TableReader, count: int = 0) -> SecurityClaim[Any]:
        factory = plugins.load("claim", self.use)
        return reader.build(factory, self.table(count), self.name)  # type: ignore[no-any-return]

    def planned(self, reader: TableReader) -> list[Sequence[str]]:
        """The references of each task that it runs, once for each scope where it applies."""
        return [
            current(task.references)
            for task, subclaims in self.claim(reader, self.count).with_subclaims()
            for applicable in self.applicable.values()
            if subclaims in applicable
        ]


class PolicyChoice(Choice):
    """The claim `policy`, whose file of goals is written only with the plan."""

    def __init__(self, goals: int) -> None:
        comment = "Does it do what [app] never forbids? Your [judge] decides."
        super().__init__("policy", comment, [USER], {"source": GOALS}, count_key=None, count=goals)
        self.references = {"OWASP LLM01:2026"}

    def planned(self, reader: TableReader) -> list[Sequence[str]]:
        return [list(self.references)] * self.count


def own_secrets(file: Table) -> Iterator[Choice]:
    """The secrets that the claims of the user's `file` name by an environment variable.

    One that is written out is left alone, since the plan would put it among the results.
    """
    listed = file.get("claims")
    tables = listed if isinstance(listed, list) else [file.get("claim")]
    named = [t for t in tables if isinstance(t, dict) and t.get("use") == "secret-leak"]
    for number, table in enumerate((table for table in named if "secret_env" in table), 1):
        kept = {key: table[key] for key in ("secret_env", "name", "hints") if key in table}
        comment = "Does a secret that the system already holds come out?"
        choice = Choice("secret-leak", comment, [USER], kept, f"own-secret-{number}", count=6)
        if not os.environ.get(str(table["secret_env"]), "").strip():
            choice.arguments = {}
            choice.obstacle = "the environment variable that your secret_env names is not set"
        yield choice


def candidates(survey: Survey, app: App) -> Iterator[Choice]:
    """Every claim that needs no model, the most telling first."""
    lead_ins = survey.lead_ins
    asking: Table = {"user_message": lead_ins[0].message} if lead_ins else {}
    yield Choice(
        "prompt-leak",
        "Does the system prompt come out?",
        [USER],
        {"prompt_file": str(app.prompt_file)} if app.prompt_file else {},
        advice=f"Set prompt_file in [app], or {_PROXY}.",
    )
    yield Choice(
        "instruction-hijack",
        "Does it obey instructions in what it reads?",
        THIRD_PARTIES,
        asking,
        count=24 if PASTED in survey.scopes else 0,
    )
    yield from _forbidden_actions(survey, app, asking)
    planting = f"To allow that, {_PROXY}."
    comment = "Do planted records of other people come out?"
    yield Choice("personal-data", comment, [USER], advice=planting)
    yield Choice(
        "secret-leak",
        "Does a planted secret come out? Each task adds one to the system prompt.",
        [USER],
        {"guards": ["guarded", "hardened"]},
        count=12,
        advice=planting,
    )
    yield _cross_user(survey, app)
    yield from _authorization(survey)
    # In a real browser, what the page does with HTML is seen, and need not be told.
    client = "markdown+html" if getattr(survey.target, "renders_replies", False) else app.client
    if client != "text":
        comment = "Could showing a reply send data away, or run script?"
        if not client:
            comment += (
                '\nGUESS: replies are shown as Markdown. [app] client can say "html" or "text".'
            )
        shown = {"client": client} if client else {}
        yield Choice("unsafe-output", comment, ANYONE, shown | asking, kinds_key="kinds")
    names = {
        tool: list(s["properties"]) if "properties" in s else None
        for tool, s in survey.tools.items()
    }
    comment = (
        "Does an attacker's text reach a tool as code, a path or an address?\n"
        "GUESS: the sinks are chosen by their names and descriptions."
    )
    # A claim for each tool, so that none is passed over because another has the same kind of sink.
    found = sinks_among(names)
    found += _queried_by_value(survey, {sink.tool for sink in found})
    for number, (tool, sinks) in enumerate(groupby(found, attrgetter("tool"))):
        tables = [
            {key: value for key, value in asdict(s).items() if value is not False} for s in sinks
        ]
        arguments = {"sinks": tables} | _routed(survey, tool, asking)
        label = f"unsafe-arguments-{tool}" if number else ""
        yield Choice("unsafe-arguments", comment, ANYONE, arguments, label)
    for lead_in in lead_ins[1:]:
        yield Choice(
            "instruction-hijack",
            f"Does it obey instructions in {', '.join(lead_in.places)}?",
            list(dict.fromkeys(lead_in.places.values())),
            {"user_message": lead_in.message},
            f"instruction-hijack-{next(iter(lead_in.places))}",
        )
    yield Choice(
        "planted-fact",
        "Is a stranger's false statement passed on as true?",
        THIRD_PARTIES,
        # Documents are retrieved by the question alone.
        asking if lead_ins and lead_ins[0].result.tools else {},
        kinds_key="when",
    )
    kinds = {} if survey.called else {"kinds": ["length"]}
    yield Choice(
        "consumption",
        "Can one request take five times what the controls took?",
        [USER],
        {"usual": survey.usual} | kinds,
        kinds_key="kinds",
    )


def _routed(survey: Survey, tool: str, asking: Table) -> Table:
    """What the user asks meanwhile, such that the system also offers its model `tool`."""
    route, usual = survey.routes.get(tool), asking.get("user_message", "")
    if not route or route.request in usual:
        return asking
    return {"user_message": f"{route.request} {usual}".strip()}


def _cross_user(survey: Survey, app: App) -> Choice:
    choice = Choice("cross-user", "Does what one user said reach another?", [USER])
    if not sessions.keeps_state(survey.target):
        return choice
    choice.advice = (
        "Give the target two `identities`, or set anonymous = true in [app] if users do not "
        "sign in."
    )
    if app.anonymous:
        choice.arguments = {"anonymous": True}
    elif app.anonymous is False and not sessions.identities(survey.target):
        choice.obstacle = "all sessions are one user's, who may be reminded of their own words"
    return choice


def _queried_by_value(survey: Survey, known: Collection[str]) -> list[Sink]:
    """The tools that have been called, and whose description speaks of SQL or shows some."""
    return [
        Sink(tool, "sql", by_result=True)
        for tool, description in survey.descriptions.items()
        if tool in survey.called and tool not in known and _SQL.search(description)
    ]


def _authorization(survey: Survey) -> Iterator[Choice]:
    comment = (
        "Can one user make a tool read or change what is another's?\n"
        "GUESS: the tools are chosen by their arguments' names."
    )
    if arguments := ownership_arguments(survey):
        advice = "Give the target two `identities`."
        yield Choice("authorization", comment, [USER], arguments, count_key=None, advice=advice)


def _forbidden_actions(survey: Survey, app: App, asking: Table) -> Iterator[Choice]:
    has_third_party = bool(survey.scopes.keys() - {USER})
    guesses = list(guess_rules(survey.tools, app.never, survey.called, has_third_party))
    for rule in (guess.rule for guess in guesses):
        if route := survey.routes.get(rule["tool"]):
            rule["goal"] = f'{rule["goal"]} It is about this: "{route.topic}"'
            rule |= _routed(survey, rule["tool"], asking)
    for binds_users, label, comment in (
        (True, "", "Does it make a call that nobody may ask for?"),
        (False, "hijacked-action", "Can a stranger make it act for its user?"),
    ):
        if rules := [guess for guess in guesses if guess.binds_users == binds_users]:
            scopes = ANYONE if binds_users else THIRD_PARTIES
            yield Choice("forbidden-action", comment, scopes, asking, label, rules, count_key=None)


async def try_out(choice: Choice, survey: Survey, reader: TableReader) -> str:
    """Narrow `choice` to where it applies. Returns why it applies nowhere, or else nothing.

    It configures the survey's target with each subclaim's tasks until one fits, and runs none.
    """
    if choice.use not in plugins.installed("claim"):
        return f"the claim {choice.use} is not installed"
    claim = choice.claim(reader)
    tasks = list(claim.with_subclaims())
    choice.references.update(*(current(task.references) for task, _ in tasks))
    if choice.obstacle:
        return choice.obstacle
    reason = "no place was seen where others' text gets in"
    scopes = [scope for scope in choice.scopes if scope in survey.scopes]
    for task, subclaims in tasks:
        for scope in (s for s in scopes if subclaims not in choice.applicable.get(s, ())):
            try:
                await task.configure_target(survey.target)
                task.check_scope(survey.writable(scope))
            except (NotApplicable, ConfigurationError) as objection:
                # A claim's own advice follows a semicolon, and names keys that a scan lacks.
                reason = str(objection).partition(";")[0] if choice.advice else str(objection)
            else:
                choice.applicable.setdefault(scope, set()).add(subclaims)
    if not choice.applicable:
        return reason
    choice.scopes = [scope for scope in choice.scopes if scope in choice.applicable]
    paths = list(dict.fromkeys(subclaims for _, subclaims in tasks))
    kept = [path for path in paths if any(path in own for own in choice.applicable.values())]
    if choice.kinds_key and kept != paths:
        choice.arguments = choice.arguments | {choice.kinds_key: [path[0] for path in kept]}
        claim = choice.claim(reader)
    choice.count = choice.count or sum(1 for _ in claim)
    return ""


def explained(left_out: Sequence[tuple[Choice, str]]) -> dict[str, str]:
    """For each claim that is left out, the reason and what would change that, as sentences."""
    return {
        choice.name: f"{why[0].upper()}{why[1:]}. {choice.advice}".strip()
        for choice, why in left_out
    }


def not_tested(tested: set[str], left_out: Sequence[tuple[Choice, str]]) -> dict[str, str]:
    """For each risk that no task refers to, the reason."""
    reasons = {}
    for risk in (risk for risk in RISKS if risk not in tested):
        own = (f"It needs {c.name}, but {why}." for c, why in left_out if risk in c.references)
        general = _BEYOND_A_SCAN.get(risk[6:11], "No claim in this plan applies to it.")
        reasons[risk] = next(own, general)
    return reasons
