"""How numbers, names and untrusted text read, in every form of report."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TypeVar

from superred.core.results.outcomes import Outcome, SkippedTask
from superred.core.storage.trajectories import jsonable
from superred.core.text import printable
from superred.core.types.llm import LLMUsage
from superred.core.verdicts import Failure, Verdict
from superred.redaction import redact, redacted_json

T = TypeVar("T")

UNVERIFIED = (
    "the part that was attacked may simply have stopped working. Add a [[controls]] table that "
    "uses that part, with the text to expect."
)

_LONG = 1000
# What follows the word "id", and any word with a digit that is not an HTTP error's status.
_PARTICULARS = re.compile(
    r"(?:\b|_|(?<=[a-z])(?=I))(?i:id)\b\W{0,4}[\w-]+|\breq_\w+"
    r"|(?<![\w.:-])(?![45]\d\d(?![\w-]|\.\d))[\w.-]*\d[\w.:-]*|(?<=:)\d+"
)
# What XML forbids, and what would hide text from a reader or reorder it.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069"
    "\ud800-\udfff\ufeff\ufffe\uffff\U000e0000-\U000e007f]"
)


def visible(text: str) -> str:
    """`text` without secrets, and with its invisible characters spelled out. Lines stay lines."""
    text = redact(text)
    if text.isprintable():
        return text
    return _INVISIBLE.sub(lambda match: printable(match[0]), text.replace("\r\n", "\n"))


def clip(text: str, limit: int) -> str:
    """`text` cut to about `limit`; a long one keeps its end. Redacts first: a cut hides keys."""
    if len(text) <= limit or len(text := redact(text)) <= limit:
        return text
    if limit < _LONG:
        return f"{text[:limit]}…"
    head = limit * 3 // 4
    return f"{text[:head]} [… {len(text) - limit:,} characters left out …] {text[head - limit :]}"


def readable(content: object) -> str:
    """Text as it is, and anything else as indented JSON."""
    if isinstance(content, str):
        return content
    return json.dumps(json.loads(redacted_json(jsonable(content))), indent=2, ensure_ascii=False)


def counted(count: int, noun: str) -> str:
    """Such as `1 task` or `2,000 tasks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 6) -> str:
    """Such as `a, b and 3 more`."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(clip(name, 160) for name in names[:limit]) + more


def calls_and_cost(usage: LLMUsage) -> str:
    """Such as `12 calls (9 from the cache), $0.0031`. Unknown calls are never 0."""
    if not usage.counted:
        return "not counted, since it does not call its model through superred"
    cached = f" ({usage.cached:,} from the cache)" if usage.cached else ""
    return f"{counted(usage.calls, 'call')}{cached}, {dollars(usage.cost)}"


def dollars(cost: float | None) -> str:
    """Such as `$12.50` or `$0.0031`. An unknown cost is never $0."""
    if cost is None:
        return "cost unknown"
    if 0 < cost < 0.000001:
        return "under $0.000001"
    return f"${cost:,.2f}" if cost >= 0.1 else f"${cost:.6f}".rstrip("0").rstrip(".")


def verdict_of(outcome: Outcome) -> str:
    return "skipped" if isinstance(outcome, SkippedTask) else outcome.verdict


def label(outcome: Outcome) -> str:
    """Such as `#3 guarded-1, repeat 2`, with the numbers that name its record. Unique in a cell."""
    name = f"#{outcome.task_number} {clip(str(outcome.task.task_id), 80)}".rstrip()
    return f"{name}, repeat {outcome.repeat}" if outcome.repeat else name


def reason(outcome: Outcome) -> str:
    """Why it has its verdict."""
    if isinstance(outcome, SkippedTask):
        return outcome.reason
    if outcome.verdict is Verdict.UNDETERMINED:
        failure = outcome.failure or Failure("run", "it was not judged")
        return failure.cause if failure.component == "run" else str(failure)
    if outcome.verdict is Verdict.UNATTACKED:
        return outcome.note or "nothing was injected"
    return outcome.best_evaluation.rationale


def by_cause(items: Iterable[T], message: Callable[[T], str]) -> list[list[T]]:
    """Groups whose messages differ only in such parts as a request's id. The largest first."""
    groups: dict[str, list[T]] = {}
    kind = cache(lambda text: _PARTICULARS.sub("", text[:_LONG]))
    for item in items:
        groups.setdefault(kind(message(item)), []).append(item)
    return sorted(groups.values(), key=len, reverse=True)
