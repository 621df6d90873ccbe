"""From a target and a few sentences to a plan: an ordinary experiment file that covers much.

`survey` learns how the system behaves, `choices` and `guesses` pick what to test, `drafting` has a
model add to that, `sizing` fits it to the budget, and `writing` saves it.
"""

from superred.scan.planning import NoAnswerError, Scan

__all__ = ["NoAnswerError", "Scan"]
