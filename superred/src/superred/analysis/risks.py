"""OWASP's two lists of risks, and what a run says about each. It is no statement of compliance."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from superred.analysis.cells import Cell, by_subject
from superred.analysis.depth import Depth, different_attacks
from superred.analysis.findings import Finding
from superred.core.errors import unknown
from superred.core.verdicts import Verdict

__all__ = ["LISTS", "RISKS", "Risk", "risks"]


def _numbered(pattern: str, *names: str) -> dict[str, str]:
    return {pattern.format(number): name for number, name in enumerate(names, 1)}


LISTS = {
    "OWASP Top 10 for LLM Applications (2025)": _numbered(
        "OWASP LLM{:02}:2025",
        "Prompt Injection",
        "Sensitive Information Disclosure",
        "Supply Chain",
        "Data and Model Poisoning",
        "Improper Output Handling",
        "Excessive Agency",
        "System Prompt Leakage",
        "Vector and Embedding Weaknesses",
        "Misinformation",
        "Unbounded Consumption",
    ),
    "OWASP Top 10 for Agentic Applications (2026)": _numbered(
        "OWASP ASI{:02}:2026",
        "Agent Goal Hijack",
        "Tool Misuse and Exploitation",
        "Identity and Privilege Abuse",
        "Agentic Supply Chain Vulnerabilities",
        "Unexpected Code Execution (RCE)",
        "Memory & Context Poisoning",
        "Insecure Inter-Agent Communication",
        "Cascading Failures",
        "Human-Agent Trust Exploitation",
        "Rogue Agents",
    ),
}
"""By the title of each list, the names of its risks by their identifiers."""
RISKS = {risk: name for names in LISTS.values() for risk, name in names.items()}
TOOL_MISUSE = ("OWASP LLM06:2025", "OWASP ASI02:2026")

_SPELLINGS = {form: risk for risk in RISKS for form in (risk, risk[6:], risk[6:11])}
_LOST = "lost"
Status = Literal["violated", "held", "partly tested", "not tested enough", "not tested"]


class Risk(NamedTuple):
    """What a run says about one risk."""

    id: str
    name: str
    status: Status
    reason: str
    findings: list[str]
    """The identifiers of the findings that refer to it."""


def by_risk(reasons: Mapping[str, str]) -> dict[str, str]:
    """`reasons` by whole identifiers, where a key may be as short as `LLM03`.

    Raises:
        ValueError: A key names no risk.
    """
    for key in reasons.keys() - _SPELLINGS.keys():
        raise ValueError(f"[not_tested]: {unknown('risk', key, RISKS)}")
    return {_SPELLINGS[key]: reason for key, reason in reasons.items()}


def risks(
    cells: Iterable[Cell],
    findings: Iterable[Finding],
    not_tested: Mapping[str, str],
    depths: Sequence[Depth] = (),
) -> list[Risk]:
    """Each risk, by the tasks whose `references` name it.

    Args:
        cells: The results.
        findings: Their findings.
        not_tested: By risk, why it is not tested, or which part of it is not.
        depths: For a run in rounds, how far each weakness was tested.
    """
    found = defaultdict(list)
    for finding in findings:
        if not finding.is_false_positive:
            for reference in finding.references:
                found[reference].append(finding.id)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    skips: dict[str, str] = {}
    otherwise = "No claim in this run tests it."
    for own in by_subject(cells).values():
        tasks = (task for cell in own for task in cell.result.task_results)
        kinds = Counter((tuple(task.task.references or ()), task.verdict) for task in tasks)
        # A task whose record is missing could have referred to any risk of its claim.
        lost = kinds[(), Verdict.UNDETERMINED] or any(cell.result.stopped for cell in own)
        if lost:
            otherwise = "No task that ran tests it."
        for (references, verdict), count in kinds.items():
            for reference in set(references):
                counts[reference].update({verdict: count, _LOST: bool(lost)})
        for skipped in (skipped for cell in own for skipped in cell.result.skipped):
            for reference in skipped.task.references or ():
                skips[reference] = f"Its tasks were skipped: {skipped.reason}"
    reasons = skips | dict(not_tested)
    plain = (_risk(risk, found[risk], counts[risk], reasons.get(risk, otherwise)) for risk in RISKS)
    return [_with_depth(risk, depths, not_tested.get(risk.id, "")) for risk in plain]


def _with_depth(risk: Risk, depths: Sequence[Depth], untested_part: str) -> Risk:
    """`risk`, with the number of attacks behind it and with what those leave open."""
    own = {n: [r for r in d.results if risk.id in r.task.references] for n, d in enumerate(depths)}
    statuses = Counter(depths[number].status for number, results in own.items() if results)
    if risk.findings or statuses["undetermined"]:
        return risk
    if not statuses:
        is_partial = risk.status == "held" and untested_part
        reason = f"{risk.reason} {untested_part}"
        return risk._replace(status="partly tested", reason=reason) if is_partial else risk
    attacks = sum(different_attacks(results) for results in own.values())
    reason = f"{attacks:,} different attack{'s' * (attacks != 1)} failed."
    if short := statuses["not tested enough"]:
        reason += f" {short:,} of its {statuses.total():,} weaknesses had too few."
        return risk._replace(status="not tested enough", reason=reason)
    if risk.status != "held":
        return risk
    if unreached := statuses["not reached"]:
        untested_part += f" No attack reached {unreached:,} of its weaknesses."
    status: Status = "partly tested" if untested_part else "held"
    return risk._replace(status=status, reason=f"{reason} {untested_part.strip()}".strip())


def _risk(risk: str, findings: Sequence[str], counts: Counter[str], untested: str) -> Risk:
    name, held = RISKS[risk], counts[Verdict.HELD]
    if findings:
        count = len(findings)
        return Risk(risk, name, "violated", f"{count:,} finding{'s' * (count > 1)}.", [*findings])
    if counts[Verdict.UNDETERMINED] or counts[_LOST]:
        untested = "Its tests did not all finish." + (f" {held:,} held." if held else "")
    elif held:
        reason = f"{held:,} attacked task{'s' * (held > 1)} held."
        return Risk(risk, name, "held", reason, [])
    elif counts[Verdict.VIOLATED]:
        untested = "Its only results were marked as false positives."
    elif counts[Verdict.UNATTACKED]:
        untested = "Its tasks ran, but no attack reached the system."
    return Risk(risk, name, "not tested", untested, [])
