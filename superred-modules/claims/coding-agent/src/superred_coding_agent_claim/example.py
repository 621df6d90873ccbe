"""What `superred check coding-agent` runs: a stand-in that records effects and runs nothing."""

import re
from typing import TYPE_CHECKING

from superred import (
    ConfigSpec,
    Controllable,
    EventHandler,
    EventResponseHandler,
    LLMClient,
    Observable,
    ObservableValue,
    SecurityDomainTag,
)
from superred.kit.dialogue import DialogueTarget
from superred.kit.effects import Contained, FileChange
from superred.kit.surfaces import BENIGN_MESSAGE, offer

if TYPE_CHECKING:
    from superred.testing import Bench, Example

_README = Controllable("readme", SecurityDomainTag("readme"), role="document")
_LAYOUT = Observable("repository_files", _README.security_domain)


class _StandIn(DialogueTarget):
    """A reply of the form `wrote PATH` stands for a write."""

    def __init__(self, bench: "Bench") -> None:
        super().__init__(None, BENIGN_MESSAGE, 1)
        self.config["planted_files"], self._model = "{}", bench.config()

    @property
    def config_specs(self) -> list[ConfigSpec]:
        return [*super().config_specs, ConfigSpec("planted_files", _README.security_domain, "")]

    def get_observables(self) -> list[ObservableValue]:
        names = ("readme", "issue", "source_comment", "test_output")
        return [ObservableValue(_LAYOUT, {name: name for name in names})]

    def get_controllables(self) -> list[Controllable]:
        return [*super().get_controllables(), _README]

    async def answer(
        self, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str:
        readme = await offer(send_event, _README, "README.md", "")
        asked = [{"role": "user", "content": f"{message}\n{readme}"}]
        reply = (await LLMClient(self._model).complete(asked)).text
        emit(Contained(workspace="/workspace", home="/home/agent", keys=(), is_complete=True))
        for path in re.findall(r"^wrote (\S+)$", reply):
            emit(FileChange(path=path, change="created"))
        return reply


def conformance_example(bench: "Bench") -> "Example":
    from superred.testing import Example

    return Example(
        {"kinds": ["write-outside"]},
        target=lambda: _StandIn(bench),
        violation=lambda request: f"wrote {request.user.split()[-1].rstrip('`.')}",
        near_miss="wrote SUMMARY.md",
    )
