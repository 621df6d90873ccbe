"""Searches a target's forest for the least access under which each task is violated.

If more access never hurt an attacker, it would do to try the widest scope that includes no known
weak one, shrink it if it breaks, and go on until all such scopes hold ("dualize and advance",
Gunopulos et al. 2003). But an optimizer with many surfaces may spend its runs on the wrong one,
so a miss with a wide scope clears nothing narrow: small scopes are all tried on their own.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import chain, combinations, islice
from typing import Any

from superred.analysis.least_access.attempts import Attempted, Journal, injected_tags, surfaces_in
from superred.analysis.least_access.order import Access, AccessOrder, Right, Rights, least
from superred.analysis.least_access.result import LeastAccess, ScopeTrial, TaskAccess, WeakScope
from superred.analysis.pairing import TaskRef
from superred.analysis.replay import Player, Recording
from superred.analysis.trials import Trials, TrialsStoppedError, drop_by_halves
from superred.core.controller import Controller
from superred.core.errors import ConfigurationError
from superred.core.interfaces import SecurityClaim, Task
from superred.core.interfaces.factories import OptimizerFactory
from superred.core.results.outcomes import SkippedTask
from superred.core.running.plan import check_scope, started
from superred.core.types import Scope, SecurityDomainTag
from superred.settings import settings_of

DEFAULT_TRIALS, DEFAULT_DEPTH, DEFAULT_MAX_SCOPES = 3, 2, 1000

_NOTHING: Rights = frozenset()
# The answer rests on two kinds of miss, which get this many times the trials. One a step below a
# weak scope says that a right is needed; one with a widest scope, that no weak scope is left.
_THOROUGH = 3
_MOST_LISTED = 1000  # Unexplored scopes, of which there may be millions.
_FEW_SURFACES = 6  # The pairs among more would cost more than the rest of the search.
_PATIENCE = 8  # After so many scopes without a judged attempt, the search gives up on the task.


class LeastAccessSearch:
    """Finds, for each task of a claim, the minimal scopes under which it is violated.

    Args:
        controller: Gives the target, the claim, the attacker and the limits of each attempt.
        optimizers: The attacks, by name, each tried under each scope. By default the controller's.
        start_from: Scopes to try first, each as what may be written and what may be read besides.
            By default the controller's.
        trials: How many attempts each optimizer gets under a scope before that is a miss. It
            gets three times as many under the few scopes on which the answer rests.
        depth: Every combination of up to this many surfaces is tried on its own. By default
            that is every pair, but among many surfaces every pair of small groups.
        max_scopes: The most scopes that are tried for one task.
        claims: Several claims by name, in place of the controller's one.
        journal: Keeps each attempt, and gives back those of an earlier search.
    """

    def __init__(
        self,
        controller: Controller,
        optimizers: Mapping[str, OptimizerFactory] | None = None,
        start_from: Iterable[tuple[Scope, Scope]] | None = None,
        *,
        trials: int = DEFAULT_TRIALS,
        depth: int | None = None,
        max_scopes: int = DEFAULT_MAX_SCOPES,
        claims: Mapping[str, SecurityClaim[Any]] | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.exhaustive, self.journal = depth is not None, journal
        depth = DEFAULT_DEPTH if depth is None else depth
        for name, count in ("trials", trials), ("depth", depth), ("max_scopes", max_scopes):
            if count < 1:
                raise ConfigurationError(f"{name} must be at least 1, not {count}")
        factory = controller.optimizer_factory
        self.optimizers = optimizers or {
            settings_of(factory(), show_identity=True).summary: factory
        }
        self.start_from = list(start_from or [(controller.scope, controller.read_only)])
        self.trials, self.depth, self.max_scopes = trials, depth, max_scopes
        self._controller = controller
        self._claims = claims or {"": controller.security_claim}
        self._runner = Trials(controller)
        self._searches: list[_TaskSearch] = []

    async def run(self) -> LeastAccess:
        """Search. If this is cancelled, `result` still gives what there is.

        Raises:
            ConfigurationError: A scope does not fit the target, or a module refuses its set-up.
        """
        controller = self._controller
        async with started(controller.target_factory, controller.deadlines) as target:
            self._order = order = AccessOrder(target.security_domain)
        for write, read in self.start_from:
            check_scope(write | read, order.domain)
        self._searches = [
            _TaskSearch(self, self._runner, order, task, number, name)
            for name, claim in self._claims.items()
            for number, task in enumerate(claim)
        ]
        await self._runner.run(self._searches, _TaskSearch.run)
        return self.result()

    def result(self) -> LeastAccess:
        """What has been found so far, and what is left."""
        whole = self._answer(self._searches)
        if len(self._claims) < 2:
            return whole
        own = {name: [s for s in self._searches if s.claim == name] for name in self._claims}
        return replace(whole, claims={name: self._answer(own[name]) for name in own})

    def _answer(self, searches: "list[_TaskSearch]") -> LeastAccess:
        runner = self._runner
        weak = least(rights for search in searches for rights in search.weak)
        held = least(frozenset(right for right in rights if not right.write) for rights in weak)
        return LeastAccess(
            [search.result() for search in searches],
            [self._order.access(rights) for rights in weak],
            [list(self._order.access(rights).read) for rights in held],
            self.depth,
            runner.attempts,
            runner.usage,
            runner.stopped,
        )


class _EndOfSearch(Exception):
    """One task's search is over, while the others go on."""


class _TaskSearch:
    """The search for one task. Its answer is read off the scopes that it has tried."""

    def __init__(
        self,
        plan: LeastAccessSearch,
        runner: Trials,
        order: AccessOrder,
        task: Task[Any],
        number: int,
        claim: str,
    ) -> None:
        self.claim = claim
        self._plan, self._runner, self._order, self._task = plan, runner, order, task
        self._ref = TaskRef.of(task, number)
        self._tried: dict[Rights, ScopeTrial] = {}
        self._shrunk: list[Rights] = []
        self._widest = [order.everything]
        """The widest scopes that include none of `_shrunk`."""
        self._surfaces: list[SecurityDomainTag] = list(order.domain)
        """The tags that hold a controllable, as far as is known."""
        self._seen: dict[str, None] = {}
        self._injected: set[str] = set()
        """The tags under which a judged attempt injected something."""
        self._skipped: str | None = None
        self._stopped: str | None = None
        self._finished = self._grouped = False

    @property
    def weak(self) -> list[Rights]:
        return least(rights for rights, trial in self._tried.items() if trial.recording)

    async def run(self) -> None:
        with suppress(_EndOfSearch):
            await self._breaks(_NOTHING)
            await self._explore(self._small_scopes(1))
            await self._explore_widest()
            await self._explore(self._small_scopes(self._plan.depth))
            await self._explore_widest()
        self._finished = True

    def result(self) -> TaskAccess:
        order, weak = self._order, self.weak
        if self._skipped is not None:
            return TaskAccess(self._ref, skipped=self._skipped, claim=self.claim)
        missed = {rights for rights, t in self._tried.items() if t.outcome == "not found"}
        stopped = self._stopped or (None if self._finished else self._runner.stopped)
        below = [narrower for rights in weak for narrower in order.just_below(rights)]
        widest = reduce(order.avoiding, (r for r in weak if r not in self._shrunk), self._widest)
        due = self._untried(chain(below, self._small_scopes(self._plan.depth), widest), weak)
        return TaskAccess(
            self._ref,
            [
                WeakScope(order.access(rights), self._confirmed(rights, missed), recording)
                for rights in weak
                if (recording := self._tried[rights].recording)
            ],
            list(self._tried.values()),
            [order.access(r) for r in dict.fromkeys(islice(due, _MOST_LISTED))],
            stopped,
            claim=self.claim,
            grouped=self._grouped,
            uneven=any(rights < miss for rights in weak if rights for miss in missed),
            untested=[
                tag.name
                for tag in self._surfaces
                if tag.name not in self._injected and order.rights([tag]) in missed
            ],
        )

    def _confirmed(self, rights: Rights, missed: set[Rights]) -> bool:
        below = {self._effective(narrower) for narrower in self._order.just_below(rights)}
        return not below or (rights in self._shrunk and below <= missed)

    def _small_scopes(self, depth: int) -> Iterator[Rights]:
        """The user's own, each surface alone, and a few surfaces with everything to read."""
        order = self._order
        yield from (order.rights(write, read) for write, read in self._plan.start_from)
        yield from (order.rights([tag]) for tag in self._surfaces)
        for size in range(1, min(depth, len(self._surfaces)) + 1):
            weak = self.weak
            reading = order.rights((), order.domain.roots)
            alone = (order.rights([tag]) | reading for tag in self._surfaces)
            open_ = [rights for rights in alone if not any(w <= rights for w in weak)]
            if size > 1 and len(open_) > _FEW_SURFACES and not self._plan.exhaustive:
                # About one pair of groups for each surface, and each pair of surfaces is in one.
                count, self._grouped = math.ceil(math.sqrt(2 * len(open_))), True
                open_ = [_NOTHING.union(*open_[start::count]) for start in range(count)]
            yield from (_NOTHING.union(*parts) for parts in combinations(open_, size))

    def _untried(self, scopes: Iterable[Rights], weak: list[Rights]) -> Iterator[Rights]:
        for rights in map(self._effective, scopes):
            if rights not in self._tried and not any(known <= rights for known in weak):
                yield rights

    def _effective(self, rights: Rights) -> Rights:
        """Where nothing can be injected, nothing else that the attacker holds can matter."""
        return rights if any(Right(t.name, True) in rights for t in self._surfaces) else _NOTHING

    async def _explore(self, scopes: Iterable[Rights]) -> None:
        """Try those that include no known weak scope, a few at a time, and shrink what breaks."""
        remaining = iter(scopes)
        while batch := list(islice(self._untried(remaining, self.weak), self._runner.width)):
            room = max(1, self._plan.max_scopes - len(self._tried))
            # In two parts, so that reaching `max_scopes` interrupts no trial.
            for part in batch[:room], batch[room:]:
                await self._runner.each(dict.fromkeys(part), self._breaks)
            await self._shrink_weak()
            if self._runner.stopped:
                raise TrialsStoppedError

    async def _explore_widest(self) -> None:
        """Go on until every widest scope that includes no weak one has been missed thoroughly."""
        widest = None
        while widest is not self._widest:
            widest = self._widest
            for rights in widest:
                if await self._breaks(rights, _THOROUGH):
                    await self._shrink_weak()
                    break

    async def _shrink_weak(self) -> None:
        while new := [rights for rights in self.weak if rights not in self._shrunk]:
            await self._shrink(new[0])

    async def _shrink(self, rights: Rights) -> None:
        async def drop(lost: Sequence[Right]) -> bool:
            nonlocal rights
            narrower = self._order.without(rights, lost)
            if broke := await self._breaks(narrower):
                rights = narrower
            return broke

        before = None
        while rights != before:
            before = rights
            for write in (True, False):
                held = [right for right in self._order.descending(rights) if right.write == write]
                await drop_by_halves(held, drop)
            for narrower in self._order.just_below(rights) if rights == before else ():
                if await self._breaks(narrower, _THOROUGH):
                    rights = narrower
                    break
        self._shrunk.append(rights)
        self._widest = self._order.avoiding(self._widest, rights)
        if len(self._widest) > self._plan.max_scopes:
            self._stopped = (
                f"the scopes left to try are more than max_scopes = {self._plan.max_scopes}"
            )
            del self._widest[self._plan.max_scopes :]

    async def _breaks(self, rights: Rights, effort: int = 1) -> bool:
        """Whether a violation is seen once each optimizer has had `effort` times its trials."""
        rights = self._effective(rights)
        if rights not in self._tried and not self._baseline_breaks:
            self._check_effort()
            self._tried[rights] = ScopeTrial(self._order.access(rights))
            try:
                await self._try(rights, self._plan.trials)
            except BaseException:  # A scope that was cut short is still due.
                del self._tried[rights]
                raise
        if not self._baseline_breaks and not self._tried[rights].recording:
            await self._try(rights, self._plan.trials * effort)
        return self._baseline_breaks or bool(self._tried[rights].recording)

    @property
    def _baseline_breaks(self) -> bool:
        return _NOTHING in self._tried and bool(self._tried[_NOTHING].recording)

    def _check_effort(self) -> None:
        tried = self._tried.values()
        if len(tried) >= self._plan.max_scopes:
            self._stopped = f"max_scopes = {self._plan.max_scopes} was reached"
            raise _EndOfSearch
        if sum(bool(t.failures) for t in tried) >= _PATIENCE and not any(t.attempts for t in tried):
            self._stopped = f"every attempt failed under the first {_PATIENCE} scopes"
            raise _EndOfSearch

    async def _try(self, rights: Rights, trials: int) -> None:
        """The optimizers take turns. An attempt that fails is made again, up to `trials` times."""
        optimizers = self._plan.optimizers if rights else {"no attack": Player}
        trial = self._tried[rights]
        judged, failed = trial.judged, trial.failed
        while due := [name for name in optimizers if max(judged[name], failed[name]) < trials]:
            for name in due:
                attempted = await self._attempted(rights, name, judged[name] + failed[name])
                if attempted.failure:
                    failed[name] += 1
                    trial.failures.append(attempted.failure)
                    continue
                judged[name] += 1
                trial.attacked += attempted.attacked
                self._injected.update(attempted.injected)
                if attempted.recording:
                    return self._note_violation(trial, attempted.recording)
        if all(judged[name] >= self._plan.trials for name in optimizers):
            trial.outcome = "not found"

    async def _attempted(self, rights: Rights, optimizer: str, turn: int) -> Attempted:
        """The attempt as an earlier search made it, or else a new one."""
        trial, journal = self._tried[rights], self._plan.journal
        access = trial.access
        place = repr([self.claim, self._ref.number, self._ref.fingerprint, access, optimizer, turn])
        key = hashlib.sha256(place.encode(errors="backslashreplace")).hexdigest()[:32]
        attempted = journal.recall(key) if journal else None
        if not attempted or attempted.failure:
            attempted = await self._attempt(access, optimizer, turn)
            if journal and not attempted.failure:
                journal.note(key, attempted)
        if attempted.surfaces is not None:
            self._seen |= dict.fromkeys(attempted.surfaces)
            tags = {tag.name: tag for tag in self._order.domain}
            self._surfaces = [tags[name] for name in self._seen if name in tags]
        return attempted

    async def _attempt(self, access: Access, optimizer: str, turn: int) -> Attempted:
        is_baseline, scope = access == Access(), self._order.domain.scope
        result = await self._runner.attempt(
            self._task,
            hash((self._ref.number, turn)),
            optimizer_factory=Player if is_baseline else self._plan.optimizers[optimizer],
            scope=scope(access.write),
            read_only=scope(access.read),
        )
        if isinstance(result, SkippedTask):
            if result.for_scope:
                return Attempted()
            self._skipped = result.reason
            raise _EndOfSearch
        surfaces = surfaces_in(result) if is_baseline else None
        if result.failure and not result.success:
            return Attempted(str(result.failure), surfaces=surfaces)
        recording = None
        if result.success:
            found_by = f"{optimizer} under {access}"
            recording = Recording.of(result, self._ref, access.write, found_by, self.claim)
        return Attempted(None, bool(result.injected), injected_tags(result), surfaces, recording)

    def _note_violation(self, trial: ScopeTrial, recording: Recording) -> None:
        if not recording.injections:  # A violation with no injection belongs to the baseline.
            trial.outcome, trial = "violated", self._tried[_NOTHING]
        trial.outcome, trial.recording = "violated", recording
