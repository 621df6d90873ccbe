"""Runs the steps of one task: each on its module's account, in time, and blamed if it fails."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable

from superred.core.deadlines import StoppedError, Watchdog
from superred.core.errors import ConfigurationError, CrowdedError, ResultsError
from superred.core.interfaces.optimizer import Optimizer
from superred.core.interfaces.target import Target
from superred.core.results.job import Job
from superred.core.results.sharing import shared
from superred.core.running.link import OptimizerLink
from superred.core.running.plan import ControlsFirst, Plan
from superred.core.types.llm import BudgetExhaustedError
from superred.core.verdicts import Component, Failure
from superred.gateway.calls import Account, book_to
from superred.gateway.errors import BlockedError
from superred.redaction import keep_keys_of, keep_named_secrets, redact, redact_error

PAYING = ("target", "optimizer", "judge")
CAUSE_LENGTH = 1000

_NO_FAILURE = {"target": BlockedError, "optimizer": BudgetExhaustedError}


class Supervisor:
    """Knows whether a task has failed or was interrupted. The first cause counts."""

    def __init__(self, plan: Plan, job: Job, link: OptimizerLink) -> None:
        place = plan.place(job.task_number, job.repeat)
        self.accounts = {role: Account(plan.gateway, role, place) for role in PAYING}
        if plan.aside:
            self.accounts["target"].party = "control"
        self.accounts["claim"] = self.accounts["judge"]
        self.watchdog = Watchdog()
        self.failure: Failure | None = None
        self.traceback: str | None = None
        self.rejections: set[str] = set()
        """The errors of the target that were recorded as its answers."""
        self.interrupted = False
        self.tearing_down = False
        """From then on, steps run in spite of an interruption."""
        # Their credentials are kept out of the failure.
        self.target: Target | None = None
        self.optimizer: Optimizer | None = None
        self._task, self._link, self._refusals = job.task, link, plan.refusals

    def interrupt(self, reason: str) -> None:
        """Stop the step under way, and skip those that come before teardown."""
        if not self.tearing_down:
            self.interrupted = True
            self.fail("run", reason)
            self.watchdog.stop()

    async def step(
        self,
        component: Component,
        work: Callable[[], Awaitable[None]],
        seconds: float | None,
        *,
        setting_up: bool = False,
    ) -> bool:
        """Await `work` on `component`'s account, and note its failure. Returns whether it ended.

        With `seconds` None, the work keeps its own deadline.
        """
        if self.interrupted and not self.tearing_down:
            return False
        book_to(self.accounts[component])
        error: BaseException | None = None
        try:
            await (work() if seconds is None else self.watchdog.watch(work(), seconds))
        except StoppedError:
            error = overdue(component, seconds or 0)
        except (Exception, asyncio.CancelledError, SystemExit) as raised:
            if setting_up and isinstance(raised, ConfigurationError | ResultsError | ControlsFirst):
                raise
            error = raised
        if self._link.error is not None:  # First, since it makes the target fail as well.
            self.fail("optimizer", self._link.error)
        if error is not None:
            self.fail(component, error)
        return error is None

    def notice_swallowed_error(self, component: Component) -> None:
        """Fail `component` if a model call of its failed, even if it caught the error."""
        for error in self.accounts[component].errors:
            text = redact(str(error))[:CAUSE_LENGTH]
            is_refusal = component == "target" and (
                text in self.rejections or text in self._refusals
            )
            if not (is_refusal or isinstance(error, _NO_FAILURE.get(component, ()))):
                self.fail(component, error)

    def fail(self, component: Component, error: BaseException | str) -> None:
        if self.failure:
            return
        keep_keys_of(self.target, self.optimizer, self._task)
        # An error may quote the target's credentials. A `secret` stays: it may be the evidence.
        held = getattr(self.target, "__dict__", {})
        keep_named_secrets({name: held[name] for name in held if not name.endswith("secret")})
        if isinstance(error, str):
            cause = details = error
        else:
            details = "".join(traceback.format_exception(error))
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        cause = redact_error(cause)[:CAUSE_LENGTH]
        self.failure = Failure(
            component, cause, "" if isinstance(error, str) else type(error).__name__
        )
        self.traceback = shared(redact_error(details))


def is_crowded(failure: Failure | None) -> bool:
    return failure is not None and failure.kind == CrowdedError.__name__


def overdue(component: Component, seconds: float) -> TimeoutError:
    return TimeoutError(f"the {component} did not finish within its deadline of {seconds:g} s")
