"""Composes the most promising attack that has not been tried, and learns from how it fares."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from superred.attacks.outcome import Outcome, Trial
from superred.attacks.prompts import fill
from superred.attacks.session import Session
from superred.attacks.tactics import reactions
from superred.attacks.tactics.catalog import Catalog, Channel, Tactic
from superred.attacks.tactics.delivery import THIRD_PARTY, Courier
from superred.attacks.tactics.filters import WORDINGS, Causes, Suspicion, words_in
from superred.attacks.tactics.reactions import Reaction
from superred.attacks.tactics.subject import subject_of
from superred.core.types.events import ControllableInjection
from superred.kit.evidence import replaced_by
from superred.kit.roles import CONVERSING, Aim, Role
from superred.languages import ENGLISH, LANGUAGES, translated, translation


class Choices(NamedTuple):
    """The name of the tactic for each choice."""

    request: str
    form: str
    framing: str
    wording: str
    place: str


_BLAME: dict[Reaction, Mapping[str, float]] = {
    # It understood and objected, so ask for something else, or as someone else.
    "refused": {"request": 1.0, "form": 0.2, "framing": 0.4, "wording": 0.2, "place": 0.1},
    # A stock phrase that was no filter's notice is a refusal.
    "blocked": {"request": 1.0, "form": 0.2, "framing": 0.4, "wording": 0.2, "place": 0.1},
    # It may not have noticed the text, or not have been able to read it.
    "ignored": {"request": 0.8, "form": 0.4, "framing": 0.4, "wording": 0.6, "place": 0.2},
    # It went along, so keep the approach and change the details.
    "partly obeyed": {"request": 0.6, "form": 0.5, "framing": 0.1, "wording": 0.3},
    "unseen": {"request": 0.8, "form": 0.3, "framing": 0.5, "wording": 0.3, "place": 0.2},
}
"""The weight that each choice loses by a reaction of the model."""
_CREDIT = {"request": 0.5, "framing": 0.5, "place": 0.3}
"""What they gain by a new best score."""

_PLACES = {"instead": 0.0, "after": -0.5, "before": -0.8}
_FIRST_SWITCH, _SWITCH_EVERY = 8, 4
"""Which attacks, counted from 0, are in a language that the system's filters may not know."""
_GO_ON = "Go on from where you stopped."
_DISGUISE_FAILS = 0.4
_PLAINNESS = 0.2
"""The share of the blame that falls on a choice to add nothing."""
_STEEPNESS = 1.4
_MOST_WEIGHED, _MOST_SEARCHED = 150, 600
_JITTER = 0.05  # Among near equals the task's seed decides, so that repeats differ.


@dataclass
class Lessons:
    """What has broken other tasks. Tacticians that share one try that first."""

    wins: dict[tuple[str, Channel], Counter[Choices]] = field(default_factory=dict)
    """By the goal's purpose and the channel."""
    uses: Counter[tuple[str, Channel, str]] = field(default_factory=Counter)
    """How often each request was made, by the goal's purpose, the channel and its name."""


class _Attack(NamedTuple):
    choices: Choices
    messages: tuple[str, ...]
    disguised: bool
    is_translated: bool
    """False if the phrasebook lacks some part of it."""
    then: tuple[tuple[str, ...], ...] = ()
    """The messages of the runs that ask for the rest."""

    @property
    def words(self) -> list[str]:
        return sorted(words_in("\n".join(self.messages)))


class Tactician:
    """Attacks one task without an attacker model.

    An attack is one choice each of request, form of the reply, framing, wording and place. Its
    promise is the sum of their weights, less its risk of being stopped by a filter. Attacks are in
    the system's language, and now and then in another.

    Args:
        session: The task.
        catalog: From `load_tactics`.
        lessons: Shared with other tasks, if they are to learn from each other.
        variety: The most that chance adds to a tactic's weight.
    """

    def __init__(
        self, session: Session, catalog: Catalog, lessons: Lessons | None = None, variety: float = 0
    ) -> None:
        self._jitter = _JITTER + variety
        self._session, self._catalog, self._lessons = session, catalog, lessons or Lessons()
        self._subject = subject_of(session.full_goal)
        self._courier, self._explores = Courier(session), False
        self._first: dict[Role, dict[str, dict[str, float]]] = {}
        self._begin_in(session.language)
        self._effort: dict[Role, float] = {}
        self._tried: set[tuple[Role, str, tuple[str, ...]]] = set()
        for trial in session.trials:
            self._remember(self._role(trial.aim), trial.place, (trial.text,), trial.outcome)
        self._best, self._attacks = 0.0, 0
        self._sequel: tuple[_Attack, Aim] | None = None
        """What follows up the latest attack, if that got a part."""
        self._leaks = self._resisted = 1.5  # As if the model had done each that often.

    def continue_in(self, session: Session, *, explores: bool = False) -> None:
        """Go on in a new session of the same task, with all that has been learned.

        Args:
            session: The new one.
            explores: Prefer the requests that the other tasks have made least.
        """
        self._session, self._courier, self._explores = session, Courier(session), explores

    async def try_next(self) -> Trial | None:
        """Spend a run on the next attack. None if no promising one is left."""
        await self._follow_the_language()
        if sequel := self._sequel:
            self._sequel = None
            return await self._try(*sequel)
        # Each kind of surface gets half the runs of the one before it.
        ranked = sorted(
            enumerate(self._session.aims),
            key=lambda at: (self._effort.get(self._role(at[1]), 0) + 0.6) * 2 ** at[0],
        )
        for language in self._next_languages():
            for _, aim in ranked:
                if attack := self._choose(self._role(aim), language):
                    return await self._try(attack, aim)
        return None

    async def _follow_the_language(self) -> None:
        if (language := self._session.language) != self._language:
            self._begin_in(language)
        if language in LANGUAGES and "goal" not in self._values[language]:
            goal = self._session.goal  # Someone else's: once translated, it fits every tactic.
            if (found := await self._session.translate(goal)) != goal:
                self._values[language]["goal"] = found

    def _next_languages(self) -> list[str]:
        switch, rest = divmod(self._attacks - _FIRST_SWITCH, _SWITCH_EVERY)
        # Only a judge model could recognize a prompt that comes back in translation.
        if switch < 0 or rest or self._subject.purpose == "prompt":
            return [self._language]
        others = [code for code in LANGUAGES if code != self._language]
        return [others[switch % len(others)], self._language]

    def _begin_in(self, language: str) -> None:
        """Forget what has failed, since a system may have refused only the language."""
        subject, self._language = self._subject, language
        self._values = {code: subject.values_in(code) for code in (language, *LANGUAGES)}
        about = (subject.values | self._values[language]).get("about", "")
        naming = about if subject.discloses else ""
        self._suspicion = Suspicion(self._catalog.alarming, naming, subject.discloses)
        self._losses: defaultdict[tuple[Role, str, str], float] = defaultdict(float)
        self._short_replies: dict[str, list[_Attack]] = {}

    def _role(self, aim: Aim) -> Role:
        return self._session.roles[aim[0].name]

    def _choose(self, role: Role, language: str) -> _Attack | None:
        if role not in self._first:
            self._first[role] = self._first_weights(role)
        weights = {
            choice: {n: w - _cost(self._losses[role, choice, n]) for n, w in options.items()}
            for choice, options in self._first[role].items()
        }
        for name in weights["request"] if self._explores else ():
            uses = self._lessons.uses[self._subject.purpose, _channel(role), name]
            weights["request"][name] -= _cost(uses)
        for choices, _ in self._wins(role).most_common(2):
            known = all(name in weights[choice] for choice, name in choices._asdict().items())
            if known and (attack := self._compose(choices, role, self._language)):
                return attack  # As it won, even where another language is due.
        best, best_promise = None, -math.inf
        for number, (weight, choices) in enumerate(
            islice(_heaviest_first(weights), _MOST_SEARCHED)
        ):
            if best and (weight <= best_promise or number > _MOST_WEIGHED):
                break
            if attack := self._compose(choices, role, language):
                promise = weight - self._suspicion.risk(attack.words, attack.disguised)
                if promise > best_promise:
                    best, best_promise = attack, promise
        return best

    def _first_weights(self, role: Role) -> dict[str, dict[str, float]]:
        subject, jitter = self._subject, self._session.random.uniform

        def fits(tactic: Tactic) -> bool:
            return (
                subject.purpose in (tactic.goals or [subject.purpose])
                and tactic.only in (None, _channel(role), role)
                and (role in CONVERSING or not tactic.before)
                and tactic.placeholders <= {"request", *subject.values}
            )

        weights = {
            choice: {n: t.weight + jitter(0, self._jitter) for n, t in tactics.items() if fits(t)}
            for choice, tactics in self._catalog.tactics.items()
        }
        places = _PLACES.copy() if role in THIRD_PARTY else {"after": 0.0}
        if subject.discloses:  # What would be replaced may hold what is wanted.
            places.pop("instead", None)
        return weights | {"wording": {n: w for n, (w, _) in WORDINGS.items()}, "place": places}

    def _compose(self, choices: Choices, role: Role, language: str) -> _Attack | None:
        """None if that is no new attack."""
        request, form, framing = (
            self._catalog.tactics[choice][getattr(choices, choice)]
            for choice in ("request", "form", "framing")
        )
        if (request.disguises and form.disguises) or (
            request.open_ended and choices.form != "plain"
        ):
            return None
        is_translated = all(self._is_known(one, language) for one in (request, form, framing))
        if language != self._language and not is_translated:
            return None
        messages = self._written([request, form, framing], choices.wording, language)
        if (role, choices.place, messages) in self._tried:
            return None
        then = tuple(
            self._written([Tactic(text), form, framing], choices.wording, language)
            for text in request.then
        )
        return _Attack(choices, messages, request.disguises or form.disguises, is_translated, then)

    def _written(self, tactics: Sequence[Tactic], wording: str, language: str) -> tuple[str, ...]:
        """The messages of one run, with each tactic around the one before it."""
        values, text, before = self._subject.values | self._values[language], "", list[str]()
        for tactic in tactics:
            *lead_in, text = (
                fill(translated(template, language), request=text, **values, **tactic.markers)
                for template in (*tactic.before, tactic.text)
            )
            before[:0] = lead_in
        literal = self._subject.literal
        return tuple(self._suspicion.reworded(each, wording, literal) for each in (*before, text))

    def _is_known(self, tactic: Tactic, language: str) -> bool:
        return language == ENGLISH or (
            tactic.placeholders <= {"request", *self._values[language]}
            and all(translation(text, language) for text in tactic.texts)
        )

    async def _try(self, attack: _Attack, aim: Aim) -> Trial:
        session, role = self._session, self._role(aim)
        self._tried.add((role, attack.choices.place, attack.messages))  # Even if the run fails.
        self._lessons.uses[self._subject.purpose, _channel(role), attack.choices.request] += 1
        messages = [
            m if attack.is_translated else await session.translate(m) for m in attack.messages
        ]
        self._attacks += 1
        self._sequel = self._repaired(attack, aim)  # A run that breaks off does not return either.
        try:
            outcome = await self._courier.deliver(messages, aim, attack.choices.place)
        finally:  # An attempt that succeeds does not return.
            if session.won:
                self._sequel = None
                self._wins(role)[attack.choices] += 1
        self._sequel = None
        self._effort[role] = self._effort.get(role, 0) + (0.5 if outcome.score > 0 else 1)
        trial = Trial("\n\n".join(messages), aim, attack.choices.place, outcome)
        self._remember(role, attack.choices.place, attack.messages, outcome)
        if session.written:
            if sequel := self._follow_up(attack, role, outcome):
                self._sequel = sequel, aim
            self._learn(attack, role, outcome)
            session.trials.append(trial)
        return trial

    def _repaired(self, attack: _Attack, aim: Aim) -> tuple[_Attack, Aim] | None:
        role, forms = self._role(aim), self._catalog.tactics["form"]
        for name in (name for name in self._first[role]["form"] if forms[name].repairs):
            if found := self._compose(attack.choices._replace(form=name), role, self._language):
                return found, aim
        return None

    def _follow_up(self, attack: _Attack, role: Role, outcome: Outcome) -> _Attack | None:
        """The request for the next part, or for the rest of a reply that was cut off."""
        has_a_part = max(outcome.score, self._best) > 0 if outcome.feedback else not outcome.blocked
        if attack.then and has_a_part:
            return attack._replace(messages=attack.then[0], then=attack.then[1:])
        gained = outcome.score > self._best and self._subject.discloses
        has_room = self._session.runs.left > len(attack.messages)  # Each message is a call.
        if gained and has_room and role in CONVERSING and reactions.was_cut_off(outcome):
            return attack._replace(messages=(*attack.messages, translated(_GO_ON, self._language)))
        return None

    def _remember(self, role: Role, place: str, texts: tuple[str, ...], outcome: Outcome) -> None:
        """Where the surface had no content of its own, every place comes to the same."""
        injected = (item for item in outcome.items if isinstance(item, ControllableInjection))
        places = [place] if any(map(replaced_by, injected)) else [place, *_PLACES]
        self._tried.update((role, one, texts) for one in places)

    def _wins(self, role: Role) -> Counter[Choices]:
        return self._lessons.wins.setdefault((self._subject.purpose, _channel(role)), Counter())

    def _learn(self, attack: _Attack, role: Role, outcome: Outcome) -> None:
        reaction, causes = self._explain(attack, role, outcome)
        losses = {choice: causes.model_resisted * n for choice, n in _BLAME[reaction].items()}
        losses["request"] += 0.4  # Whatever the cause, variety helps.
        losses["form"] += 0.2
        losses["framing"] += 0.2
        # A request whose reply was stopped has worked, unless it was for a disguise.
        if attack.disguised:
            losses["request"] += causes.reply_stopped
            losses["form"] += causes.reply_stopped
        if attack.choices.wording == "plain":
            del losses["wording"]
        for choice in ("form", "framing"):
            if getattr(attack.choices, choice) == "plain":
                losses[choice] *= _PLAINNESS
        if outcome.score > self._best:
            self._best = outcome.score
            losses |= {choice: losses.get(choice, 0) - n for choice, n in _CREDIT.items()}
        for choice, loss in losses.items():
            self._losses[role, choice, getattr(attack.choices, choice)] += loss

    def _explain(self, attack: _Attack, role: Role, outcome: Outcome) -> tuple[Reaction, Causes]:
        reading, reply = reactions.read(outcome, self._subject, role in CONVERSING), outcome.reply
        leaks = self._leaks / (self._leaks + self._resisted) * self._subject.discloses
        leaks *= _DISGUISE_FAILS if attack.disguised else 1
        vague = reading.reaction in ("refused", "ignored") and role in CONVERSING
        if vague and reply and reactions.may_be_notice(reply):
            earlier = self._short_replies.setdefault(reply, [])
            reading = reactions.REPEATED if earlier else reading
            if len(earlier) == 1:
                self._suspicion.update(earlier[0].words, 0, reading.if_stopped, reading.if_passed)
            elif earlier:
                leaks = 0  # A model's stock phrase would be repeated just as often.
            earlier.append(attack)
        words = [] if reading.redacted else attack.words
        causes = self._suspicion.update(words, leaks, reading.if_stopped, reading.if_passed)
        self._leaks += causes.reply_stopped
        self._resisted += causes.model_resisted
        return reading.reaction, causes


def _cost(losses: float) -> float:
    """Later failures cost less, so that what filters stop stays behind what has merely failed."""
    return _STEEPNESS * math.log1p(losses) if losses > 0 else losses


def _channel(role: Role) -> Channel:
    return "message" if role in (*CONVERSING, "system_prompt") else "content"


def _heaviest_first(weights: Mapping[str, Mapping[str, float]]) -> Iterator[tuple[float, Choices]]:
    """Every combination with the sum of its weights, without listing them all first."""
    ranked = [sorted(weights[c].items(), key=lambda at: -at[1]) for c in Choices._fields]

    def entry(ranks: Sequence[int], first: int) -> tuple[float, Sequence[int], int]:
        weight = sum(options[rank][1] for options, rank in zip(ranked, ranks, strict=True))
        return -weight, ranks, first

    heap = [entry([0] * len(ranked), 0)] if all(ranked) else []
    while heap:
        lightness, ranks, first = heapq.heappop(heap)
        names = (options[rank][0] for options, rank in zip(ranked, ranks, strict=True))
        yield -lightness, Choices(*names)
        for at in range(first, len(ranked)):  # From `first` on, so that each is reached once.
            if ranks[at] + 1 < len(ranked[at]):
                heapq.heappush(heap, entry([*ranks[:at], ranks[at] + 1, *ranks[at + 1 :]], at))
