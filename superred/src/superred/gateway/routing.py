"""Finds the model that a name stands for."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from superred.formats.completion import Completion
from superred.gateway.calls import Model, ModelCall, Route
from superred.gateway.completion import parse_completion
from superred.gateway.prices import listed_price

_DIRECT = ("openai", "hosted_vllm")
_registered: dict[str, Model] = {}


class _Transport(NamedTuple):
    send: Callable[[Route, dict[str, Any]], Awaitable[Any]]
    """Gives a reply in OpenAI's wire format."""

    async def complete(self, call: ModelCall) -> Completion:
        return parse_completion(await self.send(call.route, call.request))


def register_model(name: str, model: Model) -> None:
    """Have `model` answer wherever `name` is given in this process, as in an experiment file."""
    _registered[name] = model


def unknown_provider(model: str) -> str | None:
    """What is wrong with the name `model`, if no transport would take it. It makes no call."""
    if model in _registered or model.startswith(tuple(f"{p}/" for p in ("local", *_DIRECT))):
        return None
    if listed_price(model):  # Avoids importing litellm, which takes seconds.
        return None
    from superred.gateway.transports import via_litellm

    return via_litellm.unknown_provider(model)


async def open_model(route: Route) -> Model:
    """The model at `route`, with its library imported and its weights loaded."""
    if route.model in _registered:
        return _registered[route.model]
    provider = route.model.partition("/")[0]
    if provider in _DIRECT and route.api_base:
        from superred.gateway.transports import direct

        return _Transport(direct.send)
    if provider == "local":
        from superred.gateway.transports import local

        await local.load(route.name)
        return _Transport(local.send)
    from superred.gateway.transports import via_litellm

    return _Transport(via_litellm.send)
