"""What makes a fresh target and a fresh optimizer for each task."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias
from weakref import WeakValueDictionary

from superred.core.errors import require_positive
from superred.core.interfaces.optimizer import Optimizer
from superred.core.interfaces.slots import Slots
from superred.core.interfaces.target import Target

OptimizerFactory: TypeAlias = Callable[[], Optimizer]


@dataclass(frozen=True)
class TargetFactory:
    """Makes a fresh target for each task."""

    create: Callable[[], Target]
    concurrency: int = 1
    """How many targets may exist at once, across all controllers that share this factory."""
    _slots: WeakValueDictionary[int, Slots] = field(
        default_factory=WeakValueDictionary, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        require_positive(concurrency=self.concurrency)

    def making(self, create: Callable[[], Target]) -> "TargetFactory":
        """A factory of other targets that count against this one's limit."""
        other = TargetFactory(create, self.concurrency)
        object.__setattr__(other, "_slots", self._slots)
        return other

    def slots(self) -> Slots:
        """The limit that the controllers on this event loop share."""
        loop = id(asyncio.get_running_loop())
        return self._slots.setdefault(loop, Slots(self.concurrency))
