"""The client through which optimizers, targets and judges call their models."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from superred.core.types.llm import BudgetExhaustedError, LLMConfig, LLMUsage
from superred.formats.completion import Completion, Message
from superred.gateway.accounting import Budget, Ledger, OverBudgetError
from superred.gateway.calls import Account, Model, ModelCall, Route, current_account
from superred.gateway.errors import NoAnswerError
from superred.gateway.metering import Metered, bounded
from superred.gateway.prices import listed_price
from superred.gateway.routing import open_model
from superred.gateway.wrappers import (
    DROPPABLE,
    Adapting,
    Answering,
    Lengthening,
    Retrying,
    UnfinishedError,
)
from superred.settings import Declared, Operational

DEFAULT_MAX_TOKENS = 1024
"""The limit on a reply for attackers and capped clients: a worst case needs a bound.

It grows for a model that spends it on reasoning.
"""

_LOCAL_BATCH = 4  # More calls at once only share the same cores, until they all time out.
_COUNTS = ("max_tokens", "max_completion_tokens", "n")
ALLOWED_ARGUMENTS = DROPPABLE | {*_COUNTS, "tools", "tool_choice"}


class LLMClient(Declared):
    """A model whose name, address, key and budget are fixed. Thread-safe.

    Args:
        config: None makes a client whose every call is an error that names the missing setting.
        allow_empty: Return a reply with nothing in it, instead of raising `NoAnswerError`.
        account: Whom its calls are booked to. By default, the task that makes each call.
        model: What answers, in place of the model that `config` names.
    """

    exhausted = False
    """Whether a call has been refused for lack of budget."""

    def __init__(
        self,
        config: LLMConfig | None,
        *,
        allow_empty: bool = False,
        account: Operational[Account | None] = None,
        model: Model | None = None,
    ) -> None:
        self._config, self._allow_empty, self._model = config, allow_empty, model
        self._account, self._ledger = account, Ledger()
        maker = current_account()  # A module's own threads have no current account.
        self._maker = maker if maker.party else None
        maker.has_client = True
        self._budget = None
        if config and (config.max_cost, config.max_calls, config.max_total_tokens) != (None,) * 3:
            self._budget = Budget(
                max_cost=config.max_cost,
                max_calls=config.max_calls,
                max_total_tokens=config.max_total_tokens,
            )

    @property
    def available(self) -> bool:
        """Whether there is a model behind this client."""
        return self._config is not None

    @property
    def usage(self) -> LLMUsage:
        """What this client has used so far."""
        return LLMUsage.of(self._ledger)

    async def complete(
        self, messages: Sequence[Mapping[str, Any] | Message], **sampling: Any
    ) -> Completion:
        """Ask the model to continue a chat. Transient faults are retried.

        Args:
            messages: The conversation, in OpenAI's format. A reply's `message` may be put back.
            **sampling: Any of `ALLOWED_ARGUMENTS`. Others could reach another model or address.

        Raises:
            BudgetExhaustedError: The call's worst case does not fit in what is left.
            CallError: The call failed for good; see `superred.gateway.errors`.
        """
        sent = [m.as_sent() if isinstance(m, Message) else m for m in messages]
        return await self._call({"messages": sent}, sampling)

    async def complete_text(self, prompt: str, **sampling: Any) -> Completion:
        """Like `complete`, for a raw prompt to which no chat template is applied."""
        return await self._call({"prompt": prompt}, sampling)

    async def _call(self, question: dict[str, Any], sampling: dict[str, Any]) -> Completion:
        account = self._account or current_account(self._maker)
        is_target = account.party in ("target", "control")
        try:
            completion = await self._send(question, sampling, account)
        except Exception as error:
            if is_target and isinstance(error, UnfinishedError) and not error.completion.empty:
                account.fell_short(error)  # What a user saw of it is still judged.
                return error.completion
            account.failed(self, question, error)
            await asyncio.sleep(0)  # Or a module that retries for ever would block its deadline.
            raise
        account.answered(self, question)
        if is_target and not self._allow_empty and _only_reasons(completion):
            account.fell_short(NoAnswerError("the model reasoned, and gave the user no answer"))
        return completion

    async def _send(
        self, question: dict[str, Any], sampling: dict[str, Any], account: Account
    ) -> Completion:
        if refused := sampling.keys() - ALLOWED_ARGUMENTS:
            raise ValueError(
                f"complete() does not take {', '.join(sorted(refused))}; "
                f"it takes {', '.join(sorted(ALLOWED_ARGUMENTS))}"
            )
        if (config := self._config) is None:
            raise RuntimeError(
                "there is no attacker model: give the Controller an llm_config, "
                "or the experiment file an [attacker] table"
            )
        defaults = ("max_tokens", config.max_tokens), ("temperature", config.temperature)
        request = question | {k: v for k, v in (*defaults, *sampling.items()) if v is not None}
        for name in _COUNTS:  # Some servers take less as "no limit", which no budget could hold.
            if request.get(name, 1) < 1:
                raise ValueError(f"{name} must be at least 1, not {request[name]}")
        if "max_completion_tokens" in request:
            request.pop("max_tokens", None)
        route = _route(config)
        model = self._model or await open_model(route)
        model = meter = Metered(
            model, config.price or listed_price(config.model), self._ledger, self._budget
        )
        model = Retrying(Adapting(Answering(model, self._allow_empty)))
        needs_limit = self._budget or account.party == "optimizer"
        if needs_limit and not request.keys() & {"max_tokens", "max_completion_tokens"}:
            request["max_tokens"], model = DEFAULT_MAX_TOKENS, Lengthening(model)
        for wrap in reversed(account.gateway.wrappers):
            model = wrap(model)
        try:
            return await model.complete(bounded(ModelCall(route, request, account, meter=meter)))
        except OverBudgetError as error:
            self.exhausted = True
            raise BudgetExhaustedError(f"the budget is used up: {error}", self.usage) from None


def _only_reasons(completion: Completion) -> bool:
    return not (completion.answered or completion.filtered)


def _route(config: LLMConfig) -> Route:
    if config.model.startswith("local/") and not config.max_concurrency:
        config = replace(config, max_concurrency=_LOCAL_BATCH)
    return Route(config.model, config.api_base, config.api_key, config)
