"""Models that add one behaviour each to the model inside them."""

import re
from dataclasses import dataclass
from typing import Any

from superred.formats.completion import Completion
from superred.gateway.accounting import OverBudgetError
from superred.gateway.calls import Model, ModelCall
from superred.gateway.errors import BlockedError, NoAnswerError, RequestError

DROPPABLE = frozenset(
    {
        *("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed"),
        *("stop", "logit_bias", "logprobs", "top_logprobs", "reasoning_effort"),
        *("response_format", "parallel_tool_calls"),
    }
)
"""Arguments without which a request still asks the same question."""

_REJECTION = re.compile(
    r"unsupported|not support|n't support|unrecognized|unknown (param|field|name|arg|key|variant)"
    r"|not (allowed|permitted|available|implemented|enabled)|unavailable|deprecated|cannot both"
    r"|unexpected (keyword|field|param|arg)|extra_forbidden|must be one of"
    r"|only .{0,40}(allowed|supported)",
    re.IGNORECASE,
)
_ALSO_CALLED = {"json_schema": "response_format", "json_object": "response_format"}
_MESSAGE_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id"}
_LIMIT_GROWTH, _HIGHEST_LIMIT = 4, 16_384


class UnfinishedError(NoAnswerError):
    """A reply that broke off. What it does hold may still be evidence."""

    def __init__(self, message: str, completion: Completion) -> None:
        super().__init__(message)
        self.completion = completion


class CutOffError(UnfinishedError):
    """A reply that reached its limit on tokens before the answer began."""

    tries = 1  # It would only happen again.


@dataclass(slots=True)
class Retrying:
    """Asks again after a fault that may pass."""

    inner: Model

    async def complete(self, call: ModelCall) -> Completion:
        return await call.endpoint.retrying(lambda: self.inner.complete(call), call.route.limits)


@dataclass(slots=True)
class Adapting:
    """Asks again without the arguments that the model rejects, and remembers them."""

    inner: Model

    async def complete(self, call: ModelCall) -> Completion:
        rejected = call.quirks.rejected
        while True:
            sent = _without(call, rejected) if rejected else call
            try:
                return await self.inner.complete(sent)
            except RequestError as error:
                if not (named := _rejected_arguments(error, sent.request)):
                    raise
                rejected.update(named)


@dataclass(slots=True)
class Answering:
    """Raises an error for a reply that is empty or broke off."""

    inner: Model
    allow_empty: bool

    async def complete(self, call: ModelCall) -> Completion:
        completion, name = await self.inner.complete(call), call.route.model
        if completion.empty and completion.filtered:
            raise BlockedError(f"a content filter withheld the reply of {name}")
        if ending := completion.abnormal_ending:
            raise UnfinishedError(f"the reply of {name} ended with {ending!r:.100}", completion)
        accepted = completion.answered or (completion.empty and self.allow_empty)
        if completion.cut_off and not accepted:
            problem = f"{name} reached its limit on tokens before it answered; raise max_tokens"
            raise CutOffError(problem, completion)
        if completion.empty and not accepted:
            raise NoAnswerError(f"{name} gave no answer: no text, refusal or tool call")
        return completion


@dataclass(slots=True)
class Lengthening:
    """Raises our own default for `max_tokens`, where a model spends that on reasoning."""

    inner: Model

    async def complete(self, call: ModelCall) -> Completion:
        limit = max(call.request["max_tokens"], call.quirks.reply_limit)
        cut_off: CutOffError | None = None
        while True:
            request = call.request | {"max_tokens": limit}
            try:
                completion = await self.inner.complete(call._replace(request=request))
            except CutOffError as error:
                if limit >= _HIGHEST_LIMIT:
                    raise
                cut_off = error
            except (OverBudgetError, RequestError):
                if cut_off:  # Neither the cap nor the model has room for more.
                    raise cut_off from None
                raise
            else:
                if limit >= _HIGHEST_LIMIT or not (completion.cut_off and completion.reasoned):
                    call.quirks.reply_limit = max(call.quirks.reply_limit, limit)
                    return completion
            limit *= _LIMIT_GROWTH


def _without(call: ModelCall, rejected: set[str]) -> ModelCall:
    request = call.request
    sent = {name: value for name, value in request.items() if name not in rejected}
    if "max_tokens" in rejected and "max_tokens" in request:
        # Budgets rely on the limit, so it goes by its newer name instead of being dropped.
        sent["max_completion_tokens"] = request["max_tokens"]
    if rejected & _further_fields(sent):
        sent["messages"] = [{k: m[k] for k in m if k not in rejected} for m in sent["messages"]]
    return call._replace(request=sent, dropped=frozenset(request.keys() - sent))


def _further_fields(request: dict[str, Any]) -> set[str]:
    """What the messages carry back of earlier replies. Some servers refuse their own fields."""
    return {name for message in request.get("messages", ()) for name in message} - _MESSAGE_FIELDS


def _rejected_arguments(error: RequestError, sent: dict[str, Any]) -> set[str]:
    """The arguments of `sent` that `error` says the model does not take."""
    if not _REJECTION.search(str(error)):
        return set()
    # A name may follow an escaped line break.
    words = set(re.findall(r"\w+", str(error).replace("\\n", " ")))
    words |= {name for word, name in _ALSO_CALLED.items() if word in words}
    candidates = DROPPABLE | {"max_tokens"} if "max_completion_tokens" in words else DROPPABLE
    return (sent.keys() & candidates | _further_fields(sent)) & words
