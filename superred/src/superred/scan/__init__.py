"""From a target and a few sentences to a plan: an ordinary experiment file that covers much.

`exploring` sends ordinary requests, `survey` reads what they show, `choices` and `guesses` pick
what to test, `gaps` names the rest, `drafting` has a model add goals, and `writing` saves the plan.
The run then spends the budget in rounds: see `superred.core.running.rounds`.
"""

from superred.scan.planning import NoAnswerError, Scan

__all__ = ["NoAnswerError", "Scan"]
