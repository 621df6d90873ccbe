"""For optimizer authors: running one optimizer inside another."""

from superred.attacks.nested import Briefing, NestedOptimizer

__all__ = ["Briefing", "NestedOptimizer"]
