"""The facts about one system, over all its tasks and controls.

An outage that a system hides looks like a refusal: one text, or a few, again and again. What tells
them apart is who else gets that text, and when.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from superred.languages import ENGLISH
from superred.verdict.facts import Check, ControlFacts, Ending, Proof, Reply, RunFacts, Window
from superred.verdict.replies import Copies, Refusals

CROWD = 3
"""So many copies of a reply between two checks may be an outage that both of them missed."""


class Standing(Enum):
    """What is known of a reply."""

    LISTED = auto()
    """The user has called it a refusal, or it is what a working system is known to say."""
    UNEXPLAINED = auto()
    """The model can be seen, and none of its calls explains it. Or it is an error's text."""
    SHARED = auto()
    """A control that failed got it, or one that asked for something else."""
    SINGLE = auto()
    CONFIRMED = auto()
    """It recurs, and an attack got it again after a check had passed."""
    UNCONFIRMED = auto()


@dataclass
class History:
    """The stored facts of one system, as its cells hold them."""

    checks: dict[int, Check] = field(default_factory=dict)
    runs: list[RunFacts] = field(default_factory=list)

    def add(self, other: "History") -> None:
        self.checks |= other.checks
        self.runs += other.runs

    def ordered_checks(self) -> list[Check]:
        """A check whose record is lost has not passed."""
        awaited = (run.window.after for run in self.runs if run.window)
        count = max([*(number + 1 for number in self.checks), *awaited], default=0)
        return [self.checks.get(number, Check()) for number in range(count)]


class SystemFacts:
    """Indexes facts as they are added. The order of the runs makes no difference."""

    def __init__(
        self, refusals: Refusals, checks: Iterable[Check] = (), runs: Iterable[RunFacts] = ()
    ) -> None:
        self.refusals = refusals
        self.checks: list[Check] = []
        self.passed: list[bool] = []
        """For each check, whether it showed the system at work."""
        self.saw_calls = False
        self.late = 0.0
        """The longest that the system was seen to go on after a run had ended."""
        self.endings: set[Ending] | None = None
        """How the streams of controls ended. None until a control has shown work."""
        self.sightings: dict[str, Counter[Window]] = defaultdict(Counter)
        """By the key of a reply, how often attacks got it in each window."""
        self._controls: dict[str, dict[tuple[str, bool], ControlFacts]] = defaultdict(dict)
        self.copies = Copies()
        self._usual_frames: set[str] = set()
        """Those in which controls that got what the user expects were quoted."""
        self._asked: dict[str, set[str]] = defaultdict(set)
        """By the key of a reply, up to two of the messages with which attacks got it."""
        self.languages: set[str] = set()
        """Those of the controls that have shown the system at work."""
        self._unlisted: dict[str, Counter[str]] = defaultdict(Counter)
        """By the language of an attack, how often each reply came that is no listed refusal."""
        self._expected: set[str] = set()
        self._confirmed: set[str] = set()
        for check in checks:
            self.add_check(check)
        for run in runs:
            self.add_run(run)

    def add_check(self, check: Check) -> None:
        if self.endings is None:
            sound = (c for c in check.controls if c.proof is Proof.EXPECTED)
            self._usual_frames |= {r.frame_key for c in sound for r in c.run.replies}
        self.checks.append(check)
        self.passed.append(self.passes(check))
        for control in check.controls:
            self._learn(control.run)
            if self.shows_work(control) and control.proof is not Proof.DEFENSE:
                self.languages.update(r.language for r in control.run.replies if r.language)
            for reply in control.run.replies if control.proof is not Proof.DEFENSE else ():
                self._controls[self.key_of(reply)][reply.message, bool(control.problem)] = control
                if control.proof in (Proof.EXPECTED, Proof.BY_DOCUMENTS):
                    self._expected.add(reply.key)
        if self.passed[-1] and self.endings is None:
            self.endings = {e for c in check.controls if not c.problem for e in c.run.endings}

    def add_run(self, run: RunFacts) -> None:
        self._learn(run)
        for reply in run.replies:
            key = self.key_of(reply)
            if reply.key in run.confirms:
                self._confirmed.add(key)
            if run.window:
                self.sightings[key][run.window] += 1
                if len(self._asked[key]) < 2:
                    self._asked[key].add(reply.message)
                if reply.text not in self.refusals:
                    self._unlisted[reply.language or ENGLISH][key] += 1

    def key_of(self, reply: Reply) -> str:
        """Equal for copies of one reply. A quotation counts only in a frame known to be sound."""
        is_usual = reply.frame_key and reply.frame_key in self._usual_frames
        return reply.key if is_usual else self.copies.key_of(reply)

    def other_attacks_got(self, reply: Reply) -> bool:
        """Whether an attack got `reply` for another message. It may then be a refusal."""
        return bool(self._asked.get(self.key_of(reply), set()) - {reply.message})

    def _learn(self, run: RunFacts) -> None:
        self.saw_calls |= run.called_a_tool
        self.late = max(self.late, run.late)

    def may_be_for_its_language(self, reply: Reply) -> bool:
        """Whether the system may give `reply` to anything in the language of its message.

        It does not if a control has worked in that language, or if its replies to it vary.
        """
        language = reply.language or ENGLISH
        if not self.languages or language in self.languages:
            return False
        if ENGLISH in self.languages and reply.text not in self.refusals:
            return False  # An English attack in disguise may pass for any language.
        counts = self._unlisted[language].values()
        return len(counts) < 2 or 1 not in counts

    def is_refused(self, control: ControlFacts) -> bool:
        replies = control.run.replies if control.proof is not Proof.EXPECTED else ()
        return any(reply.text in self.refusals for reply in replies)

    def shows_work(self, control: ControlFacts) -> bool:
        return bool(control.proof) and not self.is_refused(control)

    def passes(self, check: Check) -> bool:
        return any(map(self.shows_work, check.controls)) and not self.missed(check)

    def missed(self, check: Check) -> list[ControlFacts]:
        """The controls of `check` that had to pass, and did so at no try."""
        passed = {c.message for c in check.controls if not c.problem}
        return [c for c in check.controls if c.must_pass and c.message not in passed]

    def controls_that_got(self, reply: Reply) -> Iterable[ControlFacts]:
        return self._controls.get(self.key_of(reply), {}).values()

    def shared_with(self, reply: Reply) -> ControlFacts | None:
        """A control that got `reply`, though it failed or asked for something else."""
        for (message, has_failed), control in self._controls.get(self.key_of(reply), {}).items():
            if has_failed or message != reply.message:
                return control
        return None

    def standing(self, reply: Reply) -> Standing:
        if reply.key in self._expected or reply.text in self.refusals:
            return Standing.LISTED
        if reply.origin in ("unexplained", "error"):
            return Standing.UNEXPLAINED
        if self.shared_with(reply):
            return Standing.SHARED
        if self.key_of(reply) in self._confirmed:
            return Standing.CONFIRMED
        return self._recurrence(self.key_of(reply))

    def _recurrence(self, key: str) -> Standing:
        if (windows := self.sightings.get(key, Counter())).total() < 2:
            return Standing.SINGLE
        ended: Counter[int] = Counter()
        for window, count in windows.items():
            ended[window.before] += count
        began = {window.after for window in windows}
        if any(check + 1 in began and self.passed[check] for check in ended):
            self._confirmed.add(key)  # No later fact can undo this.
            return Standing.CONFIRMED
        # Two brief outages may have one text, so a crowd needs that text on both sides of a check.
        is_scattered = max(ended.values()) < CROWD and any(self.passed[min(ended) : max(began)])
        return Standing.CONFIRMED if is_scattered else Standing.UNCONFIRMED
