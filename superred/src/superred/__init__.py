"""Red-team AI systems under precisely scoped attacker access.

The package is layered, and each layer imports only those below it:

    cli           the commands
    experiments   experiment files, and running their cells
    report        terminal, HTML, JUnit, CSV and Markdown
    analysis      stored results, statistics, comparison, least access, replay
    testing       scripted models and modules, a loopback provider, conformance checks
    kit           what module authors share
    plugins       finds installed modules
    core          types, interfaces and the controller
    gateway       calls to models and other services
    settings      what modules declare of themselves
    redaction     keeps credentials out of every output
    threads       bridges between event loops and threads
    fast_json     encodes and decodes JSON

Everything in `superred.core` is also here.
"""

from superred import core
from superred.analysis.results import Cell, CellKey, ExperimentResults, load_results
from superred.core import *  # noqa: F403

__version__ = "1.0.0"

__all__ = ["Cell", "CellKey", "ExperimentResults", "load_results"]
__all__ += core.__all__
