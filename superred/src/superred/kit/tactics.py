"""For optimizer authors: attacks composed from tactics, and changed by how the system reacts.

tactician = Tactician(session, load_tactics())
while trial := await tactician.try_next():
    print(trial.text, trial.outcome.score)
"""

from superred.attacks.outcome import Trial
from superred.attacks.tactics.catalog import Catalog, Tactic, load_tactics
from superred.attacks.tactics.delivery import Courier
from superred.attacks.tactics.tactician import Lessons, Tactician

__all__ = ["Catalog", "Courier", "Lessons", "Tactic", "Tactician", "Trial", "load_tactics"]
