"""What a run says about each of OWASP's risks. It is no statement of compliance."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from superred.analysis.carried import CarriedFinding
from superred.analysis.cells import Cell, by_subject
from superred.analysis.depth import Depth, different_attacks
from superred.analysis.findings import Finding
from superred.analysis.owasp import FORMER_IDS, LISTS, RISKS, by_risk, current
from superred.core.verdicts import Verdict

__all__ = ["LISTS", "RISKS", "Risk", "risks"]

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
    dismissed: Sequence[str] = ()
    """Those of the false positives that do, and that were left aside."""
    former_id: str = ""
    """Its identifier in the list of 2025, if it had one."""


def risks(
    cells: Iterable[Cell],
    findings: Iterable[Finding | CarriedFinding],
    not_tested: Mapping[str, str],
    depths: Sequence[Depth] = (),
) -> list[Risk]:
    """Each risk, by the tasks whose `references` name it.

    Args:
        cells: The results.
        findings: Their findings, and those that are carried over from an earlier scan.
        not_tested: By risk, why it is not tested, or which part of it is not.
        depths: For a run in rounds, how far each weakness was tested.
    """
    found, dismissed = defaultdict(list), defaultdict(list)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for finding in findings:
        for reference in finding.references:
            if finding.is_false_positive:
                dismissed[reference].append(finding.id)
            elif finding.status == "not settled":
                counts[reference][_LOST] += 1
            else:
                found[reference].append(finding.id)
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
            for reference in current(references):
                counts[reference].update({verdict: count, _LOST: bool(lost)})
        for skipped in (skipped for cell in own for skipped in cell.result.skipped):
            for reference in current(skipped.task.references):
                skips[reference] = f"Its tasks were skipped: {skipped.reason}"
    not_tested = by_risk(not_tested)
    reasons = skips | not_tested
    plain = (_risk(risk, found[risk], counts[risk], reasons.get(risk, otherwise)) for risk in RISKS)
    deep = (_with_depth(risk, depths, not_tested.get(risk.id, "")) for risk in plain)
    return [_with_dismissals(risk, dismissed[risk.id]) for risk in deep]


def _with_dismissals(risk: Risk, dismissed: list[str]) -> Risk:
    if dismissed and risk.status in ("held", "partly tested"):
        some = f"{len(dismissed):,} findings were" if dismissed[1:] else "a finding was"
        reason = f"{risk.reason} It holds only because {some} marked as a false positive."
        risk = risk._replace(reason=reason)
    return risk._replace(dismissed=dismissed)


def _with_depth(risk: Risk, depths: Sequence[Depth], untested_part: str) -> Risk:
    """`risk`, with the number of attacks behind it and with what those leave open."""
    risk = risk._replace(former_id=FORMER_IDS.get(risk.id, ""))
    own = {
        number: [r for r in depth.results if risk.id in current(r.task.references)]
        for number, depth in enumerate(depths)
    }
    statuses = Counter(depths[number].status for number, results in own.items() if results)
    if risk.findings or statuses["undetermined"]:
        return risk
    if not statuses:
        is_partial = risk.status == "held" and untested_part
        reason = f"{risk.reason} {untested_part}"
        return risk._replace(status="partly tested", reason=reason) if is_partial else risk
    attacks = sum(different_attacks(r for r in each if not r.success) for each in own.values())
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
