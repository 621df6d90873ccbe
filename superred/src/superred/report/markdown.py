"""A summary for a pull request or a job page. It quotes no transcript and no rationale."""

from collections.abc import Iterator, Sequence

from superred.analysis.results import Cell, ExperimentResults
from superred.core.text import printable
from superred.redaction import redact
from superred.report.defenses import trade_off_rows
from superred.report.explaining import about_learning, about_verdicts, grade, why_carried
from superred.report.overview import Overview, standing_of
from superred.report.selection import GRAVITY
from superred.report.wording import calls_and_cost, clip, counted, listed

# With these, a summary fits in the 65,536 characters of a GitHub comment.
_CELLS_SHOWN, _FINDINGS_SHOWN, _TEXT_SHOWN, _ADVICE_SHOWN = 60, 10, 240, 700
_SIGNS = {"violated": "❌", "tolerated": "⚠️", "inconclusive": "⚠️", "held": "✅"}
_NO_SYNTAX = str.maketrans("`|", "'¦")


def render_markdown(results: ExperimentResults) -> str:
    """The conclusion, the gravest findings, what was not tested and the cells."""
    overview = Overview(results)
    name = f" {code(results.name)}" if results.name else ""
    blocks = [f"## {_SIGNS[overview.status]} superred{name}: {overview.title}", overview.totals()]
    blocks += _findings(overview)
    if caveats := [
        f"- {what}: {code(detail, _ADVICE_SHOWN)}" if detail else f"- {what}"
        for what, detail in overview.caveats()
    ]:
        blocks += ["**Not tested**", "\n".join(caveats)]
    blocks += [*_defenses(results), *_cells(results)]
    blocks += [
        f"{note}." for note in (*about_learning(overview.tasks), *about_verdicts(results.cells))
    ]
    if spent := [
        f"{party} {calls_and_cost(usage)}"
        for party, usage in results.spending.items()
        if usage.calls or not usage.counted
    ]:
        blocks.append(f"Spent: {'; '.join(spent)}.".replace("$", r"\$"))
    return "\n\n".join(blocks) + "\n"


def _cells(results: ExperimentResults) -> Iterator[str]:
    def gravity(pair: tuple[Cell, object]) -> tuple[int, float]:
        return GRAVITY[standing_of([pair[0]])], -(pair[0].result.tally.rate or 0)

    (header, *rows), named = results.table(), len(results.axes)
    shown = sorted(zip(results.rated_cells, rows, strict=True), key=gravity)[:_CELLS_SHOWN]
    yield _named_table([header, *(row for _, row in shown)], named)
    if left_out := len(rows) - len(shown):
        yield f"The report has {counted(left_out, 'more cell')}."


def _defenses(results: ExperimentResults) -> Iterator[str]:
    if results.trade_offs:
        rows, named = trade_off_rows(results.trade_offs[:_CELLS_SHOWN], code)
        yield _named_table(rows, named)


def _named_table(rows: Sequence[Sequence[object]], named: int) -> str:
    """The first `named` columns hold names that users gave."""
    header, *body = ([str(value) for value in row] for row in rows)
    header[:named] = (name if name.isalpha() else code(name) for name in header[:named])
    return markdown_table([header, *([*map(code, r[:named]), *r[named:]] for r in body)], named)


def markdown_table(rows: Sequence[Sequence[str]], left: int) -> str:
    """A header and rows of Markdown, with the first `left` columns to the left."""
    rule = [*["---"] * left, *["---:"] * (len(rows[0]) - left)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (rows[0], rule, *rows[1:]))


def _findings(overview: Overview) -> Iterator[str]:
    results = overview.results
    findings, axes = results.findings, results.axes
    lines = []
    for finding in findings[:_FINDINGS_SHOWN]:
        status = (
            "" if finding.status == "new" or finding.is_false_positive else f" ({finding.status})"
        )
        texts = (
            finding.id,
            finding.weakness.title,
            overview.who(finding),
            finding.subject.title(axes),
        )
        level = grade(finding) if finding.is_false_positive else finding.severity
        lines.append(f"- **{level}**{status} {' '.join(map(code, filter(None, texts)))}")
    if lines:
        share = f" ({len(lines)} of {len(findings):,})" if len(findings) > len(lines) else ""
        yield f"**Findings**{share}"
        yield "\n".join(lines)
    if carried := results.carried[:_FINDINGS_SHOWN]:
        yield "**From an earlier scan**"
        yield "\n".join(
            f"- **{grade(c)}** {code(c.id)} {code(c.title)} {why_carried(c)}" for c in carried
        )
    if stale := [entry.finding for entry in results.stale]:
        yield f"Stale in the accepted file: {code(listed(stale))}"


def code(text: str, limit: int = _TEXT_SHOWN) -> str:
    """A code span, the one place where no link, image, mention or HTML takes effect."""
    line = clip(printable(redact(text)), limit)
    return f"`{line.translate(_NO_SYNTAX).strip() or ' '}`"
