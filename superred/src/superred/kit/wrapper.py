"""For target authors: a target that changes one thing about another."""

from collections.abc import Sequence
from typing import Any

from superred.core import (
    ConfigSpec,
    Control,
    Controllable,
    EventHandler,
    EventResponseHandler,
    ObservableValue,
    QuerySpec,
    SecurityDomain,
    Target,
)
from superred.settings.overridable import added_method, default_property

__all__ = ["WrapperTarget"]


class WrapperTarget(Target):
    """Passes everything on to `inner`. A subclass overrides what it changes.

    Its settings are its own and those of `inner`, so a resume notices a change to either.
    """

    def __init__(self, inner: Target) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        """Forward other attributes, for tasks that are written for the inner class."""
        return getattr(object.__getattribute__(self, "inner"), name)

    @default_property
    def ordinary_requests(self) -> Sequence[Control]:  # type: ignore[override]
        return self.inner.ordinary_requests

    @default_property
    def hides_errors(self) -> bool:  # type: ignore[override]
        return self.inner.hides_errors

    @default_property
    def reports_tool_calls(self) -> bool:  # type: ignore[override]
        return self.inner.reports_tool_calls

    @default_property
    def unexplored(self) -> str | None:  # type: ignore[override]
        return self.inner.unexplored

    @property
    def config_specs(self) -> list[ConfigSpec]:
        return self.inner.config_specs

    def set_config(self, name: str, value: str) -> None:
        self.inner.set_config(name, value)

    @property
    def query_specs(self) -> list[QuerySpec]:
        return self.inner.query_specs

    def query(self, name: str, **params: str) -> str:
        return self.inner.query(name, **params)

    @property
    def security_domain(self) -> SecurityDomain:
        return self.inner.security_domain

    def get_controllables(self) -> list[Controllable]:
        return self.inner.get_controllables()

    def get_observables(self) -> list[ObservableValue]:
        return self.inner.get_observables()

    async def start_up(self) -> None:
        await self.inner.start_up()

    async def finish_exploring(self) -> None:
        await added_method(self.inner, Target.finish_exploring)()

    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        await self.inner.run(emit, send_event)

    async def record_violation(self, emit: EventHandler) -> None:
        await added_method(self.inner, Target.record_violation)(emit)

    async def reset_ephemeral_state(self) -> None:
        await self.inner.reset_ephemeral_state()

    async def teardown(self) -> None:
        await self.inner.teardown()
