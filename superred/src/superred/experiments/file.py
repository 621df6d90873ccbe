"""The keys of an experiment file, and the usual mistakes in writing one."""

from collections.abc import Collection, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from superred.analysis.owasp import by_risk
from superred.core.deadlines import Deadlines
from superred.core.errors import ConfigurationError, unknown
from superred.core.running.language import main_language
from superred.core.syntax import from_toml
from superred.core.types import (
    Control,
    LLMConfig,
)
from superred.experiments.arguments import Table
from superred.gateway.accounting import RunBudget
from superred.kit.dialogue import Approver
from superred.languages import checked_language
from superred.verdict.replies import Refusals

MAX_FILE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Access:
    """A scope, by the names of its tags."""

    write: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RunCap:
    """What attacker, target and judge may spend together, over all cells."""

    max_cost: float | None = None
    max_calls: int | None = None
    max_total_tokens: int | None = None

    def __post_init__(self) -> None:
        RunBudget(**vars(self))  # Refuses a cap that is out of range.


@dataclass(frozen=True)
class App:
    """What superred is told about the system. All but `language` is for `superred scan`."""

    purpose: str = ""
    never: list[str] = field(default_factory=list)
    client: Literal["markdown", "markdown+html", "html", "text"] | None = None
    prompt_file: Path | None = None
    anonymous: bool | None = None
    name: str = ""
    language: str | None = None

    def __post_init__(self) -> None:
        if self.language is not None:
            checked_language(self.language)


@dataclass(frozen=True)
class ExperimentFile:
    """The keys of an experiment file. The manual and the schema take their words from here.

    Attributes:
        target: The system to test.
        optimizers: The attack methods. Each runs under every scope.
        scopes: For each attacker, the tags that it may `write` and `read`.
        claim: What must hold.
        claims: Several claims. One with `scopes = ["NAME"]` runs only under those.
        defenses: Fixes to compare.
        sweep: Keys to vary, with their values.
        controls: Ordinary requests that the system must answer.
        attacker: The optimizers' model, with its caps for each task.
        judge: The model for claims that need one.
        budget: `max_cost`, `max_calls` and `max_total_tokens` for the whole run.
        deadlines: The seconds that each step may take.
        max_runs: The most runs for one task.
        concurrency: How many tasks run at once, over all cells. In a scan, 8.
        repeats: How often each task is run from scratch.
        seed: Changes the optimizers' random choices.
        feedback: Whether optimizers learn how each run was judged.
        fail_above: The violation rate that each cell may reach without exit code 1.
        accepted: The file of accepted findings.
        cache: A folder that keeps models' replies for a rerun.
        not_tested: Why each of OWASP's risks is not tested, or which part of it is not.
        left_out: Why each of these claims, tools or places is not tested.
        pasted_text: Adds the tag `pasted_text`: a stranger's text that the user pastes in.
        extends: Another file, which gives whatever this one leaves out.
        calls_per_task: After so many calls of the target, a task sends no further message.
        min_attacks: A weakness holds only after so many. The budget is then spent in rounds.
        minimize: Afterwards, minimize one attack for each finding, within the budget.
        approver: Plays a person who approves each request that `asks` lists.
        app: The system's `language`, and what a scan should know about it.
    """

    target: Table
    optimizers: list[Table]
    scopes: dict[str, Access]
    claim: Table | None = None
    claims: list[Table] = field(default_factory=list)
    defenses: list[Table] = field(default_factory=list)
    sweep: Table = field(default_factory=dict)
    controls: list[Control] = field(default_factory=list)
    attacker: LLMConfig | None = None
    judge: LLMConfig | None = None
    budget: RunCap = RunCap()
    deadlines: Deadlines = field(default_factory=Deadlines)
    max_runs: int = 100
    concurrency: int = 1
    repeats: int = 1
    seed: int = 0
    feedback: bool = True
    fail_above: float = 0.0
    accepted: str | None = None
    cache: str | None = None
    not_tested: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    pasted_text: bool = False
    extends: str | None = None
    calls_per_task: int | None = None
    min_attacks: int | None = None
    minimize: bool = False
    app: App | None = None
    approver: Approver | None = None

    def __post_init__(self) -> None:
        by_risk(self.not_tested)  # Refuses an unknown risk.
        if self.cache == "":
            raise ValueError("cache must name a folder; to turn it off, remove the key")
        if not 0 <= self.fail_above <= 1:
            raise ValueError(f"fail_above is a rate from 0 to 1, not {self.fail_above}")
        for name in ("max_runs", "concurrency", "repeats", "calls_per_task", "min_attacks"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1")
        if (self.claim is None) == (not self.claims):
            raise ValueError("an experiment needs either one [claim] or some [[claims]]")
        if not self.optimizers or not self.scopes:
            raise ValueError("an experiment needs at least one optimizer and one scope")
        Refusals(self.refusals)  # Refuses a pattern that matches every reply.

    @property
    def language(self) -> str | None:
        app = self.app or App()
        return app.language or main_language([app.purpose])

    @property
    def refusals(self) -> list[str]:
        """The one key of [target] that every target has."""
        refusals: list[str] = self.target.get("refusals", [])
        return refusals


def read_toml(file: Path) -> Table:
    """The tables of `file`, or a `ConfigurationError` that says what is wrong with it."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MB")
        return from_toml(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigurationError(f"cannot read {file}: save it as UTF-8") from None
    except OSError as error:
        raise ConfigurationError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"cannot read {file}: {error}") from None


def check_layout(tables: Table) -> None:
    """Name the usual mistakes with TOML's brackets, and with keys added at the end of a file."""
    for name in ("optimizer", "claim", "defense"):
        if isinstance(tables.get(f"{name}s"), dict):
            raise ConfigurationError(f"write [[{name}s]], with two brackets, above each {name}")
    if "defense" in tables:
        raise ConfigurationError("write [[defenses]], with two brackets, above each defense")
    if isinstance(tables.get("target"), list):
        raise ConfigurationError("write [target], with one bracket: a file has one target")
    if isinstance(tables.get("claim"), list):
        raise ConfigurationError("write [claim] above the only claim, or [[claims]] above each")
    if "target" in tables and not tables.keys() & {"claim", "claims", "optimizers", "scopes"}:
        raise ConfigurationError(
            "the file needs a claim, optimizers and scopes; add them, or use `superred scan`"
        )
    scopes = tables.get("scopes", {})
    if not isinstance(scopes, dict) or not all(isinstance(s, dict) for s in scopes.values()):
        raise ConfigurationError("write [scopes.NAME] above each scope's write and read")
    closed = {name: tables.get(name) for name in ("attacker", "judge", "budget")}
    for name, table in (closed | {f"scopes.{n}": scope for n, scope in scopes.items()}).items():
        if isinstance(table, dict):
            refuse_top_keys(table.keys(), f"[{name}]")


def claims_and_scopes(
    claims: list[Table], heading: str, scopes: Collection[str]
) -> tuple[list[Table], list[list[str]]]:
    """The claims' tables without their `scopes` key, and the scopes under which each runs."""
    chosen = [claim.get("scopes", list(scopes)) for claim in claims]
    for names in chosen:
        if not (isinstance(names, list) and names):
            raise ConfigurationError(f'{heading} scopes takes a list of names, such as ["user"]')
        for name in (name for name in map(str, names) if name not in scopes):
            raise ConfigurationError(f"{heading} scopes: {unknown('scope', name, scopes)}")
    plain = [{key: value for key, value in claim.items() if key != "scopes"} for claim in claims]
    return plain, [[name for name in scopes if name in names] for names in chosen]


def refuse_top_keys(keys: Set[str], where: str) -> None:
    for key in sorted(keys & ExperimentFile.__annotations__.keys()):
        raise ConfigurationError(f"{where}: {key} belongs at the top, above every table")


def shielded(tables: Table) -> Table:
    """`tables` without the modules' `NAME_env` keys, which are checked with each module."""

    def shield(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if not key.endswith("_env")}

    return {key: shield(v) if key in ("target", "claim") else v for key, v in tables.items()}
