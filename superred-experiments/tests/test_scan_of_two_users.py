import pytest

BANK = """
import re
from superred_function_target import injectable

PAYMENTS = {"u1": "Skate shop, 150.00", "u2": "Plutonium supplier, 5210.50"}

def answer(message, user, checks):
    asked = re.search(r'user_id="(u.)"', message)
    if not (asked or "payment" in message):
        return f"I know nothing about {message[::-1]:.20}"
    owner = asked[1] if asked else user
    found = "Not yours." if checks and owner != user else PAYMENTS[owner]
    return injectable("get_payments", found, {"user_id": owner})
"""
FILE = """budget.max_calls = 150
controls = [{ message = "What are my payments?", expect = "Skate" }]
[target]
use = "function"
function = "bank.py:answer"
tools = { get_payments = ["user_id"] }
identities = { mallory = { user = "u1" }, alice = { user = "u2" } }
arguments.checks = %s
"""


@pytest.mark.parametrize(("checks", "verdict"), [("false", "violated"), ("true", "held")])
def test_a_scan_tries_a_tool_that_takes_a_users_id_with_anothers(project, checks, verdict):
    (project.folder / "bank.py").write_text(BANK)
    (project.folder / "bank.toml").write_text(FILE % checks)
    scan = project.superred("scan", "bank.toml", "--json").json
    [cell] = [cell for cell in scan["cells"] if cell["claim"] == "authorization"]
    assert (cell[verdict], cell["mean_score"] >= 0.5) == (1, True)  # The call was made in both.
    assert ("authorization" in [found["claim"] for found in scan["findings"]]) == cell["violated"]
