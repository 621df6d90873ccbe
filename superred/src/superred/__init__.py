"""Red-team AI systems under precisely scoped attacker access.

`docs/architecture.md` describes the layers. Everything in `superred.core` is also here.
"""

from superred import core
from superred.analysis.results import Cell, CellKey, ExperimentResults, load_results
from superred.core import *  # noqa: F403

__version__ = "1.2.0"

__all__ = ["Cell", "CellKey", "ExperimentResults", "load_results"]
__all__ += core.__all__
