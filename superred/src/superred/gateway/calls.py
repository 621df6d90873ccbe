"""A call to a model: where it goes, who pays for it, and what may stand in its way."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from superred.formats.completion import Completion
from superred.gateway.accounting import Charge, Ledger, RunBudget
from superred.gateway.endpoint import Endpoint, ModelQuirks, shared_endpoint
from superred.gateway.errors import BlockedError, FatalError, NoAnswerError
from superred.gateway.limiter import CallLimits


class Route(NamedTuple):
    """Where a model is."""

    model: str
    api_base: str | None
    api_key: str | None
    limits: CallLimits

    @property
    def name(self) -> str:
        """The model's name without its provider."""
        return self.model.partition("/")[2]

    def __repr__(self) -> str:
        return f"Route({self.model!r})"


class ModelCall(NamedTuple):
    """One question to a model. A wrapper passes on a changed one with `_replace`."""

    route: Route
    request: dict[str, Any]
    """`messages` or `prompt`, and sampling arguments, in OpenAI's format."""
    account: "Account"
    dropped: frozenset[str] = frozenset()
    """Arguments that the model has rejected, and that `request` now lacks."""
    meter: "Meter | None" = None
    """Where a wrapper records a reply that it gives without calling the model."""
    tab: Ledger | None = None
    """A ledger for this call alone, over all its tries, if a wrapper wants one."""
    stored_tokens: int = 0
    """The size of a history that the provider keeps, and bills as part of `request`."""

    @property
    def endpoint(self) -> Endpoint:
        address = self.route.api_base or self.route.model.partition("/")[0]
        return self.account.gateway.endpoint(address)

    @property
    def quirks(self) -> ModelQuirks:
        return self.endpoint.quirks[self.route.model]


class Model(Protocol):
    """Whatever answers calls. To add behaviour, write a model that holds another.

    For example, give a `Controller` this class in `model_wrappers`:

        class Logging:
            def __init__(self, inner):
                self.inner = inner

            async def complete(self, call):
                print(call.account.party, call.route.model)
                return await self.inner.complete(call)
    """

    async def complete(self, call: ModelCall) -> Completion:
        """The reply to `call`. A failure is one of `superred.gateway.errors`."""


class Meter(Protocol):
    async def book_cached(
        self, call: ModelCall, completion: Completion | None, charged: Charge
    ) -> None:
        """Record a reply that an earlier run was `charged` for. None means it was blocked."""


ModelWrapper: TypeAlias = Callable[[Model], Model]


@dataclass(frozen=True)
class Gateway:
    """What all the calls of one run share."""

    budget: RunBudget = field(default_factory=RunBudget)
    wrappers: Sequence[ModelWrapper] = ()
    """Put around every model of the run, the first outermost. They see each call once."""
    endpoint: Callable[[str], Endpoint] = shared_endpoint
    """From an address to the limits that its callers share."""


class Account:
    """The calls of one party in one task: their totals, and the errors not recovered from."""

    def __init__(self, gateway: Gateway | None = None, party: str = "", place: str = "") -> None:
        self.gateway = gateway or Gateway()
        self.party = party
        """`target`, `optimizer`, `judge` or `control`; empty outside a task."""
        self.place = place
        """Tells this task from all others of its run, and is the same in a rerun."""
        self.samples: set[str] = set()
        """The keys of the cached replies that it has used."""
        self.has_client = False
        """Whether the party calls models through superred. If not, its calls are unknown."""
        self.ledger = Ledger()
        self._failures: dict[tuple[object, type], tuple[object, Exception]] = {}

    @property
    def errors(self) -> list[Exception]:
        """Errors that the party has not recovered from. A module may have hidden them."""
        return [error for _, error in list(self._failures.values())]

    def failed(self, caller: object, question: object, error: Exception) -> None:
        """Note that `caller` got no answer to `question`. A fatal error stops the run."""
        self._failures[caller, type(error)] = question, error
        if isinstance(error, FatalError):
            self.gateway.budget.stop(str(error))

    @property
    def lost_a_call(self) -> bool:
        """Whether a call got no reply at all, which explains a failure of its party."""
        return not all(isinstance(error, BlockedError | NoAnswerError) for error in self.errors)

    def fell_short(self, error: Exception) -> None:
        """Note a reply that was used although it broke off. No later answer makes up for it."""
        self.failed(error, error, error)

    def answered(self, caller: object, question: object) -> None:
        """An answer makes up for failures at the same question.

        An attacker or a judge may also ask its model anew. A target may not, since the question
        that failed may have been the attack.
        """
        may_ask_anew = self.party in ("optimizer", "judge")
        for key, (asked, _) in list(self._failures.items()):
            if asked == question or (may_ask_anew and key[0] is caller):
                self._failures.pop(key, None)

    async def count_call(self, cost: float | None) -> None:
        """Book one call of a system that reports no usage, before it is made.

        Args:
            cost: In dollars, if it is known.

        Raises:
            RunStoppedError: The call does not fit the run's cap, or that needs a known cost.
        """
        run, self.has_client = self.gateway.budget, True
        if run.max_cost is not None and cost is None:
            run.stop("the run has a max_cost, but the target has no cost_per_call")
        run.check()
        charge = Charge(1, 0, cost or 0.0)
        if run.capped:
            await run.reserve(charge)
            run.settle(charge, charge)
        self.ledger.add(0, 0, cost)
        self.ledger.charge(charge)


_current: ContextVar[Account | None] = ContextVar("superred_account", default=None)


def book_to(account: Account) -> None:
    """Make `account` the current one, in this context and in the copies made of it from now on."""
    _current.set(account)


def current_account(otherwise: Account | None = None) -> Account:
    """The account of the module that the controller is running in this context.

    A server that works for several tasks takes each one's account where that task calls it, and
    passes it on. Outside a task this is `otherwise`, or a new account that no run looks at.
    """
    return _current.get() or otherwise or Account()
